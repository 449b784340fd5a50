// The library's hardshrink and its gradient, for the shared elementwise kernels.
#include "elementwise/map.cuh"
#include "shrink.cuh"

// Its inputs are x and the incoming gradient.
template <class T>
struct GradientOf<Hardshrink<T>> {
  T lambd;

  template <class Input>
  __device__ Pack<T> operator()(const Input& input, int) const {
    const Pack<T> x = input(0);
    Pack<T> grad = input(1);
#pragma unroll
    for (int i = 0; i < x.width; ++i)
      if (x.lane[i] <= lambd && x.lane[i] >= -lambd) grad.lane[i] = T(0.0f);
    return grad;
  }
};
