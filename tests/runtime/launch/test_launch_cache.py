"""The launch cache, through the public calls and the fake driver.

Each test makes calls that differ in one respect, twice over, so that an entry that ignored it would make the
wrong launch.
"""

import itertools
import json
import operator
import pickle
import weakref

import numpy as np
import pytest
import scipy.sparse
import torch

import kernelbook as kb
from kernelbook.checks.compare import same_bits
from kernelbook.checks.inputs.values import random_values
from kernelbook.runtime.arrays.dtypes import bfloat16, float16, float32
from kernelbook.runtime.arrays.views import HOST
from kernelbook.runtime.launch.observer import OBSERVER
from kernelbook.runtime.torch import torch_private
from kernelbook.spmv.matrix.families import generate

TENSOR = torch.zeros(1024, dtype=torch.float16)
CALLS = {"hardshrink": kb.hardshrink, "add_n": lambda x: kb.add_n([x, x])}


@pytest.fixture(params=CALLS)
def call(request):
    return CALLS[request.param]


def values(seed, dtype=float16):
    return random_values(dtype, 1024, seed)


def check(driver, call, x):
    assert same_bits(driver.read(call(x)), call(driver.read(x)))


def test_a_cached_call_reads_its_own_input_and_runs_on_the_current_stream(driver, call):
    check(driver, call, driver.tensor(values(0)))
    with driver.stream() as side:
        check(driver, call, driver.tensor(values(1)))
    assert [(each.cached, each.stream) for each in driver.launches] == [(False, 0), (True, side.ptr)]


@pytest.mark.parametrize(
    "cuts",
    [
        (lambda x: x[:600:2], lambda x: x[:400:2]),
        (lambda x: x[:300], lambda x: x[:600:2]),
        (lambda x: x[64:364], lambda x: x[1:301]),
        (lambda x: x, lambda x: x.view(torch.bfloat16)),
    ],
    ids=["shape", "strides", "alignment", "dtype"],
)
def test_tensors_that_differ_do_not_share_a_launch(driver, call, cuts):
    for seed in range(2):
        for cut in cuts:
            check(driver, call, cut(driver.tensor(values(seed))))
    assert [each.cached for each in driver.launches] == [
        False,
        cuts[1](TENSOR).dtype == TENSOR.dtype,
        True,
        True,
    ]


@pytest.mark.parametrize("library", ["tensor", "cupy", "numba"])
@pytest.mark.parametrize("given_out", [False, True])
@pytest.mark.parametrize("function", [kb.hardshrink, lambda x, out=None: kb.add_n([x, x, x], out=out)])
def test_a_contiguous_array_of_any_new_shape_skips_the_checks(driver, library, given_out, function):
    place = getattr(driver, library)
    for seed, shape in enumerate([(4, 75), (1, 1), (3, 1001), (7, 9), (4, 75)]):
        x, out = random_values(float16, shape, seed), place(np.zeros(shape, float16)) if given_out else None
        y = function(place(x), out=out)
        assert same_bits(driver.read(y), function(x))
        assert (y is out) == given_out
    assert [each.cached for each in driver.launches] == [False] + [True] * 4


@pytest.mark.parametrize("library", ["tensor", "cupy"])
def test_a_new_shape_meets_every_check(driver, library):
    x, y = (getattr(driver, library)(values(seed)) for seed in range(2))
    kb.hardshrink(x, out=y)
    with pytest.raises(ValueError, match="must match"):
        kb.hardshrink(x[:64], out=y[:72])
    with pytest.raises(ValueError, match="partly overlaps"):
        kb.hardshrink(x[:128], out=x[64:192])
    with pytest.raises(ValueError, match="partly overlaps"):
        kb.hardshrink(x[:128], out=x[:256:2])
    assert len(driver.launches) == 1
    for start, offset in (0, 0), (8, 24), (3, 3), (3, 0), (1, 6):
        expected = kb.hardshrink(driver.read(x)[start:][:500])
        assert same_bits(driver.read(kb.hardshrink(x[start:][:500], out=y[offset:][:500])), expected)
    assert [each.cached for each in driver.launches[1:]] == [True] * 5


