import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import kernelbook as kb
from kernelbook.runtime.arrays import operands
from kernelbook.runtime.arrays.views import view

BASE = np.arange(6 * 7 * 8, dtype=np.int32).reshape(6, 7, 8)
VIEWS = st.builds(
    lambda order, *cuts: BASE[cuts].transpose(order), st.permutations(range(3)), *map(st.slices, BASE.shape)
)


@settings(max_examples=300)
@given(VIEWS, VIEWS)
def test_overlap_is_exact(a, b):
    assert operands.overlap(view(a), view(b)) == bool(set(a.flat) & set(b.flat))


@settings(max_examples=300)
@given(VIEWS.filter(np.size))
def test_merged_axes_pair_the_same_elements(x):
    out = np.empty_like(x)
    axes = operands.merged_axes([view(out), view(x)])
    shape = [axis.extent for axis in axes]
    walked = [
        np.lib.stride_tricks.as_strided(array, shape, [axis.strides[i] for axis in axes])
        for i, array in enumerate((out, x))
    ]
    walked[0][...] = walked[1]
    np.testing.assert_array_equal(out, x)


@given(VIEWS)
def test_any_slice_may_be_written(out):
    assert operands.output(out, [view(np.empty_like(out))], ["x"]).array is out


def test_two_transposes_merge_into_one_axis():
    assert operands.merged_axes([view(BASE.T), view(BASE.copy().T)]) == [(BASE.size, (4, 4))]


@pytest.mark.parametrize("strides", [(0, 4), (4, 4), (8, 4)])
def test_an_output_that_overlaps_itself_is_refused(strides):
    with pytest.raises(ValueError, match="share memory"):
        operands.require_writable(view(np.lib.stride_tricks.as_strided(BASE, (3, 3), strides)))


FILL = kb.Kernel("__global__ void fill(float* x) { x[threadIdx.x] = 1; }", "fill")
USES = {
    "input": kb.hardshrink,
    "input with a gradient": lambda x: kb.tanh(x.requires_grad_()),
    "out": lambda x: kb.tanh(torch.ones(x.shape), out=x),
    "term": lambda x: kb.add_n([torch.ones(x.shape), x]),
    "values": lambda x: kb.Rows(torch.arange(len(x)), x, len(x)),
    "argument": lambda x: FILL(1, 1, (x,)),
}


@pytest.mark.parametrize("use", USES.values(), ids=USES)
@pytest.mark.parametrize("cut", [slice(None), slice(5, None), slice(None, None, 3)], ids=str)
@pytest.mark.parametrize("left", [0, 39])
def test_a_storage_that_was_freed_or_shrunk_is_refused(use, cut, left):
    x = torch.ones(10)[cut]
    x.untyped_storage().resize_(left)
    with pytest.raises(ValueError, match="has been freed, or is too small"):
        use(x)


@pytest.mark.parametrize("part", ["values", "lookup"])
def test_rows_whose_storage_is_freed_later_are_refused(part):
    rows = kb.Rows(torch.arange(3), torch.ones(3, 2), 3)
    getattr(rows, part).untyped_storage().resize_(0)
    with pytest.raises(ValueError, match="has been freed"):
        kb.add_n([rows])


def test_a_storage_need_hold_only_what_is_reached():
    x = torch.ones(10)
    head, spread, empty = x[:4], x[3].expand(50), x[9:9]
    x.untyped_storage().resize_(16)
    assert [kb.hardshrink(each).sum() for each in (head, spread, empty)] == [4, 50, 0]
