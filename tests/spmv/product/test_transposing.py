"""`plan.T`, what a plan keeps for it, and the solvers that need it."""

import gc
import tracemalloc
import weakref

import numpy as np
import pytest
import scipy.sparse as sparse
from scipy.sparse import linalg

from kernelbook.runtime import gpu
from kernelbook.spmv import as_matrix, build, load
from kernelbook.spmv.building import Builder
from kernelbook.spmv.design import Design
from kernelbook.spmv.matrix import limits

SIZE = 24
SYMMETRIC = sparse.csr_array(
    sparse.diags_array([-np.ones(SIZE - 1), 40 + np.arange(SIZE), -np.ones(SIZE - 1)], offsets=[-1, 0, 1])
)
SKEWED = sparse.csr_array(SYMMETRIC + sparse.eye_array(SIZE, k=1) / 2)
B = np.cos(np.arange(SIZE))


def plan_for(A, **options):
    return build(A, "warp_per_row", compress=False, **options)


def test_the_transpose_is_a_whole_plan(whole, small, tmp_path):
    plan, x = plan_for(whole), small(12)
    turned = plan.T
    assert (turned.shape, turned.dtype, turned.T, plan.T) == ((1220, 12), plan.dtype, plan, turned)
    assert turned.deterministic
    turned.save(tmp_path / "plan.json")
    for product in turned @ x, plan.rmatvec(x), load(tmp_path / "plan.json", whole.T) @ x:
        assert product.tolist() == (whole.T @ x).tolist()
    X = small(12, 4)
    np.testing.assert_array_equal(plan.rmatmat(X), whole.T @ X)


def test_a_deterministic_plan_with_a_dense_column_has_a_deterministic_transpose():
    plan = plan_for(sparse.csr_array(np.ones((50_000, 1), np.float32)))
    assert plan.deterministic
    assert plan.T.deterministic


def test_a_symmetric_matrix_is_stored_once_and_a_symmetric_pattern_lends_its_design():
    symmetric, skewed = plan_for(SYMMETRIC), plan_for(SKEWED)
    assert symmetric.T.formats[0] is symmetric.formats[0]
    assert skewed.T.design == skewed.design
    np.testing.assert_allclose(skewed.T @ B, SKEWED.T @ B)


def test_either_outlives_the_other_and_both_go_without_a_collection():
    gc.disable()
    try:
        turned = plan_for(SKEWED).T
        np.testing.assert_allclose(turned.T @ B, SKEWED @ B)
        watched = weakref.ref(turned.formats[0])
        del turned
        assert watched() is None or gpu.available()  # there, it goes once its stream is seen to be idle
    finally:
        gc.enable()


def test_a_transpose_that_is_too_tall_for_the_emulator_is_refused():
    plan = plan_for(as_matrix(sparse.csr_array((1, limits.EMULATED_ROWS + 1)), host=True))
    with pytest.raises(ValueError, match="needs a GPU"):
        plan.T  # noqa: B018


def test_a_plan_keeps_one_csr_and_those_of_a_builder_keep_none(with_lengths):
    matrix, design = as_matrix(with_lengths([200] * 500), host=True), Design.of("warp_per_row")
    builder = Builder(matrix)
    builder.plan(design)
    tracemalloc.start()
    plans = [builder.plan(design) for _ in range(10)]
    shared = tracemalloc.get_traced_memory()[0]
    plans.append(build(matrix, "warp_per_row"))
    own = tracemalloc.get_traced_memory()[0] - shared
    tracemalloc.stop()
    assert shared < matrix.nbytes / 4
    assert own - plans[-1].nbytes < 1.05 * matrix.nbytes


@pytest.mark.parametrize(
    ("name", "A"),
    [(name, SYMMETRIC) for name in ("cg", "minres")]
    + [(name, SKEWED) for name in ("gmres", "bicg", "bicgstab", "qmr", "lsqr", "lsmr")],
)
def test_scipys_solvers(name, A):
    np.testing.assert_allclose(A @ getattr(linalg, name)(plan_for(A), B)[0], B, atol=1e-3)


@pytest.mark.filterwarnings("ignore:The problem size")
def test_scipys_eigensolvers():
    A = sparse.csr_array(SYMMETRIC + sparse.csr_array(([900.0, 500], ([0, 1], [0, 1])), SYMMETRIC.shape))
    plan, top = plan_for(A), np.linalg.eigvalsh(A.toarray())[-1]
    found = [
        linalg.eigsh(plan, 1, ncv=5, tol=1e-6, v0=B)[0],
        linalg.eigs(plan, 1, ncv=5, tol=1e-6, v0=B)[0],
        linalg.svds(plan, 1, ncv=5, tol=1e-3, v0=B)[1],
        linalg.lobpcg(plan, np.eye(SIZE, 2) + 0.01, tol=1e-2)[0][:1],
        linalg.lobpcg(plan, np.eye(SIZE, 6))[0][:1],  # so many that it asks for the dense matrix
    ]
    np.testing.assert_allclose(np.concatenate(found), top, rtol=1e-5)


@pytest.mark.parametrize("dtype", [np.int8, np.float64, np.complex64])
def test_an_operator_takes_and_gives_the_dtypes_that_a_sparse_matrix_does(small, dtype):
    A = SKEWED.astype(np.float32)
    operator, X = linalg.aslinearoperator(plan_for(A)), small(SIZE, 2, dtype=dtype)
    X = X * (1 + 2j) if X.dtype.kind == "c" else X
    np.testing.assert_array_equal(operator @ X, A @ X, strict=True)
    np.testing.assert_array_equal(operator.H @ X[:, 0], A.T @ X[:, 0], strict=True)


def test_scipys_solvers_converge_truly_in_float64_through_a_float32_plan():
    A = (SYMMETRIC / 3).astype(np.float32)
    x, info = linalg.cg(plan_for(A), B, rtol=1e-12)
    assert info == 0
    assert np.linalg.norm(B - A @ x) <= 1e-12 * np.linalg.norm(B)


@pytest.mark.parametrize("dtype", [np.float64, np.int64, np.complex128, np.longdouble])
def test_a_wider_x_is_multiplied_in_float64(whole, dtype):
    """`whole` has a row that is cut into pieces. Every sum here is exact in float64, and not in float32."""
    plan, X = plan_for(whole), np.random.default_rng(0).integers(2**30, size=(1220, 3)).astype(dtype)
    X = X * (1 + 2j) if X.dtype.kind == "c" else X
    np.testing.assert_array_equal(plan.matvec(X[:, 1]), whole @ X[:, 1], strict=True)
    np.testing.assert_array_equal(plan.matmat(X), whole @ X, strict=True)
    plan.update(-whole)
    np.testing.assert_array_equal(plan.rmatvec(X[:12, 0]), -whole.T @ X[:12, 0], strict=True)


def test_an_infinite_imaginary_part_leaves_the_real_one_alone():
    y = plan_for(sparse.eye_array(2)).matvec(np.array([complex(1, np.inf), 2]))
    assert y.tolist() == [complex(1, np.inf), 2]


def test_a_product_from_the_right_is_refused_with_the_cure(whole, small):
    with pytest.raises(TypeError, match=r"write \(plan.T @ x.T\).T"):
        small(12) @ build(whole)
