// Vectorised loads and stores. A Pack is 16 bytes of elements, the most that one thread loads in one
// instruction on cards up to Hopper.
#pragma once
#include <cuda_bf16.h>
#include <cuda_fp16.h>

template <class T, int Width = 16 / sizeof(T)>
struct alignas(Width * sizeof(T)) Pack {
  static constexpr int width = Width;
  T lane[Width];
};

template <class T> struct PairOf;
template <> struct PairOf<__half> { using Type = __half2; };
template <> struct PairOf<__nv_bfloat16> { using Type = __nv_bfloat162; };

template <class To, class From>
__device__ To bit_cast(const From& from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(&to, &from, sizeof to);
  return to;
}

// 64 bits wide: blockIdx.x * blockDim.x alone wraps at 2^32.
__device__ inline long long global_thread() { return (long long)blockIdx.x * blockDim.x + threadIdx.x; }

// Moved as four words, because a struct of __half would be copied lane by lane.
template <class T>
__device__ Pack<T> load_pack(const T* at) {
  const uint4 words = *reinterpret_cast<const uint4*>(at);
  return bit_cast<Pack<T>>(words);
}

template <class T>
__device__ void store_pack(T* at, const Pack<T>& pack) {
  *reinterpret_cast<uint4*>(at) = bit_cast<uint4>(pack);
}

// [load_shifted]
// A pack that starts between two 16-byte boundaries: load the aligned packs on either side and cut it
// out of them. The second is the next thread's first, so the cache serves it and no byte leaves DRAM twice.
template <class T>
__device__ Pack<T> load_shifted(const T* at) {
  const unsigned shift = reinterpret_cast<unsigned long long>(at) % 16;
  const uint4* aligned = reinterpret_cast<const uint4*>(reinterpret_cast<const char*>(at) - shift);
  const uint4 low = aligned[0], high = aligned[1];
  unsigned word[8] = {low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w};
  // Registers cannot be indexed at run time, so shift by 8, 4 and 2 bytes in turn.
  for (int i = 0; i < 6; ++i) word[i] = shift & 8 ? word[i + 2] : word[i];
  if (sizeof(T) < 8)
    for (int i = 0; i < 5; ++i) word[i] = shift & 4 ? word[i + 1] : word[i];
  if (sizeof(T) < 4)
    for (int i = 0; i < 4; ++i) word[i] = __funnelshift_r(word[i], word[i + 1], shift & 2 ? 16 : 0);
  return bit_cast<Pack<T>>(uint4{word[0], word[1], word[2], word[3]});
}
// [/load_shifted]

// Applies an operation to each lane of a pack.
template <class Op, class T, int Width>
__device__ Pack<T, Width> each_lane(const Op& op, Pack<T, Width> pack) {
#pragma unroll
  for (int i = 0; i < Width; ++i) pack.lane[i] = op(pack.lane[i]);
  return pack;
}
