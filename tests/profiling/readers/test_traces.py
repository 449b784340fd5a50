"""The trace reader, the summary and the command. Every trace in this file is synthetic."""

import contextlib
import io
import json
import math
import warnings
from pathlib import Path

import pandas as pd
import pytest

from kernelbook import cli
from kernelbook.cli import profile_command
from kernelbook.profiling import read, summarise
from kernelbook.profiling.reading import parse

REFUSED = Path(__file__).parents[4] / "shared" / "data" / "refused"
pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def event(category, name, start, duration, thread=1, **args):
    return {
        "ph": "X",
        "cat": category,
        "name": name,
        "pid": 1,
        "tid": thread,
        "ts": start,
        "dur": duration,
    } | {"args": args}


def reported(name, start, duration, elements, thread=1):
    facts = {"OP Type": name.title()}
    for role in "Input", "Output":
        facts |= {f"{role} Shapes": str(elements), f"{role} Data Types": "float32", f"{role} Formats": "ND"}
    return event("cpu_op", name, start, duration, thread, **facts)


def launched(name, at, duration=2, thread=1, category="kernel"):
    """A launch at `at`, and its work, which runs long after the host has moved on."""
    correlation = 1000 * thread + at
    return [
        event("cuda_driver", "cuLaunchKernel", at, 1, thread, correlation=correlation),
        event(
            category,
            name,
            5000 + at,
            duration,
            7,
            correlation=correlation,
            device=0,
            stream=7,
            grid=[4, 3, 1],
        ),
    ]


def trace(*events, **fields):
    return json.dumps({"traceEvents": events, **fields}).encode()


def lined(*events):
    """An event to a line, from line 2."""
    return ('{"traceEvents": [\n' + ",\n".join(map(json.dumps, events)) + "\n]}").encode()


GOOD = [
    event("cpu_op", "aten::neg", 10, 5, **{"Input Dims": [[8]], "Input type": ["float"]}),
    *launched("k", 12),
]


def test_a_kernel_takes_the_facts_of_the_range_that_launched_it():
    contents = trace(reported("add", 10, 5, 100), *launched("add_kernel", 12), baseTimeNanoseconds=10**18 + 1)
    (task,) = parse(contents).itertuples()
    assert (task.name, task.kernel, task.op_type, task.core) == ("add", "add_kernel", "Add", "GPU")
    assert (task.duration_us, task.bytes, task.blocks, task.device, task.stream) == (2, 800, 12, 0, 7)
    assert (task.start_ns, task.call_ns) == (10**18 + 5_012_001, 10**18 + 10_001)


def test_the_join_goes_by_thread_and_launch_time_in_any_file_order():
    torch_op = {"Input Dims": [[6, 2], []], "Input type": ["c10::BFloat16", "Scalar"]}
    events = [
        reported("outer", 0, 100, 1),
        *launched("before_inner", 5),
        reported("inner", 10, 20, 2),
        event("cpu_op", "aten::neg", 12, 5, **torch_op),
        *launched("in_inner", 13),
        *launched("other_thread", 14, thread=2),
        *launched("after_inner", 40),
        event("cpu_op", "aten::linear", 200, 50),
        event("cpu_op", "aten::mm", 210, 10, **torch_op),
        *launched("gemm", 212),
        event("user_annotation", "named", 300, 10),
        *launched("Memcpy", 302, category="gpu_memcpy"),
        event("gpu_user_annotation", "named", 5302, 2),
        reported("later", 5000, 1000, 3, thread=7),  # open while the GPU runs all of the above
        event("kernel", "no_launch", 5400, 1),
    ]
    for order in events, events[::-1]:
        tasks = parse(trace(*order))
        assert list(zip(tasks.kernel, tasks.op_type.fillna(""), tasks.input_shapes, strict=True)) == [
            ("before_inner", "Outer", ((1,),)),
            ("in_inner", "Inner", ((2,),)),
            ("other_thread", "", None),
            ("after_inner", "Outer", ((1,),)),
            ("gemm", "aten::mm", ((6, 2),)),
            ("Memcpy", "", None),
            ("no_launch", "", None),
        ]


def test_timestamps_keep_digits_that_a_float_loses():
    contents = trace(event("kernel", "k", "TS", 1)).replace(b'"TS"', b"1736408883704643.213")
    assert parse(contents).start_ns.tolist() == [1736408883704643213]


