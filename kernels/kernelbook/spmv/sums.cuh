#pragma once
#include "runtime/launch/dependent_launch.cuh"
#include "spmv/formats/indices.cuh"
#include "spmv/formats/values.cuh"
// What every template shares: reading x, writing y, and adding within a thread and within a warp.
// A is the generated struct that describes the stored matrix. X is an Input, or a pointer to a copy of x in shared memory.

constexpr unsigned ALL_LANES = 0xffffffff;
constexpr int BATCH = 4;  // the entries whose loads a thread has in flight together

// The vector x. Strides are in bytes, so x and y can be any 1-D view.
template <class A> struct Input {
  using Value = typename A::Value;
  const char* first;
  int stride;
  __device__ Value operator[](int column) const {
#ifdef STRIDED_X  // a kernel of its own, as a stride that is not known costs instructions at every non-zero
    return *(const Value*)(first + (long long)column * stride);
#else
    return ((const Value*)first)[column];
#endif
  }
  // x from that column on.
  __device__ Input operator+(int column) const {
#ifdef STRIDED_X
    return {first + (long long)column * stride, stride};
#else
    return {(const char*)((const Value*)first + column), stride};
#endif
  }
};

// A false dependency that keeps a batch's loads together. To save registers, the compiler likes to issue one
// load only after another has come back, which costs a trip to memory. `zero()` is always 0, but the compiler
// believes that it depends on every load passed to `need`. Adding it to x puts all of them before the gathers.
struct AllLoaded {
  int bits = 0;
  __device__ void need(int some) { bits ^= some; }
  __device__ int zero() const { return bits & -blockIdx.y; }  // blockIdx.y is 0 in every launch
};

// An atomic add that keeps subnormals. A float atomicAdd flushes them: in the sum, in y and in the result.
// For a sum of 2^-101 or more that changes no bit, as a subnormal y is under half its ulp, and the result is
// 0 or at least 2^-125. A smaller sum is added by a compare-and-swap loop.
__device__ inline void add_atomically(float* y, float sum) {
  if (!(fabsf(sum) < 0x1p-101f)) {
    atomicAdd(y, sum);
  } else if (sum != 0) {
    int seen = 0, expected;
    do {
      expected = seen;
      seen = atomicCAS((int*)y, expected, __float_as_int(__int_as_float(expected) + sum));
    } while (seen != expected);
  }
}
__device__ inline void add_atomically(double* y, double sum) { atomicAdd(y, sum); }

// The vector y, for y = alpha A x + beta y. With a beta of 0, y is never read. `put` writes a row's whole sum.
// `add` adds a partial sum atomically, to a row that `clear` has scaled by beta in an earlier launch.
template <class A> struct Output {
  using Value = typename A::Value;
  const A& a;
  char* first;
  int stride;
  Value alpha, beta;
  __device__ Value* at(int row) const { return (Value*)(first + (long long)a.y_row[row] * stride); }
  __device__ void add(int row, Value sum) const { add_atomically(at(row), alpha * sum); }
  __device__ void clear(int row) const { *at(row) = beta == 0 ? 0 : beta * *at(row); }
  __device__ void put(int row, Value sum) const {
    if (A::all_atomic) return add(row, sum);
    sum *= alpha;
    if (beta != 0) sum += (A::all_cleared ? 1 : beta) * *at(row);
    *at(row) = sum;
  }
};

// [pad]
// A pad's value is 0, but it must not read x: 0 * inf is NaN.
template <class A, class X> __device__ typename A::Value factor_for(const A& a, X x, int column) {
  return a.columns.is_pad(column) ? 0 : x[column];
}
// [/pad]

