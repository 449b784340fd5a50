"""A hole in a profile must not read as a gain, a span, a rate or a FLOP count. The files are synthetic."""

import csv
import io
import json
import math

import pandas as pd
import pytest
import torch

from kernelbook import cli
from kernelbook.lessons.profiling import capture
from kernelbook.profiling import compare, draw, summarise
from kernelbook.profiling.reading import parse

pytestmark = pytest.mark.filterwarnings("error:line [0-9]")

START_US = 87 * 24 * 3600 * 10**6
PRODUCT = {"Input Dims": [[100, 100], [100, 100]], "Input type": ["float", "float"]}


def event(category, name, start, duration, **args):
    fields = {"ph": "X", "cat": category, "name": name, "pid": 1, "tid": 7 if category == "kernel" else 1}
    return fields | {"ts": START_US + start, "dur": duration, "args": args}


def four_calls(op=True, launch="cudaLaunchKernel"):
    """The host's events, and four kernels of 90 us that start 100 us apart."""
    host = [event("cuda_runtime", launch, 100 * i + 2, 2, correlation=i + 1) for i in range(4)]
    host += [event("cpu_op", "aten::mm", 100 * i, 9, **PRODUCT) for i in range(4) if op]
    return host, [event("kernel", "k", 100 * i + 10, 90, correlation=i + 1, device=0) for i in range(4)]


def trace(*lists):
    return json.dumps({"traceEvents": [each for events in lists for each in events]}).encode()


def warned(contents, match):
    with pytest.warns(UserWarning, match=match):
        return parse(contents)


@pytest.mark.parametrize(
    "damage",
    [
        {"ts": 0, "dur": 0},
        {"ts": 0, "dur": START_US + 400},
        {"ts": -5, "dur": 0},
        {"ts": None, "dur": None},
        {"ph": "B"},
        *({"dur": bad} for bad in [0, -1, None, math.nan, 1e30, "N/A", True, [], 2**64 / 1000]),
    ],
    ids=str,
)
def test_kernels_with_false_times_are_untimed_and_in_no_span(damage):
    host, kernels = four_calls()
    damaged = [*kernels[:2], *(kernel | damage for kernel in kernels[2:])]
    tasks = warned(trace(host, damaged), r"\(and 1 more\): the event 'k' .* untimed")
    summary = summarise(tasks)
    assert (summary.total_us, summary.untimed, summary.span_us) == (180, 2, 190)
    (op,) = summary.by_op.itertuples()
    assert (op.calls, op.untimed, op.min_us, op.tflops) == (4, 2, 90, pytest.approx(2 / 90))
    assert summary.by_device.untimed.tolist() == [2]
    whole = parse(trace(host, kernels))
    assert compare(whole, tasks).change_us.isna().all()
    assert compare(tasks, whole).change_us.isna().all()


@pytest.mark.parametrize("start", [0, 5, -1, None])
def test_a_kernel_with_a_false_start_keeps_its_duration(start):
    host, kernels = four_calls()
    summary = summarise(warned(trace(host, kernels[:3], [kernels[3] | {"ts": start}]), "no usable start"))
    assert (summary.total_us, summary.untimed, summary.span_us) == (360, 0, 290)


def test_a_small_fill_may_round_to_zero_only_in_a_trace_of_whole_microseconds():
    fill = event("gpu_memset", "Memset", 5, 0)
    assert parse(trace([fill])).duration_us.tolist() == [0]
    assert warned(trace([fill, event("kernel", "k", 9, 1.5)]), "untimed").duration_us.count() == 1


@pytest.mark.parametrize("damage", [{"ts": 0, "dur": 0}, {"dur": -1}])
def test_a_host_op_with_false_times_is_untimed_too(damage):
    ops = [event("cpu_op", "aten::neg", 10 * i, 5) for i in range(2)]
    tasks = warned(trace([ops[0], ops[1] | damage]), "untimed")
    assert (summarise(tasks).untimed, summarise(tasks).span_us) == (1, 5)
    assert compare(parse(trace(ops)), tasks).change_us.isna().all()