@pytest.mark.parametrize(
    ("contents", "complaint"),
    [
        (trace(event("kernel", "k", 1, 1))[:-9], "line 1 is not valid JSON"),
        (lined(*GOOD).replace(b"},\n", b"}\n", 1), "line 3 is not valid JSON .* mend that line"),
        (lined(*GOOD)[:-3], "line 4 .* cut short"),
        (lined(*GOOD) + b"\n" + lined(*GOOD), "line 6 starts a second trace"),
        (lined(*GOOD).decode().encode("utf-16"), "not UTF-8"),
        (b'{"traceEvents": ' + b"[" * 100_000, "line 1 is not valid JSON"),
        (b'{"a": 1}', "no traceEvents"),
        (b"[" * 100_000, "cut short"),
        (b'[{"ph": "M", "args": {"name": "Ascend Hardware"}}]', "pass the kernel_details.csv"),
        (b"[1, 2]", "no header names"),
        (b'[{"a": 1}]', "no traceEvents"),
        (b'{"traceEvents": null}', "no traceEvents"),
        (b'{"a" 1}', "no traceEvents"),
    ],
    ids=lambda value: value[-20:] if isinstance(value, str) else "",
)
def test_a_bad_trace_names_its_cause(contents, complaint):
    with pytest.raises(ValueError, match=complaint):
        parse(contents)


def assert_good(contents):
    pd.testing.assert_frame_equal(parse(contents), parse(lined(*GOOD)))


@pytest.mark.parametrize("category", ["python_function", "user_annotation"])
@pytest.mark.parametrize("position", [0, 3])
@pytest.mark.parametrize(
    "name", [b'a "b"', b'{"k": [{"ph": 1}, {"args": 2}]}', b"\xc0\x8f\x01\n", b"C:\\users\\"]
)
def test_a_name_that_is_not_json_loses_nothing(category, position, name):
    events = [*GOOD[:position], event(category, "NAME", 0, 50), *GOOD[position:]]
    for layout in lined(*events), trace(*events):
        assert_good(layout.replace(b"NAME", name))


def test_a_frame_called_from_a_path_that_is_not_json_loses_nothing():
    frame = event("python_function", "f", 0, 50, CallFrom="PATH")
    assert_good(lined(frame, *GOOD, frame).replace(b"PATH", b'{"k": 1}:1'))


def test_many_unknown_categories_share_a_warning():
    with pytest.warns(UserWarning, match="are left out") as remarks:
        assert_good(lined(*GOOD, *(event(f"odd{i}", "x", 90, 1) for i in range(50))))
    assert len(remarks) == 21


@pytest.mark.parametrize("style", [{"indent": 1}, {"sort_keys": True}, {"separators": (",", ":")}])
def test_a_trace_that_a_script_saved_again_reads_the_same(style):
    events = [*GOOD, event("user_annotation", 'a"}, {"ph": "X", \\', 0, 50, notes=[{"a": 1}, {"a": 2}])]
    assert_good(json.dumps({"traceEvents": events, "more": [{"a": 1}, {"a": 2}]}, **style).encode())


@pytest.mark.parametrize(
    ("contents", "remark"),
    [
        (
            lined(*GOOD, *[event("cpu_op", "x", 90, -9)] * 3),
            r"line 5 \(and 2 more\): .*'x' has no usable duration",
        ),
        (lined(event("cuda_runtime", None, 90, 1), *GOOD), "line 2: .* no name"),
        (lined(*GOOD, event("cpu_op", "x", 90, 1, **{"Input Dims": 3, "Input type": 3})), "arguments of 'x'"),
        (lined(*GOOD).replace(b'"grid"', b'"blocks per SM": inf, "grid"'), "line 4: .* not valid JSON"),
        (lined(*GOOD).replace(b'"Input Dims"', b'"k"": "a"b", "Input Dims"'), "line 2: .* not valid JSON"),
        *(
            (lined(*GOOD, event(category, "x", 90, 1)), f"line 5: .*'{category}' are left out")
            for category in ["cuda_profiler_range", "mtia_ccp_events", "hpu_op", "unheard_of"]
        ),
    ],
    ids=lambda value: value[-25:] if isinstance(value, str) else "",
)
def test_an_event_that_cannot_be_used_is_named_and_the_rest_is_read(contents, remark):
    with pytest.warns(UserWarning, match=remark) as remarks:
        assert_good(contents)
    assert len(remarks) == 1


@pytest.mark.parametrize(
    "names",
    [
        {"cpu_op": "Operator", "cuda_driver": "Runtime", "kernel": "Kernel", "Input Dims": "Input dims"},
        {"kernel": "Memset"},
        {"cuda_driver": "xpu_runtime"},
        {"cuda_driver": "privateuse1_driver"},
    ],
)
def test_the_categories_of_old_versions_and_other_vendors(names):
    contents = lined(*GOOD)
    for name, other in names.items():
        contents = contents.replace(f'"{name}"'.encode(), f'"{other}"'.encode())
    assert_good(contents)


