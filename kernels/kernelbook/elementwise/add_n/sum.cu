// out = then(the sum of any number of inputs), in one pass. out may be one of the inputs.
#include "elementwise/hardshrink/shrink.cuh"
#include "elementwise/map.cuh"
#include "elementwise/tanh/tanh.cuh"

// A table too long for one launch is written to global memory, a piece a launch. A copy from the host
// would do the same, but could not be captured in a graph.
using InMemory = char* const*;

template <int Capacity>
__global__ void write_table(const __grid_constant__ Arguments<Capacity> piece, long long words, char** table) {
  if (threadIdx.x < words) table[threadIdx.x] = piece[threadIdx.x];
}

struct Unchanged {
  template <class V> __device__ V operator()(V value) const { return value; }
};

// Integers are added unsigned, so that overflow wraps.
template <class T> struct Wide { using Type = float; };
template <> struct Wide<double> { using Type = double; };
template <> struct Wide<int> { using Type = unsigned; };
template <> struct Wide<long long> { using Type = unsigned long long; };

// The running totals of a pack.
template <class T>
struct Totals {
  using Total = typename Wide<T>::Type;
  Total lane[Pack<T>::width];

  // -0.0 + x is x for every x, and +0.0 + -0.0 is not.
  __device__ explicit Totals(bool negative_zero = true) {
    for (Total& total : lane) total = negative_zero ? -Total(0) : Total(0);
  }

  __device__ void add(const Pack<T>& pack) {
    for (int i = 0; i < pack.width; ++i) lane[i] += Total(pack.lane[i]);
  }

  __device__ Pack<T> rounded() const {
    Pack<T> pack;
    for (int i = 0; i < pack.width; ++i) pack.lane[i] = T(lane[i]);
    return pack;
  }
};

// [Sum]
// Loads are issued a batch at a time and added afterwards, so that their waits overlap.
constexpr int BATCH = 4;

template <class T, class Then>
struct Sum {
  Then then;

  template <class Input>
  __device__ Pack<T> operator()(const Input& input, int count) const {
    Totals<T> totals;
#pragma unroll 1
    for (int first = 0; first < count; first += BATCH) {
      Pack<T> batch[BATCH];
#pragma unroll
      for (int k = 0; k < BATCH; ++k)
        if (first + k < count) batch[k] = input(first + k);
#pragma unroll
      for (int k = 0; k < BATCH; ++k)
        if (first + k < count) totals.add(batch[k]);
    }
    return then(totals.rounded());
  }
};
// [/Sum]

// After the walk's lines, the table has these words for each term, as in gpu_sum.py.
enum { LOOKUP, STORED, ROW_STRIDE, WORDS_A_TERM };
constexpr long long DENSE = -1;

// The sum when some inputs are row-sparse. A thread looks its own row up in each, so no two threads share an element and the
// order of addition is fixed. To add term Visited in place, the walk goes over its stored rows alone.
template <class T, class Op, class Table, int Axes, bool Whole, int RowAxis, bool NegativeZero, int Visited>
__global__ void sum_sparse(const __grid_constant__ Table table, long long count, Op op) {
  Walk<Table, Axes> walk(table, global_thread());
  if (walk.is_over()) return;
  const auto word = [&](int term, int which) {
    return table[(FIRST_INPUT + int(count)) * (1 + Axes) + term * WORDS_A_TERM + which];
  };
  long long& row = walk.index[RowAxis];
  const long long visit = row;
  if constexpr (Visited >= 0) {
    const long long* rows = (const long long*)word(Visited, LOOKUP);
    row = rows[visit];
    if (visit && rows[visit - 1] == row) return;  // the first of a row's repeats adds them all
  }
  const auto run = walk.template run<T, Whole>();
  Totals<T> totals(NegativeZero);
  for (int term = 0; term < count; ++term) {
    const char* first = walk.row(FIRST_INPUT + term);
    const long long stride = walk.stride(FIRST_INPUT + term, 0), stored = (long long)word(term, STORED);
    if (stored == DENSE) {
      totals.add(run.load(first, stride));
      continue;
    }
    const long long *rows = (const long long*)word(term, LOOKUP), *positions = rows + stored;
    long long low = Visited >= 0 ? visit : 0;
    for (long long high = stored; Visited < 0 && low < high;) {
      const long long middle = (low + high) / 2;
      if (rows[middle] < row) low = middle + 1;
      else high = middle;
    }
    for (; low < stored && rows[low] == row; ++low)
      totals.add(run.load(first + positions[low] * (long long)word(term, ROW_STRIDE), stride));
  }
  run.store(walk.row(OUT), walk.stride(OUT, 0), op.then(totals.rounded()));
}
