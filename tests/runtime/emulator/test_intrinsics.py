"""Intrinsics against values worked out here, to which a card is held too."""

import math

import numpy as np
import pytest

import kernelbook as kb
from kernelbook.runtime import gpu
from kernelbook.runtime.arrays.transfer import aligned_copy, to_host

# `one` is 1.0f and `lane` is 5, both unknown to the compiler. All 64 threads run each expression.
EXACT = {
    "__brev(lane)": 0xA0000000,
    "__brevll(lane) >> 60": 0xA,
    "__byte_perm(0x33221100, 0x77665544, 0x7030 + lane)": 0x77003355,
    "__funnelshift_l(0xf0000000, 1, lane)": 0x3E,
    "__umulhi(~0u, lane)": 4,
    "__mulhi(-1, lane)": -1,
    "__umul64hi(~0ull, lane)": 4,
    "__mul24(0xffffff, lane)": -5,
    "__sad(-2, lane, 1)": 8,
    "__dp4a(0x01ff0203, 0x01010101 * lane, 1)": 26,
    "__clzll(lane) + __ffsll(lane * 8ll)": 65,
    "__float2int_rn(2.5f * one)": 2,
    "__float2int_rd(-2.5f * one)": -3,
    "__float2int_ru(2.5f * one)": 3,
    "__float2int_rz(1e20f * one)": 2**31 - 1,
    "__float2uint_rn(-one)": 0,
    "__float2int_rn(sqrtf(-one))": 0,
    "__double2ll_ru(1e10 + 0.5 * one)": 1e10 + 1,
    "__int2float_ru((1 << 24) + lane)": 2**24 + 6,
    "__int2float_rz(-(1 << 24) - lane - 2)": -(2**24) - 6,
    "__double2float_rd(one - 1e-12)": 1 - 2**-24,
    "__fdividef(one, 2e38f * one)": 0,
    "__syncthreads_count(lane < 3)": 6,
    "__syncthreads_or(threadIdx.x == 63) != 0": 1,
    "__syncthreads_and(threadIdx.x != 63) != 0": 0,
    "__activemask()": 0xFFFFFFFF,
    "__match_any_sync(~0u, lane / 4)": 0xF0,
    "__half2int_rn(__half(2.5f * one)) + __bfloat162int_ru(__nv_bfloat16(2.5f * one))": 5,
    "__hfma(__half(1.0009765625f * one), __half(1.0009765625f), __half(-1.001953125f))": 2**-20,
    "__hfma(__nv_bfloat16(1.5f * one), __nv_bfloat16(1.0078125f), __nv_bfloat16(-1e-30f))": 1.5078125,
    "__hfma2(__half2(one, 2.f), __half2(3.f, 4.f), __half2(5.f, 6.f)).y": 14,
    "__hfma2_relu(__half2(one, 2.f), __half2(3.f, -4.f), __half2(5.f, 6.f)).y": 0,
    "__shfl_xor_sync(~0u, __half2(0.f, float(lane)), 2).y": 7,
    "hfloor(__half(-1.5f * one))": -2,
    "float(__nv_fp8_e4m3(1000 * one))": 448,
    "float(__nv_fp8_e5m2(0.3f * one))": 0.3125,
    "__ldcs(x) + __ldca(x) + __ldcv(x) + __ldlu(x)": 4,
}
SINCE_SM_80 = {
    "__reduce_add_sync(~0u, lane)": 496,
    "__reduce_min_sync(~0u, lane - 9)": -9,
    "__reduce_max_sync(~0u, unsigned(lane - 1))": 0xFFFFFFFF,
    "__reduce_or_sync(~0u, unsigned(lane))": 31,
}
CLOSE = {
    "__expf(2 * one)": math.exp(2),
    "__exp10f(2 * one)": 100,
    "__logf(3 * one)": math.log(3),
    "__log10f(3 * one)": math.log10(3),
    "__powf(3 * one, 2.5f)": 3**2.5,
    "__sinf(one) + __cosf(one)": math.sin(1) + math.cos(1),
    "__fdividef(one, 3 * one)": 1 / 3,
    "rsqrt(2.0 * one) + rsqrt(4 * one)": 0.5**0.5 + 0.5,
    "hexp(__half(one))": float(np.float16(math.e)),
    "h2exp(__nv_bfloat162(one, 2.f)).y": 7.375,
    "h2rsqrt(__half2(one, 4.f)).y": 0.5,
    "hlog2(__nv_bfloat16(8 * one))": 3,
}
HEADERS = "#include <cuda_bf16.h>\n#include <cuda_fp16.h>\n#include <cuda_fp8.h>\n"


def test_values(place):
    exact = EXACT | (SINCE_SM_80 if place is aligned_copy or gpu.card().arch >= 80 else {})
    lines = [f"y[{64 * i} + threadIdx.x] = wide({each});" for i, each in enumerate([*exact, *CLOSE])]
    source = f"""{HEADERS}
        template <class T> __device__ double wide(T x) {{ return x; }}
        __device__ double wide(__half x) {{ return float(x); }}
        __device__ double wide(__nv_bfloat16 x) {{ return float(x); }}
        __global__ void k(const float* x, double* y) {{
          const float one = *x;
          const int lane = threadIdx.x % 32;
          {" ".join(lines)}
        }}
    """
    y = place(np.zeros((len(lines), 64)))
    kb.Kernel(source, "k")(1, 64, (place(np.ones(1, np.float32)), y))
    got = dict(zip([*exact, *CLOSE], to_host(y)[:, 5].tolist(), strict=True))
    assert {each: got[each] for each in exact} == exact
    assert {each: got[each] for each in CLOSE} == pytest.approx(CLOSE, rel=1e-5)


def test_atomics_on_halves_and_counters(place):
    source = f"""{HEADERS}
        __global__ void k(__half* h, __nv_bfloat16* b, unsigned* n) {{
          atomicAdd(h, __half(1.f)), atomicAdd((__half2*)(h + 2), __half2(2.f, 3.f));
          atomicAdd(b, __nv_bfloat16(2.f));
          atomicInc(n, 9), atomicDec(n + 1, 9), atomicAdd_block(n + 2, 1u);
          __stcg(n + 3, 7u);
        }}
    """
    arrays = [place(np.zeros(4, dtype)) for dtype in ("float16", "bfloat16", "uint32")]
    kb.Kernel(source, "k")(1, 64, arrays)
    assert [to_host(each).astype(int).tolist() for each in arrays] == [
        [64, 0, 128, 192],
        [128, 0, 0, 0],
        [4, 6, 64, 7],
    ]


def test_the_active_lanes_are_those_in_the_same_branch():
    source = """
        __global__ void k(unsigned* y) {
          if (threadIdx.x % 2) y[threadIdx.x] = __activemask();
          y[8 + threadIdx.x] = __activemask();
        }
    """
    y = np.zeros(16, np.uint32)
    kb.Kernel(source, "k")(1, 8, (y,))
    assert y.tolist() == [0, 0xAA] * 4 + [0xFF] * 8
