"""A X for a 2-D X."""

import numpy as np
import pytest
import scipy.sparse as sparse

from kernelbook.runtime.arrays.transfer import to_device, to_host
from kernelbook.runtime.compile.sass import opcodes
from kernelbook.spmv import build
from kernelbook.spmv.product import spmm


def plan_for(A, dtype=np.float32):
    return build(A, "warp_per_row", compress=False, dtype=dtype)


def in_order(order, array):
    return to_device(array) if order == "C" else to_device(array.T).T


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize(
    ("width", "dtype"), [(0, "f4"), (1, "f4"), (3, "f4"), (8, "f4"), (133, "f4"), (8, "f8")]
)
def test_any_number_of_columns_in_either_order(whole, small, width, dtype, order):
    plan, X, old = plan_for(whole, dtype), small(1220, width, dtype=dtype), small(12, width, dtype=dtype)
    product = plan @ in_order(order, X)
    assert product.flags.c_contiguous
    np.testing.assert_array_equal(to_host(product), whole @ X, strict=True)
    for alpha, beta, held in (2, -3, old), (-1, 0, np.full_like(old, np.nan)):
        Y = plan(in_order(order, X), out=in_order(order, held), alpha=alpha, beta=beta)
        np.testing.assert_array_equal(to_host(Y), alpha * (whole @ X) + beta * old)


@pytest.mark.parametrize(
    "lengths", [[1] * 300, [0] * 5, [30] * 20, [300] * 3, [2] * 200 + [33, 512, 513, 1500]], ids=len
)
def test_rows_of_every_kind(with_lengths, small, lengths):
    A = with_lengths(lengths)
    A.data, X = small(A.nnz), small(A.shape[1], 4)
    np.testing.assert_array_equal(plan_for(A) @ X, A @ X)


@pytest.mark.parametrize("shape", [(3, 0), (0, 3)])
def test_no_rows_or_no_columns(shape):
    Y = plan_for(sparse.csr_array(shape))(np.ones((shape[1], 3), "f4"), out=np.ones((shape[0], 3), "f4"))
    assert not Y.any()


def test_views_are_read_and_written_where_they_lie(whole, small):
    plan, wide, table = plan_for(whole), small(2440, 9), to_device(np.full((12, 9), 7, "f4"))
    for taken in np.s_[::2, 1:5], np.s_[:1219:-1, 7::-2]:
        plan(to_device(wide)[taken], out=table[:, 1::2])
        np.testing.assert_array_equal(to_host(table)[:, 1::2], whole @ wide[taken])
    assert (to_host(table)[:, ::2] == 7).all()
    ones = np.broadcast_to(np.float32(1), (1220, 4))
    np.testing.assert_array_equal(plan @ ones, whole @ ones)


def test_an_infinity_reaches_only_the_rows_that_use_it():
    X = np.array([[np.inf, 1], [1, 1], [1e-42, 1]], "f4")
    assert (plan_for(sparse.csr_array([[1, 1, 1], [0, 0, 1]])) @ X).tolist() == [[np.inf, 3], X[2].tolist()]


def test_the_order_of_x_changes_no_bit(uneven):
    plan, X = plan_for(uneven), np.random.default_rng(0).normal(size=(20_000, 8)).astype("f4")
    first, second = (to_host(plan @ in_order(order, X)) for order in "CF")
    assert first.tobytes() == second.tobytes()
    np.testing.assert_allclose(first, uneven @ X, atol=1e-3)


def test_out_may_not_overlap_x():
    X = np.ones((3, 4), "f4")
    with pytest.raises(ValueError, match="overlaps"):
        plan_for(sparse.eye_array(3))(X[:, :2], out=X[:, 1:3])


@pytest.mark.parametrize("dtype", [np.dtype("f4"), np.dtype("f8")])
def test_machine_code(dtype):
    kernel = spmm.kernel("multiply_columns", dtype)
    loop = next(block for block in kernel.sass.split("BRA") if "LDG.E.128" in block)  # over a row's entries
    assert loop[: loop.index("FMA")].count("LDG.E.128") == 2
    assert not opcodes(loop, "LDL", "STL")
    assert not opcodes(kernel.sass, "REDG", "ATOMG")
    assert all(kernel.compile(arch).cubin for arch in (75, 120))
