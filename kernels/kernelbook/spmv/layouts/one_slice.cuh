#pragma once
#include "spmv/sums.cuh"

// The layout one_slice, which is ELL: all threads' non-zeros are padded to one length and interleaved.
// Thread t's j-th non-zero is in slot j * threads + t, with the threads rounded up to whole warps.
template <class A, class Reduction>
__device__ void one_slice(const A& a, Input<A> x, int block, Reduction reduce) {
  const int run = block * blockDim.x + threadIdx.x;
  if (run < a.runs) reduce(run, thread_sum(a, x, run, whole_warps(a.runs), a.run_length));
}
