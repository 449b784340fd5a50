"""Kernels that look up rows of a table, which may be far larger than their results."""

import numpy as np
import pytest

import kernelbook as kb
from kernelbook.checks.inputs.shaped import CaseGenerator
from kernelbook.checks.inputs.signature import ShapeSignature
from kernelbook.checks.tables import HUGE_TABLE, find_lookup
from kernelbook.runtime import gpu
from kernelbook.runtime.arrays.dtypes import float16

MOVE_ROWS = """
    #include <cuda_fp16.h>
    template <class Offset, bool scatters>
    __global__ void move_rows(__half* table, const int* indices, __half* rows, int width) {
      const Offset start = Offset(indices[blockIdx.x]) * width;
      for (int i = threadIdx.x; i < width; i += blockDim.x) {
        __half &in_table = table[(long long)start + i], &in_rows = rows[(long long)blockIdx.x * width + i];
        if (scatters) in_table = in_rows;
        else in_rows = in_table;
      }
    }"""


def below(name, dtype=np.int32):
    return {1: lambda rng, shape, sizes: rng.integers(sizes[name], size=shape).astype(dtype)}


def gather(table, indices):
    return table[indices]


def scatter(table, indices, rows):
    table[indices] = rows
    return table


def lookup(reference, shapes, makers, in_place=()):
    return find_lookup(reference, CaseGenerator(ShapeSignature(shapes, None, in_place), float16, makers))


@pytest.mark.parametrize(
    ("reference", "shapes", "in_place", "axes"),
    [
        (gather, "v d, t -> t d", (), (0, None, None)),
        (gather, "v h d, b t -> b t h d", (), (0, None, None)),
        (lambda table, indices: table[:, indices], "2 v d, t -> 2 t d", (), (1, None, None)),
        (scatter, "v d, t, t d", (0,), (0, None, None)),
    ],
)
def test_the_reference_shows_which_axis_is_indexed(reference, shapes, in_place, axes):
    found = lookup(reference, shapes, below("v"), in_place)
    assert (found.indices, found.axes) == (1, axes)
    copies = found.copies_past(2**31)
    assert (copies - 1) * found.case.inputs[0].size >= 2**31
    assert found.into_copy(copies - 1).inputs[1].min() >= (copies - 1) * found.rows


def test_labels_and_lengths_are_not_taken_for_indices_into_a_table():
    def cross_entropy(x, labels):
        return np.log(np.exp(x.astype(float)).sum(axis=1)) - x[np.arange(len(x)), labels]

    def sum_of_first(x, lengths):
        return (x * (np.arange(x.shape[1]) < lengths[:, None])).sum(axis=1)

    assert not lookup(cross_entropy, "rows n, rows -> rows", below("n"))
    assert not lookup(sum_of_first, "rows n, rows -> rows", below("n"))


def test_narrow_indices_cannot_reach_a_huge_table():
    assert lookup(gather, "v d, t -> t d", below("v", np.int16)).copies_past(2**31) is None


@pytest.mark.parametrize("offset", ["int", "long long"])
@pytest.mark.parametrize("scatters", [False, True])
def test_an_offset_into_a_table_must_not_overflow(only, offset, scatters):
    only("sizes of d")
    kernel = kb.Kernel(MOVE_ROWS, f"move_rows<{offset}, {str(scatters).lower()}>")

    def run(table, indices, rows):
        kernel(len(indices), 64, (table, indices, rows, rows.shape[1]))

    described = {"shapes": "v d, t, t d", "in_place": [0]} if scatters else {"shapes": "v d, t -> t d"}
    sizes = {"t": [1], "d": [40, 256]}  # two rows might be scattered to one place
    report = kb.audit(run, scatter if scatters else gather, **described, sizes=sizes, inputs=below("v"))
    if gpu.available():
        assert [each.check for each in report.failures] == [HUGE_TABLE] * (offset == "int")
        assert HUGE_TABLE in report.outcomes
    else:
        assert report.passed, report.failures
        assert report.not_made[HUGE_TABLE] == "it needs a GPU"
