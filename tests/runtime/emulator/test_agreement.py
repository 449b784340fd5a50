"""The emulator against a card, bit for bit, on seeded inputs."""

import functools
import hashlib

import numpy as np
import pytest

import kernelbook as kb
from kernelbook.runtime import gpu
from kernelbook.runtime.arrays.transfer import aligned_copy, to_device, to_host

from . import instructions, tensor_cores

EXACT = [family for family in instructions.PATTERNS if family != "approximate"]
# Everyday expressions, whose results owe no bits to an approximate instruction.
EXPRESSIONS = [
    "a * b + c * d - a * d",
    "(a - b) * (a - b) + (c - d) * (c - d)",
    "a / b + sqrtf(fabsf(c)) * d",
    "sinf(100 * a) + cosf(1e9f * b)",
    "logf(fabsf(a)) * b - log1pf(c * c)",
    "fmodf(10 * a, b) + roundf(4 * c) * floorf(d)",
    "exp(double(a)) * b + sin(1e12 * c)",
    "double(a) / b + sqrt(fabs(1.1 * c))",
    "float(__half(a) * __half(b) + __half(c) * __half(d))",
    "float(__nv_bfloat16(a) * __nv_bfloat16(b) - __nv_bfloat16(c))",
    "__low2float(__half2(a, b) * __half2(c, d) + __half2(d, a))",
    "float(__nv_fp8_e4m3(100 * a)) + float(__nv_fp8_e5m2(b))",
    "int(1e9f * a) / (int(50 * b) | 1) + (long long)(1e15f * c) % 1000003",
    "__shfl_xor_sync(~0u, a * b, 5) + c * __shfl_up_sync(~0u, d, 3, 8)",
    "__vsadu4(__float_as_uint(a), __float_as_uint(b)) + __vcmpgts2(__float_as_uint(c), __float_as_uint(d))",
    "__fns(__float_as_uint(a), threadIdx.x % 32, int(3 * b))",
]


# Digests of the seeded operands, and of what an H200 made of them, for comparing with no GPU.
OPERANDS = "6a925ff06500053c"
FROM_AN_H200 = {
    "integer": "79e5c31067ba1bad",
    "bits": "41fb6f2e127ed84b",
    "float": "3d30ccd3b991df11",
    "half": "7da90749d6301ac9",
    "conversion": "db35e63ae5bbc9f7",
    "mma": "5fc457211be4c874",
    "wmma": "6d07e6d00463d2e0",
}


def digest(rows):
    return hashlib.sha256(np.stack(list(rows)).tobytes()).hexdigest()[:16]


@pytest.mark.parametrize("family", FROM_AN_H200)
def test_the_bits_are_those_that_a_card_gave(place, family):
    if digest(instructions.operands()) != OPERANDS:
        pytest.skip("this NumPy makes other operands from the seed")
    if place is to_device and gpu.card().arch != 90:
        pytest.skip("needs sm_90")
    run = (
        functools.partial(instructions.results, family) if family in EXACT else getattr(tensor_cores, family)
    )
    assert digest(run(place).values()) == FROM_AN_H200[family]


@pytest.mark.parametrize(
    ("opcode", "function"),
    [
        ("ex2", np.exp2),
        ("lg2", np.log2),
        ("sin", np.sin),
        ("cos", np.cos),
        ("tanh", np.tanh),
        ("rcp", np.reciprocal),
        ("sqrt", np.sqrt),
        ("rsqrt", lambda x: x**-0.5),
    ],
)
def test_an_approximate_instruction_is_close(place, opcode, function):
    x = instructions.operands()[1, 0].astype(np.uint32).view(np.float32)
    y = instructions.results("approximate", place)[f"{opcode}.approx.f32"].astype(np.uint32).view(np.float32)
    with np.errstate(all="ignore"):
        moderate = (abs(x) < 3) & (abs(x) > 1e-30)
        wanted = function(x[moderate].astype(float))
    np.testing.assert_allclose(y[moderate], wanted, rtol=2**-11 if opcode == "tanh" else 1e-6, atol=1e-6)


@pytest.fixture
def hopper():
    if gpu.card().arch != 90:
        pytest.skip("the emulator runs the code of sm_90")


def expressions(place):
    lines = "\n".join(f"y[{k} * 1024 + i] = {each};" for k, each in enumerate(EXPRESSIONS))
    source = f"""
        #include <cuda_fp8.h>
        __global__ void k(const float4* x, double* y) {{
          const int i = blockIdx.x * blockDim.x + threadIdx.x;
          const auto [a, b, c, d] = x[i];
          {lines}
        }}
    """
    x = np.random.default_rng(0).integers(-(2**26), 2**26, (1024, 4)).astype(np.float32) / 2**24
    y = place(np.zeros((len(EXPRESSIONS), 1024)))
    kb.Kernel(source, "k")(8, 128, (place(x), y))
    return dict(zip(EXPRESSIONS, to_host(y), strict=True))


@pytest.mark.gpu
@pytest.mark.parametrize("family", EXACT)
def test_each_instruction(hopper, family):
    emulated, real = (instructions.results(family, place) for place in (aligned_copy, to_device))
    assert not (lines := list(instructions.differences(family, emulated, real))), "\n".join(lines)


@pytest.mark.gpu
@pytest.mark.parametrize("results", [tensor_cores.mma, tensor_cores.wmma, expressions])
def test_whole_kernels(hopper, results):
    emulated, real = results(aligned_copy), results(to_device)
    assert [name for name in real if emulated[name].tobytes() != real[name].tobytes()] == []
