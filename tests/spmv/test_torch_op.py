"""A plan under autograd, `vmap` and `torch.compile`."""

import copy
import gc

import numpy as np
import pytest
import scipy.sparse as sparse
import torch
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils.checkpoint import checkpoint

from kernelbook.runtime import gpu
from kernelbook.spmv import build, cg, load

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


class Layer(torch.nn.Module):
    def __init__(self, plan):
        super().__init__()
        self.plan = plan

    def forward(self, x):
        return self.plan.T @ self.plan(self.plan.T @ (self.plan @ x))


@pytest.mark.parametrize("shapes_differ", [False, True])
def test_twelve_modules_with_a_plan_each_share_their_compiled_code(shapes_differ):
    torch.compiler.reset()
    for number in range(1, 13):
        B = sparse.block_diag([number * A] * (number if shapes_differ else 1), format="csr")
        layer = Layer(build(B, "warp_per_row", compress=False))
        x = torch.ones(B.shape[1], dtype=torch.float64, device=DEVICE)
        with torch.compiler.set_stance("default" if number < 3 else "fail_on_recompile"):
            y = torch.compile(layer, fullgraph=True, backend=BACKEND)(x)
        assert y.tolist() == (B.T @ B @ B.T @ B).sum(axis=1).tolist()


class Residual(Layer):
    def forward(self, x):
        return self.plan @ x + x


TRACERS = {
    "export": lambda layer, x: torch.export.export(layer, (x,)).module(),
    "strict export": lambda layer, x: torch.export.export(layer, (x,), strict=True).module(),
    "decomposed": lambda layer, x: torch.export.export(layer, (x,)).run_decompositions().module(),
    "make_fx": lambda layer, x: make_fx(layer)(x),
    "jit.trace": lambda layer, x: torch.jit.trace(layer, (x,)),
}


@pytest.mark.filterwarnings(
    "ignore::torch.jit.TracerWarning", "ignore::DeprecationWarning", "ignore::FutureWarning"
)
@pytest.mark.parametrize("tracer", TRACERS)
def test_a_program_traced_with_no_gradient_has_one_and_refuses_forward_mode(plan, tracer):
    x, ones = leaf(3), torch.ones(3, dtype=torch.float64, device=DEVICE)
    program, expected = TRACERS[tracer](Residual(plan), ones), DENSE.sum(0) + 1
    assert torch.equal(torch.autograd.grad(program(x).sum(), x)[0], expected)
    assert torch.equal(torch.func.grad(lambda x: program(x).sum())(ones), expected)
    with pytest.raises((ValueError, RuntimeError), match="forward-mode"):  # TorchScript wraps the error
        torch.func.jvp(program, (ones,), (ones,))
    with forward_ad.dual_level(), pytest.raises((ValueError, RuntimeError), match="forward-mode"):
        program(forward_ad.make_dual(ones, ones))
    stale = program(x).sum()
    plan.update(2 * A)
    with pytest.raises(RuntimeError, match="has been updated"):
        stale.backward()


@pytest.mark.parametrize(
    "transform",
    [torch.func.grad, torch.func.jacrev, lambda f: lambda x: torch.vmap(torch.func.grad(f))(x.expand(2, 3))],
    ids=["grad", "jacrev", "vmap of grad"],
)
def test_transforms_can_be_compiled_and_follow_updates(plan, transform):
    compiled = torch.compile(transform(lambda x: (plan @ x).square().sum()), fullgraph=True, backend=BACKEND)
    x = leaf(3).detach()
    for scale in 1, 2:
        plan.update(scale * A)
        assert torch.equal(compiled(x), transform(lambda x: (scale * DENSE @ x).square().sum())(x))  # noqa: B023


def test_every_other_call_is_a_graph_break(plan, tmp_path):
    doubled, transposed, identity = 2 * A, 3 * A.T, sparse.eye_array(3)

    def everything(x, host):
        x = x + 1
        plan.update(doubled)
        plan.T.update(transposed)
        plan.save(tmp_path / "plan.json")
        plan.make_ready()
        others = build(A, "warp_per_row", compress=False), load(tmp_path / "plan.json", A), copy.copy(plan)
        solution, info = cg(identity, x)
        products = [(each @ x).tolist() for each in others]
        return products, solution.tolist(), info, plan.T @ host, plan.rmatvec(host.astype("f4")), plan.nbytes

    x, host = leaf(3).detach(), np.ones(3)
    np.testing.assert_equal(torch.compile(everything, backend="aot_eager")(x, host), everything(x, host))


def test_a_program_whose_plan_is_gone_says_so():
    x = leaf(3).detach()
    program = make_fx(Residual(build(A, "warp_per_row", compress=False)))(x)
    gc.collect()
    with pytest.raises(RuntimeError, match="is gone"):
        program(x)


def test_a_traced_product_refuses_an_out_of_another_dtype(plan):
    x = leaf(3).detach()
    with pytest.raises(TypeError, match="dtype and device of x"):
        make_fx(lambda x: plan(x, out=x.float()))(x)


class UsersFunction(torch.autograd.Function):
    @staticmethod
    def forward(ctx, plan, x):
        ctx.plan = plan
        return plan @ x

    @staticmethod
    def backward(ctx, grad):
        return None, ctx.plan.T @ grad


def test_a_product_inside_a_checkpoint_or_a_function_of_the_users_can_be_compiled(plan):
    def checkpointed(plan, x):
        return checkpoint(lambda x: plan.T @ (plan @ x).square(), x, use_reentrant=False)

    compiled, x = torch.compile(checkpointed, fullgraph=True, backend=BACKEND), leaf(3)
    for each, dense in (plan, DENSE), (build(-A, "warp_per_row", compress=False), -DENSE):
        found, expected = (
            torch.autograd.grad(f(y, x).sum(), x)[0] for f, y in ((compiled, each), (checkpointed, dense))
        )
        assert torch.equal(found, expected)
    y = torch.compile(lambda x: UsersFunction.apply(plan, x), fullgraph=True, backend=BACKEND)(x)
    assert torch.equal(torch.autograd.grad(y.sum(), x)[0], DENSE.sum(0))


def test_compiled_numpy_code_can_multiply(plan):
    y = torch.compile(lambda x: plan @ x + 1, backend="aot_eager")(np.ones(3))
    np.testing.assert_array_equal(y, A @ np.ones(3) + 1, strict=True)
