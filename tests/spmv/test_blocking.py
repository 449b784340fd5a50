import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from kernelbook.spmv.blocking import BalancedRowCut, Blocking, Bundle, ColumnCut, Cuts, NonzeroCut, RowCut

STARTS = np.array([0, 0, 5, 7, 7, 10], np.int32)  # rows of 0, 5, 2, 0 and 3


SMALL = st.integers(1, 9)


CUTS = st.one_of(
    st.none(),
    *(st.builds(cut, SMALL) for cut in (RowCut, BalancedRowCut, NonzeroCut)),
    st.builds(ColumnCut, SMALL, SMALL),
    st.builds(Bundle, st.builds(ColumnCut, SMALL), SMALL),
)


@pytest.mark.parametrize(
    ("cut", "rows", "sizes"),
    [
        (RowCut(2), [0, 2, 4], [5, 2, 3]),
        (BalancedRowCut(5), [0, 2, 3], [5, 2, 3]),
        (ColumnCut(2), [0, 1, 1, 1, 2, 3, 4, 4], [0, 2, 2, 1, 2, 0, 2, 1]),
        (ColumnCut(1, most=2), [0, 1, 1, 2, 2, 3, 4, 4], [0, 3, 2, 1, 1, 0, 2, 1]),
        (NonzeroCut(4), [0, 1, 4], [4, 4, 2]),
        (Bundle(ColumnCut(2), 3), [0, 1, 4], [4, 3, 3]),
    ],
)
def test_each_cut(cut, rows, sizes):
    level = Blocking(STARTS, Cuts(block=cut)).block
    assert (level.rows[:-1].tolist(), level.sizes.tolist()) == (rows, sizes)


def test_missing_levels_take_their_defaults():
    bare, blocks = Blocking(STARTS, Cuts()), Blocking(STARTS, Cuts(block=RowCut(2)))
    assert (len(bare.block), len(bare.warp), bare.thread.sizes.tolist()) == (1, 1, [1] * 10)
    assert blocks.warp.sizes.tolist() == [5, 2, 3]


@given(st.lists(st.integers(0, 20), max_size=20), CUTS, CUTS, CUTS)
def test_levels_nest_and_cover_every_nonzero_once(lengths, block, warp, thread):
    starts = np.cumsum([0, *lengths], dtype=np.int32)
    blocking = Blocking(starts, Cuts(block, warp, thread))
    assert set(blocking.block.places) <= set(blocking.warp.places) <= set(blocking.thread.places)
    level = blocking.thread
    assert (level.sizes >= 0).all()
    assert level.sizes.sum() == sum(lengths)
    assert (starts[level.rows[:-1]] <= level.starts[:-1]).all()
    assert (level.starts[:-1] <= starts[level.rows[:-1] + 1]).all()
