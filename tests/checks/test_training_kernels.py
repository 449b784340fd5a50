"""Several outputs, inputs updated in place, the reader's own makers, and integer dtypes."""

import numpy as np
import pytest
from scipy import special

import kernelbook as kb
from kernelbook.runtime import gpu
from kernelbook.runtime.arrays.dtypes import bits
from kernelbook.runtime.arrays.transfer import to_device, to_host

pytestmark = pytest.mark.usefixtures("fewer_sizes")

LABELS = {1: lambda rng, shape, sizes: rng.integers(sizes["n"], size=shape)}


def floats_as(dtype, arrays):
    return [each if each.dtype.kind in "iub" else each.astype(dtype) for each in arrays]


def audited(formula, reference, inputs_count, in_place=(), **options):
    """`formula`, in float32, stands in for the kernel."""

    def kernel(*arrays):
        with np.errstate(all="ignore"):
            results = formula(*floats_as(np.float32, map(to_host, arrays[:inputs_count])))
            targets = [*arrays[inputs_count:], *(arrays[i] for i in in_place)]
            for target, result in zip(targets, results if type(results) is tuple else [results], strict=True):
                if result is not None:
                    bits(target)[...] = to_device(
                        bits(np.asarray(result).astype(target.dtype))
                    )  # CuPy lacks fp8

    return kb.audit(
        kernel, lambda *arrays: reference(*floats_as(np.float64, arrays)), in_place=in_place, **options
    )


def layernorm_backward(dy, x, w):
    centred = x - x.mean(axis=1, keepdims=True)
    scale = 1 / np.sqrt((centred**2).mean(axis=1, keepdims=True) + 1e-5)
    normed, g = centred * scale, dy * w
    dx = scale * (g - g.mean(axis=1, keepdims=True) - normed * (g * normed).mean(axis=1, keepdims=True))
    return dx, (dy * normed).sum(axis=0), dy.sum(axis=0)


BACKWARD = {
    "dtypes": ["bfloat16"],
    "shapes": "rows n, rows n, n -> rows n, n, n",
    "out_dtype": (None, "float32", "float32"),
    "rtol": 1.6e-2,
    "atol": 1e-4,
}


@pytest.mark.alone
def test_a_backward_pass_with_three_outputs():
    report = audited(layernorm_backward, layernorm_backward, 3, **BACKWARD)
    assert report.passed, report


@pytest.mark.parametrize(
    ("fault", "text"),
    [
        (lambda dx, dw, db: (dx, dw, None), "never written; outputs[2][0]"),
        (lambda dx, dw, db: (dx, 1.1 * dw, db), "outputs[1]["),
    ],
)
def test_each_output_is_checked_and_named(only, fault, text):
    only("sizes of rows")
    report = audited(lambda *arrays: fault(*layernorm_backward(*arrays)), layernorm_backward, 3, **BACKWARD)
    assert text in report.failures[0].detail


def test_each_result_may_have_its_own_tolerance(only):
    only("sizes of rows")

    def coarse(*arrays):
        dx, dw, db = layernorm_backward(*arrays)
        return dx, dw.astype(np.float16), db

    report = audited(coarse, layernorm_backward, 3, **BACKWARD | {"rtol": (1.6e-2, 1e-5, 1e-5)})
    assert "outputs[1][" in report.failures[0].detail
    assert "; within rtol=1e-05" in report.to_markdown()
    assert audited(coarse, layernorm_backward, 3, **BACKWARD | {"rtol": (1.6e-2, 1e-3, 1e-5)}).passed


def test_torchs_own_backward_passes_in_float32_even_where_it_cancels(only):
    only("sizes of n")

    def backward(*arrays):
        import torch

        dy, x, w = (torch.from_numpy(each).requires_grad_() for each in arrays)
        gradients = torch.autograd.grad(torch.nn.functional.layer_norm(x, w.shape, w), (x, w), dy)
        return tuple(each.numpy() for each in gradients)

    options = {"shapes": "rows n, rows n, n -> rows n, n", "rtol": 1.3e-6, "atol": 1e-5}
    report = audited(backward, backward, 3, dtypes=["float32"], **options)
    assert report.passed, report


