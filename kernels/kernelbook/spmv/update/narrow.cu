// The gather of an update that converts float64 values to float32, and checks that each survives.
#include "spmv/update/gather.cu"

// to[i] = from[sources[i]], or from[i] if `sources` is null. It sets the flag if a value overflows or becomes 0.
// Unlike `take`, it never reads the flag, which would race with those writes. So `to` must be a temporary array.
__global__ void narrow(long long count, int* fault, const double* from, const int* sources, float* to) {
  each(count, [&](long long i) { return from[sources ? sources[i] : i]; }, [&](long long i, double value) {
    const float converted = to[i] = float(value);
    if ((converted == 0) != (value == 0) || is_finite(converted) != is_finite(value)) *fault = 1;
  });
}
