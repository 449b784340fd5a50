import ctypes
import importlib.util
import itertools
import os
import select
import signal
import subprocess
import sys
import textwrap
import threading
import time

import cloudpickle
import numpy as np
import pytest

import kernelbook as kb
from kernelbook.elementwise.hardshrink.reference import hardshrink_reference
from kernelbook.lessons.kit import cells
from kernelbook.runtime import gpu
from kernelbook.runtime.arrays.dtypes import FLOATS
from kernelbook.runtime.arrays.transfer import as_torch, to_device, to_host

CALLS = itertools.count()


def store(out, values):
    out[...] = values if isinstance(out, np.ndarray) else to_device(np.asarray(values))


def beside(array, offset):
    """One element, `offset` elements from the array's first."""
    if isinstance(array, np.ndarray):
        address = array.ctypes.data + offset * array.itemsize
        return np.frombuffer((ctypes.c_char * array.itemsize).from_address(address), array.dtype)
    return type(array)((1,), array.dtype, array.data + offset * array.itemsize)


def aligned(array):
    return (array.ctypes.data if isinstance(array, np.ndarray) else array.data.ptr) % 16 == 0


def negate(x, out):
    store(out, -to_host(x))


def planted(fault):
    """Negation with one fault. It is a closure, so it reaches the worker by value, as a notebook's would."""

    def kernel(x, out):
        values = to_host(x)
        result = np.asarray(-values)
        if fault == "drops the tail" and x.ndim == 1 and x.size % 2:
            return store(out[:-1], result[:-1])
        if fault == "loses NaN":
            result[np.isnan(values)] = 0
        if fault == "makes NaN":
            result[values == 50] = np.nan
        if fault == "flushes subnormals":
            result[np.abs(values) < 2**-14] *= 0
        if fault == "one wrong value":
            result[values == 1234] = -1235
        if fault == "rounds rows down" and x.ndim == 2 and x.shape[1] == 10:
            return store(out[:, :8], result[:, :8])
        if fault == "writes when empty" and not x.size:
            store(beside(out, 0), np.ones(1, x.dtype))
        if fault == "overruns" and x.shape == (9,):
            store(beside(out, 9), np.ones(1, x.dtype))
        if fault == "scratches before x" and x.shape == (9,):
            store(beside(x, -1), np.ones(1, x.dtype))
        if fault == "changes its input" and x.shape == (33,):
            store(x, result)
        if fault == "clears out first":
            store(out, np.zeros_like(values))
            result = -to_host(x)
        if fault == "assumes alignment" and not aligned(x):
            result = np.roll(result, 1)
        if fault == "ignores strides" and not x.flags.c_contiguous:
            result = np.roll(result, 1)
        if fault == "races" and x.shape == (2048,) and next(CALLS) % 2:
            result = np.nextafter(result, result.dtype.type(0))
        if fault == "its last pack overlaps" and x.shape == (9,):
            store(out[:8], result[:8])
            return store(out[1:], -to_host(x)[1:])
        if fault == "launches one wave" and x.size > 132 * 1024:
            return store(out[: 132 * 1024], result[: 132 * 1024])
        if fault == "its slow path loses NaN" and not aligned(x):
            result[np.isnan(values)] = 0
        store(out, result)
        if fault == "gives up half way" and x.shape == (3,):
            raise IndexError("too far")

    return kernel


@pytest.mark.parametrize(
    ("planted_fault", "check", "fault", "evidence"),
    [
        ("drops the tail", "tails", "unwritten output", "shape (1,)"),
        ("loses NaN", "special values", "wrong value", "should give nan"),
        ("makes NaN", "special values", "wrong value", "gave nan"),
        ("flushes subnormals", "subnormals", "wrong value", "5.96046448e-08 (0x0001)"),
        ("one wrong value", "every value", "wrong value", "1 of 65,536 wrong"),
        ("rounds rows down", "shapes", "unwritten output", "6 of 30"),
        ("writes when empty", "empty", "write outside the output", "shape (0,)"),
        ("overruns", "tails", "write outside the output", "offset 9"),
        ("scratches before x", "tails", "write outside the output", "offset -1"),
        ("changes its input", "tails", "input changed", "shape (33,)"),
        ("clears out first", "in place", "wrong value", "in place"),
        ("its last pack overlaps", "in place", "wrong value", "shape (9,)"),
        ("launches one wave", "waves", "unwritten output", "out[135168]"),
        ("assumes alignment", "offsets", "wrong value", "offset 1"),
        ("ignores strides", "strides", "wrong value", "strides (2,)"),
        ("its slow path loses NaN", "special values elsewhere", "wrong value", "offset 1"),
        ("gives up half way", "tails", "wrote, then raised", "IndexError: too far"),
        ("races", "repeated runs", "runs differ", "then"),
    ],
)
def test_each_planted_fault_is_caught_by_its_check(planted_fault, check, fault, evidence):
    report = kb.audit(planted(planted_fault), np.negative, max_ulp=int(planted_fault == "races"))
    first = report.failures[0]
    assert not report.passed
    assert (first.check, first.fault) == (check, fault)
    assert evidence in str(first)
    assert report.outcomes[check]["float16"] == "FAIL"


