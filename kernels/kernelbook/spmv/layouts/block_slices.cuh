#pragma once
#include "spmv/sums.cuh"

// The layout block_slices, which is sliced ELL: the non-zeros of each block's threads are interleaved.
// Thread t's j-th non-zero is j * width + t slots into the block's slice, which is `width` threads wide.
template <class A, class Reduction>
__device__ void block_slices(const A& a, Input<A> x, int block, Reduction reduce) {
  const int first_run = a.block_first_run[block];
  const int runs = min(a.block_first_run[block + 1], a.runs) - first_run;
  const int first_slot = a.block_first_slot[block], length = a.block_run_length[block];
  for (int t = threadIdx.x; t < runs; t += blockDim.x)
    reduce(first_run + t, thread_sum(a, x, first_slot + t, whole_warps(runs), length));
}
