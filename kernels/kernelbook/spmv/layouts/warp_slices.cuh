#pragma once
#include "spmv/sums.cuh"

// The layout warp_slices, which is SELL-32: the non-zeros of each warp's threads are interleaved, as a slice.
// A block's warps take its units in turn. A unit is one wide slice, or several slices of 32 threads end to end.
template <class A, class Reduction>
__device__ void warp_slices(const A& a, Input<A> x, int block, Reduction reduce) {
  const Team warp(32);
  const int end = min(a.block_first_warp[block + 1], a.warps), block_slot = a.block_first_slot[block];
  for (int unit = a.block_first_warp[block] + warp.in_block(); unit < end; unit += warp.per_block()) {
    const int first_run = a.warp_first_run[unit], length = a.warp_run_length[unit];
    const int runs = min(a.warp_first_run[unit + 1], a.runs) - first_run;
    const int width = a.wide ? whole_warps(runs) : 32, advance = a.wide ? 32 : 32 * length;
    unsigned slot = block_slot + a.warp_slot_in_block[unit] + warp.member();
    for (int t = warp.member(); t < runs; t += 32, slot += advance)
      reduce(first_run + t, thread_sum(a, x, slot, width, length));
  }
}