def adamw(p, g, m, v, eps_inside=False):
    m, v = 0.9 * m + 0.1 * g, 0.99 * v + 0.01 * g * g
    return p * (1 - 1e-4) - 1e-3 * m / (np.sqrt(v + 1e-8) if eps_inside else np.sqrt(v) + 1e-8), m, v


ADAMW = {
    "dtypes": ["float32"],
    "shapes": "n, n, n, n",
    "in_place": [0, 2, 3],
    "inputs": {3: lambda rng, shape, sizes: np.float32(10) ** rng.uniform(-12, 0, shape).astype(np.float32)},
    "rtol": 1e-5,
    "atol": 1e-6,
}


@pytest.mark.alone
def test_an_optimiser_step_in_place():
    report = audited(adamw, adamw, 4, **ADAMW)
    assert report.passed, report


@pytest.mark.parametrize(
    ("formula", "text"),
    [
        (lambda *arrays: adamw(*arrays, eps_inside=True), "inputs[0]["),
        (lambda *arrays: (*adamw(*arrays)[:2], None), "inputs[3]["),
    ],
)
def test_a_wrong_optimiser_step(only, formula, text):
    only("sizes of n")
    assert text in audited(formula, adamw, 4, **ADAMW).failures[0].detail


def test_an_input_that_is_not_listed_in_place_must_not_change(only):
    only("sizes of n")

    def kernel(a, b):
        a += b
        b[...] = 0

    (failure,) = kb.audit(kernel, np.add, ["float32"], shapes="n, n", in_place=[0]).failures
    assert (failure.fault, failure.detail[:9]) == ("input changed", "inputs[1]")


def test_an_update_that_the_tolerance_would_hide_shows_nothing(only):
    only("sizes of n")

    def step(p, m):
        return 0.5 * m, p * 0.9999

    report = audited(
        lambda p, m: (0.5 * m, None), step, 2, shapes="n, n", in_place=[1, 0], dtypes=["float32"], rtol=1e-3
    )
    (failure,) = report.failures
    assert (failure.fault, "inputs[0]" in failure.detail) == ("showed nothing", True)


def test_in_place_needs_no_shapes_and_takes_the_readers_cases():
    assert audited(np.negative, np.negative, 1, in_place=[0]).passed
    own = [(np.arange(6, dtype=np.float32), np.arange(6))]

    def step(x, i):
        return x[i[::-1]], x.sum(), x + 1

    assert audited(step, step, 2, in_place=[0], cases=own).passed
    assert not audited(lambda x, i: (*step(x, i)[:2], x), step, 2, in_place=[0], cases=own).passed


def cross_entropy(logits, labels):
    return special.logsumexp(logits, axis=1) - logits[np.arange(len(logits)), labels]


@pytest.mark.alone
def test_cross_entropy_takes_its_labels_from_the_reader():
    options = {
        "shapes": "rows n, rows -> rows",
        "inputs": LABELS,
        "out_dtype": "float32",
        "rtol": 1e-5,
        "atol": 1e-5,
    }
    report = audited(cross_entropy, cross_entropy, 2, **options)
    assert report.passed, report
    assert "empty" in report.outcomes
    # The stand-in computes on the host, so the audit must get as far as timing it, and then decline.
    assert ("waits for the GPU" if gpu.available() else "there is no GPU") in report.untimed[0]
    assert not audited(lambda x, i: cross_entropy(x, i.astype(np.uint8)), cross_entropy, 2, **options).passed


def quantised(x):
    scale = np.maximum(np.abs(x).max(axis=1), 1e-10) / 448
    return np.clip(x / scale[:, None], -448, 448), scale


