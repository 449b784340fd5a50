import functools

import numpy as np
import pytest
import torch

import kernelbook as kb
from kernelbook.checks.compare import same_bits
from kernelbook.checks.harness import first_failure
from kernelbook.checks.inputs import cases
from kernelbook.checks.inputs.layouts import StridedLayout
from kernelbook.checks.inputs.values import every_value, random_values, special_values
from kernelbook.elementwise.hardshrink.function import HARDSHRINK
from kernelbook.elementwise.hardshrink.reference import hardshrink_reference
from kernelbook.runtime.arrays.dtypes import FLOATS, bfloat16, float16
from kernelbook.runtime.arrays.transfer import aligned_copy, as_torch, to_device, to_host
from kernelbook.runtime.arrays.views import view
from kernelbook.runtime.compile.sass import opcodes

# The last two round differently by way of float32 than they would directly.
LAMBDAS = [
    0.5,
    0.3,
    0.1,
    0.0,
    -0.0,
    -1.0,
    -1e-60,
    1e-7,
    np.inf,
    np.nan,
    1 + 2**-11 + 2**-30,
    1 + 2**-8 + 2**-30,
]


def emulated(x, lambd, out):
    if x.size:
        views = view(x), view(out)
        HARDSHRINK.launch_spec(*views, lambd).run(views)


@pytest.fixture(params=["host", "emulator", pytest.param("gpu", marks=pytest.mark.gpu)])
def path(request):
    """One of the three ways to run: the function, and where its arrays go."""
    function = emulated if request.param == "emulator" else kb.hardshrink
    return function, to_device if request.param == "gpu" else aligned_copy


@pytest.mark.filterwarnings("ignore:overflow encountered in cast")
@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_the_bits_are_torchs(path, dtype):
    function, place = path
    for lambd in LAMBDAS:
        near = np.array([lambd, np.nextafter(lambd, 2), np.nextafter(np.float32(lambd), 2)]).astype(dtype)
        wide = np.tile(np.concatenate([special_values(dtype), near, -near]), 5)
        values = every_value(dtype) if dtype.itemsize == 2 else wide
        x, out = place(values), place(np.ones_like(values))
        function(x, lambd, out=out)
        assert same_bits(to_host(out), to_host(torch.hardshrink(as_torch(x), lambd))), lambd
        assert same_bits(to_host(out), hardshrink_reference(values, lambd)), lambd


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_every_awkward_input(path, dtype):
    function, place = path
    values = random_values(dtype, 203)
    shifts = [
        cases.unary("", values, StridedLayout((203,), i), StridedLayout((203,), j))
        for i in range(8)
        for j in (0, 1, 63)
    ]
    reference = functools.partial(hardshrink_reference, lambd=0.3)
    everything = [*cases.every_case(dtype), *shifts]
    assert first_failure(lambda x, out: function(x, 0.3, out=out), reference, everything, place=place) is None


@pytest.mark.parametrize(
    ("lambd", "error"), [("0.5", TypeError), (None, TypeError), (np.ones(2), TypeError), (1e5, ValueError)]
)
def test_a_wrong_lambda(lambd, error):
    with pytest.raises(error, match="lambd is"):
        kb.hardshrink(np.ones(0, float16), lambd)


def test_too_many_axes_are_refused():
    x = np.zeros((2,) * 17, float16)
    with pytest.raises(ValueError, match="17 unmergeable axes"):
        emulated(x.T, 0.5, x.copy())


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize(("dtype", "lambd"), [(float16, 0.3), (bfloat16, 0.1), (float16, -1.0)], ids=str)
def test_the_gradient_is_zero_exactly_where_the_value_was_zeroed(device, dtype, lambd):
    x = as_torch(every_value(dtype)).to(device).requires_grad_()
    y = kb.hardshrink(x, lambd)
    y.backward(torch.full_like(x, 3))
    assert torch.equal(x.grad, torch.where((y == 0) & (lambd >= 0), 0, 3).to(x.dtype))


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize(("offset", "wide_loads"), [(0, 1), (1, 2)])
def test_the_library_moves_sixteen_bytes_at_a_time_in_registers(dtype, offset, wide_loads):
    x = aligned_copy(np.zeros(1025, dtype))
    found = opcodes(HARDSHRINK.launch_spec(view(x[offset:][:1024]), view(x[:1024]), 0.5).kernel.sass)
    # A shifted fp64 pack needs only half of each neighbour, and the compiler sees that.
    assert found["LDG.E.128"] == (1 if dtype.itemsize == 8 else wide_loads)
    assert found["STG.E.128"] == 1
    assert not any(name.startswith(("LDL", "STL")) for name in found)


@pytest.mark.parametrize("arch", [75, 120])
def test_the_oldest_and_newest_cards_can_compile_it(arch):
    x = aligned_copy(np.zeros(1025, bfloat16))
    for given in x[1:], x[::2]:
        kernel = HARDSHRINK.launch_spec(view(given), view(aligned_copy(given)), 0.5).kernel
        assert f".target sm_{arch}" in kernel.compile(arch).ptx