def test_launches_with_no_kernels_are_named():
    with pytest.warns(UserWarning, match="line 3: .*'cuLaunchKernel' and no kernels"):
        assert parse(lined(*GOOD[:2])).core.tolist() == ["CPU"]


@pytest.mark.parametrize(
    ("start", "facts", "impossible"),
    [(20, {}, True), (95, {}, False), (20, {"stream": 8}, False), (20, {"correlation": 1}, False)],
    ids=["inside", "started early", "another stream", "one graph"],
)
def test_a_kernel_cannot_outlast_the_next_on_its_stream(start, facts, impossible):
    first = event("kernel", "long", 0, 100, stream=7, correlation=1)
    second = event("kernel", "next", start, 10, **{"stream": 7, "correlation": 2} | facts)
    warning = pytest.warns(UserWarning, match="line 2: 'long' .* impossible")
    with warning if impossible else contextlib.nullcontext():
        durations = parse(lined(first, second)).duration_us
    assert durations.fillna(-1).tolist() == [-1 if impossible else 100, 10]


@pytest.mark.skipif(not REFUSED.exists(), reason="the sample traces are not in ../shared/data")
@pytest.mark.parametrize(
    "name", ["bare_quote", "bad_utf8", "control_character", "negative_duration", "old_categories"]
)
def test_the_sample_traces_read_as_the_clean_one(name):
    with warnings.catch_warnings(record=True, action="always") as remarks:
        tasks = read(REFUSED / f"{name}.json")
    assert len(remarks) == (name == "negative_duration")
    pd.testing.assert_frame_equal(tasks, read(REFUSED / "control.json"))
    assert (tasks.duration_us.tolist(), tasks.input_shapes.notna().all()) == ([10, 5], True)


def test_a_range_keeps_the_time_outside_what_it_holds():
    tasks = parse(
        trace(
            event("user_annotation", "ProfilerStep#3", 0, 100),
            event("user_annotation", "solve", 10, 80),
            event("cpu_op", "my::op", 20, 30),
            reported("inner", 25, 5, 1),
            event("cpu_op", "aten::linear", 60, 9),
            event("cpu_op", "aten::addmm", 61, 7),
            event("user_annotation", "left open", 95, 20),
            event("user_annotation", "another thread", 0, 40, thread=2),
        )
    )
    assert dict(zip(tasks.name, tasks.duration_us, strict=True)) == {
        "ProfilerStep*": 15,
        "solve": 41,
        "my::op": 25,
        "inner": 5,
        "aten::linear": 9,
        "left open": 20,
        "another thread": 40,
    }


def test_a_graph_replay_is_named_as_the_cause_and_takes_no_shapes_but_a_reports():
    replay = lined(*GOOD).replace(b"cuLaunchKernel", b"cudaGraphLaunch")
    (task,) = parse(replay).itertuples()
    assert (task.replayed, task.input_shapes) == (True, None)
    printed = str(summarise(parse(replay)))
    assert "replayed from a CUDA graph" in printed
    assert "record_shapes" not in printed
    around = trace(reported("step", 0, 50, 4), *GOOD).replace(b"cuLaunchKernel", b"cuGraphLaunch")
    assert parse(around).input_shapes.tolist() == [((4,),)]


def test_a_trace_that_has_shapes_is_not_told_to_record_them():
    advice = summarise(parse(trace(*GOOD, *launched("mine", 40)))).advice
    assert advice == "Put kb.profiling.report around your own launches."


@pytest.mark.parametrize(
    "contents",
    [
        trace(event("cpu_op", "a\x1b\x9b\ud800", 1, 1, **{"Input Dims": [[1]], "Input type": ["\x1b"]})),
        trace(event("\x1b", "a", 1, 1), event("cpu_op", "\x1b", 1, "\x1b")),
        trace(event("kernel", "\x1b", "\x1b", 1)),
        b"Name,Task Type,Duration(us),Input Shapes,Input Data Types\n\x1b,\x1b,1,2,\x1b\n",
        b"Name,Duration(us)\na,\x1b\n",
    ],
    ids=["names", "warnings", "error", "cells", "bad cell"],
)
def test_no_escape_reaches_the_terminal(tmp_path, capsys, contents):
    path = tmp_path / "a\x1b[2J"
    path.write_bytes(contents)
    cli.main(["profile", str(path)])
    try:
        with warnings.catch_warnings(action="ignore"):
            summary = summarise(read(path))
        print(summary.by_op.to_string(), summary.by_shape.to_string(), summary.without_shapes.to_string())
    except ValueError as error:
        print(error)
    printed = "".join(capsys.readouterr())
    assert "\\x1b" in printed
    assert printed.replace("\n", "").isprintable()


