#pragma once
#include "spmv/sums.cuh"
// The layout column_sweeps: a block keeps the part of y for one band of rows in shared memory.
// Each warp takes a stretch of the band's non-zeros in column order, so that its reads of x lie close together.

constexpr int SWEPT = 4;  // a thread's entries in one chunk: RUN in column_sweeps.py
constexpr int FOR_PADS = 32;  // the first sums, one for each lane, are thrown away

template <class Narrow> __device__ RunOf<Narrow, SWEPT> swept(Stored<Narrow> indices, int chunk) { return {{indices.array}, chunk}; }

// All that a lane reads of one chunk.
template <class A> struct SweptRun {
  ValueRun<A, SWEPT> value;
  decltype(swept(A().sum_numbers, 0)) number;
  decltype(swept(A().offsets, 0)) offset;
  int base;
  __device__ SweptRun(const A& a, int chunk)
      : value(a.values, chunk), number(swept(a.sum_numbers, chunk)), offset(swept(a.offsets, chunk)), base(a.chunk_base[chunk]) {}
};

// Compare and swap: stores `sum` if `at` still holds what was `seen` there, and returns whether it did.
__device__ inline bool swapped(float* at, float seen, float sum) {
  return atomicCAS((int*)at, __float_as_int(seen), __float_as_int(sum)) == __float_as_int(seen);
}
__device__ inline bool swapped(double* at, double seen, double sum) {
  const unsigned long long bits = __double_as_longlong(seen);
  return atomicCAS((unsigned long long*)at, bits, __double_as_longlong(sum)) == bits;
}

// Adds a run's products to their sums. In shared memory, a floating-point atomicAdd is a loop of a load and a
// compare-and-swap. Here all the loads go first and then all the swaps, and only a swap that fails uses the loop.
template <class Value, class Numbers> __device__ void add_run(Value* sums, Numbers number, const Value (&product)[SWEPT]) {
  Value seen[SWEPT];
  bool done[SWEPT], all_done = true;
#pragma unroll
  for (int j = 0; j < SWEPT; ++j) seen[j] = sums[number[j]];
#pragma unroll
  for (int j = 0; j < SWEPT; ++j) all_done &= done[j] = swapped(sums + number[j], seen[j], seen[j] + product[j]);
  if (all_done) return;
#pragma unroll
  for (int j = 0; j < SWEPT; ++j)
    if (!done[j]) atomicAdd(sums + number[j], product[j]);
}

template <class A, class Reduction>
__device__ void column_sweeps(const A& a, Input<A> x, int block, Reduction reduce) {
  using Value = typename A::Value;
  extern __shared__ double shared_memory[];
  Value* const sums = (Value*)shared_memory;
  const int top = a.block_top[block], height = a.block_height[block], spares = a.block_spares[block];
  // The band's chunks are cut into a stretch for each warp, dealt out to the band's blocks in turn. So the warps
  // of one block work on columns that are far apart, and seldom add to the same sum at once.
  const int sharers = a.block_sharers[block], stretch = warp_in_block() * sharers + a.block_share[block];
  const int stretches = blockDim.x / 32 * sharers, chunks = a.block_chunks[block];
  const int each = chunks / stretches, longer = chunks % stretches;
  int chunk = a.block_first_chunk[block] + each * stretch + min(stretch, longer);
  const int end = chunk + each + (stretch < longer);
  for (int i = threadIdx.x; i < FOR_PADS + height + spares; i += blockDim.x) sums[i] = 0;
  __syncthreads();
  wait_for_earlier_kernels();

  if (chunk < end) {
    SweptRun<A> next(a, chunk);
#pragma unroll 1
    while (chunk < end) {
      const SweptRun<A> run = next;
      Value product[SWEPT];
#pragma unroll
      for (int j = 0; j < SWEPT; ++j) product[j] = (x + run.base)[run.offset[j]];
      if (++chunk < end) next = SweptRun<A>(a, chunk);
#pragma unroll
      for (int j = 0; j < SWEPT; ++j) product[j] *= run.value[j];
      add_run(sums, run.number, product);
    }
  }
  __syncthreads();
  if (spares) {
    const int first = a.block_first_spare[block];
    for (int i = threadIdx.x; i < spares; i += blockDim.x) atomicAdd(sums + a.spare_rows[first + i], sums[FOR_PADS + height + i]);
    __syncthreads();
  }
#pragma unroll 4
  for (int i = threadIdx.x; i < height; i += blockDim.x) reduce.y.put(top + i, sums[FOR_PADS + i]);
}
