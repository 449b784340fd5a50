"""`report` and the library's own ops, under the real torch.profiler."""

import subprocess
import sys

import numpy as np
import pytest
import scipy.sparse
import torch

import kernelbook as kb
from kernelbook.lessons.profiling import capture
from kernelbook.profiling import read, report, summarise
from kernelbook.runtime import gpu
from kernelbook.runtime.arrays.dtypes import bfloat16
from kernelbook.runtime.arrays.transfer import to_device

X = np.ones(8, np.float32)


def traced(*args, **kwargs):
    def work():
        with report(*args, **kwargs):
            pass

    return capture.tasks(work)


@pytest.mark.parametrize("file", ["trace.json", "trace.json.gz"])
def test_every_fact_comes_back_from_torchs_own_export(tmp_path, file):
    a, b, c = np.ones((4, 3), bfloat16), torch.tensor(1.0), torch.empty(2**32 + 5, 0, device="meta")
    with (
        torch.profiler.profile(record_shapes=True) as profile,
        report("scale<2>, it's", [a, b], [c], op_type="Scale", blocks=np.int64(12), stream=2**47),
    ):
        pass
    profile.export_chrome_trace(str(tmp_path / file))
    (task,) = read(tmp_path / file).itertuples()
    assert (task.name, task.op_type, task.core) == ("scale<2>, it's", "Scale", "CPU")
    assert (task.input_shapes, task.output_shapes) == (((4, 3), ()), ((2**32 + 5, 0),))
    assert (task.input_dtypes, task.output_dtypes) == (("bfloat16", "float32"), ("float32",))
    assert (task.input_formats, task.bytes, task.blocks, task.stream) == (("ND", "ND"), 28, 12, 2**47)
    (event,) = (event for event in profile.events() if event.name == task.name)  # a GPU adds its own
    assert event.input_shapes == [[4, 3], [], [2**32 + 5, 0]]


def test_one_scalar_differs_from_no_tensor():
    (task,) = traced("fill", outputs=[np.zeros((), np.int16)]).itertuples()
    assert (task.op_type, task.input_shapes, task.output_shapes, task.bytes) == ("fill", (), ((),), 2)


def test_a_dtype_of_unknown_size_keeps_its_shape_and_has_no_bytes():
    tasks = traced("sort", [np.zeros(5, "datetime64[ns]")])
    assert tasks.input_shapes[0] == ((5,),)
    assert tasks.bytes.isna().all()


def test_without_record_shapes_the_summary_says_how_to_get_them(tmp_path):
    with torch.profiler.profile() as profile, report("mine", [X]):
        pass
    profile.export_chrome_trace(str(tmp_path / "trace.json"))
    summary = summarise(read(tmp_path / "trace.json"))
    assert summary.without_shapes.name.tolist() == ["mine"]
    assert "record_shapes=True" in str(summary)


def test_host_time_counts_once():
    x = torch.ones(2, 3, dtype=torch.float16)

    def work():
        with torch.profiler.record_function("step"):
            with report("outer", [X]), report("inner", [X]):
                x.neg()
            torch.cat([x, x])
            x.sum(0)
            with torch.profiler.record_function("opaque"):
                pass

    tasks = capture.tasks(work)
    assert tasks.name.tolist() == ["step", "outer", "aten::cat", "aten::sum", "opaque"]
    assert tasks.input_shapes.tolist() == [None, ((8,),), ((2, 3), (2, 3)), ((2, 3),), None]
    assert tasks.input_dtypes[3] == ("float16",)
    assert tasks.bytes.notna().tolist() == [False, True, False, False, False]  # torch records no outputs


def test_a_backward_pass_has_shapes():
    loss = torch.ones(2, 3, requires_grad=True).tanh().sum()
    tasks = capture.tasks(loss.backward)
    assert tasks.input_shapes[tasks.name == "TanhBackward0"].tolist() == [((2, 3),)]


def test_the_range_closes_on_an_exception():
    def work():
        with pytest.raises(KeyError), report("first", [X]):
            raise KeyError
        with report("second", [X]):
            pass

    assert capture.tasks(work).name.tolist() == ["first", "second"]


@pytest.mark.parametrize(
    ("arguments", "error", "text"),
    [
        ({"name": 3}, TypeError, "pass strings"),
        *(({"name": name}, ValueError, "ASCII") for name in ["", 'a"b', "a\\b", "a\tb", "a\n", "é"]),
        ({"op_type": 'a"b'}, ValueError, "ASCII"),
        ({"inputs": X}, TypeError, "list of arrays"),
        ({"outputs": [[1.0]]}, TypeError, "outputs holds a list"),
        ({"inputs": [torch.eye(2).to_sparse()]}, TypeError, "sparse or nested"),
        ({"inputs": []}, ValueError, "nothing to report"),
        ({"blocks": (4, 4)}, TypeError, "one integer"),
        ({"stream": -1}, ValueError, "stream is -1"),
    ],
)
def test_mistakes_show_with_no_profiler_running(arguments, error, text):
    with pytest.raises(error, match=text):
        report(**{"name": "op", "inputs": [X]} | arguments)


def test_it_needs_no_torch():
    script = """
import sys, numpy, kernelbook as kb
with kb.profiling.report("op", [numpy.ones(1)]):
    sys.exit("torch" in sys.modules)
"""
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0


def spmv():
    plan = kb.spmv.build(scipy.sparse.eye_array(8, dtype=np.float32, format="csr"), kb.spmv.TEMPLATES[0])
    return plan.__matmul__


@pytest.mark.parametrize(
    ("name", "op_type", "make"),
    [
        ("hardshrink", "Hardshrink", lambda: kb.hardshrink),
        ("tanh", "Tanh", lambda: kb.tanh),
        ("add_n", "AddN", lambda: lambda x: kb.add_n([x, x, x])),
        ("spmv", "SpMV", spmv),
    ],
)
def test_the_librarys_ops_report_themselves(name, op_type, make):
    op, x = make(), to_device(X)
    op(x)
    tasks = capture.tasks(lambda: op(x))
    assert set(zip(tasks.name, tasks.op_type, strict=True)) == {(f"kernelbook.{name}", op_type)}
    assert set(tasks.core) == {"GPU" if gpu.available() else "CPU"}
    assert (8,) in tasks.input_shapes[0]
    assert (tasks.output_shapes[0], tasks.output_dtypes[0]) == (((8,),), ("float32",))


def test_a_report_inside_a_custom_op_is_a_task():
    x = torch.ones(5, requires_grad=True)
    tasks = capture.tasks(lambda: kb.hardshrink(x))
    assert tasks.bytes[tasks.op_type == "Hardshrink"].tolist() == [40]
    outer = tasks[tasks.name == "kernelbook::hardshrink"]  # it keeps the time around the report
    assert outer.bytes.isna().tolist() == [True]


@pytest.mark.gpu
def test_a_repeated_call_on_a_cuda_tensor_still_reports():
    x = torch.ones(1000, device="cuda")
    kb.hardshrink(x)
    tasks = capture.tasks(lambda: kb.hardshrink(x))
    assert tasks[["op_type", "core", "bytes"]].values.tolist() == [["Hardshrink", "GPU", 8000]]
