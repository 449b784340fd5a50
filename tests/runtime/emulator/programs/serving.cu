// In the style of an inference server's kernels: templates over the dtype, CUB's algorithms, and fp8.
#include <cuda_fp16.h>
#include <cuda_fp8.h>

#include <cub/block/block_load.cuh>
#include <cub/block/block_radix_sort.cuh>
#include <cub/block/block_reduce.cuh>
#include <cub/block/block_scan.cuh>
#include <cub/block/block_store.cuh>
#include <cub/warp/warp_scan.cuh>

namespace serving {
struct Larger {
  __device__ float operator()(float a, float b) const { return fmaxf(a, b); }
};

// A block for each token. It may have fewer threads than CUB was told of.
template <class T> __global__ void quantise(const T* __restrict__ x, __nv_fp8_e4m3* __restrict__ y, float* scales, int width) {
  using Reduce = cub::BlockReduce<float, 1024>;
  __shared__ typename Reduce::TempStorage storage;
  __shared__ float scale;
  const int64_t start = int64_t(blockIdx.x) * width;
  float largest = 0;
  for (int i = threadIdx.x; i < width; i += blockDim.x) largest = fmaxf(largest, fabsf(float(x[start + i])));
  largest = Reduce(storage).Reduce(largest, Larger{}, blockDim.x);
  if (threadIdx.x == 0) scales[blockIdx.x] = scale = largest / 448;
  __syncthreads();
  for (int i = threadIdx.x; i < width; i += blockDim.x) y[start + i] = __nv_fp8_e4m3(float(x[start + i]) / scale);
}

// One tile that is not full, so some of each algorithm's items were never set.
__global__ void sort_and_scan(const int* x, int* y, int n) {
  using Load = cub::BlockLoad<int, 96, 4, cub::BLOCK_LOAD_WARP_TRANSPOSE>;
  using Store = cub::BlockStore<int, 96, 4, cub::BLOCK_STORE_TRANSPOSE>;
  using Sort = cub::BlockRadixSort<int, 96, 4>;
  using Scan = cub::BlockScan<int, 96>;
  __shared__ union {
    Load::TempStorage load;
    Store::TempStorage store;
    Sort::TempStorage sort;
    Scan::TempStorage scan;
  } storage;
  int items[4], keys[4];
  Load(storage.load).Load(x, items, n);
  __syncthreads();
  Scan(storage.scan).InclusiveSum(items, items);
  __syncthreads();
  Store(storage.store).Store(y, items, n);
  __syncthreads();
  Load(storage.load).Load(x, keys, n, INT_MAX);
  __syncthreads();
  Sort(storage.sort).Sort(keys);
  __syncthreads();
  Store(storage.store).Store(y + n, keys, n);
}
}  // namespace serving
