"""`column_sweeps` and `column_lists`, beyond what every template is held to."""

import numpy as np
import pytest
import scipy.sparse as sparse

from kernelbook.lessons.spmv_tuner import kinds
from kernelbook.runtime.arrays.transfer import to_host
from kernelbook.spmv import as_matrix
from kernelbook.spmv.building import Builder
from kernelbook.spmv.design import Design
from kernelbook.spmv.layouts import chunks
from kernelbook.spmv.layouts.column_sweeps import MOST_SUMS
from kernelbook.spmv.matrix import limits


def stored(A, template, **parameters):
    return Builder(as_matrix(A)).plan(Design.of(template, **parameters)).formats[0]


@pytest.mark.parametrize(("gap", "wide"), [(1, False), (600, False), (70_000, True)])
def test_a_chunk_breaks_to_keep_16_bits_unless_that_pads_too_much(gap, wide):
    columns = np.arange(4000, dtype=np.int32) + np.where(np.arange(4000) > 50, 10**6, 0).astype(np.int32)
    columns[-100:] += gap * np.arange(100, dtype=np.int32)
    found = chunks.chunk_columns(columns, np.array([0, 4000, 0], np.int32), 32)
    assert np.array_equal(found.base[found.position // 32] + found.offset, columns)
    assert np.unique(found.position).size == columns.size
    assert (found.offset.max() >= 2**16) == wide
    assert found.first_chunk.tolist() == [0, 0, found.base.size, found.base.size]


@pytest.mark.parametrize("template", ["column_sweeps", "column_lists"])
def test_columns_far_apart_need_no_pads(with_lengths, checked, template):
    run = {"run": 16} if template == "column_lists" else {}
    assert checked(with_lengths([40] * 50, 9_000_000), template, threads=32, **run).padding < 1.4


@pytest.mark.parametrize(("band", "blocks"), [(128, 12), (700, 12), (6144, 12), (6144, 1)])
def test_blocks_have_as_much_to_do_in_whole_waves(band, blocks):
    format_ = stored(
        kinds.social(40_000, np.random.default_rng(0)), "column_sweeps", sums=band, blocks=blocks
    )
    arrays = {name: to_host(each).astype(int) for name, each in format_.arrays.items()}
    assert (arrays["block_height"] + arrays["block_spares"]).max() <= band
    assert format_.teams <= -(-np.unique(arrays["block_top"]).size // blocks) * blocks
    if band > 128:
        each = arrays["block_chunks"] / arrays["block_sharers"]
        assert each.max() < 1.25 * each.sum() / blocks


def test_a_long_row_has_several_sums_and_a_band_of_its_own_needs_no_clearing(with_lengths, checked):
    A = with_lengths([5, 97, 96, 20_000], 20_000)
    plan = checked(A, "column_sweeps", blocks=1, threads=64)
    assert plan.formats[0].arrays["spare_rows"].size == 1 + MOST_SUMS - 1
    assert (len(plan.launches), plan.deterministic) == (1, False)


@pytest.mark.parametrize(("longest", "launches"), [(256, 1), (257, 2), (512, 2)])
def test_lists_split_only_a_row_that_no_block_can_hold(with_lengths, checked, longest, launches):
    plan = checked(with_lengths([3, 0, longest, 0, 200, 100], 600), "column_lists", run=4, threads=64)
    assert (len(plan.launches), plan.deterministic) == (launches, launches == 1)


def test_a_list_holds_each_of_its_blocks_columns_once():
    format_ = stored(sparse.csr_array(np.ones((64, 32))), "column_lists")
    assert to_host(format_.arrays["block_first_group"]).tolist() == [0, 1]


def test_a_list_past_the_reach_of_a_place_is_refused():
    with pytest.raises(ValueError, match="lower run or threads"):
        stored(sparse.eye_array(9000), "column_lists", run=16, threads=1024)


def test_lists_that_pads_take_past_the_reach_of_an_index_are_refused(monkeypatch):
    columns = np.arange(1024) + 70_000 * (np.arange(1024) >= 1000)  # the gap breaks a group in two
    A = sparse.csr_array((np.ones(1024), columns, [0, 1024]))
    monkeypatch.setattr(limits, "require_indexable", lambda shape, nonzeros: None)
    monkeypatch.setattr(limits, "MAX_INDEX", 1024)
    with pytest.raises(ValueError, match="lists of columns are past the reach"):
        stored(A, "column_lists", run=4, threads=256)