@pytest.mark.alone
@pytest.mark.parametrize("truncates", [False, True])
def test_an_fp8_cast_with_its_scales(truncates):
    def kernel(x):
        values, scale = quantised(x)
        return (values.view(np.uint32) & 0xFFF00000).view(np.float32) if truncates else values, scale

    options = {"shapes": "rows n -> rows n, rows", "out_dtype": ("float8_e4m3fn", "float32"), "rtol": 1e-6}
    report = audited(kernel, quantised, 1, dtypes=["bfloat16"], **options)
    assert report.passed != truncates, report


@pytest.mark.alone
@pytest.mark.parametrize("dtype", ["int8", "uint16", "int64"])
def test_integers_element_by_element(dtype):
    def halve(x, out):
        # Not `audited`, whose kernel works on the host and so is never run on over 2^31 values.
        out[...] = x
        out >>= 1

    report = kb.audit(halve, lambda x: x // 2, [dtype])
    assert report.passed, report.to_markdown()
    report = audited(lambda x: (x + x) >> 1, lambda x: x, 1, dtypes=[dtype])
    assert report.outcomes["special values"] == {dtype: "FAIL"}


@pytest.mark.alone
def test_rows_of_integers_reach_past_float32s_digits():
    options = {"dtypes": ["int32"], "shapes": "rows n -> rows n", "out_dtype": "int64"}

    def scan(x):
        return np.cumsum(x, axis=1, dtype=np.int64)

    assert audited(scan, scan, 1, **options).passed
    report = audited(lambda x: scan(x.astype(np.float32).astype(np.int64)), scan, 1, **options)
    assert report.outcomes["huge rows"] == {"int32": "FAIL"}


def test_a_maker_need_not_make_an_empty_input(only):
    only("mixed sizes", "tiny rows")
    lengths = {1: lambda rng, shape, sizes: np.full(shape, rng.integers(sizes["rows"]))}
    assert audited(
        lambda x, i: x[i], lambda x, i: x[i], 2, shapes="rows n, rows -> rows n", inputs=lengths
    ).passed


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"in_place": 0}, TypeError, "list of the inputs' positions"),
        ({"in_place": [True]}, TypeError, "list of the inputs' positions"),
        ({"in_place": [0, 0]}, ValueError, "each input once"),
        ({"in_place": [2]}, ValueError, "numbered from 0 to 1"),
        ({"in_place": [0]}, ValueError, "returned 1 array.*has 2 result"),
        ({"in_place": [0], "shapes": "n, n", "out_dtype": "int8"}, ValueError, "no output"),
        ({"shapes": "n, n"}, ValueError, "Only a kernel with in_place"),
        ({"out_dtype": ("int8", "int8")}, ValueError, "one for each"),
        ({"rtol": (1, 2)}, ValueError, "rtol lists 2 for 1 result"),
        ({"inputs": [np.ones]}, TypeError, "must map"),
        ({"inputs": {1: 3}}, TypeError, "must map"),
        ({"inputs": {-1: np.ones}}, ValueError, "numbered from 0 to 1"),
        ({"inputs": LABELS, "shapes": None}, ValueError, "inputs needs shapes"),
        ({"inputs": {1: lambda *given: [1]}}, TypeError, "returned a list"),
        ({"inputs": {1: lambda *given: np.ones(3)}}, ValueError, r"returned shape \(3,\)"),
        ({"inputs": {1: lambda rng, shape, sizes: np.ones(shape, complex)}}, TypeError, "complex128"),
        ({"reference": lambda a, b: (a, "b")}, TypeError, "ndarray, str"),
        ({"cases": [(np.ones(3), np.ones(3), np.ones(3))]}, ValueError, "differ in their number"),
    ],
)
def test_bad_arguments(arguments, error, message):
    with pytest.raises(error, match=message):
        kb.audit(**{"fn": print, "reference": np.add, "shapes": "n, n -> n"} | arguments)