@pytest.mark.parametrize("op", [True, False])
@pytest.mark.parametrize(
    "launch", ["cudaLaunchKernel", "hipModuleLaunchKernel", "cudaGraphLaunch", "cudaMemcpy"]
)
def test_lost_work_is_counted_and_is_no_gain(op, launch):
    host, kernels = four_calls(op, launch)
    tasks = warned(trace(host, kernels[:1]), "4 launches .* only 1 of them")
    summary = summarise(tasks)
    assert (summary.total_us, summary.untimed, summary.lost) == (90, 3, 3)
    assert "Of 4 launched on the GPU, the profiler recorded 1 and lost 3" in str(summary)
    for other in host, four_calls(not op, launch)[0]:
        assert compare(parse(trace(other, kernels)), tasks).change_us.isna().all()


def test_without_correlation_numbers_the_counts_are_compared():
    host, kernels = ([each | {"args": {}} for each in events] for events in four_calls(op=False))
    assert not parse(trace(host, kernels)).lost.any()
    assert warned(trace(host, kernels[:1]), "4 launches .* only 1").lost.sum() == 3


def test_calls_that_queue_nothing_are_not_lost():
    names = ["cudaLaunchKernel", "cudaStreamEndCapture", "cudaLaunchHostFunc", "cudaGraphAddMemcpyNode"]
    names += ["cudaStreamBeginCapture", "cudaLaunchKernel", "cudaMemsetAsync", "cudaStreamEndCapture"]
    calls = [event("cuda_runtime", name, 5 * i - 99, 2, correlation=50 + i) for i, name in enumerate(names)]
    inside_the_runtimes = event("cuda_driver", "cuLaunchKernel", 3, 1, correlation=99)
    assert len(parse(trace(calls, [inside_the_runtimes], *four_calls()))) == 4


@pytest.mark.parametrize("second", [[], [event("kernel", "k", 110, 0, correlation=2, device=0)]])
def test_a_call_with_one_kernel_missing_has_no_rate(second):
    host, kernels = four_calls(op=False)
    tasks = warned(
        trace([event("cpu_op", "aten::mm", 0, 109, **PRODUCT)], host[:2], kernels[:1], second), "untimed"
    )
    (op,) = summarise(tasks, roof_tflops=1).by_op.itertuples()
    assert (op.calls, op.total_us, op.untimed) == (1, 90, 1)
    assert all(map(math.isnan, (op.mean_us, op.tflops, op.at_least_gb_per_s, op.roof_share)))


def test_a_kernel_whose_launch_is_lost_finds_its_op_by_the_external_id():
    same = {"External id": 5}
    tasks = parse(trace([event("cpu_op", "aten::mm", 0, 9, **same), event("kernel", "k", 10, 90, **same)]))
    assert tasks.op_type.tolist() == ["aten::mm"]


def test_a_report_that_gave_a_kernel_to_an_inner_one_has_no_bandwidth():
    facts = {"OP Type": "T", "Input Shapes": "8", "Input Data Types": "float32"}
    reports = [event("cpu_op", "outer", 0, 200, **facts), event("cpu_op", "inner", 100, 9, **facts)]
    host, kernels = four_calls(op=False)
    assert parse(trace(reports, host[:2], kernels[:2])).bytes.fillna(-1).tolist() == [-1, 32]


@pytest.mark.parametrize("facts", [{}, {"Input Shapes": "8"}])
def test_a_report_without_its_dtypes_has_no_bytes(facts):
    assert parse(trace([event("cpu_op", "mine", 0, 9, **{"OP Type": "T"}, **facts)])).bytes.isna().all()


def test_the_hosts_times_or_an_empty_table_are_no_gain_on_a_gpus():
    host, kernels = four_calls()
    whole, on_host = parse(trace(host, kernels)), warned(trace(host), "0 for 4 launched")
    with pytest.warns(UserWarning, match="only the host's"):
        assert compare(whole, on_host).change_us.isna().all()
    assert compare(whole, whole[:0]).change_us.isna().all()


