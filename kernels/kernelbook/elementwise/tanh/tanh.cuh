// Tanh of a pack: Tanh<T> by default, and ApproxTanh<T> for the 16-bit types.
#pragma once
#include "elementwise/gpu/pack.cuh"

// Widens both halves of a word, applies f, and rounds both back in one instruction.
template <class F>
__device__ __half2 in_float(__half2 x, F f) {
  return __floats2half2_rn(f(__low2float(x)), f(__high2float(x)));
}

template <class F>
__device__ __nv_bfloat162 in_float(__nv_bfloat162 x, F f) {
  const unsigned word = bit_cast<unsigned>(x);  // __high2float would take two instructions
  return __floats2bfloat162_rn(f(__uint_as_float(word << 16)), f(__uint_as_float(word & 0xFFFF0000)));
}

// lessons/tanh/ has the search for the constants, and their proof. Each rounding counts, so the operations
// are spelled in a way that the compiler may not fuse or reorder.
// [rational]
template <class Pair, class Reciprocal>
__device__ Pair rational_tanh(Pair pair, Reciprocal reciprocal) {
  constexpr float LIMIT = 4.53125f;  // from here on, the answer is 1
  const Pair clamped = __hmax2_nan(__hmin2_nan(pair, Pair(LIMIT, LIMIT)), Pair(-LIMIT, -LIMIT));
  return in_float(clamped, [=](float x) {
    constexpr float A = 0.02585841f, N2 = 12.381857f, N1 = 795.8805f, N0 = 6955.58f;
    constexpr float D2 = 151.02596f, D1 = 3260.2432f, D0 = 7140.216f;
    const float s = __fmul_rn(x, x);
    const float n = fmaf(fmaf(N2, s, N1), s, N0);
    const float d = fmaf(fmaf(__fadd_rn(s, D2), s, D1), s, D0);
    return __fmul_rn(x, fmaf(n, reciprocal(d), A));
  });
}
// [/rational]

struct Rational {
  template <class Pair>
  __device__ Pair operator()(Pair pair) const {
    // Every reciprocal within 1 ULP leads to the same bits: the card's quick one, and a CPU's division.
    return rational_tanh(pair, [](float d) {
      asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(d));
      return d;
    });
  }
};

// [approx]
__device__ inline float tanh_approx(float x) {
  asm("tanh.approx.f32 %0, %0;" : "+f"(x));
  return x;
}

struct Approx {
  template <class Pair>
  __device__ Pair operator()(Pair pair) const {
    return in_float(pair, [](float x) { return tanh_approx(x); });
  }
};
// [/approx]

// A method that takes two 16-bit values, as an operation on a pack.
template <class T, class Method>
struct Pairwise {
  using Pair = typename PairOf<T>::Type;

  __device__ Pack<T> operator()(Pack<T> pack) const {
    const auto on_word = [](unsigned word) { return bit_cast<unsigned>(Method()(bit_cast<Pair>(word))); };
    return bit_cast<Pack<T>>(each_lane(on_word, bit_cast<Pack<unsigned>>(pack)));
  }
};

template <class T> using ApproxTanh = Pairwise<T, Approx>;

template <class T>
struct Tanh : Pairwise<T, Rational> {};

template <>
struct Tanh<float> {
  __device__ float operator()(float x) const { return tanhf(x); }
  __device__ Pack<float> operator()(Pack<float> pack) const { return each_lane(*this, pack); }
};

template <>
struct Tanh<double> {
  __device__ double operator()(double x) const { return tanh(x); }
  __device__ Pack<double> operator()(Pack<double> pack) const { return each_lane(*this, pack); }
};
