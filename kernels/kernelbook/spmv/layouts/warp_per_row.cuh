#pragma once
#include "spmv/sums.cuh"

// The layout warp_per_row: CSR order, and a team of lanes for each piece of a row.
template <class A, class Reduction>
__device__ void warp_per_row(const A& a, Input<A> x, int block, Reduction reduce) {
  const Team team(a.lanes);
  const int piece = block * team.per_block() + team.in_block();
  const bool real = piece < a.pieces;  // a team past the end stays, for its neighbours' shuffles
  const auto sum = team.sum_slots(a, x, real ? a.piece_start[piece] : 0, real ? a.piece_start[piece + 1] : 0);
  if (real && team.member() == 0) reduce(piece, sum);
}
