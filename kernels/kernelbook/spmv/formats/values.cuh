#pragma once
#include "spmv/formats/caches.cuh"
// The forms that a matrix's values can take. `load<N>(slot)` starts loading N neighbouring slots, and [] on its
// result gives their values. These are two steps so that a kernel can have many loads in flight.

// Any 32 bits of a loaded word, for AllLoaded in sums.cuh.
__device__ inline int some_bits(unsigned word) { return word; }
__device__ inline int some_bits(uint2 word) { return word.x; }
__device__ inline int some_bits(uint4 word) { return word.x; }

// N elements that arrive in one load.
template <class T, int N> struct Pack {
  using Word = typename WordOf<N * sizeof(T)>::Type;
  Word word;
  template <bool STREAMED> __device__ static Pack from(const T* first) {
    return {STREAMED ? streamed((const Word*)first) : __ldg((const Word*)first)};
  }
  __device__ int bits() const { return some_bits(word); }
  __device__ T operator[](int j) const {
    T elements[N];
    memcpy(elements, &word, sizeof word);
    return elements[j];
  }
};

// Stands in for a Pack whose elements are all equal.
template <class Value> struct Repeated {
  Value value;
  __device__ int bits() const { return 0; }
  __device__ Value operator[](int) const { return value; }
};

// [forms]
template <class Value> struct EveryValue {
  const Value* array;
  template <int N, bool STREAMED = true> __device__ auto load(int slot) const {
    return Pack<Value, N>::template from<STREAMED>(array + slot);
  }
  __device__ void prefetch(int slot, int count) const { ::prefetch(array + slot, count); }
};

template <class Value> struct OneValue {
  Value value;
  template <int N, bool = true> __device__ auto load(int) const { return Repeated<Value>{value}; }
  __device__ void prefetch(int, int) const {}
};

// A value for each LINE slots.
template <class Value, unsigned LINE> struct LineValues {
  const Value* array;
  template <int N, bool = true> __device__ auto load(int slot) const {
    return Repeated<Value>{__ldg(array + slot / LINE)};
  }
  __device__ void prefetch(int, int) const {}
};

template <class Value, class Code> struct CodedValues {
  const Code* codes;
  const Value* table;
  template <int N> struct Coded : Pack<Code, N> {
    const Value* table;
    __device__ Value operator[](int j) const { return __ldg(table + Pack<Code, N>::operator[](j)); }
  };
  template <int N, bool STREAMED = true> __device__ auto load(int slot) const {
    return Coded<N>{Pack<Code, N>::template from<STREAMED>(codes + slot), table};
  }
  __device__ void prefetch(int slot, int count) const { ::prefetch(codes + slot, count); }
};
// [/forms]

// A lane's RUN entries of a warp's chunk, in loads of up to 16 bytes. in_packs in layouts/chunks.py lays them out.
template <class T, int RUN, class Form = EveryValue<T>> struct RunOf {
  static constexpr int N = RUN * sizeof(T) < 16 ? RUN : 16 / sizeof(T), PACKS = RUN / N;
  decltype(Form().template load<N>(0)) packs[PACKS];
  __device__ RunOf(const Form& form, int chunk) {
    const int first = chunk * 32 * RUN + int(threadIdx.x % 32) * N;
#pragma unroll
    for (int p = 0; p < PACKS; ++p) packs[p] = form.template load<N>(first + p * 32 * N);
  }
  __device__ int bits() const {
    int all = 0;
#pragma unroll
    for (int p = 0; p < PACKS; ++p) all ^= packs[p].bits();
    return all;
  }
  __device__ T operator[](int j) const { return packs[j / N][j % N]; }
};

template <class A, int RUN> using ValueRun = RunOf<typename A::Value, RUN, decltype(A::values)>;
