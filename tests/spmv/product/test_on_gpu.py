"""What only a card can show of a plan as an operator."""

import numpy as np
import pytest
import scipy.sparse as sparse
import torch

from kernelbook.runtime.arrays.transfer import to_host
from kernelbook.spmv import build
from kernelbook.spmv.matrix.families import generate

pytestmark = [pytest.mark.gpu, pytest.mark.filterwarnings("ignore:Sparse")]

SIZE = 500
SYMMETRIC = sparse.csr_array(
    sparse.diags_array(
        [-np.ones(SIZE - 1), 4 + 1e4 / np.arange(1, SIZE + 1) ** 2, -np.ones(SIZE - 1)], offsets=[-1, 0, 1]
    )
)
SPIN = 'extern "C" __global__ void spin() { for (auto t = clock64(); clock64() - t < 200000000;); }'


@pytest.mark.parametrize("family", ["stencil_27", "power_law", "circuit", "wide_lp"])
def test_large_matrices(family):
    import cupy

    A = generate(family, 1_000_000, np.float64)
    plan, rng = build(A, "packed_bands"), np.random.default_rng(0)
    for _ in range(2):
        for multiply, expected in (plan, A), (plan.T, A.T):
            for shape in (), (8,), (37,):
                X = rng.normal(size=(expected.shape[1], *shape))
                for order in "CFCF":
                    product = multiply @ cupy.asarray(X, order=order)
                    assert abs(product.get() - expected @ X).max() < 1e-9
        A.data = rng.normal(size=A.nnz)
        plan.update(A)


def test_updates_from_every_kind_of_matrix_on_the_card(whole, small):
    import cupyx.scipy.sparse

    plan, x = build(whole, "warp_slices"), small(1220)
    theirs, dense = (
        cupyx.scipy.sparse.csr_matrix(sparse.csr_matrix(whole)),
        torch.tensor(whole.toarray()).cuda(),
    )
    kinds = [
        theirs.tocsr,
        theirs.tocsc,
        theirs.tocoo,
        dense.to_sparse_csr,
        dense.to_sparse_csc,
        dense.to_sparse,
    ]
    for make in kinds:
        for scale in 2, 3:
            plan.update(make() * scale)
            assert (plan @ x).tolist() == (scale * whole @ x).tolist()


def test_an_update_comes_after_the_products_of_every_stream(whole, small):
    import cupy

    plan, x = build(whole, "equal_nonzeros"), cupy.asarray(small(1220))
    plan.update(whole)
    with cupy.cuda.Stream(non_blocking=True) as stream:
        y = plan @ x
        cupy.RawKernel(SPIN, "spin")((1,), (1,), ())
        plan(x, out=y)
    plan.update(-whole)
    with stream:
        assert y.tolist() == (whole @ x.get()).tolist() == (-(plan @ x)).tolist()


def test_graphs_follow_updates_or_stop_them(whole, small):
    import cupy

    ones, X = sparse.csr_array(whole != 0, dtype=np.float32), cupy.asarray(small(1220, 3))
    plan, y = build(ones, "packed_bands"), cupy.zeros(12, np.float32)
    Y, stream = plan @ X, cupy.cuda.Stream()

    def captured():
        with stream:
            stream.begin_capture()
            plan(X[:, 0], out=y)
            plan(X, out=Y)
            with pytest.raises(ValueError, match="cannot be captured"):
                plan.update(ones)
            return stream.end_capture()

    for first, second in (2 * ones, 3 * ones), (whole, -whole):
        graph = captured()
        graph.launch(stream)
        with pytest.raises(ValueError, match="CUDA graph"):
            plan.update(first)
        del graph
        plan.update(first)
        graph = captured()
        plan.update(second)
        graph.launch(stream)
        stream.synchronize()
        np.testing.assert_array_equal(Y.get(), second @ X.get())
        np.testing.assert_array_equal(y.get(), Y.get()[:, 0])
        del graph


def test_each_kind_of_array_has_columns(whole, small):
    from kernelbook.runtime.numba_cuda import cuda

    plan, X = build(whole, "warp_per_row"), np.asfortranarray(small(1220, 5))
    with torch.cuda.stream(torch.cuda.Stream()):
        for given in [cuda.to_device(X), torch.tensor(X), torch.tensor(X, device="cuda")] * 2:
            Y = plan @ given
            assert type(Y) is type(given)
            np.testing.assert_array_equal(to_host(Y), whole @ X)


@pytest.mark.parametrize("name", ["cg", "cgs", "gmres", "minres", "lsmr"])
def test_cupys_solvers(name):
    import cupy
    from cupyx.scipy.sparse import linalg

    A = sparse.diags_array([-1.0, 4, -1], offsets=[-1, 0, 1], shape=(SIZE, SIZE))
    solution = getattr(linalg, name)(build(A, "one_slice"), cupy.ones(SIZE))[0]
    np.testing.assert_allclose(A @ solution.get(), 1, atol=1e-2)


