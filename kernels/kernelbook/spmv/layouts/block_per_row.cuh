#pragma once
#include "spmv/sums.cuh"

// The layout block_per_row: CSR order, and a whole block for each piece of a row.
template <class A, class Reduction>
__device__ void block_per_row(const A& a, Input<A> x, int block, Reduction reduce) {
  __shared__ typename A::Value warp_sums[32];
  const Team warp(32);
  const unsigned slot = a.piece_start[block] + threadIdx.x;
  const int count = (a.piece_start[block + 1] + blockDim.x - 1 - slot) / blockDim.x;
  auto sum = warp.total(thread_sum(a, x, slot, blockDim.x, count));
  if (warp.member() == 0) warp_sums[warp.in_block()] = sum;  // only lane 0 has the total
  __syncthreads();
  if (warp.in_block() > 0) return;
  sum = warp.total(warp.member() < warp.per_block() ? warp_sums[warp.member()] : 0);
  if (warp.member() == 0) reduce(block, sum);
}
