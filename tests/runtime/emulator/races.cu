#include <cuda_fp16.h>

__shared__ int outside;

__device__ __half2 after_barrier(__half2 x) {
  __syncthreads();
  return x;
}

// Each case has a line of its own, which the test finds by the case's name.
__global__ void races(int* y, int how, int writer) {
  __shared__ int one, row[64];
  static __shared__ __align__(16) __half halves[64];
  __shared__ volatile int flag;
  __shared__ __half2 pairs[64];
  extern __shared__ int dynamic[];
  const int t = threadIdx.x;
  row[t] = t;
  if (t == 0) one = 0;
  __syncthreads();
#define CASE(name) if (how == __LINE__)
  CASE(scalar) { if (t == writer) one = 5; y[t] = one; }
  CASE(constant_index) { if (t == writer) row[3] = 99; y[t] = row[3]; }
  CASE(dynamic) { if (t == writer) dynamic[1] = t; y[t] = dynamic[1]; }
  CASE(file_scope) { if (t == writer) outside = t; y[t] = outside; }
  CASE(half) { if (t == writer) halves[1] = float(t); y[t] = float(halves[1]); }
  CASE(value_of_the_junk) { if (t == writer) flag = -1; y[t] = flag; }
  CASE(two_writes) { if (t == writer || t == 40) one = t + 1; }
  CASE(increment) { int* p = row; if (t == writer || t == 40) p[writer] += 1; }
  CASE(restored) { if (t == writer) *(volatile int*)&one = 5, *(volatile int*)&one = 0; else y[t] = one; }
  CASE(atomic_and_read) { if (t == writer) atomicAdd(&one, 1); else y[t] = one; }
  CASE(atomic_and_clearing) { if (t == writer) one = 0; atomicAdd(&one, 1); }
  CASE(within_a_warp) { if (t / 32 == writer / 32) row[t] += row[t ^ 1]; }
  CASE(syncwarp_across_warps) { if (t == writer) one = 5; __syncwarp(); y[t] = one; }
  CASE(syncwarp_of_others) { if (t == writer) one = 5; __syncwarp(3u << (t & 30)); if (t == (writer ^ 2)) y[t] = one; }
  CASE(shuffle_is_no_fence) { if (t == writer) one = 5; __shfl_sync(~0u, t, 0); if (t == (writer ^ 1)) y[t] = one; }
  CASE(copy) { if (t == writer) memcpy(row, y, 4 * how); else if (t == 40) y[63] = row[5]; }

  CASE(fine_barrier) { if (t == writer) one = 5; __syncthreads(); y[t] = one; }
  CASE(fine_syncwarp) { row[t] = 5; __syncwarp(); y[t] = row[t ^ 1]; }
  CASE(fine_chain) { row[t] = 5; __syncwarp(3u << (t & 30)); __syncwarp(5u << (t & 29)); y[t] = row[t ^ 3]; }
  CASE(fine_same_value) { flag = 5; y[t] = flag; }
  CASE(fine_same_value_a_warp) { if (t % 32 == 7) one = 5; __syncwarp(); y[t] = one; }
  CASE(fine_neighbouring_halves) { halves[t] = 2.f; halves[t] += __half(3.f); y[t] = float(halves[t]); }
  CASE(fine_atomics) { atomicAdd(&one, 1); __syncthreads(); y[t] = one - 59; }
  CASE(fine_swap_loop) { int old = one, seen; while ((seen = atomicCAS(&one, old, old + 1)) != old) old = seen; __syncthreads(); y[t] = one - 59; }
  CASE(fine_read_shuffle_write) { int v = __shfl_xor_sync(~0u, row[t ^ 1], 1); row[t] = v + 5; y[t] = row[t] - t; }
  CASE(fine_last_one_reads) { row[t] = 5; __threadfence_block(); y[t] = atomicAdd(&one, 1) == 63 ? row[t ^ 32] : 5; }
  CASE(fine_result_of_a_call) { pairs[t] = after_barrier(__half2(5.f, 5.f)); __syncthreads(); y[t] = float(pairs[0].x); }

  CASE(overrun) { int* p = row; if (t == 63) p[t + 1] = 0; }
}