def msprof(*rows):
    return ("Name,Accelerator Core,Start Time(us),Duration(us),Step Id\n" + "\n".join(rows)).encode()


@pytest.mark.parametrize("core", ["AI_CORE", "HCCL"])
@pytest.mark.parametrize(
    "times", ["N/A,N/A", ",", f"{START_US + 9},N/A", "0,0", f"{START_US},0", f"0,{START_US}"]
)
def test_an_msprof_task_with_no_time_leaves_its_ops_change_missing(core, times, recwarn):
    rows = f"a,{core},{START_US},4,1", f"b,AI_CORE,{START_US + 4},1,1"
    before, after = parse(msprof(*rows, rows[0])), parse(msprof(*rows, f"a,{core},{times},1"))
    assert len(recwarn) == times[-1].isdigit()
    assert compare(before, after).fillna(-1).values.tolist() == [
        ["b", 0, 1, 1, 1, 1, "both"],
        ["a", -1, 8, -1, 2, 2, "both"],
    ]
    assert (summarise(after).untimed, summarise(after).span_us) == (1, 5)


def test_an_msprof_start_of_zero_is_in_no_span():
    summary = summarise(warned(msprof(f"a,AI_CORE,{START_US},4,1", "a,AI_CORE,0,4,1"), "line 3: .* start"))
    assert (summary.total_us, summary.span_us) == (8, 4)


def test_communication_with_no_duration_is_not_zero():
    assert "Communication took ? us" in str(summarise(parse(msprof("a,HCCL,1,N/A,1"))))


def test_fewer_steps_are_named():
    rows = "a,AI_CORE,1,4,1", "a,AI_CORE,9,4,2"
    with pytest.warns(UserWarning, match="2 and 1 steps"):
        compare(parse(msprof(*rows)), parse(msprof(rows[0])))


def test_the_picture_and_the_csv_show_the_hole(tmp_path, capsys):
    host, kernels = four_calls()
    holed = trace(host, kernels[:3], [kernels[3] | {"ts": 0, "dur": 0}])
    (ax,) = draw(warned(holed, "untimed"), ops=1).axes
    assert ax.get_title().startswith("Not drawn: 1 of 4 tasks")
    assert ax.get_xlim()[1] < 0.4
    (before := tmp_path / "before.json").write_bytes(trace(host, kernels))
    (after := tmp_path / "after.json").write_bytes(holed)
    for files, column, value in ([before, after], "change_us", ""), ([after], "untimed", "1"):
        assert cli.main(["profile", "--csv", *map(str, files)]) == 0
        printed = capsys.readouterr()
        assert [row[column] for row in csv.DictReader(io.StringIO(printed.out))] == [value]
        assert "no duration for 1 of 4 tasks" in printed.err


@pytest.mark.parametrize("function", [summarise, draw, lambda tasks: compare(tasks, tasks)])
def test_a_path_is_not_taken_for_a_table(function):
    with pytest.raises(TypeError, match="is a str: pass the table"):
        function("trace.json")


def test_too_many_lanes_are_refused():
    with pytest.raises(ValueError, match="202 lanes"):
        draw(parse(msprof(*(f"op{i},AI_CORE,{i},1,1" for i in range(201)))), ops=201)


def test_views_and_ops_that_may_do_nothing_have_no_rate():
    x = torch.ones(64, 64)

    def work():
        return (
            *(x.T, x.mT, x.t_(), x.t_(), x.movedim(0, 1), x.swapaxes(0, 1), x.ravel(), x.real),
            *(x.broadcast_to(2, 64, 64), x.conj(), x.float(), x.any(), x.is_same_size(x), +x),
            *(x * torch.ones(0, 1, 1), torch.conv2d(x[None], torch.ones(1, 1, 1, 1), stride=8), x.exp()),
        )

    ops = summarise(capture.tasks(work)).by_op
    assert ops.op[ops.at_least_gb_per_s.notna()].tolist() == ["aten::exp"]


