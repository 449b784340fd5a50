#include <cuda_bf16.h>
#include <cuda_fp16.h>

__global__ void block_sums(const float* x, float* total, int n) {
  __shared__ float partial[32];
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  float sum = i < n ? x[i] : 0;
  for (int distance = 16; distance; distance /= 2) sum += __shfl_down_sync(~0u, sum, distance);
  if (threadIdx.x % 32 == 0) partial[threadIdx.x / 32] = sum;
#ifndef NO_BARRIER
  __syncthreads();
#endif
  if (threadIdx.x < blockDim.x / 32) atomicAdd(total, partial[threadIdx.x]);
}

__global__ void shuffles(int* y) {
  int lane = threadIdx.x;
  y[lane] = __shfl_sync(~0u, lane, 3, 8);
  y[32 + lane] = __shfl_up_sync(~0u, lane, 2, 16);
  y[64 + lane] = __shfl_down_sync(~0u, lane, 5, 8);
  y[96 + lane] = __shfl_xor_sync(~0u, lane, 6);
  y[128 + lane] = lane < 8 ? __ballot_sync(0xffu, lane % 2) : __any_sync(~0xffu, lane == 20) + __all_sync(~0xffu, lane > 8);
}

__global__ void reverse(double* x) {
  extern __shared__ double staged[];
  staged[threadIdx.x] = x[threadIdx.x];
  __syncthreads();
  x[threadIdx.x] = staged[blockDim.x - 1 - threadIdx.x];
}

__global__ void coordinates(int* y) {
  int block = (blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
  int thread = (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x;
  int i = block * blockDim.x * blockDim.y * blockDim.z + thread;
  y[i] = i;
}

template <class T> __global__ void add(T* x, T amount) { x[threadIdx.x] = x[threadIdx.x] + amount; }

__global__ void copy4(const float* x, float* y) { ((float4*)y)[threadIdx.x] = ((const float4*)x)[threadIdx.x]; }

__global__ void misbehave(int* x, int how, int amount) {
  __shared__ int small[4];
  if (how == 0) x[0] = 7, x[amount] = 1;
  if (how == 1) x[0] = x[amount];
  if (how == 2) small[amount] = 1, x[0] = small[0];
  if (how == 3) x[0] = 7 / amount;
  if (how == 4) threadIdx.x ? __syncthreads() : __syncwarp();
  if (how == 5) while (((volatile int*)x)[0] == 0) {}
  if (how == 6) memset(x, 0, amount);
  if (how == 7) printf("amount %d\n", amount);
}