@pytest.mark.parametrize("library", ["tensor", "cupy"])
@pytest.mark.parametrize("given_out", [False, True])
def test_a_view_of_any_new_shape_and_strides_skips_the_checks(driver, library, given_out):
    x, y = (getattr(driver, library)(random_values(float16, (40, 72), seed)) for seed in range(2))
    views = [x[:, :32], x[:3, :31], x[1:, 8:11], x[::2, 5::3], x[:33, :40].T, x[:9, :64], x[2:4, 8:48]]
    for view in views:
        out = y[: view.shape[0], 3 : 3 + view.shape[1]] if given_out else None
        expected = kb.hardshrink(driver.read(view))
        assert same_bits(driver.read(kb.hardshrink(view, out=out)), expected)
    assert [each.cached for each in driver.launches] == [False] + [True] * 6
    other_kernel = "map_tiles" if given_out else "map_narrow"
    assert {each.name.split("<")[0] for each in driver.launches} >= {"map_rows", other_kernel}


def test_a_view_of_a_new_shape_meets_every_check(driver):
    x, y = (driver.tensor(random_values(float16, (40, 72), seed)) for seed in range(2))
    kb.hardshrink(x[:, :32], out=y[:, :32])
    with pytest.raises(ValueError, match="partly overlaps"):
        kb.hardshrink(x[:, :30], out=x[:, 1:31])
    with pytest.raises(ValueError, match="share memory"):
        kb.hardshrink(x[:, :30], out=y[:1, :30].expand(40, 30))
    assert kb.hardshrink(x[:0, :30], out=y[:0, :30]).shape == (0, 30)
    assert len(driver.launches) == 1
    expected = kb.hardshrink(driver.read(x)[:, 1::2])
    assert same_bits(driver.read(kb.hardshrink(x[:, 1::2], out=x[:, 1::2])), expected)
    assert driver.launches[-1].cached


def test_a_sum_whose_new_strides_make_its_table_too_long_is_checked_in_full(driver):
    x = driver.tensor(np.ones((4, 16), float32))
    kb.add_n([x] * 200)
    assert (driver.read(kb.add_n([x[:, :5]] * 200)) == 200).all()
    assert not any(each.cached for each in driver.launches)


@pytest.mark.parametrize(
    "name",
    [
        "_C._dynamo.guards.TensorGuards",
        "_C._dynamo.guards._empty_strided_cuda",
        "_C._profiler._RecordFunctionFast",
    ],
)
def test_a_torch_without_a_private_name_gives_the_same_results(driver, monkeypatch, name):
    owner, _, attribute = name.rpartition(".")
    monkeypatch.delattr(operator.attrgetter(owner)(torch), attribute)
    monkeypatch.setattr(torch, "empty_strided", lambda *how, dtype, device: driver._empty(*how, dtype, 0))

    def work():
        for seed in range(3):
            x, expected = driver.tensor(values(seed)), kb.hardshrink(values(seed))
            assert same_bits(driver.read(kb.hardshrink(x)), expected)
            assert same_bits(driver.read(kb.hardshrink(x, out=x)), expected)

    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]):
        work()
    assert driver.launches[-1].cached


def test_a_shape_that_keeps_coming_gets_an_entry_of_its_own(driver):
    x, expected = driver.tensor(values(0)), kb.hardshrink(values(0))
    for length in 100, *[200] * 40, 300:
        assert same_bits(driver.read(kb.hardshrink(x[:length])), expected[:length])
    assert sum(not each.cached for each in driver.launches) == 2


