"""A plan's calls in a thread that is new to CUDA, and beside a thread that synchronises or captures."""

import copy
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.sparse as sparse
import torch

from kernelbook.runtime.arrays.transfer import to_host
from kernelbook.spmv import build, cg, load

pytestmark = [pytest.mark.gpu, pytest.mark.filterwarnings("ignore:Sparse")]

SIZE = 3000
A = sparse.diags_array([-1, 2.01, -1], offsets=[-1, 0, 1], shape=(SIZE, SIZE), format="csr", dtype="f8")
SKEWED = sparse.csr_array((A.data + np.arange(A.nnz) % 7, A.indices, A.indptr))
X = np.cos(np.arange(SIZE))


def in_a_new_thread(call, *args):
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(call, *args).result()


def on_gpu(library, array):
    import cupy

    from kernelbook.runtime.numba_cuda import cuda

    makers = {"cupy": cupy.asarray, "numba": cuda.to_device, "torch": lambda x: torch.tensor(x).cuda()}
    return makers.get(library, np.array)(array)


def updated(plan, x, path):
    plan.update(2 * A)
    y = plan(x, alpha=0.5)
    plan.update(A)
    return y


def reloaded(plan, x, path):
    plan.save(path)
    return load(path, A) @ x


def solved(plan, x, path):
    solution, info = cg(plan, x, x0=X, M=sparse.eye_array(SIZE), rtol=1e-13)
    assert info == 0
    return plan @ (plan @ solution)


#: Each takes a plan for A and a vector, and returns A x.
CALLS = {
    "product": lambda plan, x, path: plan @ x,
    "transpose": lambda plan, x, path: plan.T @ x,
    "float64": lambda plan, x, path: build(A, "one_slice", dtype="f4").matvec(x),
    "build": lambda plan, x, path: build(A) @ x,
    "copy": lambda plan, x, path: copy.copy(plan) @ x,
    "make_ready": lambda plan, x, path: plan.make_ready() or plan @ x,
    "save and load": reloaded,
    "update": updated,
    "cg": solved,
}


def require_product(y):
    np.testing.assert_allclose(to_host(y).ravel(), A @ X, atol=1e-6)


@pytest.mark.parametrize("library", ["numpy", "cupy", "numba", "torch"])
@pytest.mark.parametrize("name", CALLS)
def test_as_the_first_cuda_call_of_a_thread(name, library, tmp_path):
    plan, x = build(A, "one_slice"), on_gpu(library, X)
    for _ in range(2):
        require_product(in_a_new_thread(CALLS[name], plan, x, tmp_path / "plan.json"))


@pytest.mark.parametrize("library", ["numpy", "cupy", "numba", "torch"])
@pytest.mark.parametrize("shape", [(SIZE,), (SIZE, 3)])
def test_a_product_into_out_as_the_first_cuda_call_of_a_thread(library, shape):
    plan, x, y = build(A), on_gpu(library, np.ones(shape)), on_gpu(library, np.zeros(shape))
    in_a_new_thread(plan, x, y)
    np.testing.assert_allclose(to_host(y), A @ np.ones(shape), atol=1e-12)


@pytest.mark.parametrize("library", ["numpy", "cupy"])
@pytest.mark.parametrize("name", CALLS)
def test_another_threads_capture_is_left_intact(name, library, tmp_path):
    import cupy

    plan, x, count = build(A, "one_slice"), on_gpu(library, X), torch.zeros(1, device="cuda")
    if library == "cupy":  # a product allocates its result as CuPy does, so the pool must have room
        spare = [plan @ x for _ in range(8)]
        del spare
    else:
        cupy.get_default_memory_pool().free_all_blocks()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        count += 1
        y = in_a_new_thread(CALLS[name], plan, x, tmp_path / "plan.json")
        count += 1
    graph.replay()
    assert count.item() == 2
    require_product(y)


@pytest.mark.parametrize("disturbance", ["synchronize", "update of another plan"])
def test_a_solve_beside_a_thread_that_synchronises_the_device(disturbance):
    import cupyx.scipy.sparse

    plan, other, b, done = build(A), build(A), on_gpu("cupy", X), threading.Event()
    values, expected = cupyx.scipy.sparse.csr_matrix(sparse.csr_matrix(A)), cg(plan, b)[0].tolist()
    disturb = torch.cuda.synchronize if disturbance == "synchronize" else lambda: other.update(values)
    disturb()

    def keep_disturbing():
        while not done.is_set():
            disturb()

    with ThreadPoolExecutor(1) as thread:
        disturbing = thread.submit(keep_disturbing)
        try:
            assert all(cg(plan, b)[0].tolist() == expected for _ in range(30))
        finally:
            done.set()
        disturbing.result()


def test_a_solve_sees_one_matrix_while_another_thread_updates_it():
    plan, b = build(A, "warp_per_row", compress=False), on_gpu("cupy", X)
    answers = []
    for scale in 2, 1:
        plan.update(scale * A)
        answers.append(cg(plan, b)[0].tolist())
    with ThreadPoolExecutor(1) as thread:
        updating = thread.submit(lambda: [plan.update((1 + turn % 2) * A) for turn in range(50)])
        while not updating.done():
            assert cg(plan, b)[0].tolist() in answers
        updating.result()


@pytest.mark.parametrize("name", ["build", "cg", "update", "transpose", "product"])
def test_what_has_to_wait_is_refused_in_this_threads_capture_and_leaves_it_intact(name):
    plan, count, graph = build(SKEWED, "one_slice"), torch.zeros(1, device="cuda"), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        count += 1
        with pytest.raises(ValueError, match="capture"):
            CALLS[name](plan, X, None)
    graph.replay()
    assert count.item() == 1
