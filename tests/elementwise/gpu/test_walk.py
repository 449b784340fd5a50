"""The kernels for views, on the emulator, which faults on any byte outside the arrays, and on a card."""

import numpy as np
import pytest
import torch

import kernelbook as kb
from kernelbook.checks.compare import same_bits
from kernelbook.checks.inputs.layouts import Guarded, StridedLayout
from kernelbook.checks.inputs.values import every_value, random_patterns, random_values
from kernelbook.elementwise.add_n import gpu_sum, terms
from kernelbook.elementwise.add_n.reference import add_n_reference
from kernelbook.elementwise.hardshrink.operation import HARDSHRINK
from kernelbook.elementwise.hardshrink.reference import hardshrink_reference
from kernelbook.runtime import gpu
from kernelbook.runtime.arrays.dtypes import FLOATS, float16, float32, float64
from kernelbook.runtime.arrays.transfer import aligned_copy, as_torch, to_device, to_host
from kernelbook.runtime.arrays.views import view
from kernelbook.runtime.compile.sass import opcodes

#: An input's layout and an output's, with the kernel that they call for and whether its packs are whole.
PAIRS = {
    "half rows": (StridedLayout((5, 64), 0, (128, 1)), None, "map_rows", True),
    "rows less one": (StridedLayout((11, 63), 0, (64, 1)), None, "map_rows", False),
    "rows from one": (StridedLayout((5, 64), 1, (72, 1)), None, "map_rows", False),
    "a head": (StridedLayout((3, 5, 16), 16, (480, 96, 1)), None, "map_rows", True),
    "a broadcast row": (StridedLayout((7, 40), 0, (0, 1)), None, "map_rows", True),
    "a broadcast column": (StridedLayout((40, 40), 0, (1, 0)), None, "map_rows", False),
    "every other": (StridedLayout((301,), 0, (2,)), None, "map_rows", False),
    "reversed": (StridedLayout((3, 37), 110, (-37, -1)), None, "map_rows", False),
    "narrow rows": (StridedLayout((50, 3), 0, (5, 1)), StridedLayout((50, 3), 1, (7, 1)), "map_rows", False),
    "three in four": (StridedLayout((701, 3), 0, (4, 1)), None, "map_narrow", False),
    "a few corners": (
        StridedLayout((45, 2, 3), 1, (20, 5, 1)),
        StridedLayout((45, 2, 3), 1),
        "map_narrow",
        False,
    ),
    "into slices": (StridedLayout((9, 35)), StridedLayout((9, 35), 3, (41, 1)), "map_rows", False),
    "transposed": (StridedLayout((72, 136), 0, (1, 72)), None, "map_tiles", True),
    "transposed, odd": (StridedLayout((67, 131), 3, (1, 69)), None, "map_tiles", False),
    "into a transpose": (StridedLayout((33, 70)), StridedLayout((33, 70), 0, (1, 33)), "map_tiles", False),
    "channels last": (StridedLayout((2, 24, 3, 16), 0, (1152, 1, 384, 24)), None, "map_tiles", True),
}


def laid_out(layout, dtype, seed=0):
    values = random_values(dtype, int(layout.positions().max()) + 1, seed)[layout.positions()]
    return Guarded(values, layout, to_device)


def result_in(layout, x):
    return Guarded(
        np.full_like(x.values, np.nan), layout or StridedLayout(x.values.shape), to_device, fill=0xA5
    )


@pytest.mark.parametrize("dtype", [float16, float32, float64], ids=str)
@pytest.mark.parametrize("name", PAIRS)
def test_each_view_gets_its_kernel_and_nothing_else_is_written(name, dtype):
    given, target, kernel, whole = PAIRS[name]
    x = laid_out(given, dtype)
    out = result_in(target, x)
    views = view(x.array), view(out.array)
    spec = HARDSHRINK.launch_spec(*views, 0.5)
    assert spec.kernel.name.startswith(kernel)
    assert spec.kernel.name.endswith("true>") == whole
    spec.run(views)
    result, strays = out.read()
    assert same_bits(result, hardshrink_reference(x.values))
    assert not strays.size


@pytest.mark.parametrize("name", PAIRS)
def test_a_sum_of_views_and_plain_arrays(name):
    given, target, *_ = PAIRS[name]
    xs = [
        laid_out(layout, float16, seed) for seed, layout in enumerate([given, StridedLayout(given.shape)] * 3)
    ]
    out = result_in(target, xs[0])
    inputs = terms.checked([x.array for x in xs])
    gpu_sum.run(gpu_sum.launch_spec(inputs, view(out.array), None), gpu_sum.arrays(inputs, view(out.array)))
    assert same_bits(out.read()[0], add_n_reference([x.values for x in xs]))