def test_shapes_that_never_come_again_do_not_push_out_those_that_do(driver, monkeypatch):
    monkeypatch.setattr(driver, "execute", lambda *_: None)
    x = driver.tensor(np.zeros((2048, 1)))
    plan = driver.plan(scipy.sparse.eye_array(1), "one_slice")  # a product has no entry for any shape
    for width in 8, *range(9, 1100), 8, 1500, 1500, 1500:
        plan(x[:width].T)
    products = [each.cached for each in driver.launches if each.name.startswith("multiply")]
    assert products[-4:] == [True, False, False, True]


def test_a_parameter_is_cached_only_while_gradients_are_off(driver, call):
    x = torch.nn.Parameter(driver.tensor(values(0)))
    with torch.no_grad():
        assert not any(call(x).requires_grad for _ in range(2))
    assert driver.launches[-1].cached
    assert call(x).requires_grad


def test_autograd_hears_of_a_cached_write(driver):
    x, out = driver.tensor(values(0)), driver.tensor(values(1))
    versions = [kb.hardshrink(x, out=out)._version for _ in range(3)]
    assert versions[0] < versions[1] < versions[2]


def test_a_cached_call_keeps_no_array_alive(driver, call):
    x = driver.tensor(values(0))
    held = weakref.ref(x), weakref.ref(call(x))
    del x
    assert [each() for each in held] == [None, None]


def test_rows_added_in_place_and_apart_do_not_share_a_launch(driver):
    for seed, (in_place, height) in enumerate([(True, 9), (False, 9), (True, 9), (False, 9), (True, 8)]):
        index, stored = np.array([7, seed, 7]), random_values(float16, (3, 20), seed)
        dense = random_values(float16, (height, 20), seed + 9)
        x, out = driver.tensor(dense), driver.tensor(np.zeros_like(dense))
        rows = kb.Rows(driver.tensor(index), driver.tensor(stored), height)
        total = kb.add_n([x, rows], out=x if in_place else out)
        assert same_bits(driver.read(total), kb.add_n([dense, kb.Rows(index, stored, height)]))
    sums = [each.cached for each in driver.launches if each.name.startswith("sum_sparse")]
    assert sums == [False, False, True, True, False]


SCALE = """__global__ void scale(float* x, const float* more, float by, int n, double plus) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) x[i] = x[i] * by + plus + (more ? more[i] : 0);
}"""


