#pragma once
#include "spmv/sums.cuh"

// The layout equal_nonzeros: each warp has 32 runs of equal length, which are called a tile here.
// Rows end anywhere, so the reduction does the adding.
template <class A, class Reduction>
__device__ void equal_nonzeros(const A& a, Input<A> x, int block, Reduction reduce) {
  const Team warp(32);
  const int tile = block * warp.per_block() + warp.in_block();
  if (tile < a.tiles) reduce(tile, x, tile * 32 * a.run_length + warp.member());
}
