// The library's tanh and its gradient, for the shared elementwise kernels.
#include "elementwise/map.cuh"
#include "tanh.cuh"

// Its inputs are y = tanh(x) and the incoming gradient. It rounds as torch does: after every step for the
// 16-bit types, and with a fused multiply-add for the others.
template <class T>
struct GradientOf<Tanh<T>> {
  template <class Input>
  __device__ Pack<T> operator()(const Input& input, int) const {
    const Pack<T> y = input(0);
    Pack<T> grad = input(1);
#pragma unroll
    for (int i = 0; i < y.width; ++i) {
      if constexpr (sizeof(T) == 2) {
        const T square = float(y.lane[i]) * float(y.lane[i]), slope = 1.0f - float(square);
        grad.lane[i] = float(grad.lane[i]) * float(slope);
      } else {
        grad.lane[i] *= fma(-y.lane[i], y.lane[i], T(1));
      }
    }
    return grad;
  }
};
