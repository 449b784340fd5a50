"""Audits of several inputs, named dimensions, other dtypes and the reader's own cases."""

import numpy as np
import pytest
from scipy import special

import kernelbook as kb
from kernelbook.runtime import gpu
from kernelbook.runtime.arrays.transfer import to_device, to_host


def wide(formula):
    return lambda *inputs: formula(*(each.astype(np.float64) for each in inputs))


def through_host(formula):
    def kernel(*arrays):
        *inputs, out = arrays
        with np.errstate(all="ignore"):
            out[...] = to_device(np.asarray(formula(*map(to_host, inputs))).astype(out.dtype))

    return kernel


def normed(x):
    return x / np.sqrt(np.mean(x * x, axis=1, keepdims=True) + 1e-5)


TORCH = {
    "softmax": ("rows n -> rows n", lambda x: special.softmax(x, axis=1), lambda F, x: F.softmax(x, 1)),
    "layer_norm": (
        "rows n, n, n -> rows n",
        lambda x, w, b: normed(x - x.mean(axis=1, keepdims=True)) * w + b,
        lambda F, x, w, b: F.layer_norm(x, w.shape, w, b),
    ),
    "rms_norm": (
        "rows n, n -> rows n",
        lambda x, w: normed(x) * w,
        lambda F, x, w: F.rms_norm(x, w.shape, w, 1e-5),
    ),
    "silu": (None, lambda x: x * special.expit(x), lambda F, x: F.silu(x)),
    "swiglu": (
        "rows 2*n -> rows n",
        lambda x: (lambda a, b: a * special.expit(a) * b)(*np.split(x, 2, axis=1)),
        lambda F, x: (lambda a, b: F.silu(a) * b)(*x.float().chunk(2, 1)),
    ),
    "matmul": ("m k, k n -> m n", np.matmul, lambda F, a, b: a @ b),
}


@pytest.mark.parametrize("name", TORCH)
def test_torch_passes_at_the_tolerances_of_its_own_tests(fewer_sizes, name):
    shapes, reference, op = TORCH[name]

    def kernel(*tensors):
        import torch

        tensors[-1].copy_(op(torch.nn.functional, *tensors[:-1]))

    for dtype, rtol in ("float32", 1.3e-6), ("bfloat16", 1.6e-2):
        report = kb.audit(
            kernel, wide(reference), [dtype], shapes=shapes, rtol=rtol, atol=1e-5, arrays="torch"
        )
        assert report.passed, list(map(str, report.failures))


def test_the_report_tells_rounding_from_a_gross_error_and_its_tolerance_passes():
    def audited(formula, **tolerance):
        options = {"shapes": "rows n -> rows n", "sizes": {"n": [40, 300], "rows": [4]}} | tolerance
        return kb.audit(through_host(formula), wide(normed), ["float32"], **options)

    near = audited(normed)
    assert not near.passed
    assert all(failure.rounding for failure in near.failures)
    assert "small enough to be rounding" in near.to_markdown()
    passing = near.errors["float32"].passing
    assert passing["rtol"] < 1e-5
    assert audited(normed, **passing).passed
    far = audited(lambda x: 1.01 * normed(x), **passing)
    assert far.errors["float32"].gross
    assert "**gross**" in far.to_markdown()


@pytest.mark.parametrize(("rtol", "atol", "passes"), [(4e-7, 0, True), (1e-7, 0, False), (0, 1e-7, False)])
def test_on_ordinary_rows_the_tolerance_is_exactly_torchs(rtol, atol, passes):
    two_steps_off = through_host(lambda x: x * np.float32(1 - 2**-22))
    options = {"shapes": "rows n -> rows n", "sizes": {"n": [40], "rows": [4]}, "rtol": rtol, "atol": atol}
    assert kb.audit(two_steps_off, np.positive, ["float32"], **options).passed == passes


def test_inputs_differ_from_each_other_and_in_alignment(only):
    only("sizes of n", "offsets")

    def audited(kernel):
        return kb.audit(kernel, np.subtract, ["float32"], shapes="n, n -> n")

    def aligns_by_the_first(a, b, out):
        start = b.ctypes.data if isinstance(b, np.ndarray) else b.data.ptr
        out[...] = a - (b[::-1] if start % 16 else b)

    assert not audited(through_host(lambda a, b: b - a)).passed
    assert [failure.check for failure in audited(aligns_by_the_first).failures] == ["offsets"]


