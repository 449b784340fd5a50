// In the style of a training code written in plain CUDA: a whole program, with cooperative groups and packed loads.
#include <assert.h>
#include <cooperative_groups.h>
#include <cooperative_groups/reduce.h>
#include <cooperative_groups/scan.h>
#include <cuda_bf16.h>
#include <float.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

namespace cg = cooperative_groups;

template <class Element> struct alignas(16) Pack {
  static constexpr int size = 16 / sizeof(Element);
  Element at[size];
};

template <class Element> __device__ Pack<Element> load_streaming(const Element* from) {
  const int4 bits = __ldcs(reinterpret_cast<const int4*>(from));
  Pack<Element> pack;
  memcpy(&pack, &bits, sizeof bits);
  return pack;
}

// A warp for each row.
__global__ void normalise(const float* __restrict__ x, float* __restrict__ y, int rows, int width) {
  const auto warp = cg::tiled_partition<32>(cg::this_thread_block());
  const int row = blockIdx.x * warp.meta_group_size() + warp.meta_group_rank();
  if (row >= rows) return;
  x += row * width, y += row * width;
  float sum = 0, squares = 0;
  for (int i = warp.thread_rank(); i < width; i += warp.size()) sum += x[i];
  const float mean = cg::reduce(warp, sum, cg::plus<float>{}) / width;
  for (int i = warp.thread_rank(); i < width; i += warp.size()) squares += (x[i] - mean) * (x[i] - mean);
  const float scale = 1 / sqrtf(cg::reduce(warp, squares, cg::plus<float>{}) / width + 1e-5f);
  for (int i = warp.thread_rank(); i < width; i += warp.size()) __stcs(y + i, (__ldcs(x + i) - mean) * scale);
}

// Column sums of bf16 rows. Each block leaves its own in `scratch`, and the last to finish adds them up.
__global__ void __launch_bounds__(128, 2) bias_gradient(const __nv_bfloat16* x, float* y, int rows, int width, float* scratch) {
  extern __shared__ float own[];
  __shared__ unsigned ticket;
  assert(width % 8 == 0);
  for (int column = threadIdx.x * 8; column < width; column += blockDim.x * 8) {
    float sums[8] = {};
    for (int row = blockIdx.x; row < rows; row += gridDim.x) {
      const auto pack = load_streaming(x + row * width + column);
      for (int k = 0; k < pack.size; ++k) sums[k] += float(pack.at[k]);
    }
    for (int k = 0; k < 8; ++k) own[column + k] = sums[k];
  }
  __syncthreads();
  for (int i = threadIdx.x; i < width; i += blockDim.x) scratch[32 + blockIdx.x * width + i] = own[i];
  __threadfence();
  __syncthreads();
  if (threadIdx.x == 0) ticket = atomicInc(reinterpret_cast<unsigned*>(scratch), gridDim.x);
  __syncthreads();
  if (ticket != gridDim.x - 1) return;
  for (int i = threadIdx.x; i < width; i += blockDim.x) {
    float total = 0;
    for (int block = 0; block < gridDim.x; ++block) total += scratch[32 + block * width + i];
    y[i] = total;
  }
}

// Groups that are smaller than a warp, larger than one, and made of the lanes that take a branch.
__global__ void groups(const int* x, int* y, int* kept) {
  const auto block = cg::this_thread_block();
  const int t = block.thread_rank(), n = block.size();
  y[t] = cg::inclusive_scan(cg::tiled_partition<8>(block), x[t]);
  y[n + t] = cg::reduce(cg::tiled_partition<64>(block), x[t], cg::greater<int>{});
  y[2 * n + t] = cg::reduce(cg::labeled_partition(cg::tiled_partition<32>(block), x[t] % 3), 1, cg::plus<int>{});
  if (x[t] % 2) {
    const auto odd = cg::coalesced_threads();
    int first = 0;
    if (odd.thread_rank() == 0) first = atomicAdd(kept, odd.size());
    kept[1 + odd.shfl(first, 0) + odd.thread_rank()] = x[t];
  }
}

int main() {
  float* x;
  if (cudaMalloc(&x, 4096) != cudaSuccess) exit(EXIT_FAILURE);
  normalise<<<1, 32>>>(x, x + 512, 1, 512);
  printf("%s\n", cudaGetErrorString(cudaDeviceSynchronize()));
}