@pytest.mark.parametrize("name", ["eigsh", "svds", "lobpcg"])
def test_cupys_eigensolvers(name):
    import cupy
    from cupyx.scipy.sparse import linalg

    start = cupy.asarray(np.random.default_rng(0).normal(size=(SIZE, 2))) if name == "lobpcg" else 2
    found = getattr(linalg, name)(build(SYMMETRIC, "one_slice"), start)[name == "svds"]
    np.testing.assert_allclose(np.sort(found.get()), np.linalg.eigvalsh(SYMMETRIC.toarray())[-2:], rtol=1e-6)


@pytest.mark.parametrize("trains", [False, True])
def test_compiled_code_that_replays_graphs(trains):
    plan = build(SYMMETRIC, "one_slice", table=0)
    compiled = torch.compile(lambda x: (plan @ (2 * x)).sum(), fullgraph=True, mode="reduce-overhead")
    for scale in range(1, 6):
        plan.update(scale * SYMMETRIC)
        x = torch.ones(SIZE, dtype=torch.float64, device="cuda", requires_grad=trains)
        total = compiled(x)
        assert total.item() == pytest.approx(2 * scale * SYMMETRIC.sum())
        if trains:
            total.backward()
            np.testing.assert_allclose(x.grad.cpu(), 2 * scale * SYMMETRIC.sum(axis=0))


@pytest.mark.parametrize("width", [3, 8])
def test_a_first_use_of_columns_and_the_transpose_inside_compiled_code_that_replays_graphs(whole, width):
    torch.compiler.reset()
    plan, dense = build(whole), torch.tensor(whole.toarray(), device="cuda").double()
    compiled = torch.compile(lambda X: plan.T @ (plan @ X).sign(), fullgraph=True, mode="reduce-overhead")
    for seed in range(4):
        X = torch.tensor(np.random.default_rng(seed).integers(-3, 4, (1220, width)), device="cuda")
        assert torch.equal(compiled(X.float()).double(), dense.T @ (dense @ X.double()).sign())


def test_plans_that_share_compiled_code_each_replay_a_graph_of_their_own():
    from torch._dynamo.utils import counters

    torch.compiler.reset()
    counters.clear()
    compiled = torch.compile(lambda plan, x: plan @ (2 * x), fullgraph=True, mode="reduce-overhead")
    plans = {scale: build(scale * SYMMETRIC, "one_slice", table=0) for scale in range(1, 5)}
    x = torch.ones(SIZE, dtype=torch.float64, device="cuda")
    for scale, plan in list(plans.items()) * 4:
        np.testing.assert_allclose(compiled(plan, x).cpu(), 2 * scale * SYMMETRIC.sum(axis=1))
    assert not counters["inductor"]["cudagraph_skips"]


def test_columns_can_be_captured_after_an_update_that_unpacks_and_ends_a_symmetry():
    import cupy

    ones, X = sparse.csr_array(SYMMETRIC != 0, dtype=float), cupy.ones((SIZE, 3))
    plan, A = build(ones), ones.copy()
    plan.T @ (plan @ X)
    A.data = np.random.default_rng(0).normal(size=A.nnz)
    plan.update(A)
    with cupy.cuda.Stream() as stream:
        stream.begin_capture()
        Y = plan.T @ (Z := plan @ X)
        stream.end_capture().launch()
        np.testing.assert_allclose(Z.get(), A @ X.get(), atol=1e-12)
        np.testing.assert_allclose(Y.get(), A.T @ A @ X.get(), atol=1e-12)


def test_an_update_waits_for_any_stream_that_is_writing_its_values():
    import cupy
    import cupyx.scipy.sparse

    plan, A = build(SYMMETRIC), cupyx.scipy.sparse.csr_matrix(sparse.csr_matrix(SYMMETRIC))
    plan.update(A)
    with cupy.cuda.Stream(non_blocking=True):
        cupy.RawKernel(SPIN, "spin")((1,), (1,), ())
        A.data *= 2
    plan.update(A)
    np.testing.assert_allclose(plan @ np.ones(SIZE), 2 * SYMMETRIC.sum(axis=1))


def test_a_float64_vector_of_any_library_is_multiplied_in_float64(uneven):
    import cupy
    from cupyx.scipy.sparse import linalg

    from kernelbook.runtime.numba_cuda import cuda

    A, x = uneven.astype("f4"), np.random.default_rng(0).normal(size=uneven.shape[1])
    plan = build(A)
    for given in [x, cupy.asarray(x), cuda.to_device(x), torch.tensor(x).cuda()] * 2:
        np.testing.assert_allclose(to_host(plan.matvec(given)), A @ x, atol=1e-11)
        with pytest.raises(TypeError, match="float32"):
            plan @ given
    z = linalg.aslinearoperator(plan).matvec(cupy.asarray((1 + 2j) * x))
    np.testing.assert_allclose(z.get(), A @ ((1 + 2j) * x), atol=1e-11)


def test_a_cupy_vector_in_compiled_code_is_a_graph_break():
    import cupy

    plan, x = build(SYMMETRIC, "one_slice"), cupy.ones(SIZE)
    compiled = torch.compile(lambda t, x: (t + 1, plan.T @ (plan @ x)), backend="aot_eager")
    for _ in range(3):
        np.testing.assert_allclose(compiled(torch.ones(1), x)[1].get(), (SYMMETRIC @ SYMMETRIC).sum(axis=1))
