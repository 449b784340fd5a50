import numpy as np
import pytest

from kernelbook.spmv.layouts import chunks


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
