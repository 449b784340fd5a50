// Hardshrink of one element and of one pack.
#pragma once
#include "elementwise/gpu/pack.cuh"

// Asks "is it inside?", so that a NaN, which fails every comparison, passes through.
template <class T>
__device__ T shrink(T x, T lambd) {
  return x <= lambd && x >= -lambd ? T(0.0f) : x;
}

template <class T>
struct Hardshrink {
  T lambd;

  __device__ T operator()(T x) const { return shrink(x, lambd); }

  __device__ Pack<T> operator()(Pack<T> pack) const {
    if constexpr (sizeof(T) == 2) {
      // One instruction compares both halves of a word, and gives all ones for a half that is inside.
      using Pair = typename PairOf<T>::Type;
      auto words = bit_cast<Pack<unsigned>>(pack);
#pragma unroll
      for (unsigned& word : words.lane) word &= ~__hle2_mask(__habs2(bit_cast<Pair>(word)), Pair(lambd, lambd));
      return bit_cast<Pack<T>>(words);
    } else {
      return each_lane(*this, pack);
    }
  }
};
