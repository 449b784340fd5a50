// The kernels of `Plan.update`: two checks on a new matrix, and the gather that moves its values into a plan.
// A check that fails sets a flag in GPU memory, and the gather writes nothing while that flag is set.

constexpr int THREADS = 256, EACH = 4;

// Calls `use(i, load(i))` for this thread's share of `count` elements. All the loads come first, so that
// several are in flight at once.
template <class Load, class Use> __device__ void each(long long count, Load load, Use use) {
  const long long first = (long long)blockIdx.x * (EACH * THREADS) + threadIdx.x;
  decltype(load(0)) loaded[EACH];
#pragma unroll
  for (int j = 0; j < EACH; ++j) loaded[j] = load(min(first + j * THREADS, count - 1));
#pragma unroll
  for (int j = 0; j < EACH; ++j)
    if (first + j * THREADS < count) use(first + j * THREADS, loaded[j]);
}

template <class Value> __device__ bool is_finite(Value value) { return value - value == 0; }
__device__ inline int bits(float value) { return __float_as_int(value); }
__device__ inline long long bits(double value) { return __double_as_longlong(value); }

// Sets the flag if two arrays of indices differ.
template <class Index> __global__ void compare(long long count, int* differ, const Index* theirs, const int* ours) {
  each(count, [&](long long i) { return theirs[i] != ours[i]; }, [&](long long, bool fault) { if (fault) *differ = 1; });
}

// The gather: to[i] = from[sources[i]], where a negative source gives 0. If `sources` is null, to[i] = from[i].
template <class From, class To>
__global__ void take(long long count, const int* fault, const From* from, const int* sources, To* to) {
  const bool stopped = *fault;
  const auto load = [&](long long i) {
    const long long source = sources ? sources[i] : i;
    return source < 0 ? From(0) : from[source];
  };
  each(count, load, [&](long long i, From value) { if (!stopped) to[i] = To(value); });
}

// to[i] = from[sources[i]], or from[i] if `sources` is null. It sets the flag if a value overflows or becomes 0.
// Unlike `take`, it never reads the flag, which would race with those writes. So `to` must be a temporary array.
__global__ void narrow(long long count, int* fault, const double* from, const int* sources, float* to) {
  each(count, [&](long long i) { return from[sources ? sources[i] : i]; }, [&](long long i, double value) {
    const float converted = to[i] = float(value);
    if ((converted == 0) != (value == 0) || is_finite(converted) != is_finite(value)) *fault = 1;
  });
}

// Sets the flag unless each values[i] has the same bits as values[partners[i]] and, if `finite` is set, is finite.
template <class Value>
__global__ void agree(long long count, int* differ, const Value* values, const int* partners, long long finite) {
  const auto load = [&](long long i) {
    const Value value = values[i];
    return (bits(value) != bits(values[partners[i]])) | (finite && !is_finite(value));
  };
  each(count, load, [&](long long, bool fault) { if (fault) *differ = 1; });
}