@pytest.mark.filterwarnings("ignore:Sparse")
@pytest.mark.parametrize(
    "convert", [torch.Tensor.to_sparse, torch.Tensor.to_sparse_csr, lambda x: x.to("meta")]
)
def test_a_sparse_or_meta_operand_gives_no_flops_or_rate(convert):
    a = convert(torch.eye(200))
    x = torch.ones(200, 4, device=a.device)
    tasks = capture.tasks(lambda: (torch.mm(a, x), a @ x, torch.addmm(x, a, x), a * 2))
    assert len(tasks) == 4
    assert tasks.flops.isna().all()
    assert summarise(tasks).by_op.at_least_gb_per_s.isna().all()


@pytest.mark.parametrize(
    ("op", "dims", "values"),
    [
        ("mm", [[3, 4, 4], [4, 4]], []),
        ("mm", [[-1, 4], [4, 4]], []),
        ("conv1d", [[1, 1, 2], [1, 1, 9]], ["", "", "", "[1]", "[0]", "[1]"]),
        ("conv1d", [[1, 1, 9], [1, 1, 2]], []),
    ],
)
def test_shapes_that_give_no_count_give_no_flops(op, dims, values):
    args = {"Input Dims": dims, "Input type": ["float"] * 2, "Concrete Inputs": values}
    assert parse(trace([event("cpu_op", f"aten::{op}", 0, 9, **args)])).flops.isna().all()


def test_overlapping_windows_count_each_element_once():
    windows = torch.ones(100).unfold(0, 50, 1)
    assert capture.tasks(windows.sum).at_least_bytes.tolist() == [400]


LIKE_A_TRACE = [
    {"calls": [{"f": 1}, {"args": {}}]},
    {"calls": [{"f": 1}, {"ph": "X", "cat": "kernel", "name": "no", "ts": 1, "dur": 1}]},
    {"traceEvents": [{}], "baseTimeNanoseconds": "soon"},
    {"name": "Ascend Hardware"},
]


@pytest.mark.parametrize("extra", LIKE_A_TRACE, ids=range(4))
@pytest.mark.parametrize("style", [{}, {"indent": 1, "sort_keys": True}])
def test_any_valid_json_is_read(extra, style):
    host, kernels = four_calls()
    events = [7, None, [], {}, *host, *(each | {"args": each["args"] | extra} for each in kernels), {}]
    for document in events, {"a": extra, "traceEvents": events, "z": extra}:
        tasks = parse(json.dumps(document[3:] if document is events else document, **style).encode())
        pd.testing.assert_frame_equal(tasks, parse(trace(host, kernels)))


def test_nested_arguments_are_read_after_a_name_that_is_not_json():
    events = [event("user_annotation", "NAME", 0, 1), *[event("kernel", "k", 5, 2, **LIKE_A_TRACE[0])] * 2]
    contents = json.dumps({"baseTimeNanoseconds": 3, "traceEvents": events}).encode().replace(b"NAME", b'a"b')
    assert parse(contents).start_ns.tolist() == [1000 * (START_US + 5) + 3] * 2


@pytest.mark.parametrize("value", [b"9" * 5000, b"1e" + b"9" * 30, b"[" * 20_000 + b"]" * 20_000], ids=len)
def test_a_value_past_pythons_limits_costs_only_itself(value):
    contents = trace([event("kernel", "k", 5, 2, odd="VALUE")]).replace(b'"VALUE"', value)
    assert warned(contents, "too large or too deep").duration_us.tolist() == [2]


def test_a_comparison_takes_no_roof(capsys):
    assert cli.main(["profile", "a.json", "b.json", "--roof-tflops", "1"]) == 1
    assert "leave them out of a comparison" in capsys.readouterr().err