@pytest.mark.parametrize("library", ["tensor", "cupy", "numba"])
def test_a_kernel_is_cached_with_new_arrays_numbers_and_grids(driver, library):
    kernel = kb.Kernel(SCALE, "scale")
    for n, by, plus in (5, 2.0, 0.5), (70, -0.25, -3.0), (33, 1.0, 1e10):
        x = getattr(driver, library)(np.arange(n, dtype=float32))
        kernel(-(-n // 32), (32,), (x, None, by, n, plus))
        assert same_bits(driver.read(x), (np.arange(n) * by + plus).astype(float32))
    assert [each.cached for each in driver.launches] == [False, True, True]


def test_a_cached_kernel_meets_every_check(driver):
    kernel, x = kb.Kernel(SCALE, "scale"), driver.tensor(np.ones(4, float32)).clone()
    good = [x, x, 2.0, 4, 0.0]
    for _ in range(2):
        before = x._version
        kernel(1, 4, good)
        assert x._version > before
    for position, bad in (
        (0, x.double()),
        (1, 3),
        (2, x),
        (3, 2**31),
        (3, 0.5),
        (1, driver.tensor(np.ones(4, float32), 1)),
    ):
        with pytest.raises((TypeError, ValueError), match=f"argument {position}"):
            kernel(1, 4, [*good[:position], bad, *good[position + 1 :]])
    with pytest.raises(ValueError, match="grid"):
        kernel(0, 4, good)
    x.untyped_storage().resize_(8)
    with pytest.raises(ValueError, match="storage"):
        kernel(1, 4, good)
    assert len(driver.launches) == 2
    assert not pickle.loads(pickle.dumps(kernel))._cache.entries


def test_an_observer_sees_each_launch_once_cached_or_not(driver):
    kernel, x, seen = kb.Kernel(SCALE, "scale"), driver.tensor(np.ones(4, float32)), []
    args = x, None, 2.0, 4, 0.0
    kernel(1, 4, args)
    token = OBSERVER.set(seen.append)
    for call in lambda: kernel(1, 4, args), kernel.bind(1, 4, args), lambda: kb.hardshrink(x):
        call(), call()
    OBSERVER.reset(token)
    assert [each.args is args for each in seen] == [True] * 4 + [False] * 2
    assert len(driver.launches) == 7


def test_thresholds_do_not_share_a_launch(driver):
    for lambd in 0.5, 1.5, 0.5, 1.5:
        check(driver, lambda x, lambd=lambd: kb.hardshrink(x, lambd), driver.tensor(values(0)))
    assert driver.launches[-1].cached


def test_exact_and_approximate_tanh_do_not_share_a_launch(driver, monkeypatch):
    monkeypatch.setattr(driver, "execute", lambda *_: None)  # only a card has the instruction
    for approx in False, True, False, True:
        kb.tanh(driver.tensor(values(0, bfloat16)), approx=approx)
        assert ("ApproxTanh" in driver.launches[-1].name) == approx
    assert driver.launches[-1].cached


def test_sums_that_differ_do_not_share_a_launch(driver):
    for seed in range(2):
        a, b, c = (driver.tensor(values(3 * seed + k)) for k in range(3))
        for xs, then in ([a, b], None), ([a, b], "hardshrink"), ([a, b, c], None), ([a[:-1], b[:-1]], None):
            expected = kb.add_n(list(map(driver.read, xs)), then=then)
            assert same_bits(driver.read(kb.add_n(xs, then=then)), expected)
        expected = kb.add_n([driver.read(a)[:-1], driver.read(b)[1:]])
        assert same_bits(driver.read(kb.add_n([a[:-1], b[1:]])), expected)
    assert [each.cached for each in driver.launches] == [False] * 3 + [True] * 7


def test_a_launch_is_cached_only_on_its_own_device(driver, call):
    for current, place in (0, 0), (0, 1), (1, 0), (0, HOST):
        driver.device = current
        x = driver.tensor(values(0), place)
        assert call(x).get_device() == place
    assert [each.cached for each in driver.launches] == [False] * 3


def test_a_cached_call_leaves_gradients_to_the_full_call(driver):
    x, out = driver.tensor(values(0)), driver.tensor(values(1))
    for call in kb.hardshrink, lambda x, out=None: kb.add_n([x, x], out=out):
        call(x)
        assert call(x, out=out) is out
        assert call(x.detach().requires_grad_()).requires_grad


def profiled(work, tmp_path):
    """What each of the library's ranges says of itself."""
    activities = [torch.profiler.ProfilerActivity.CPU]
    with torch.profiler.profile(activities=activities, record_shapes=True) as profile:
        work()
    profile.export_chrome_trace(str(tmp_path / "trace.json"))
    events = sorted(json.loads((tmp_path / "trace.json").read_text())["traceEvents"], key=lambda e: e["ts"])
    ours = [event for event in events if event["name"].startswith("kernelbook.")]
    assert all(a["ts"] + a["dur"] <= b["ts"] for a, b in itertools.pairwise(ours)), "one was left open"
    facts = "OP Type", "Input Shapes", "Input Data Types", "Output Shapes", "Output Data Types", "Input Dims"
    return [tuple(event["args"][fact] for fact in facts) for event in ours]


@pytest.mark.parametrize("library", ["tensor", "cupy", "numba"])
def test_a_cached_call_tells_the_profiler_what_the_full_call_does(driver, call, library, tmp_path):
    hosts = [random_values(float16, shape) for shape in [(4, 75), (4, 75), (7, 9)]]
    arrays = list(map(getattr(driver, library), hosts))
    told = profiled(lambda: list(map(call, arrays)), tmp_path)
    assert [each.cached for each in driver.launches] == [False, True, True]
    assert [each[3] for each in told] == ["4,75", "4,75", "7,9"]
    assert told == profiled(lambda: list(map(call, hosts)), tmp_path)


def test_cached_rows_products_and_gradients_tell_the_profiler_too(driver, tmp_path):
    A = generate("circuit", 3000, np.float64)
    plan, x = driver.plan(A, "equal_nonzeros"), driver.tensor(np.ones(A.shape[1]))
    rows = kb.Rows(driver.tensor(np.array([7, 1])), driver.tensor(random_values(float16, (2, 20))), 9)
    weights, grad = driver.tensor(values(0)).requires_grad_(), driver.tensor(values(1))

    def work():
        plan(x)
        kb.add_n([rows, rows])
        torch.autograd.grad(kb.hardshrink(weights), weights, grad)

    first = profiled(work, tmp_path)
    driver.launches.clear()
    assert profiled(work, tmp_path) == first
    assert [each[0] for each in first] == ["SpMV", "AddN", "Hardshrink", "HardshrinkGrad"]
    assert all(each.cached for each in driver.launches)


def test_a_result_that_lies_elsewhere_in_its_line_is_planned_again(driver, call, monkeypatch):
    shifted = driver.tensor(np.zeros(1025, float16))[1:]
    monkeypatch.setattr(torch_private, "allocator", lambda: lambda *_: shifted)
    for seed in range(2):
        check(driver, call, driver.tensor(values(seed)))
    assert driver.launches[-1].name.endswith("true>")  # the kernel for shifted packs


def test_another_makers_device_is_refused_after_a_like_call(driver, call):
    x = driver.tensor(values(0))
    call(x)
    with pytest.MonkeyPatch.context() as patch:
        for place in "is_cuda", "is_cpu":
            patch.setattr(torch.Tensor, place, False)
        with pytest.raises(ValueError, match="move it to a CUDA device"):
            call(x)


def test_a_pending_negation_is_refused_after_a_like_call(driver, call):
    x = driver.tensor(values(0))
    call(x)
    with pytest.raises(ValueError, match="pending negation"):
        call(torch._neg_view(x))


@pytest.mark.parametrize("cut", [slice(None), slice(64, None), slice(None, None, 2)], ids=str)
@pytest.mark.parametrize("left", [0, 2044])
def test_a_shrunken_storage_is_refused_after_a_like_call(driver, call, cut, left):
    for start in 0, 32:  # torch aligns a storage to half a line
        call(torch.from_numpy(driver.read(driver.tensor(values(0).repeat(2)))[start:][:1024])[cut])
    x = torch.ones(1024, dtype=torch.float16)[cut]
    x.untyped_storage().resize_(left)
    with pytest.raises(ValueError, match=r"storage of x.* has been freed, or is too small"):
        call(x)
    assert len(driver.launches) == 2


@pytest.mark.parametrize("library", ["tensor", "cupy"])
@pytest.mark.parametrize("template", ["equal_nonzeros", "column_panels"])
def test_a_cached_product_follows_its_vectors_and_leaves_overlap_to_the_checks(driver, template, library):
    A = generate("circuit", 3000, np.float64)
    plan, size = driver.plan(A, template, column_cuts=[200]), A.shape[0]
    for seed in range(2):
        for x_step, y_step in (1, 1), (2, 1), (1, 2):
            x, y = (getattr(driver, library)(random_values(A.dtype, 2 * size, seed)) for _ in range(2))
            x, y = x[::x_step][:size], y[::y_step][:size]
            assert plan(x, out=y) is y
            np.testing.assert_allclose(driver.read(y), A @ driver.read(x), atol=1e-12)
            assert driver.launches[-1].cached == bool(seed)
    with pytest.raises(ValueError, match="out overlaps x"):
        plan(x, out=x)
    with pytest.raises(TypeError, match="dtype"):
        plan(getattr(driver, library)(np.zeros(size, float32)), out=y)