// Calls take(value, x[column]) for up to BATCH entries, `stride` slots apart. All their columns and values are
// loaded first, and then all their elements of x.
template <class A, class X, class Take>
__device__ void batch(const A& a, X x, unsigned slot, unsigned stride, int count, Take take) {
  int column[BATCH];
  decltype(a.values.template load<1>(0)) value[BATCH] = {};
  typename A::Value factor[BATCH];
  AllLoaded loaded;
#pragma unroll
  for (int j = 0; j < BATCH; ++j) {
    loaded.need(column[j] = j < count ? a.columns[slot + j * stride] : 0);
    if (j < count) value[j] = a.values.template load<1, false>(slot + j * stride);
    loaded.need(value[j].bits());
  }
  x = x + loaded.zero();
#pragma unroll
  for (int j = 0; j < BATCH; ++j) factor[j] = j < count ? factor_for(a, x, column[j]) : 0;
#pragma unroll
  for (int j = 0; j < BATCH; ++j)
    if (j < count) take(value[j][0], factor[j]);
}

// The same for any count. Full batches pass a constant, so the compiler drops their tests of `count`.
template <class A, class X, class Take>
__device__ void entries(const A& a, X x, unsigned slot, unsigned stride, int count, Take take) {
#pragma unroll 1
  for (; count >= BATCH; count -= BATCH, slot += BATCH * stride) batch(a, x, slot, stride, BATCH, take);
  if (count > 0) batch(a, x, slot, stride, min(count, BATCH - 1), take);
}

template <class A, class X> __device__ auto thread_sum(const A& a, X x, unsigned slot, unsigned stride, int count) {
  using Value = typename A::Value;
  Value sum = 0;
  entries(a, x, slot, stride, count, [&](Value value, Value factor) { sum += value * factor; });
  return sum;
}

// The whole block copies elements of x to shared memory, each thread with a batch of loads in flight.
template <int BATCH, class Value, class Fetch> __device__ void share_x(Value* copy, int count, Fetch fetch) {
#pragma unroll 1
  for (int i = threadIdx.x; i < count; i += BATCH * blockDim.x) {
    Value fetched[BATCH];
#pragma unroll
    for (int j = 0; j < BATCH; ++j) fetched[j] = fetch(min(int(i + j * blockDim.x), count - 1));
#pragma unroll
    for (int j = 0; j < BATCH; ++j)
      if (i + j * blockDim.x < count) copy[i + j * blockDim.x] = fetched[j];
  }
  __syncthreads();
}

// A power-of-two number of neighbouring lanes that work on one sum.
struct Team {
  int size, shift;
  __device__ explicit Team(int lanes) : size(lanes), shift(__ffs(lanes) - 1) {}
  __device__ int member() const { return threadIdx.x & (size - 1); }
  __device__ int in_block() const { return threadIdx.x >> shift; }
  __device__ int per_block() const { return blockDim.x >> shift; }

  // The whole warp must call this. Member 0 gets the total.
  template <class Value> __device__ Value total(Value sum) const {
#pragma unroll
    for (int distance = 16; distance > 0; distance /= 2)
      if (distance < size) sum += __shfl_down_sync(ALL_LANES, sum, distance);
    return sum;
  }

  // The members stride along the slots from `start` to `end`.
  template <class A, class X> __device__ auto sum_slots(const A& a, X x, int start, int end) const {
    return total(thread_sum(a, x, start + member(), size, (end - start - member() + size - 1) >> shift));
  }
};

// A segmented exclusive scan: the sum of `value` over the lanes from `first` up to the one below this.
// Nothing is subtracted, so a large or infinite value in another row cannot spoil it.
template <class Value> __device__ Value sum_below(Value value, int first) {
  const int reach = threadIdx.x % 32 - first;
  Value sum = __shfl_up_sync(ALL_LANES, value, 1);
  if (reach == 0) sum = 0;
#pragma unroll
  for (int distance = 1; distance < 32; distance *= 2) {
    const Value further = __shfl_up_sync(ALL_LANES, sum, distance);
    if (distance < reach) sum += further;
  }
  return sum;
}

// The warp's number in its block. The shuffle changes nothing, but proves to the compiler that it is warp-uniform.
__device__ inline int warp_in_block() { return __shfl_sync(ALL_LANES, threadIdx.x / 32, 0); }

__device__ inline int whole_warps(int runs) { return (runs + 31) & ~31; }