@pytest.mark.alone
def test_no_alarm_on_right_kernels():
    report = kb.audit(lambda x, out: kb.hardshrink(x, out=out), hardshrink_reference, dtypes=FLOATS)
    assert (report.passed, report.refusals) == (True, [])
    assert {outcome for row in report.outcomes.values() for outcome in row.values()} == {"pass"}
    assert len(report.timings) == (8 if gpu.available() else 0)


def test_max_ulp_admits_a_near_miss_but_never_a_nan():
    assert kb.audit(planted("one wrong value"), np.negative, max_ulp=1).passed
    assert not kb.audit(planted("makes NaN"), np.negative, max_ulp=2**40).passed


def test_contiguous_only_is_declared_in_the_report():
    report = kb.audit(planted("ignores strides"), np.negative, strided=False)
    assert report.passed
    assert "contiguous-only" in report.to_markdown()
    assert "strides" not in report.outcomes


def test_a_refusal_is_not_a_wrong_answer_and_its_message_stays_text():
    def picky(x, out):
        if not x.flags.c_contiguous:
            raise ValueError("no `views`\n<script>|")
        negate(x, out)

    report = kb.audit(picky, np.negative)
    assert report.passed
    assert [refusal.check for refusal in report.refusals] == ["strides", "special values elsewhere"]
    assert "`` ValueError: no `views` <script>| ``" in report.to_markdown()


def test_a_torch_op_passes_and_refuses_the_reversed_view():
    def torch_negate(x, out):
        import torch

        torch.neg(as_torch(x), out=as_torch(out))

    report = kb.audit(torch_negate, np.negative)
    assert report.passed
    assert [refusal.case for refusal in report.refusals] == [
        "float16, shape (8,), offset 7, strides (-1,); out shape (8,)"
    ]


def test_refusing_everything_does_not_pass():
    def refuses(x, out):
        raise NotImplementedError

    report = kb.audit(refuses, np.negative)
    assert [(failure.check, failure.fault) for failure in report.failures] == [("every value", "refused")]


def test_nor_does_refusing_most():
    def round_sizes_only(x, out):
        assert x.size % 256 == 0
        negate(x, out)

    assert [failure.fault for failure in kb.audit(round_sizes_only, np.negative).failures] == ["refused most"]


