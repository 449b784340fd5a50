"""The sum under autograd, `torch.compile` and vmap, and what only a card can show."""

import functools

import numpy as np
import pytest
import torch

import kernelbook as kb
from kernelbook.checks.compare import same_bits
from kernelbook.checks.inputs.values import random_values
from kernelbook.elementwise.add_n import terms
from kernelbook.elementwise.add_n.torch_op import add_n_op
from kernelbook.runtime import gpu
from kernelbook.runtime.arrays.transfer import to_device, to_host

DEVICE = "cuda" if gpu.available() and torch.cuda.is_available() else "cpu"
ACTIVATIONS = {None: torch.clone, "tanh": torch.tanh, "hardshrink": torch.hardshrink}


def tensors(count, shape=(5, 4), dtype=torch.float64, grad=False):
    generator = torch.Generator().manual_seed(count)
    made = [torch.randn(shape, generator=generator).to(DEVICE, dtype) for _ in range(count)]
    return [x.requires_grad_(grad) for x in made]


def index():
    return torch.tensor([4, 0, 4, 2, 0], device=DEVICE, dtype=torch.int32)


def chained(xs):
    return functools.reduce(torch.add, xs)


def mixed(a, b, values, then=None):
    return kb.add_n([kb.Rows(index(), values, 5), a, b, a], then=then)


def mixed_in_torch(a, b, values, then=None):
    return ACTIVATIONS[then](torch.zeros_like(a).index_add(0, index(), values) + a + b + a)


def test_bfloat16_is_not_taken_for_float16():
    ones = torch.ones(9, dtype=torch.bfloat16, device=DEVICE)
    assert kb.add_n([256 * ones, ones, ones]).tolist() == [258] * 9


@pytest.mark.parametrize("then", ACTIVATIONS)
def test_gradients_match_torch(then):
    xs, (grad,) = tensors(3, grad=True), tensors(1)
    for ours, theirs in [
        (kb.add_n(xs, then=then), ACTIVATIONS[then](chained(xs))),
        (mixed(*xs, then), mixed_in_torch(*xs, then)),
    ]:
        torch.testing.assert_close(ours, theirs)
        torch.testing.assert_close(torch.autograd.grad(ours, xs, grad), torch.autograd.grad(theirs, xs, grad))


def test_second_derivatives():
    assert torch.autograd.gradgradcheck(
        functools.partial(mixed, then="tanh"), tensors(3, (5, 1), grad=True), nondet_tol=1e-12
    )


def test_inputs_do_not_share_a_gradient_and_constants_get_none():
    a, b, constant = *tensors(2, grad=True), *tensors(1)
    (kb.add_n([constant, a, b]) * constant).sum().backward()
    a.grad.zero_()
    assert torch.equal(b.grad, constant)
    assert constant.grad is None


def test_parameters_under_no_grad_give_a_plain_result():
    xs = [torch.nn.Parameter(x) for x in tensors(2)]
    with torch.no_grad():
        expected = chained(xs)
        assert type(kb.add_n(xs)) is torch.Tensor
        assert torch.equal(kb.add_n(xs, out=xs[1]), expected)


def test_out_cannot_be_differentiated_and_is_seen_to_change():
    (x,), (saved,) = tensors(1, grad=True), tensors(1)
    with pytest.raises(ValueError, match="cannot be differentiated"):
        kb.add_n([saved, x], out=saved)
    product = (x * saved).sum()
    kb.add_n([saved, saved], out=saved)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        product.backward()


@pytest.mark.parametrize("grad", [False, True])
def test_bad_inputs_are_named(grad):
    (x,) = tensors(1, grad=grad)
    with pytest.raises(TypeError, match=r"xs\[1\].*use one library"):
        kb.add_n([x, np.ones((5, 4))])
    with pytest.raises(TypeError, match=r"xs\[1\] has dtype float32"):
        kb.add_n([x, x.float()])
    with pytest.raises(TypeError, match="use one library"):
        kb.Rows(np.arange(5), x, 5)
    with pytest.raises(ValueError, match=r"index\[2\] is 4"):
        kb.Rows(index(), x, 4)


def test_values_resized_after_the_check_are_refused():
    (values,) = tensors(1)
    rows = kb.Rows(index(), values, 5)
    values.resize_(2, 4)
    with pytest.raises(ValueError, match="make the Rows again"):
        kb.add_n([rows])


