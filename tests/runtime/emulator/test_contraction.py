"""Which multiplications are fused into additions, held to what ptxas does with the same PTX."""

import re

import numpy as np
import pytest

import kernelbook as kb
from kernelbook.runtime import gpu
from kernelbook.runtime.arrays.transfer import to_host

# Each case computes x and y. With these inputs a * b - c is 2**-24 if it is fused, and otherwise 0.
A, C = 1 + 2**-12, 1 + 2**-11
CASES = {
    "mul m, a, b; sub x, m, c;": (1, 0),
    "mul m, a, b; sub x, c, m;": (-1, 0),
    "mul m, a, b; sub x, m, c; sub y, c, m;": (1, -1),
    "mul m, a, b; neg n, m; add x, n, c;": (-1, 0),
    "mul m, a, b; mov a, c; sub x, m, a;": (1, 0),
    "mul m, a, b; mul n, d, e; sub x, m, n;": (1, 0),
    "mul n, d, e; mul m, a, b; sub x, m, n;": (1, 0),
    "mul m, a, b; mul n, d, e; sub x, m, n; sub y, m, c;": (-1, 0),
    "mul.rn m, a, b; sub x, m, c;": (0, 0),
    "mul m, a, b; sub.rn x, m, c;": (0, 0),
    "mul.ftz m, a, b; sub x, m, c;": (0, 0),
    "mul m, a, b; sub x, m, c; sub.rn y, m, c;": (0, 0),
    "mul m, a, b; abs n, m; sub x, n, c;": (0, 0),
}


def kernel(case, options=()):
    code = re.sub(r"(\w[\w.]*) (?=\w+,)", r"\1.f32 ", case)
    source = f"""__global__ void k(float* v) {{
        asm("{{ .reg .f32 a, b, c, d, e, m, n, x, y; mov.f32 y, 0.0; mov.f32 a, %2; mov.f32 b, %3;"
            "mov.f32 c, %4; mov.f32 d, %5; mov.f32 e, %6; {code} mov.f32 %0, x; mov.f32 %1, y; }}"
            : "=f"(v[0]), "=f"(v[1]) : "f"(v[0]), "f"(v[1]), "f"(v[2]), "f"(v[3]), "f"(v[4]));
    }}"""
    return kb.Kernel(source, "k", options)


@pytest.mark.parametrize("case", CASES)
def test_a_product_is_fused_where_ptxas_fuses_it(place, case):
    v = place(np.float32([A, A, C, A, A]))
    kernel(case)(1, 1, (v,))
    assert (to_host(v)[:2] * 2**24).tolist() == list(CASES[case])
    assert kernel(case).sass.count("FFMA") == np.count_nonzero(CASES[case])


def test_fusing_can_be_turned_off(place):
    v = place(np.float32([A, A, C, A, A]))
    kernel("mul m, a, b; sub x, m, c;", ["--fmad=false"])(1, 1, (v,))
    assert to_host(v)[0] == 0


@pytest.mark.parametrize(
    ("name", "dtype", "bits"), [("__half", "float16", 6), ("__nv_bfloat16", "bfloat16", 4)]
)
def test_operators_on_halves_are_fused(place, name, dtype, bits):
    if gpu.available() and gpu.card().arch < 90 and dtype == "bfloat16":
        pytest.skip("before sm_90, bf16 has no multiplication to fuse")
    source = f"#include <cuda_bf16.h>\n__global__ void k({name}* v) {{ v[0] = v[0] * v[1] - v[2]; }}"
    v = place(np.array([1 + 2**-bits, 1 + 2**-bits, 1 + 2 * 2**-bits], dtype))
    kb.Kernel(source, "k")(1, 1, (v,))
    assert float(to_host(v)[0]) == 4**-bits
