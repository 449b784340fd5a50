"""What the generated cases cover, read from the cases themselves."""

import itertools

import numpy as np
import pytest

from kernelbook.checks.inputs.layouts import Guarded
from kernelbook.checks.inputs.shaped import WIDTHS, CaseGenerator
from kernelbook.checks.inputs.signature import ShapeSignature
from kernelbook.checks.inputs.values import every_value
from kernelbook.checks.inputs.views import in_other_layouts
from kernelbook.runtime.arrays.dtypes import float16, float32
from kernelbook.runtime.arrays.transfer import aligned_copy


def test_every_tail_follows_a_whole_pack_and_every_octave_has_a_ragged_width():
    assert {width % 8 for width in WIDTHS if width > 8} == set(range(8))
    assert {width.bit_length() for width in WIDTHS if width % 8} >= set(range(1, 15))


@pytest.mark.parametrize(
    ("shapes", "wide", "batch"),
    [
        ("rows n, rows -> rows", ["n"], "rows"),
        ("rows n, rows n, n -> rows n, n", ["n"], "rows"),
        ("m k, k n -> m n", ["k", "n"], "m"),
        ("words d, rows -> rows d", ["d", "words", "rows"], "rows"),
    ],
)
def test_which_names_are_widths(shapes, wide, batch):
    signature = ShapeSignature(shapes)
    assert (signature.wide, signature.batch_name) == (wide, batch)


def test_each_layout_holds_its_values_and_only_a_broadcast_input_shares_memory():
    generator = CaseGenerator(ShapeSignature("a b n, n -> a b n"), float16)
    base = generator.case("", {"a": 2, "b": 3, "n": 8})
    strides = set()
    for case in in_other_layouts([base], strided=True):
        strides.add(case.layouts[0].strides)
        for values, layout in zip(case.inputs, case.layouts, strict=False):
            assert np.array_equal(Guarded(values, layout, aligned_copy).array, values)
        assert np.unique(case.layouts[-1].positions()).size == 48
    assert strides >= {(0, 8, 1), (8, 16, 1), (1, 2, 6), (36, 12, 1)}


def test_a_scalar_input_and_a_fixed_shape_get_every_kind_of_row(fewer_sizes):
    cases = CaseGenerator(ShapeSignature("3 5, -> 3 5"), float32).every_case(strided=True, elementwise=False)
    checks = [check for check, _ in itertools.groupby(case.check for case in cases)]
    assert len(checks) == len(set(checks))
    assert {"tied maxima", "rows with NaN", "strides"} <= set(checks)


def test_a_wide_type_has_too_many_values_to_list():
    with pytest.raises(ValueError, match="too many"):
        every_value(float32)