def test_the_op_is_registered_properly():
    a, b, values = tensors(3, (5, 5), grad=True)
    lookup = kb.Rows(index(), values, 5).lookup
    for args in ([a.T, b], [], [-1, -1], "tanh"), ([values], [lookup], [7], None):
        assert set(torch.library.opcheck(add_n_op, args).values()) == {"SUCCESS"}


def test_compile_makes_one_graph_with_gradients():
    xs = tensors(3, grad=True)
    ours, theirs = torch.compile(mixed, backend="aot_eager", fullgraph=True)(*xs, "tanh"), mixed(*xs, "tanh")
    assert torch.equal(ours, theirs)
    torch.testing.assert_close(torch.autograd.grad(ours.sum(), xs), torch.autograd.grad(theirs.sum(), xs))


def test_compile_with_out_and_changing_sizes():
    compiled = torch.compile(lambda xs: kb.add_n(xs, out=xs[1]), backend="aot_eager", fullgraph=True)
    for length in 3, 8, 9:
        xs = tensors(3, length)
        expected = chained(xs)
        compiled(xs)
        assert torch.equal(xs[1], expected)


def test_vmap():
    a, values, (b,) = *tensors(2, (3, 5, 4)), tensors(1)
    expected = torch.stack([mixed(a[i], b, values[i]) for i in range(3)])
    assert torch.equal(torch.vmap(mixed, (0, None, 1))(a, b, values.movedim(0, 1)), expected)


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", terms.DTYPES, ids=str)
def test_the_card_and_the_cpu_give_the_same_bits(dtype):
    xs = [(50 * random_values(np.dtype(float), (1280, 257), seed)).astype(dtype) for seed in range(9)]
    rows = np.random.default_rng(0).integers(1280, size=1280)

    def total(place, then):
        return to_host(kb.add_n([*map(place, xs), kb.Rows(place(rows), place(xs[0]), 1280)], then=then))

    for then in {2: [None, "hardshrink", "tanh"]}.get(dtype.itemsize, [None]):
        assert same_bits(total(to_device, then), total(np.asarray, then))


@pytest.mark.gpu
def test_a_repeated_call_follows_its_own_arrays():
    for _ in range(3):
        for offsets in (0, 0, 0), (0, 1, 0), (4, 8, 0):
            xs = [x[k:][:1001] for x, k in zip(torch.randn(3, 1024, device="cuda"), offsets, strict=True)]
            assert torch.equal(kb.add_n(xs), chained(xs))
            assert torch.equal(kb.add_n(xs, then="hardshrink"), torch.hardshrink(chained(xs)))


@pytest.mark.gpu
@pytest.mark.parametrize("count", [4, 256, 1000])
def test_it_can_be_captured_on_a_side_stream(count):
    xs = [torch.zeros(4096, device="cuda") for _ in range(count)]
    kb.add_n(xs)  # compiles
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        total = kb.add_n(xs)
    for x in xs:
        x.fill_(2)
    graph.replay()
    assert (total == 2 * count).all()


@pytest.mark.gpu
def test_the_card_makes_no_temporary():
    x = torch.ones(2**20, dtype=torch.float16, device="cuda")
    out = torch.empty_like(x)
    allocations = torch.cuda.memory_stats()["allocation.all.allocated"]
    kb.add_n([x] * 256, out=out)
    assert torch.cuda.memory_stats()["allocation.all.allocated"] == allocations
    assert (out == 256).all()


@pytest.mark.gpu
def test_more_than_2_to_the_31_elements():
    if torch.cuda.mem_get_info()[0] < 5 * 2**30:
        pytest.skip("needs 5 GiB of free GPU memory")
    x = torch.ones(2**31 + 9, dtype=torch.float16, device="cuda")
    kb.add_n([x, x, x], out=x)
    assert x[-9:].tolist() == x[:9].tolist() == [3] * 9


@pytest.mark.gpu
def test_numba_arrays_and_mixed_devices():
    from kernelbook.runtime.numba_cuda import cuda

    x = cuda.to_device(np.ones((2, 3), np.float32))
    total = kb.add_n([x, kb.Rows(cuda.to_device(np.array([1, 1])), x, 2)])
    assert total.copy_to_host().tolist() == [[1] * 3, [3] * 3]
    with pytest.raises(ValueError, match=r"xs\[1\] is on the host"):
        kb.add_n([torch.ones(3, device="cuda"), torch.ones(3)])
