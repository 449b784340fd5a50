import numpy as np
import pytest

from kernelbook.lessons.spmv_tuner import kinds
from kernelbook.runtime.arrays.transfer import to_host
from kernelbook.spmv import as_matrix
from kernelbook.spmv.building import Builder
from kernelbook.spmv.design import Design
from kernelbook.spmv.layouts.column_sweeps import MOST_SUMS


def stored(A, template, **parameters):
    return Builder(as_matrix(A)).plan(Design.of(template, **parameters)).formats[0]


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