@pytest.mark.parametrize("slip", [lambda: eval("misspelt"), lambda: [][0], lambda: 1 // 0, lambda: len(3)])
def test_an_accident_is_no_refusal(slip):
    def kernel(x, out):
        if x.size == 9:
            slip()
        negate(x, out)

    failure = kb.audit(kernel, np.negative).failures[0]
    assert (failure.check, failure.fault) == ("tails", "raised by accident")


def test_a_reference_that_is_not_elementwise_needs_shapes():
    def softmax(x):
        return np.exp(x) / np.exp(x).sum(axis=-1, keepdims=True)

    (failure,) = kb.audit(lambda x, out: store(out, softmax(to_host(x))), softmax).failures
    assert failure.fault == "not elementwise"
    assert "shapes=" in failure.detail


def test_escape_bytes_stay_text():
    def kernel(x, out):
        raise KeyError("\x1b[2J") if x.size % 2 else OSError("\x1b[2J")

    kernel.__name__ = "\x1b]0;title\x07"
    report = kb.audit(kernel, np.negative)
    assert "\x1b" not in report.to_markdown() + "".join(map(str, report.failures))


def test_the_worker_ends_with_a_caller_that_is_terminated(tmp_path):
    os.mkfifo(alive := tmp_path / "alive")
    hangs = f"lambda x, out: (pipe := open({str(alive)!r}, 'w'), sum(range(10**18)))"
    script = f"import numpy, kernelbook\nkernelbook.audit({hangs}, numpy.negative)"
    with subprocess.Popen([sys.executable, "-c", script]) as caller, alive.open() as pipe:
        caller.send_signal(signal.SIGTERM)
        assert select.select([pipe], [], [], 60)[0]  # it reads as ended once the worker has gone


def test_a_misaligned_packed_load_is_reported_and_the_caller_lives_on():
    report = kb.audit(cells.load("hardshrink").f16x8_pack, hardshrink_reference, strided=False)
    assert [failure.check for failure in report.failures] == ["offsets", "special values elsewhere"]
    failure = report.failures[0]
    assert failure.fault == ("killed the CUDA context" if gpu.available() else "illegal access")
    assert "misaligned" in failure.detail
    assert to_host(kb.hardshrink(to_device(np.ones(1)))).tolist() == [1]


def test_the_audit_goes_on_after_a_crash():
    def crashes(x, out):
        if x.shape == (7,):
            ctypes.string_at(0)
        negate(x, out)

    report = kb.audit(crashes, np.negative)
    assert [(failure.check, failure.fault) for failure in report.failures] == [
        ("tails", "crashed the process"),
        ("in place", "crashed the process"),
    ]
    assert report.outcomes["strides"] == {"float16": "pass"}


def test_a_hang_ends_the_audit():
    report = kb.audit(lambda x, out: time.sleep(1000), np.negative, timeout=1)
    assert [failure.fault for failure in report.failures] == ["hang"]
    assert report.outcomes["strides"] == {"float16": "not run"}


def test_what_cannot_be_pickled_can_be_named(tmp_path, monkeypatch):
    lock = threading.Lock()
    with pytest.raises(TypeError, match="module:function"):
        kb.audit(lambda x, out: lock, np.negative)
    (tmp_path / "locked.py").write_text("def copy(x, out):\n    out[...] = x\n")
    monkeypatch.syspath_prepend(tmp_path)
    assert kb.audit("locked:copy", np.positive).passed
    with pytest.raises(ValueError, match="no attribute 'absent'"):
        kb.audit("locked:absent", np.positive)


def test_a_numba_kernel_in_a_script_with_no_main_guard(tmp_path):
    script = """
        import numpy as np
        import kernelbook as kb
        from kernelbook.runtime.numba_cuda import cuda
        from kernelbook.runtime.launch.numba_kernel import NumbaKernel

        @cuda.jit
        def negate(x, y):
            for i in range(cuda.grid(1), x.size + x.size % 2, 8):  # one too many for an odd size
                y[i] = -x[i]

        print("started")
        kernel = NumbaKernel(negate)
        fn = lambda x, out: kernel(1, 8, (x.reshape(-1), out.reshape(-1)))
        failure = kb.audit(fn, np.negative, ["float32"], strided=False).failures[0]
        print(failure.check, failure.case)
    """
    (tmp_path / "script.py").write_text(textwrap.dedent(script))
    done = subprocess.run(
        [sys.executable, tmp_path / "script.py"], capture_output=True, text=True, check=True
    )
    assert done.stdout == "started\ntails float32, shape (1,)\n"


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"fn": 3}, TypeError, "fn is a int"),
        ({"reference": None}, TypeError, "reference is"),
        ({"reference": np.sum}, ValueError, "must keep it"),
        ({"dtypes": "float16"}, TypeError, "pass a list"),
        ({"dtypes": []}, ValueError, "empty"),
        ({"dtypes": ["complex64"]}, TypeError, "complex64"),
        ({"max_ulp": -1}, ValueError, "max_ulp"),
        ({"max_ulp": float("nan")}, ValueError, "max_ulp"),
        ({"timeout": 0}, ValueError, "timeout"),
    ],
)
def test_bad_arguments(arguments, error, message):
    with pytest.raises(error, match=message):
        kb.audit(**{"fn": negate, "reference": np.negative} | arguments)


@pytest.mark.gpu
@pytest.mark.alone
def test_timing_against_a_rival_and_the_roof():
    rival = cells.load("hardshrink").f16
    report = kb.audit(lambda x, out: kb.hardshrink(x, out=out), hardshrink_reference, rival=rival)
    assert [row["contender"] for row in report.timings] == ["kernel", "rival", "copy kernel"]
    assert "of the roof" in report.to_markdown()


def test_a_launcher_in_a_module_that_cannot_be_imported_travels_by_value(tmp_path, monkeypatch):
    (path := tmp_path / "off_the_path.py").write_text("def copy(x, out):\n    out[...] = x\n")
    spec = importlib.util.spec_from_file_location(path.stem, path)
    monkeypatch.setitem(sys.modules, path.stem, module := importlib.util.module_from_spec(spec))
    spec.loader.exec_module(module)
    assert kb.audit(module.copy, np.positive, cases=[(np.arange(3.0),)]).passed
    assert path.stem not in cloudpickle.list_registry_pickle_by_value()
