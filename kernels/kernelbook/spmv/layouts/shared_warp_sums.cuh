#pragma once
#include "spmv/sums.cuh"

// The layout shared_warp_sums: CSR order, and a block's warps take the pieces of its rows in turn.
template <class A, class Reduction>
__device__ void shared_warp_sums(const A& a, Input<A> x, int block, Reduction reduce) {
  const Team warp(32);
  const int end = min(a.block_first_piece[block + 1], a.pieces);
  for (int piece = a.block_first_piece[block] + warp.in_block(); piece < end; piece += warp.per_block()) {
    const auto sum = warp.sum_slots(a, x, a.piece_start[piece], a.piece_start[piece + 1]);
    if (warp.member() == 0) reduce(piece, sum);
  }
}
