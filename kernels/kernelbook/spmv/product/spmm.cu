// SpMM: Y = alpha A X + beta Y for a dense X, with A in CSR. Each non-zero is read once, and multiplies a whole
// row of X. Nothing is added atomically, so every run gives the same bits.

constexpr int THREADS = 256;
constexpr int BATCH = 2, LEAST_BLOCKS = 8;  // the entries that a lane loads at once; the blocks that must fit on an SM

// Neighbouring columns that arrive in one load.
template <class Value> struct alignas(16) Pack {
  static constexpr int N = 16 / sizeof(Value);
  Value at[N];
};

// A dense matrix, with strides in bytes. If it is `packed`, each row is a whole number of aligned packs.
struct Dense {
  char* first;
  long long row_stride, column_stride, packed;
  template <class T> __device__ T& at(long long row, int column) const {
    return *(T*)(first + row * row_stride + column * column_stride);
  }
};

// The matrix in CSR. A row with more than `longest` entries is skipped here, and is listed in `Pieces`.
template <class Value> struct Rows {
  const int *starts, *columns;
  const Value* values;
  long long count, longest;
};

// The pieces of long rows, each a range of CSR's entries. A piece's sum goes to row `target` of Y or, if that is
// negative, to row ~target of the partial sums.
struct Pieces {
  const int *starts, *ends, *targets;
  long long count;
};

// Copies X, in any layout, to a packed array. A warp copies two packs from each of 16 rows, so it reads whole
// 32-byte sectors whether X is in C or in Fortran order.
template <class Value> __global__ void pack(Dense from, Dense to, int height, int width) {
  constexpr int N = Pack<Value>::N;
  const unsigned warp = blockIdx.x * (THREADS / 32) + threadIdx.x / 32, lane = threadIdx.x % 32;
  const unsigned pairs = (width + 2 * N - 1) / (2 * N);
  const int row = warp / pairs * 16 + lane / 2, column = (warp % pairs * 2 + lane % 2) * N;
  if (row >= height || column >= width) return;
  Pack<Value> read;
#pragma unroll
  for (int n = 0; n < N; ++n) read.at[n] = column + n < width ? from.at<Value>(row, column + n) : 0;
  to.at<Pack<Value>>(row, column) = read;
}

// The sum over the entries from `next` to `end`, `step` apart, for one pack of X's columns.
template <class Value>
__device__ Pack<Value> pack_sum(const Rows<Value>& a, const char* x, int row_stride, int next, int end, int step) {
  Pack<Value> sum = {};
#pragma unroll 1
  for (; next < end; next += BATCH * step) {
    int column[BATCH];
    Value value[BATCH];
    Pack<Value> factor[BATCH];
#pragma unroll
    for (int j = 0; j < BATCH; ++j) {
      const bool live = next + j * step < end;
      column[j] = live ? __ldg(a.columns + next + j * step) : -1;
      value[j] = live ? __ldg(a.values + next + j * step) : 0;
    }
#pragma unroll
    for (int j = 0; j < BATCH; ++j) {
      factor[j] = {};
      if (column[j] >= 0) factor[j] = *(const Pack<Value>*)(x + (long long)column[j] * row_stride);
    }
#pragma unroll
    for (int j = 0; j < BATCH; ++j)
#pragma unroll
      for (int n = 0; n < Pack<Value>::N; ++n) sum.at[n] += value[j] * factor[j].at[n];
  }
  return sum;
}

// Writes alpha sum + beta Y to one pack of Y. With a beta of 0, Y is not read.
template <class Value>
__device__ void put(const Dense& y, int row, int column, int width, Pack<Value> sum, Value alpha, Value beta) {
  const auto scaled = [&](Value sum, const Value& old) { return beta == 0 ? alpha * sum : fma(alpha, sum, beta * old); };
  if (y.packed) {
    Pack<Value> old = {};
    if (beta != 0) old = y.at<Pack<Value>>(row, column);
#pragma unroll
    for (int n = 0; n < sum.N; ++n) sum.at[n] = scaled(sum.at[n], old.at[n]);
    y.at<Pack<Value>>(row, column) = sum;
  } else {
#pragma unroll
    for (int n = 0; n < sum.N; ++n)
      if (column + n < width) y.at<Value>(row, column + n) = scaled(sum.at[n], y.at<Value>(row, column + n));
  }
}

// Each row gets 2^(across + along) lanes: 2^across take different packs of X's columns, and 2^along take different
// entries of the row. The grid's first blocks work on the pieces instead, with a warp for each. X must be packed.
template <class Value>
__global__ void __launch_bounds__(THREADS, LEAST_BLOCKS)
    multiply_columns(Rows<Value> a, Pieces pieces, Dense x, Dense y, Dense partial,
                     int width, int across, int along, Value alpha, Value beta) {
  constexpr int N = Pack<Value>::N;
  const unsigned piece_blocks = (pieces.count + THREADS / 32 - 1) / (THREADS / 32);
  const bool is_piece = blockIdx.x < piece_blocks;
  const int team = is_piece ? 5 : across + along, member = threadIdx.x & ((1 << team) - 1);
  int row = (blockIdx.x - (is_piece ? 0 : piece_blocks)) * (THREADS >> team) + (threadIdx.x >> team);
  int start = 0, end = 0;
  bool ours = row < (is_piece ? pieces.count : a.count);
  if (ours && is_piece) {
    start = __ldg(pieces.starts + row), end = __ldg(pieces.ends + row), row = __ldg(pieces.targets + row);
  } else if (ours) {
    start = __ldg(a.starts + row), end = __ldg(a.starts + row + 1);
    if (end - start > a.longest) ours = false, end = start;
  }
#pragma unroll 1
  for (int left = 0; left < width; left += N << across) {
    const int column = left + (member & ((1 << across) - 1)) * N;
    Pack<Value> sum = pack_sum(a, x.first + column * sizeof(Value), x.row_stride, start + (member >> across),
                               column < width ? end : 0, 1 << (team - across));
#pragma unroll 1
    for (int distance = 1 << team >> 1; distance >> across; distance /= 2)
#pragma unroll
      for (int n = 0; n < N; ++n) sum.at[n] += __shfl_down_sync(0xffffffff, sum.at[n], distance);
    if (!ours || member >> across || column >= width) continue;
    if (row < 0) partial.at<Pack<Value>>(~row, column) = sum;
    else put(y, row, column, width, sum, alpha, beta);
  }
}
