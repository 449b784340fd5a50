import numpy as np
import pytest
import scipy.io
import scipy.sparse as sparse
import torch

from kernelbook.spmv import as_matrix, converting, cuts_at_lengths


def on_host(A):
    return as_matrix(A, host=True)


def test_sorting_is_longest_first_and_stable(with_lengths):
    A = with_lengths([1, 3, 0, 3, 2])
    part = converting.sort_rows(converting.whole(on_host(A)))
    assert part.y_rows.tolist() == [1, 3, 4, 0, 2]
    assert (part.matrix.to_scipy() != A[part.y_rows]).nnz == 0


def test_parts_tile_the_matrix_with_indices_from_their_own_corner(with_lengths):
    A = with_lengths([5, 0, 9, 2, 7], 10)
    parts = converting.divide(converting.whole(on_host(A)), [2], [3, 4])
    assert [(part.first_row, part.first_column) for part in parts] == [
        (r, c) for r in (0, 2) for c in (0, 3, 4)
    ]
    blocks = [part.matrix.to_scipy() for part in parts]
    assert (sparse.block_array([blocks[:3], blocks[3:]]) != A).nnz == 0


LENGTHS = [1, 9, 0, 4, 30]


@pytest.mark.filterwarnings("ignore:Sparse")
def test_cuts_are_found_in_every_kind_of_matrix_that_build_takes(with_lengths, tmp_path):
    A = with_lengths(LENGTHS)
    scipy.io.mmwrite(tmp_path / "A.mtx", A)
    sparse.save_npz(tmp_path / "A.npz", A)
    dense = torch.from_numpy(A.toarray())
    kinds = [A, A.tocsc(), A.tolil(), sparse.coo_matrix(A), A.astype(bool), as_matrix(A)]
    kinds += [dense.to_sparse(), dense.to_sparse_csr(), dense.half().to_sparse()]
    for each in *kinds, tmp_path / "A.mtx", str(tmp_path / "A.npz"):
        assert cuts_at_lengths(each, [9, 3]) == (1, 3)


@pytest.mark.gpu
@pytest.mark.filterwarnings("ignore:Sparse")
def test_cuts_are_found_in_matrices_on_the_gpu(with_lengths):
    import cupyx.scipy.sparse

    A = with_lengths(LENGTHS)
    for each in cupyx.scipy.sparse.csr_matrix(A), torch.from_numpy(A.toarray()).cuda().to_sparse_csr():
        assert cuts_at_lengths(each, [9, 3]) == (1, 3)


def test_a_repeated_entry_counts_once_towards_a_cut():
    A = sparse.csr_array((np.ones(5), [0, 0, 0, 0, 1], [0, 3, 5]), shape=(2, 2))
    assert (cuts_at_lengths(A, [1]), cuts_at_lengths(A, [2])) == ((1,), ())


def test_lengths_are_any_numbers_and_nothing_else(with_lengths):
    A = with_lengths(LENGTHS)
    assert cuts_at_lengths(A, iter([8.5, np.int8(0), np.inf, -5, 10**30])) == (2, 4)
    for bad in 128, "128", [None], [np.nan]:
        with pytest.raises(TypeError, match="pass a list of numbers"):
            cuts_at_lengths(A, bad)
    with pytest.raises(TypeError, match="not sparse"):
        cuts_at_lengths(A.toarray(), [3])
