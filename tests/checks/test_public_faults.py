"""Each fault fails an audit that is told only the shapes, and its repair passes the same one."""

from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from scipy import special

import kernelbook as kb
from kernelbook.runtime import gpu

SOURCE = Path(__file__).with_name("public_faults.cu").read_text()


def rmsnorm(x):
    return x / np.sqrt(np.mean(x * x, axis=1, keepdims=True) + 1e-5)


CONTRACTS = {
    "softmax": (lambda x: special.softmax(x, axis=1), {}),
    "rmsnorm": (rmsnorm, {}),
    "layernorm": (lambda x: rmsnorm(x - x.mean(axis=1, keepdims=True)), {}),
    "mean": (lambda x: x.mean(axis=1), {"shapes": "rows n -> rows"}),
    "to_fp8": (lambda x: np.clip(x, -448, 448), {"out_dtype": ml_dtypes.float8_e4m3fn}),
    "less_first": (lambda x: x - x[:, :1], {}),
}


def audited(name, fault="none", stream=None):
    kernel = kb.Kernel(SOURCE, name, [f"-DFAULT={fault}"])
    formula, more = CONTRACTS[name]

    def run(x, out):
        if any(each.ndim == 2 and each.strides[1] != each.itemsize for each in (x, out)):
            raise ValueError("the rows must be contiguous")
        if x.size:
            steps = (each.strides[0] // each.itemsize for each in (x, out))
            args = x, out.view(f"u{out.itemsize}"), x.shape[1], *steps
            if stream is None:
                kernel(len(x), 64, args)
            else:
                with stream():
                    kernel(len(x), 64, args)

    options = {"shapes": "rows n -> rows n", "rtol": 2e-3, "atol": 1e-4} | more
    return kb.audit(run, lambda x: formula(x.astype(np.float64)), **options)


def found(report):
    return {(failure.check, failure.fault) for failure in report.failures}


@pytest.mark.parametrize("name", CONTRACTS)
def test_the_repairs_pass(fewer_sizes, name):
    report = audited(name)
    assert report.passed, report
    assert not report.errors["float16"].gross
    assert ("current stream" in report.not_made) != gpu.available()


@pytest.mark.parametrize(
    ("name", "fault", "check"),
    [
        ("softmax", "masked_tile", "rows that start with -inf"),
        ("softmax", "no_maximum", "huge rows"),
        ("softmax", "zero_maximum", "negative rows"),
        ("rmsnorm", "half_squares", "huge rows"),
        ("rmsnorm", "misplaced_eps", "tiny rows"),
        ("rmsnorm", "dropped_stride", "strides"),
        ("layernorm", "cancelling_variance", "rows far from zero"),
        ("mean", "half_accumulator", "negative rows"),
        ("to_fp8", "early_saturation", "huge rows"),
    ],
)
def test_a_fault_is_found_by_the_rows_made_for_it(only, name, fault, check):
    only(check)
    report = audited(name, fault)
    assert report.outcomes[check]["float16"] == "FAIL"
    assert not report.passed


@pytest.mark.parametrize(
    ("name", "fault", "writes"),
    [
        ("layernorm", "reused_shared", "of_warp[threadIdx.x / 32] ="),
        ("less_first", "lone_writer", "first = x"),
    ],
)
def test_a_race_is_named_with_its_line(only, name, fault, writes):
    only("sizes of rows", "mixed sizes")
    ((failure, *_),) = (group for group in audited(name, fault).causes if group[0].fault == "race")
    assert f"kernel.cu:{SOURCE[: SOURCE.index(writes)].count(chr(10)) + 1}" in failure.detail


@pytest.mark.gpu
@pytest.mark.parametrize(("fault", "power"), [("signed_offset", 31), ("unsigned_offset", 32)])
def test_a_32_bit_row_offset(skip_without_room, fault, power):
    report = audited("rmsnorm", fault)
    skip_without_room(report, "indices past 2^32")
    assert [each.check for each in report.failures + report.limits] == [f"indices past 2^{power}"]
    assert report.passed == ("but wrong past 2^32" in report.to_markdown()) == (power == 32)


@pytest.mark.gpu
def test_a_launch_on_the_default_stream():
    def default_stream():
        import cupy

        return cupy.cuda.Stream.null

    assert found(audited("rmsnorm", stream=default_stream)) == {("current stream", "wrong stream")}
