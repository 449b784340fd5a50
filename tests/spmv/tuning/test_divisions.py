import numpy as np
import pytest
import scipy.sparse as sparse

from kernelbook.spmv import as_matrix
from kernelbook.spmv.matrix.families import FAMILIES, generate
from kernelbook.spmv.tuning.divisions import BY_LENGTH, IN_PLACE, divisions


@pytest.mark.parametrize("family", [each for each in FAMILIES if each != "mycielski"])
def test_rows_all_of_a_kind_are_not_cut_in_place(family):
    found = divisions(as_matrix(generate(family, 1_000_000), host=True))
    assert set(found) == ({BY_LENGTH} if family in ("circuit", "power_law") else set())


@pytest.mark.parametrize("lower", ["stencil_5", "wide_lp", "block_fem"])
def test_the_cut_is_where_the_rows_change(lower):
    top = generate("stencil_27", 500_000)
    stacked = as_matrix(sparse.block_diag([top, generate(lower, 500_000)]), host=True)
    (cut,) = divisions(stacked)[IN_PLACE].row_cuts
    assert abs(cut - top.shape[0]) < 96


@pytest.mark.parametrize("shape", [(0, 0), (5, 0), (7, 7), (1, 1000)], ids=str)
def test_the_least_of_matrices_have_no_division(shape):
    for fill in np.zeros, np.ones:
        assert divisions(as_matrix(sparse.csr_array(fill(shape)))) == {}


def test_there_are_at_most_four_bands_and_none_is_slight(with_lengths):
    steps = [(2, 9600), (64, 384), (4, 4800), (128, 192), (2, 9600), (64, 384), (500, 10)]
    A = with_lengths(np.concatenate([np.full(rows, length) for length, rows in steps]), 600)
    cuts = divisions(as_matrix(A, host=True))[IN_PLACE].row_cuts
    assert len(cuts) == 3
    assert set(cuts) < set(np.cumsum([rows for _, rows in steps]))
    assert np.diff(A.indptr[[0, *cuts, -1]]).min() >= A.nnz / 10


def test_a_cut_falls_in_the_middle_of_empty_rows_between_two_bands(with_lengths):
    A = with_lengths([2] * 1920 + [0] * 960 + [40] * 96, 600)
    assert divisions(as_matrix(A, host=True))[IN_PLACE].row_cuts == (2400,)
