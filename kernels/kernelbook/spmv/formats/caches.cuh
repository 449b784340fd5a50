#pragma once
// Loads of the matrix with cache hints: a part of it can be kept in L2 between products, while the rest streams.

template <int BYTES> struct WordOf;
template <> struct WordOf<1> { using Type = unsigned char; };
template <> struct WordOf<2> { using Type = unsigned short; };
template <> struct WordOf<4> { using Type = unsigned; };
template <> struct WordOf<8> { using Type = uint2; };
template <> struct WordOf<16> { using Type = uint4; };

// A product reads each word of the matrix once, so it is marked as the first to leave the caches, and x stays.
// But RESIDENT sixteenths of the addresses are spared, which the next product then finds in L2.
template <class Word> __device__ Word streamed(const Word* at) {
#if RESIDENT && __CUDA_ARCH__ >= 800
  unsigned long long policy;
  asm("createpolicy.fractional.L2::evict_normal.L2::evict_first.b64 %0, %1;" : "=l"(policy) : "f"(RESIDENT / 16.f));
  uint4 w;
#define LOAD(what) asm volatile("ld.global.L1::evict_first.L2::cache_hint" what ", [%4], %5;" \
                                : "=r"(w.x), "=r"(w.y), "=r"(w.z), "=r"(w.w) : "l"(at), "l"(policy))
  if constexpr (sizeof(Word) == 16) { LOAD(".v4.u32 {%0, %1, %2, %3}"); return w; }
  else if constexpr (sizeof(Word) == 8) { LOAD(".v2.u32 {%0, %1}"); return {w.x, w.y}; }
  else if constexpr (sizeof(Word) == 4) { LOAD(".u32 %0"); return w.x; }
  else if constexpr (sizeof(Word) == 2) { LOAD(".u16 %0"); return w.x; }
  else { LOAD(".u8 %0"); return w.x; }
#undef LOAD
#else
  return __ldcs(at);
#endif
}

// Starts bringing `count` elements to L2, and waits for nothing. Before sm_90 it does nothing.
template <class T> __device__ void prefetch(const T* first, int count) {
#if __CUDA_ARCH__ >= 900
  const unsigned slack = (size_t)first % 16, bytes = (count * sizeof(T) + slack) & ~15u;
  if (bytes) asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"((const char*)first - slack), "r"(bytes));
#endif
}
