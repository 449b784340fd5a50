#include <cooperative_groups.h>
#include <cuda_fp16.h>
#include <cuda_pipeline.h>

__device__ unsigned arrivals;
__constant__ int primes[4] = {2, 3, 5, 7};

__device__ __noinline__ int depth(const int* x, int n) { return n ? depth(x, n - 1) * x[n % 2] + 1 : 0; }
__device__ void named_barrier(int number, int threads) { asm volatile("bar.sync %0, %1;" ::"r"(number), "r"(threads) : "memory"); }
__device__ void named_arrive(int number, int threads) { asm volatile("bar.arrive %0, %1;" ::"r"(number), "r"(threads) : "memory"); }

// Three blocks of 96 threads. x[i] is i + 1, y is zeros, and both have 512 elements. Each case has a line of its own,
// which the test finds by the case's name. A `fine` case leaves 5 in y[511].
__global__ void faults(const int* x, int* y, int how, int n) {
  __shared__ __align__(16) int row[96];
  __shared__ bool last;
  const int t = threadIdx.x, b = blockIdx.x, i = b * 96 + t;
#define CASE(name) if (how == __LINE__)
#define ANSWER(right) y[511] = (right) ? 5 : -1 - i
#define LAST_BLOCK(fence) fence; __syncthreads(); if (!t) last = atomicInc(&arrivals, 2) == 2; __syncthreads()
  CASE(race_sum_in_a_warp) { if (i < 32) y[0] += 1; }
  CASE(race_sum_of_blocks) { y[t] += x[i]; }
  CASE(race_histogram) { if (!b && t % 32 == 0) ++y[x[t] % 4]; }
  CASE(race_prefix_sum) { y[i] = x[i]; __syncthreads(); if (!b && t) y[t] += y[t - 1]; }
  CASE(race_pairs_overrun_a_row) { if (t < 2) y[3 * b + 2 * t] = x[t], y[3 * b + 2 * t + 1] = t ? 0 : 9; }
  CASE(race_read_of_an_earlier_block) { y[i] = b ? y[i - 96] : 1; }
  CASE(race_read_of_a_later_block) { y[i] = y[i + 96] + 1; }
  CASE(race_clearing_and_adding) { if (!i) y[0] = 0; __syncthreads(); atomicAdd(y, 1); }
  CASE(race_total_before_all_are_done) { atomicAdd(y, 1); __syncthreads(); if (i == 287) y[1] = y[0]; }
  CASE(race_bytes) { if (i < 2) i ? ((char*)y)[n] = 1 : ((short*)y)[n / 2] = 0x303; }
  CASE(race_block_scope) { atomicAdd_block(y, 1); }
  CASE(race_no_fence) { y[i] = 1; LAST_BLOCK(); if (last) y[300 + t] = y[t]; }
  CASE(race_fence_of_the_block) { y[i] = 1; LAST_BLOCK(__threadfence_block()); if (last) y[300 + t] = y[t]; }
  CASE(race_write_after_the_fence) { __threadfence(); y[i] = 1; LAST_BLOCK(); if (last) y[300 + t] = y[t]; }
  CASE(race_no_barrier_before_the_ticket) { y[i] = 1; __threadfence(); if (!t) last = atomicInc(&arrivals, 2) == 2; __syncthreads(); if (last) y[300 + t] = y[t]; }
  CASE(race_lock_without_fence) { if (!t) { while (atomicCAS(y, 0, 1)) {} y[1] += 1; atomicExch(y, 0); } }
  CASE(race_outside_a_named_barrier) { row[t] = i; if (t < 64) named_barrier(1, 64), y[i] = row[t + 32]; }
  CASE(race_after_arriving) { if (t < 32) named_arrive(1, 64), row[t] = i; else if (t < 64) named_barrier(1, 64), y[i] = row[t - 32]; }
  CASE(race_copy_of_another_thread) { __pipeline_memcpy_async(row + t, x + t, 4); __pipeline_commit(); __syncthreads(); __pipeline_wait_prior(0); if (t == 40) y[i] = row[0]; }
  CASE(race_shared_sum_not_yet_cleared) { if (t == 95) row[0] = 0; atomicAdd(row, 1); }
  CASE(barrier_in_both_arms) { if (t < 32) { row[t] = i; __syncthreads(); y[i] = 1; } else { __syncthreads(); y[i] = row[t % 32]; } }
  CASE(barrier_in_both_arms_of_a_warp) { if (t % 2) { row[t] = i; __syncthreads(); y[i] = 1; } else { __syncthreads(); y[i] = row[t + 1]; } }
  CASE(barrier_skipped) { if (t < 40) __syncthreads(); y[i] = 1; }
  CASE(deadlock_at_a_named_barrier) { if (t < 32) asm volatile("bar.sync 1, 64;"); __syncthreads(); }
  CASE(deadlock_outside_the_mask) { y[i] = __shfl_sync(n, t, 0); }
  CASE(unset_sum) { float s; for (int k = 0; k < n; ++k) s += x[k]; y[i] = s; }
  CASE(unset_in_one_branch) { int v; for (int k = 0; k < t; k += n) v = x[v = k]; if (t < 2) asm volatile("" : "+r"(v)); y[i] = v; }
  CASE(unset_shared) { if (t < 90) row[t] = i; __syncthreads(); y[i] = row[95 - t]; }
  CASE(unset_shared_index) { if (t) row[t] = 1; __syncthreads(); y[i] = x[row[t]]; }
  CASE(unset_shared_counter) { atomicAdd(row + t % 4, 1); }
  CASE(unset_local) { int own[8]; for (int k = 0; k < n; ++k) own[x[k] % 8] = k; y[i] = own[x[7] % 8]; }
  CASE(unset_lane) { if (t < 8) y[i] = __shfl_down_sync(0xff, t, 4); }
  CASE(copy_not_waited_for) { __pipeline_memcpy_async(row + t, x + t, 4); __pipeline_commit(); __syncthreads(); y[i] = row[t]; }
  CASE(copy_not_committed) { __pipeline_memcpy_async(row + t, x + t, 4); __pipeline_wait_prior(0); y[i] = row[t]; }
  CASE(copy_of_the_last_group) { __pipeline_memcpy_async(row + t, x + t, 4); __pipeline_commit(); __pipeline_wait_prior(1); y[i] = row[t]; }
  CASE(bounds_of_a_constant) { y[i] = primes[n + 1]; }
  CASE(bounds_into_the_next_array) { y[i] = x[512]; }
  CASE(bounds_of_local_memory) { int own[4] = {}; own[n + 60] = 1; y[i] = own[t % 4]; }
  CASE(bounds_null_pointer) { y[i] = **(int**)(y + 500); }
  CASE(bounds_after_free) { int* p = (int*)malloc(8); *p = 1; free(p); y[i] = *(volatile int*)p; }
  CASE(bounds_freed_twice) { int* p = (int*)malloc(8); free(p); free(p); }
  CASE(bounds_function_pointer) { y[i] = (*(int (**)(int))(y + 500))(n); }
  CASE(assertion_fails) { assert(x[i] < 200); }
  CASE(trap_is_reached) { __trap(); }
  CASE(endless_wait) { if (i == 287) while (!atomicAdd(y, 0)) {} }

  CASE(fine_one_flag) { y[511] = 5; }
  CASE(fine_atomics) { if (atomicAdd(y, 1) == 287) ANSWER(y[0] == 288); }
  CASE(fine_neighbouring_bytes) { ((char*)y)[i] += 1; __syncthreads(); if (!t) ANSWER(y[b * 24] == 0x01010101); }
  CASE(fine_barrier) { y[i] = i; __syncthreads(); ANSWER(y[b * 96 + 95 - t] == b * 96 + 95 - t); }
  CASE(fine_last_block) { y[i] = 1; LAST_BLOCK(__threadfence()); if (last) ANSWER(y[t] + y[96 + t] == 2); if (last && !t) arrivals = 0; }
  CASE(fine_one_thread_fences) { y[i] = 1; __syncthreads(); if (!t) __threadfence(), last = atomicInc(&arrivals, 2) == 2; __syncthreads(); if (last) ANSWER(y[t] == 1); }
  CASE(fine_lock) { while (atomicCAS(y, 0, 1)) {} const int seen = ++y[1]; __threadfence(); atomicExch(y, 0); if (seen == 288) ANSWER(true); }
  CASE(fine_chain_of_blocks) { volatile int* turn = y; if (!t) { while (*turn != b) {} y[1] += 2; __threadfence(); if (b == 2) ANSWER(y[1] == 6); *turn = b + 1; } }
  CASE(fine_swap_loop) { int old = y[0], seen; while ((seen = atomicCAS(y, old, old + 1)) != old) old = seen; if (old == 287) ANSWER(true); }
  CASE(fine_test_before_atomic) { if (x[i] % 6 > y[511]) atomicMax(y + 511, x[i] % 6); }
  CASE(fine_flag_of_a_later_warp) { volatile int* flag = row; if (!t) *flag = 0; __syncthreads(); if (t == 95) row[1] = n, __threadfence_block(), *flag = 1; while (!*flag) {} ANSWER(row[1] == n); }
  CASE(fine_return_before_a_barrier) { if (t >= 40) return; row[t] = n; __syncthreads(); ANSWER(row[39 - t] == n); }
  CASE(fine_producer_and_consumer) { if (t < 32) row[t] = n, named_arrive(1, 64); else if (t < 64) named_barrier(1, 64), ANSWER(row[63 - t] == n); }
  CASE(fine_chain_of_named_barriers) { if (t < 32) row[t] = n; if (t < 64) named_barrier(1, 64); if (t >= 32) named_barrier(2, 64); if (t >= 64) ANSWER(row[t - 64] == n); }
  CASE(fine_groups_sync_in_both_arms) { auto all = cooperative_groups::this_thread_block(); if (t % 2) { row[t] = n; all.sync(); } else { all.sync(); ANSWER(row[t + 1] == n); } }
  CASE(fine_shuffle_in_both_arms) { int v; if (t % 2) v = __shfl_xor_sync(~0u, x[t], 1) + 1; else v = __shfl_xor_sync(~0u, t, 1); ANSWER(v == t + !(t % 2) * 2); }
  CASE(fine_unset_but_unused) { if (t < 50) row[t] = 1; __syncthreads(); int v = ((volatile int*)row)[t] * 5; ANSWER((t < 50 ? v : 5) == 5); }
  CASE(fine_copy) { __pipeline_memcpy_async(row + t, x + t, 4); __pipeline_commit(); __pipeline_wait_prior(0); __syncthreads(); ANSWER(row[95 - t] == 96 - t); }
  CASE(fine_copy_of_zeros) { if (t < 24) __pipeline_memcpy_async(row + 4 * t, x + 508, 16, 12); __pipeline_commit(); __pipeline_wait_prior(0); __syncthreads(); ANSWER(row[t] == (t % 4 ? 0 : 509)); }
  CASE(fine_recursion) { ANSWER(depth(x, t % 4) == (t % 4 == 3 ? 5 : t % 4)); }
  CASE(fine_malloc) { int* p = (int*)malloc(8); p[n % 2] = t; ANSWER(((volatile int*)p)[1] == t); free(p); }

  CASE(other_deep_recursion) { y[i] = depth(x, 1 << 20); }
  CASE(other_wait_for_a_later_block) { if (!t) { atomicAdd(y, 1); while (atomicAdd(y, 0) < 3) {} } __syncthreads(); }
  CASE(other_long_loop) { for (int k = 0; k < n << 28; ++k) y[i] = y[i] * 3 + x[k % 4]; }
}
