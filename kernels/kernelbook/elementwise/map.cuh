// The elementwise kernels: y = op(the inputs), where y may be one of the inputs. There is one for contiguous
// arrays and three for strided ones, and gpu/geometry.py chooses among them.
//
// An Op is called as op(input, count), where input(k) loads a Pack of input k, and returns a Pack.
#pragma once
#include "elementwise/gpu/walk.cuh"

// The Op for a function of one Pack.
template <class Function>
struct OfOne {
  Function function;
  template <class Input> __device__ auto operator()(const Input& input, int) const { return function(input(0)); }
};

// The Op for its gradient, if it has one.
template <class Function> struct GradientOf;

// The first `packs` threads take a pack each, starting `head` elements in. The threads after
// them take one element each: first the head, then the tail.
template <class T, class Op, class Table, bool Shifted>
__global__ void map_packed(const __grid_constant__ Table inputs, long long count, T* y,
                           long long head, long long packs, long long n, Op op) {
  constexpr int width = Pack<T>::width;
  const long long thread = global_thread(), edge = thread - packs;
  const auto x = [&](int k) { return (const T*)inputs[k]; };
  if (thread < packs) {
    const long long i = head + thread * width;
    const auto load = [&](int k) { return Shifted ? load_shifted(x(k) + i) : load_pack(x(k) + i); };
    store_pack(y + i, op(load, count));
  } else if (const long long i = edge < head ? edge : edge + packs * width; i < n) {
    y[i] = op([&](int k) { return Pack<T>{x(k)[i]}; }, count).lane[0];
  }
}

// Any strides. A thread takes a pack along the innermost axis of y.
template <class T, class Op, class Table, int Axes, bool Whole>
__global__ void map_rows(const __grid_constant__ Table table, long long count, Op op) {
  const Walk<Table, Axes> walk(table, global_thread());
  if (walk.is_over()) return;
  const auto run = walk.template run<T, Whole>();
  const auto load = [&](int k) { return run.load(walk.row(FIRST_INPUT + k), walk.stride(FIRST_INPUT + k, 0)); };
  run.store(walk.row(OUT), walk.stride(OUT, 0), op(load, count));
}

// Rows too short to fill a pack, and a dense y. A thread takes a pack of y, from as many rows as that spans.
template <class T, class Op, class Table, int Axes, bool Whole>
__global__ void map_narrow(const __grid_constant__ Table table, long long count, Op op) {
  const long long first = global_thread() * Pack<T>::width;
  const Walk<Table, Axes> start(table, first);
  if (start.is_over()) return;
  const auto load = [&](int k) {
    Pack<T> pack{};
    auto walk = start;
#pragma unroll
    for (int i = 0; i < pack.width; ++i, walk.step())
      if (!walk.is_over()) pack.lane[i] = *(const T*)walk.row(FIRST_INPUT + k, 0);
    return pack;
  };
  Run<T, false>(first, start.length(1)).store(start.row(OUT, Axes), sizeof(T), op(load, count));
}

// Some input is contiguous along axis 1, where y runs along axis 0. A block takes a square of 128 bytes a
// side, so that both are moved in whole cache lines, and turns that input over in shared memory.
template <class T, class Op, class Table, int Axes, bool Whole>
__global__ void map_tiles(const __grid_constant__ Table table, long long count, Op op) {
  constexpr int width = Pack<T>::width, side = 8 * width;
  __shared__ Pack<T> tile[side][8];
  const Walk<Table, Axes> walk(table, blockIdx.x);
  const int line = threadIdx.x / 8, pack = threadIdx.x % 8;
  const long long left = walk.index[0] * side, top = walk.index[1] * side;
  const long long length = walk.length(0), height = walk.length(1);
  const Run<T, Whole> across(left + pack * width, top + line < height ? length : 0);
  const Run<T, Whole> down(top + pack * width, left + line < length ? height : 0);
  const auto load = [&](int k) {
    const char* plane = walk.row(FIRST_INPUT + k, 2);
    const long long rightwards = walk.stride(FIRST_INPUT + k, 0), downwards = walk.stride(FIRST_INPUT + k, 1);
    if (downwards != sizeof(T)) return across.load(plane + (top + line) * downwards, rightwards);
    const Pack<T> column = down.load(plane + (left + line) * rightwards, downwards);
    __syncthreads();  // the last input has been read
    // The XOR sends the eight packs of a column to eight different groups of banks.
#pragma unroll
    for (int i = 0; i < width; ++i) tile[pack * width + i][line / width ^ pack].lane[line % width] = column.lane[i];
    __syncthreads();
    return load_pack(tile[line][pack ^ line / width].lane);
  };
  across.store(walk.row(OUT, 2) + (top + line) * walk.stride(OUT, 1), walk.stride(OUT, 0), op(load, count));
}
