// Kernels that are right on most inputs. The last argument of each picks a fault, and 0 is the repair.

__global__ void copy(const float* x, float* y, int n, int loses_tail) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < (loses_tail ? n / 4 * 4 : n)) y[i] = x[i];
}

// Launched with the rows on either of the grid's dimensions.
__global__ void negate_rows(const float* x, float* y, int n) {
  const long long row = blockIdx.x + blockIdx.y;
  for (int i = threadIdx.x; i < n; i += blockDim.x) y[row * n + i] = -x[row * n + i];
}

enum { no_last_barrier = 1, sum_not_reset };

// A block of 128 threads takes one row after another. Only the warps that have columns take part.
__global__ void row_sums(const float* x, float* y, int rows, int n, int fault) {
  __shared__ float of_warp[4];
  const int warp = threadIdx.x / 32;
  float sum = 0;
  for (long long row = blockIdx.x; row < rows; row += gridDim.x) {
    if (fault != sum_not_reset || n < 128) sum = 0;
    for (int i = threadIdx.x; i < n; i += 128) sum += x[row * n + i];
    for (int d = 16; d; d /= 2) sum += __shfl_xor_sync(0xffffffff, sum, d);
    if (threadIdx.x % 32 == 0 && 32 * warp < n) of_warp[warp] = sum;
    __syncthreads();
    if (threadIdx.x == 0) {
      float total = 0;
      for (int w = 0; w < 4 && 32 * w < n; ++w) total += of_warp[w];
      y[row] = total;
    }
    if (fault != no_last_barrier) __syncthreads();
  }
}

enum { starts_past_the_end = 1, lowest_lane_wins };

// One warp a row. As in torch, a NaN is the maximum, and the first of equal maxima wins.
__global__ void argmax(const float* x, long long* y, int n, int fault) {
  x += (long long)blockIdx.x * n;
  float best = __int_as_float(0xff800000);
  int at = fault == starts_past_the_end ? 0x7fffffff : 0;
  const auto beats = [](float a, float b) { return a > b || (a != a && b == b); };
  for (int i = threadIdx.x; i < n; i += 32)
    if (beats(x[i], best)) best = x[i], at = i;
  for (int d = 16; d; d /= 2) {
    const float other = __shfl_down_sync(0xffffffff, best, d);
    const int its = __shfl_down_sync(0xffffffff, at, d);
    if (beats(other, best) || (fault != lowest_lane_wins && !beats(best, other) && its < at)) best = other, at = its;
  }
  if (threadIdx.x == 0) y[blockIdx.x] = at;
}

// The counter wraps before it reaches a large n.
__global__ void short_counter(const float* x, float* y, int n) {
#pragma unroll 1
  for (unsigned short i = threadIdx.x; i < n; i += 32) y[i] = x[i];
}

__global__ void histogram(const unsigned char* x, int* counts, int n, int races) {
  for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += gridDim.x * blockDim.x) {
    if (races) counts[x[i]] += 1;
    else atomicAdd(counts + x[i], 1);
  }
}

// c = a b, with a path of its own for a few rows and whole tiles. The fault is in that path's second barrier.
__global__ void thin_product(const float* a, const float* b, float* c, int m, int k, int n, int lacks_barrier) {
  __shared__ float tile[64];
  const int i = blockIdx.x * 64 + threadIdx.x, row = i / n, column = i % n;
  double sum = 0;
  if (m <= 8 && k % 128 == 0 && n % 64 == 0) {
    for (int start = 0; start < k; start += 64) {
      tile[threadIdx.x] = a[row * k + start + threadIdx.x];
      __syncthreads();
      for (int j = 0; j < 64; ++j) sum += tile[j] * b[(start + j) * n + column];
      if (!lacks_barrier) __syncthreads();
    }
  } else if (i < m * n) {
    for (int j = 0; j < k; ++j) sum += a[row * k + j] * b[j * n + column];
  }
  if (i < m * n) c[i] = sum;
}
