// Strided indexing: how a thread of an elementwise kernel finds its elements in arrays of any strides.
#pragma once
#include "elementwise/gpu/pack.cuh"

// A table's words are typed as pointers, even those that hold numbers. The compiler then takes the
// addresses among them to be in global memory, which it does not for an integer cast to a pointer.

// [Arguments]
// A table passed by value. It arrives with the launch, in the constant memory that holds all arguments.
template <int Capacity>
struct Arguments {
  char* word[Capacity];
  __device__ char* operator[](int i) const { return word[i]; }
};
// [/Arguments]

// A pack's worth of a row, from column `first`. Lanes outside the row read as 0, and are not written.
// With Whole, rows are contiguous and made of aligned packs.
template <class T, bool Whole>
struct Run {
  static constexpr int width = Pack<T>::width;
  long long first;
  int before, after;  // how much of the row lies before `first`, and from it on, as far as that matters

  __device__ Run(long long first, long long length)
      : first(first), before(min(first, (long long)width)), after(max(min(length - first, 2ll * width), 0ll)) {}

  __device__ uint4 words(const char* row, long long stride) const {
    if (Whole) return after ? *(const uint4*)((const T*)row + first) : uint4{};
    const char* at = row + first * stride;
    if (stride == sizeof(T)) {
      if (before >= 0 && after >= width && (size_t)at % 16 == 0) return *(const uint4*)at;
      if (before == width && after == 2 * width) return bit_cast<uint4>(load_shifted((const T*)at));
    }
    Pack<T> pack{};
#pragma unroll
    for (int i = 0; i < width; ++i, at += stride)
      if (i >= -before && i < after) pack.lane[i] = *(const T*)at;
    return bit_cast<uint4>(pack);
  }

  // The branches meet on words. On lanes, each load would be taken apart, and so waited for, at once.
  __device__ Pack<T> load(const char* row, long long stride) const { return bit_cast<Pack<T>>(words(row, stride)); }

  __device__ void store(char* row, long long stride, const Pack<T>& pack) const {
    char* at = row + first * (Whole ? sizeof(T) : stride);
    if (after >= width && (Whole || (stride == sizeof(T) && before >= 0 && (size_t)at % 16 == 0))) {
      // Without the promise, the compiler sometimes splits this store in four.
      store_pack((T*)__builtin_assume_aligned(at, 16), pack);
    } else if constexpr (!Whole) {
#pragma unroll
      for (int i = 0; i < width; ++i, at += stride)
        if (i >= -before && i < after) *(T*)at = pack.lane[i];
    }
  }
};

// The lines of the table that geometry.py makes. Each is a leading word, and then a word for each axis,
// innermost first:
//   PLACES       the length of axis 0; then how many packs, tiles or elements each axis has
//   RECIPROCALS  the length of axis 1 for tiles, and otherwise of the whole array; then 2^64 over each count
//   OUT, inputs  the array's address; then its strides in bytes
enum { PLACES, RECIPROCALS, OUT, FIRST_INPUT };

template <class Table, int Axes>
struct Walk {
  const Table& table;
  long long index[Axes];

  __device__ long long stride(int line, int axis) const { return (long long)table[line * (1 + Axes) + 1 + axis]; }
  __device__ long long length(int axis) const { return (long long)table[axis * (1 + Axes)]; }
  __device__ bool is_over() const { return index[Axes - 1] >= stride(PLACES, Axes - 1); }

  // A GPU has no instruction to divide. The product with the reciprocal is the quotient, or one less.
  __device__ Walk(const Table& table, unsigned long long rest) : table(table) {
#pragma unroll
    for (int axis = 0; axis < Axes - 1; ++axis) {
      const unsigned long long places = stride(PLACES, axis);
      unsigned long long outer = __umul64hi(rest, stride(RECIPROCALS, axis));
      rest -= outer * places;
      if (rest >= places) rest -= places, ++outer;
      index[axis] = rest, rest = outer;
    }
    index[Axes - 1] = rest;
  }

  __device__ void step() {
    ++index[0];
#pragma unroll
    for (int axis = 0; axis < Axes - 1; ++axis)
      if (index[axis] == stride(PLACES, axis)) index[axis] = 0, ++index[axis + 1];
  }

  // Where an array's element is, with the axes below `from` at 0.
  __device__ char* row(int line, int from = 1) const {
    char* at = table[line * (1 + Axes)];
#pragma unroll
    for (int axis = 0; axis < Axes; ++axis)
      if (axis >= from) at += index[axis] * stride(line, axis);
    return at;
  }

  // Packs line up with the output's memory, so the first of a row may start before the row does.
  template <class T, bool Whole>
  __device__ Run<T, Whole> run() const {
    const bool lined_up = !Whole && stride(OUT, 0) == sizeof(T) && length(0) > Pack<T>::width;
    return {index[0] * Pack<T>::width - (lined_up ? int((size_t)row(OUT) % 16 / sizeof(T)) : 0), length(0)};
  }
};
