#pragma once
// The forms that an index array can take: stored, or replaced by a formula. Each has operator[], so a kernel
// reads them all alike. The comments in square brackets mark a listing that the book shows.

// [forms]
template <class Narrow> struct Stored {
  const Narrow* array;
  __device__ int operator[](int i) const { return __ldg(array + i); }
  __device__ static bool is_pad(int) { return false; }
};

struct Linear {
  int first, step;
  __device__ int operator[](int i) const { return first + step * i; }
};
// [/forms]

// Columns among which there are pads, marked by the type's greatest value.
template <class Narrow> struct Padded : Stored<Narrow> {
  __device__ static bool is_pad(int column) { return column == int(Narrow(-1)); }
};

struct Constant {
  int value;
  __device__ int operator[](int) const { return value; }
};

struct Branch {
  int starts[5], values[5];
  __device__ int operator[](int i) const {
    int value = values[0];
#pragma unroll
    for (int run = 1; run < 5; ++run) value = i >= starts[run] ? values[run] : value;
    return value;
  }
};

struct CycleLinear {
  int first, step, period;
  __device__ int operator[](int i) const { return first + step * int(unsigned(i) % unsigned(period)); }
};

struct CycleIncrease {
  int first, period;
  __device__ int operator[](int i) const { return first + int(unsigned(i) / unsigned(period)); }
};
