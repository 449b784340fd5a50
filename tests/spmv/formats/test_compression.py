import numpy as np
import pytest

from kernelbook.runtime.launch.kernel import Kernel
from kernelbook.spmv import codegen
from kernelbook.spmv.formats import compression
from kernelbook.spmv.formats.compression import (
    FORMULAS,
    Branch,
    Constant,
    CycleIncrease,
    CycleLinear,
    Index,
    Linear,
)

EXAMPLES = [
    ([7] * 6, Constant(7)),
    ([9, 6, 3, 0], Linear(9, -3)),
    ([4, 4, 9, 2, 2, 2], Branch((0, 2, 3, 3, 3), (4, 9, 2, 2, 2))),
    ([1, 3, 5] * 3 + [1], CycleLinear(1, 2, 3)),
    ([row for row in range(2, 9) for _ in range(3)], CycleIncrease(2, 3)),
]


@pytest.mark.parametrize(("array", "formula"), EXAMPLES)
def test_a_formula_fits_and_its_cuda_twin_agrees(array, formula):
    assert compression.compress(Index(np.array(array, np.int32), FORMULAS)) == formula
    source = f'#include "spmv/formats/indices.cuh"\n__global__ void expand({formula.c_type} f, int* out)'
    kernel = Kernel(source + "{ out[threadIdx.x] = f[threadIdx.x]; }", "expand")
    out = np.zeros(len(array), np.int32)
    kernel(1, out.size, (codegen.pack([formula])[0], out))
    assert out.tolist() == array


@pytest.mark.parametrize(("array", "formula"), [each for each in EXAMPLES if not isinstance(each[1], Branch)])
def test_one_misfit_anywhere_keeps_the_array(array, formula):
    for position in range(len(array)):
        spoiled = np.array(array, np.int32)
        spoiled[position] += 100
        assert formula.fit(spoiled) is None


def test_a_branch_has_at_most_five_runs():
    assert Branch.fit(np.array([1, 0, 1, 0, 1], np.int32)) is not None
    assert Branch.fit(np.array([1, 0, 1, 0, 1, 0], np.int32)) is None