def test_widths_reach_a_vocabulary_unless_sizes_says_otherwise(only):
    only("sizes of n")
    short = through_host(lambda x: x[:, :65536].argmax(axis=1))
    options = {"reference": lambda x: x.argmax(axis=1), "shapes": "rows n -> rows", "out_dtype": "int64"}
    assert "128256" in kb.audit(short, **options).failures[0].case
    assert kb.audit(short, **options, sizes={"n": [64, 4096]}).passed


def test_the_readers_own_cases_serve_for_indices():
    table = np.random.default_rng(0).normal(size=(9, 5)).astype(np.float32)
    own = {"reference": lambda table, rows: table[rows], "cases": [(table, np.array([8, 0, 0, 3]))]}
    report = kb.audit(through_host(own["reference"]), **own)
    assert report.passed
    assert set(report.outcomes) >= {"your cases", "offsets", "strides"}
    assert not kb.audit(through_host(lambda table, rows: table[rows % 8]), **own).passed


@pytest.mark.parametrize("value", [np.nan, 1.0])
def test_a_reference_that_is_nan_or_constant_shows_nothing(value):
    def flat(x):
        return np.full(x.shape, value)

    report = kb.audit(through_host(flat), flat, shapes="rows n -> rows n", sizes={"n": [8], "rows": [2]})
    assert [failure.fault for failure in report.failures] == ["showed nothing"]
    assert report.outcomes["huge rows"]["float16"] == "showed nothing"


def test_a_result_replayed_from_an_earlier_call():
    earlier = {}

    def remembers(x, out):
        where = x.ctypes.data if isinstance(x, np.ndarray) else x.data.ptr
        out[...] = earlier.setdefault(where, -x)

    report = kb.audit(remembers, np.negative, shapes="n -> n", sizes={"n": [5]})
    assert report.outcomes["repeated runs"] == {"float16": "FAIL"}


def test_it_says_what_it_could_not_check_here():
    report = kb.audit(through_host(np.negative), np.negative, shapes="n -> n", sizes={"n": [8]})
    missing = {"races"} if gpu.available() else {"current stream"}
    assert set(report.not_made) >= missing | {"waves", "indices past 2^31"}
    assert "Not checked here" in report.to_markdown()


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"shapes": "rows n"}, ValueError, "list the inputs and the outputs"),
        ({"shapes": "n -> n, n"}, ValueError, "as a tuple"),
        ({"shapes": ["n"]}, TypeError, "pass a string"),
        ({"shapes": "n -> n", "sizes": [4]}, TypeError, "pass a dict"),
        ({"cases": 3}, TypeError, "cases is a int"),
        ({"shapes": "n -> m"}, ValueError, "only the output has 'm'"),
        ({"shapes": "rows n -> rows"}, ValueError, "shapes says"),
        ({"sizes": {"n": [4]}}, ValueError, "needs shapes"),
        ({"shapes": "n -> n", "sizes": {"k": [4]}}, ValueError, "names in shapes"),
        ({"shapes": "n -> n", "sizes": {"n": [0]}}, ValueError, "positive"),
        ({"shapes": "n -> n", "sizes": {"n": [2**40]}}, ValueError, "smaller"),
        ({"out_dtype": "complex64"}, TypeError, "complex64"),
        ({"rtol": -1}, ValueError, "rtol"),
        ({"atol": float("nan")}, ValueError, "atol"),
        ({"cases": [np.ones(3)]}, TypeError, "tuple of NumPy arrays"),
        ({"arrays": "jax"}, ValueError, "torch"),
    ],
)
def test_bad_arguments(arguments, error, message):
    with pytest.raises(error, match=message):
        kb.audit(through_host(np.negative), np.negative, **arguments)


@pytest.mark.gpu
@pytest.mark.alone
def test_a_triton_kernel_needs_only_its_launch():
    triton = pytest.importorskip("triton")
    import triton.language as tl

    @triton.jit
    def product(a, b, out, n, BLOCK: tl.constexpr):
        i = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
        tl.store(out + i, tl.load(a + i, i < n) * tl.load(b + i, i < n), i < n)

    def kernel(a, b, out):
        product[(triton.cdiv(len(a), 1024),)](a, b, out, len(a), BLOCK=1024)

    report = kb.audit(kernel, wide(np.multiply), shapes="n, n -> n", arrays="torch")
    assert [failure.check for failure in report.failures] == ["strides"]
    report = kb.audit(kernel, wide(np.multiply), strided=False, shapes="n, n -> n", arrays="torch")
    assert report.passed, report
    assert report.outcomes["current stream"] == {"float16": "pass"}
    assert "made 1 launch in one call" in report.headline
    assert report.timings