@pytest.mark.parametrize("name", PAIRS)
def test_no_view_divides_or_spills(name):
    given, target, _, whole = PAIRS[name]
    x = laid_out(given, float16)
    kernel = HARDSHRINK.launch_spec(view(x.array), view(result_in(target, x).array), 0.5).kernel
    assert not opcodes(kernel.sass, "MUFU.RCP", "CALL", "STL", "LD.", "ST.")
    assert opcodes(kernel.sass, "STG.E.128").total() == 1
    assert bool(opcodes(kernel.sass, "LDG.E.U16")) != whole


@pytest.fixture
def on_gpu(request):
    """Makes a tensor on a card, or on the fake driver."""
    if gpu.available():
        return lambda values: as_torch(to_device(values))
    return request.getfixturevalue("driver").tensor


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
@pytest.mark.parametrize(("count", "height"), [(1, 1), (33, 5), (1024, 700), (2500, 900)])
def test_an_index_is_sorted_stably(on_gpu, dtype, count, height):
    index = np.random.default_rng(count).integers(height, size=2 * count).astype(dtype)
    stored = on_gpu(np.zeros(count, float32))
    order = index[::2].argsort(kind="stable")
    assert kb.Rows(on_gpu(index)[::2], stored, height).lookup.tolist() == [
        index[::2][order].tolist(),
        order.tolist(),
    ]
    for bad in -1, height:
        index[count // 2] = bad
        with pytest.raises(ValueError, match=rf"index\[{count // 2}\] is {bad}"):
            kb.Rows(on_gpu(index[:count]), stored, height)


@pytest.mark.gpu
@pytest.mark.parametrize("count", [40_000, 2**16, 2**16 + 1])
def test_a_long_index_is_too(count):
    index = np.random.default_rng(0).zipf(1.3, count) % 2**40
    lookup = kb.Rows(to_device(index), to_device(np.zeros(count)), 2**40).lookup
    assert np.array_equal(to_host(lookup)[1], index.argsort(kind="stable"))


@pytest.mark.parametrize("shape", [(9,), (9, 5), (9, 64), (9, 3, 11)])
@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("position", [0, 1])
def test_rows_are_added_in_place_without_touching_the_others(shape, order, position):
    dense, index = np.array(random_values(float16, shape), order=order), np.array([8, 2, 8, 0, 8])
    rows = kb.Rows(index, aligned_copy(random_values(float16, (5, *shape[1:]), 1)), 9)
    expected = kb.add_n([rows, dense] if position == 0 else [dense, rows])
    dense[1] = expected[1] = np.uint16(0x7C01).view(float16)  # any sum would make this NaN a quiet one
    inputs = terms.checked([rows.parts, dense] if position == 0 else [dense, rows.parts])
    gpu_sum.run(gpu_sum.launch_spec(inputs, view(dense), None), gpu_sum.arrays(inputs, view(dense)))
    assert same_bits(dense, expected)


def stepwise_tanh_gradient(grad, y):
    return (
        grad * (1 - y * y)
        if y.itemsize == 2 and not gpu.available()
        else torch.ops.aten.tanh_backward(grad, y)
    )


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("cut", [lambda x: x, lambda x: x.T, lambda x: x[:, 1:]], ids=["dense", "T", "slice"])
def test_the_gradients_are_torchs(on_gpu, dtype, cut):
    values = every_value(dtype) if dtype.itemsize == 2 else random_patterns(dtype, 2**16)
    values = np.concatenate([values, random_values(dtype, 2**14)]).reshape(-1, 256)
    x = cut(on_gpu(values)).requires_grad_()
    grad = on_gpu(random_values(dtype, tuple(x.shape), 1))
    (ours,) = torch.autograd.grad(kb.hardshrink(x, 0.25), x, grad)
    assert torch.equal(ours, grad.masked_fill(x.detach().abs() <= 0.25, 0))
    (ours,) = torch.autograd.grad(y := kb.tanh(x), x, grad)
    # A CPU's torch does not fuse the product, so there the wide types are only close.
    exactly = {"rtol": 0, "atol": 0} if gpu.available() or dtype.itemsize == 2 else {}
    torch.testing.assert_close(ours, stepwise_tanh_gradient(grad, y.detach()), equal_nan=True, **exactly)
