// In the style of a toolkit's samples: one feature to a kernel.
#include <cuda_fp16.h>
#include <cuda_pipeline.h>
#include <mma.h>

#include <cstdio>
#include <cuda/barrier>

// c = a b, where a is m by k and b is k by n. A warp makes 16 by 16 of c, through shared memory.
__global__ void wmma_product(const half* a, const half* b, float* c, int n, int k) {
  using namespace nvcuda::wmma;
  __shared__ __align__(32) float tiles[2][16 * 16];
  const int row = blockIdx.y * 16, column = (blockIdx.x * 2 + threadIdx.y) * 16;
  fragment<matrix_a, 16, 16, 16, half, row_major> left;
  fragment<matrix_b, 16, 16, 16, half, row_major> right;
  fragment<accumulator, 16, 16, 16, float> sum;
  fill_fragment(sum, 0);
  for (int i = 0; i < k; i += 16) {
    load_matrix_sync(left, a + row * k + i, k);
    load_matrix_sync(right, b + i * n + column, n);
    mma_sync(sum, left, right, sum);
  }
  store_matrix_sync(tiles[threadIdx.y], sum, 16, mem_row_major);
  for (int i = threadIdx.x; i < 256; i += 32) c[(row + i / 16) * n + column + i % 16] = tiles[threadIdx.y][i];
}

// The same by one warp, with two stages of asynchronous copies, ldmatrix and mma.
__global__ void mma_product(const half* a, const half* b, float* c, int n, int k) {
  __shared__ __align__(16) half left[2][16][24], right[2][16][24];
  const int lane = threadIdx.x, row = blockIdx.y * 16, column = blockIdx.x * 16;
  auto fetch = [&](int step) {
    __pipeline_memcpy_async(&left[step % 2][lane / 2][lane % 2 * 8], a + (row + lane / 2) * k + step * 16 + lane % 2 * 8, 16);
    __pipeline_memcpy_async(&right[step % 2][lane / 2][lane % 2 * 8], b + (step * 16 + lane / 2) * n + column + lane % 2 * 8, 16);
  };
  float sums[2][4] = {};
  fetch(0), __pipeline_commit();
  for (int step = 0; step < k / 16; ++step) {
    if (step + 1 < k / 16) fetch(step + 1);
    __pipeline_commit(), __pipeline_wait_prior(1);
    __syncthreads();
    unsigned x[4], y[4];
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];" : "=r"(x[0]), "=r"(x[1]), "=r"(x[2]), "=r"(x[3])
                 : "r"(unsigned(__cvta_generic_to_shared(&left[step % 2][lane % 16][lane / 16 * 8]))));
    asm volatile("ldmatrix.sync.aligned.x4.trans.m8n8.shared.b16 {%0, %1, %2, %3}, [%4];" : "=r"(y[0]), "=r"(y[1]), "=r"(y[2]), "=r"(y[3])
                 : "r"(unsigned(__cvta_generic_to_shared(&right[step % 2][lane % 16][lane / 16 * 8]))));
    for (int j = 0; j < 2; ++j)
      asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
          : "+f"(sums[j][0]), "+f"(sums[j][1]), "+f"(sums[j][2]), "+f"(sums[j][3])
          : "r"(x[0]), "r"(x[1]), "r"(x[2]), "r"(x[3]), "r"(y[2 * j]), "r"(y[2 * j + 1]));
    __syncthreads();
  }
  for (int i = 0; i < 8; ++i) c[(row + lane / 4 + i % 4 / 2 * 8) * n + column + i / 4 * 8 + lane % 4 * 2 + i % 2] = sums[i / 4][i % 4];
}

// Reverses each run of 64 elements, which libcu++ fetches behind a barrier. An aligned size makes that a bulk copy.
__global__ void staged_reverse(const int* x, int* y, int runs, bool waits) {
  __shared__ __align__(16) int staged[64];
#pragma nv_diag_suppress static_var_with_dynamic_init
  __shared__ cuda::barrier<cuda::thread_scope_block> ready;
  const int t = threadIdx.x;
  if (t == 0) init(&ready, blockDim.x);
  __syncthreads();
  for (int run = 0; run < runs; ++run) {
    if (run % 2) cuda::memcpy_async(staged + t, x + 64 * run + t, cuda::aligned_size_t<4>(4), ready);
    else if (t == 0) cuda::memcpy_async(staged, x + 64 * run, cuda::aligned_size_t<16>(256), ready);
    if (waits) ready.arrive_and_wait();
    y[64 * run + t] = staged[63 - t];
    ready.wait(ready.arrive());
  }
}

struct Shape {
  __device__ virtual float area() const = 0;
};
struct Square : Shape {
  float side;
  __device__ Square(float side) : side(side) {}
  __device__ float area() const override { return side * side; }
};
struct Triangle : Square {
  using Square::Square;
  __device__ float area() const override { return side * side / 2; }
};

__device__ int twice(int x) { return 2 * x; }
__device__ int fibonacci(int x) { return x < 2 ? x : fibonacci(x - 1) + fibonacci(x - 2); }
__device__ int (*functions[])(int) = {twice, fibonacci};
__constant__ struct { char tag; double weights[2]; const char* name; } settings = {'w', {0.5, -4}, "weights"};

struct Span {
  short first;
  double step;
  int skip[3];
};

__device__ __noinline__ Span shifted(Span span, int by) { return span.first += span.skip[by % 3], span; }

__global__ void calls(double* y, const __grid_constant__ Span span) {
  const int t = threadIdx.x;
  const Square square(t);
  const Triangle triangle(t);
  const Shape* shapes[] = {&square, &triangle};
  y[t] = shapes[t % 2]->area() + functions[t / 2 % 2](t) + settings.weights[t % 2] + shifted(span, t).first * span.step;
  if (t == 3) printf("%s %c|%5.2f|%-4d|%llx|%*u|%%\n", settings.name, settings.tag, y[t], -t, 1ull << 40, 3, t);
}
