"""The dense functions under compute-sanitizer, on arrays that end where their allocations do."""

import pytest

SCRIPT = """
import sys
import numpy as np
import kernelbook as kb
from kernelbook.checks.inputs.values import random_values
from kernelbook.runtime.arrays.transfer import to_device

dtype = np.dtype(sys.argv[1])
for size in 1, 7, 9, 1001, 4096, 4099:
    x, other = (to_device(random_values(dtype, 2 * size, seed)) for seed in range(2))
    for given in x, x[1:], x[size:], x[::2], x[::-1], x.reshape(2, size).T:
        kb.hardshrink(given), kb.tanh(given), kb.tanh(given, approx=True)
        kb.add_n([given] * 5, then="tanh")
    wide = to_device(random_values(dtype, (37, size)))
    for given in wide[:, 1:], wide[:, :-1], wide.T:
        kb.hardshrink(given, out=to_device(np.zeros(given.shape, dtype)))
    kb.hardshrink(x[:-1], out=other[1:])
    kb.add_n([x[1:], other[:-1]] * 300, out=x[1:])
    rows = kb.Rows(to_device(np.array([4, 0])), other.reshape(2, size), 5)
    kb.add_n([rows, to_device(random_values(dtype, (5, size))), rows])
"""


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64"])
def test_no_access_is_out_of_bounds_or_misaligned(sanitize, dtype):
    assert "ERROR SUMMARY: 0 errors" in sanitize("memcheck", "map_|sum_|write_table|_chunks", SCRIPT, dtype)


@pytest.mark.gpu
def test_the_sanitizer_notices_an_overrun(sanitize):
    script = """
import kernelbook as kb
source = "__global__ void overruns(float4* x) { x[threadIdx.x] = {}; }"
kb.Kernel(source, "overruns")(1, 251, (cupy.ones(1001, "f4"),))
"""
    assert "out of bounds" in sanitize("memcheck", "overruns", script, clean=False)
