"""A plan under autograd, `vmap` and `torch.compile`."""

import gc

import numpy as np
import pytest
import scipy.sparse as sparse
import torch

from kernelbook.runtime import gpu
from kernelbook.spmv import build

DEVICE, BACKEND = ("cuda", "inductor") if gpu.available() else ("cpu", "aot_eager")
#: Its pattern is symmetric and its values are not, so the transpose needs no other kernel.
A = sparse.csr_array(np.array([[1.0, 2, 0], [3, 0, 4], [0, 5, 6]]))
DENSE = torch.tensor(A.toarray(), device=DEVICE)


@pytest.fixture
def plan():
    torch.compiler.reset()
    return build(A, "warp_per_row", compress=False)


def leaf(*shape):
    return torch.arange(np.prod(shape), dtype=torch.float64, device=DEVICE).view(shape).requires_grad_()


def derivatives(multiply, x):
    y = multiply(x)
    (first,) = torch.autograd.grad((y**3).sum(), x, create_graph=True)
    return [each.tolist() for each in (y, first, *torch.autograd.grad(first.square().sum(), x))]


@pytest.mark.parametrize("shape", [(3,), (3, 1), (3, 2)])
def test_first_and_second_derivatives(plan, shape):
    assert derivatives(plan, leaf(*shape)) == derivatives(DENSE.matmul, leaf(*shape))
    scaled = derivatives(lambda x: plan.T(x, alpha=-2), leaf(*shape))
    assert scaled == derivatives((-2 * DENSE.T).matmul, leaf(*shape))


def test_a_rectangular_matrix_and_a_gradient_that_is_broadcast(whole):
    x = torch.nn.Parameter(torch.ones(1220, device=DEVICE))
    (build(whole, "warp_per_row", compress=False) @ x).sum().backward()
    assert x.grad.tolist() == whole.sum(axis=0).tolist()


def test_vmap_makes_a_batch_into_columns(plan):
    for shape in (2, 3), (2, 3, 2):
        assert derivatives(torch.vmap(plan), leaf(*shape)) == derivatives(
            torch.vmap(DENSE.matmul), leaf(*shape)
        )


def test_jacobians(plan):
    x = leaf(3).detach()
    assert torch.equal(torch.autograd.functional.jacobian(plan, x), DENSE)
    assert torch.equal(torch.autograd.functional.jacobian(plan, x, vectorize=True), DENSE)
    assert torch.equal(torch.func.jacrev(plan)(x), DENSE)


def test_out_is_refused_only_while_a_gradient_is_wanted(plan):
    x, out = leaf(3), torch.zeros(3, dtype=torch.float64, device=DEVICE)
    with pytest.raises(ValueError, match="cannot be differentiated"):
        plan(x, out=out)
    assert not out.any()
    with torch.no_grad():
        assert torch.equal(plan(x, out=out), DENSE @ x)


def test_compiled_code_has_gradients_and_follows_updates_without_compiling_again(plan):
    compiled = torch.compile(lambda x: plan.T @ (plan @ x).square(), fullgraph=True, backend=BACKEND)
    for scale, stance in (1, "default"), (2, "fail_on_recompile"):
        plan.update(scale * A)
        x, dense = leaf(3, 2), scale * DENSE
        with torch.compiler.set_stance(stance):
            found, expected = compiled(x), dense.T @ (dense @ x).square()
        assert torch.equal(found, expected)
        assert torch.equal(*(torch.autograd.grad(y.sum(), x)[0] for y in (found, expected)))


def test_compiled_code_scales_into_out_and_tells_plans_apart(plan):
    compiled = torch.compile(
        lambda p, x, y: p(p @ x, out=y, alpha=2, beta=-1), fullgraph=True, backend=BACKEND
    )
    for each, dense in (plan, DENSE), (build(-A, "warp_per_row", compress=False), -DENSE):
        x = leaf(3).detach()
        compiled(each, x, y := x + 1)
        assert torch.equal(y, 2 * dense @ dense @ x - (x + 1))


@pytest.mark.parametrize("compiles", [False, True])
def test_a_gradient_outlives_its_plan_but_not_an_update(compiles):
    plan, x = build(A, "warp_per_row", compress=False), leaf(3)
    multiply = torch.compile(lambda p, x: p @ x, fullgraph=True, backend=BACKEND, disable=not compiles)
    stale = multiply(plan, x).sum()
    plan.update(2 * A)
    fresh = multiply(plan, x).sum()
    del plan
    gc.collect()
    with pytest.raises(RuntimeError, match="has been updated"):
        stale.backward()
    fresh.backward()
    assert torch.equal(x.grad, 2 * DENSE.sum(0))
