// Faults from public trackers, each written afresh. FAULT picks one, and 0 is the repair of all of them.
#include <cuda_fp16.h>
#include <cuda_fp8.h>

enum Fault { none, masked_tile, half_squares, misplaced_eps, signed_offset, unsigned_offset,
             early_saturation, reused_shared, dropped_stride, cancelling_variance, half_accumulator,
             no_maximum, zero_maximum, lone_writer };
constexpr Fault fault = FAULT;
#define MINUS_INFINITY __int_as_float(0xff800000)

template <class Op>
__device__ float over_block(float value, Op op) {
  __shared__ float of_warp[32];
  for (int d = 16; d; d /= 2) value = op(value, __shfl_xor_sync(0xffffffff, value, d));
  if (threadIdx.x % 32 == 0) of_warp[threadIdx.x / 32] = value;
  __syncthreads();
  value = of_warp[0];
  for (int warp = 1; warp < blockDim.x / 32; ++warp) value = op(value, of_warp[warp]);
  if (fault != reused_shared) __syncthreads();
  return value;
}
__device__ float sum(float value) { return over_block(value, [](float a, float b) { return a + b; }); }
__device__ float top(float value) { return over_block(value, [](float a, float b) { return fmaxf(a, b); }); }

__device__ long long start(long long stride, int n) {
  if (fault == signed_offset) return int(blockIdx.x * unsigned(stride));
  if (fault == unsigned_offset) return blockIdx.x * unsigned(stride);
  return blockIdx.x * (fault == dropped_stride ? n : stride);
}
#define ROW_KERNEL(name, Out) \
  __global__ void name(const __half* x, Out* y, int n, long long x_stride, long long y_stride)
#define TO_MY_ROW x += start(x_stride, n), y += start(y_stride, n)
#define EACH_COLUMN for (int i = threadIdx.x; i < n; i += blockDim.x)

ROW_KERNEL(softmax, __half) {
  TO_MY_ROW;
  float mine = fault == zero_maximum ? 0 : MINUS_INFINITY, total = 0;
  EACH_COLUMN {
    const float value = x[i], larger = fault == no_maximum ? 0 : fmaxf(mine, value);
    if (fault != masked_tile && value == MINUS_INFINITY) continue;
    total = total * expf(mine - larger) + expf(value - larger), mine = larger;
  }
  const float largest = top(mine);
  total = sum(total * expf(mine - largest));
  EACH_COLUMN y[i] = expf(float(x[i]) - largest) / total;
}

ROW_KERNEL(rmsnorm, __half) {
  TO_MY_ROW;
  float total = 0;
  EACH_COLUMN total += fault == half_squares ? float(x[i] * x[i]) : float(x[i]) * float(x[i]);
  total = sum(total);
  const float scale = rsqrtf(fault == misplaced_eps ? total / (n + 1e-5f) : total / n + 1e-5f);
  EACH_COLUMN y[i] = float(x[i]) * scale;
}

ROW_KERNEL(layernorm, __half) {
  TO_MY_ROW;
  float total = 0, squares = 0;
  EACH_COLUMN total += float(x[i]);
  const float mean = sum(total) / n, centre = fault == cancelling_variance ? 0 : mean;
  EACH_COLUMN squares += (float(x[i]) - centre) * (float(x[i]) - centre);
  const float variance = sum(squares) / n - (mean - centre) * (mean - centre);
  EACH_COLUMN y[i] = (float(x[i]) - mean) * rsqrtf(variance + 1e-5f);
}

ROW_KERNEL(mean, __half) {
  TO_MY_ROW;
  float total = 0;
  EACH_COLUMN total = fault == half_accumulator ? float(__half(total) + x[i]) : total + float(x[i]);
  total = sum(total);
  if (threadIdx.x == 0) *y = total / n;
}

ROW_KERNEL(to_fp8, unsigned char) {
  TO_MY_ROW;
  const float limit = fault == early_saturation ? 240 : 448;
  EACH_COLUMN {
    const float value = x[i];
    y[i] = __nv_fp8_e4m3(value > limit ? limit : value < -limit ? -limit : value).__x;
  }
}

ROW_KERNEL(less_first, __half) {
  TO_MY_ROW;
  __shared__ float first;
  if (threadIdx.x == 0) first = x[0];
  if (fault != lone_writer) __syncthreads();
  EACH_COLUMN y[i] = float(x[i]) - first;
}