@pytest.mark.parametrize("name", ["profile", "spmv"])
def test_neither_command_repeats_an_escape_in_a_file_name(tmp_path, capsys, name):
    path = tmp_path / "a\x1b[2J"
    path.write_text("nonsense")
    assert cli.main([name, str(path)]) == 1
    with pytest.raises(SystemExit):
        cli.main([name, "one", f"--{path}"])
    printed = capsys.readouterr().err
    assert (printed.count("a\\x1b[2J"), printed.count("\x1b")) == (2, 0)


def test_a_name_that_the_locale_lacks_is_spelled_out(tmp_path, monkeypatch):
    (tmp_path / "trace.json").write_bytes(trace(event("kernel", "größe", 1, 1)))
    monkeypatch.setattr("sys.stdout", terminal := io.TextIOWrapper(io.BytesIO(), "ascii", write_through=True))
    assert cli.main(["profile", str(tmp_path / "trace.json")]) == 0
    assert rb"gr\xf6\xdfe" in terminal.buffer.getvalue()


MIXED = trace(
    reported("sum", 0, 10, 1000),
    *launched("partial", 1, duration=3),
    *launched("final", 5, duration=1),
    reported("sum", 20, 10, 9000),
    *launched("partial", 21, duration=12),
    *launched("bare\x1b[2J", 40, duration=4),
)


def test_a_total_of_unknown_times_is_not_zero():
    text = str(summarise(parse(b"Name,Duration(us)\na,N/A\nb,N/A\n")))
    assert text.startswith("2 calls took ? us.")
    assert "nan" not in text


def test_the_kernels_of_one_call_count_once():
    summary = summarise(parse(MIXED))
    assert summary.by_op.iloc[0].dropna().tolist() == ["Sum", "GPU", 2, 16, 4, 8, 12, 0.8, 5, 0]
    assert summary.by_shape.nominal_gb_per_s.dropna().tolist() == [6, 2]
    assert summary.by_shape.input_shapes.tolist() == [((9000,),), None, ((1000,),)]
    assert (summary.total_us, summary.share_without_shapes) == (20, 0.2)


def test_unknown_times_make_no_bandwidth_and_communication_stands_apart():
    tasks = parse(
        b"Name,Accelerator Core,Duration(us),Input Shapes,Input Data Types,Output Shapes,Output Data Types\n"
        b"a,AI_CORE,2,500,FLOAT,500,FLOAT\n"
        b"a,AI_CORE,6,N/A,N/A,N/A,N/A\n"
        b"a,AI_CORE,N/A,500,FLOAT,500,FLOAT\n"
        b"b,AI_CORE,N/A,500,FLOAT,500,FLOAT\n"
        b"c,COMMUNICATION,90,N/A,N/A,N/A,N/A\n"
    )
    summary = summarise(pd.concat([tasks, tasks]))
    a, b = summary.by_op.itertuples()
    assert (a.calls, a.total_us, a.share, a.nominal_gb_per_s) == (6, 16, 1, 2)
    assert all(map(math.isnan, (b.total_us, b.share, b.nominal_gb_per_s)))
    assert (summary.communication_us, summary.share_without_shapes) == (180, 0.75)
    assert "no duration for 4 of its 10 tasks" in str(summary)


def test_no_rows_have_no_share():
    summary = summarise(parse(MIXED)[:0])
    assert math.isnan(summary.share_without_shapes)
    assert str(summary) == "0 calls took 0.000 us."


def test_the_command_names_what_lacks_shapes(tmp_path, capsys):
    (tmp_path / "trace.json").write_bytes(MIXED)
    profile_command.run(str(tmp_path / "trace.json"))
    printed = capsys.readouterr().out
    judged, unjudged = printed.split("Without shapes (20.0% of the time)")
    assert "float32[9000]" in judged
    assert "bare" in unjudged
    assert "partial" not in unjudged
    assert "\x1b" not in printed


def test_the_command_passes_on_a_warning_and_refuses_an_empty_profile(tmp_path, capsys):
    path = tmp_path / "op_summary.csv"
    path.write_text("Name,Start Time(us),Duration(us)\na,1.73641E+15,2\n")
    profile_command.run(str(path))
    assert capsys.readouterr().err.startswith(f"{path}: a spreadsheet has rounded")
    path.write_text("Name,Duration(us)\n")
    with pytest.raises(ValueError, match="holds no tasks"):
        profile_command.run(str(path))
    with pytest.raises(FileNotFoundError):
        profile_command.run(str(tmp_path / "absent.csv"))
