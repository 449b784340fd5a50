"""Where a step went, why an op is slow, and what changed."""

import csv
import io
import json

import numpy as np
import pandas as pd
import pytest
import torch
from IPython.core.formatters import DisplayFormatter
from torch.utils.flop_counter import FlopCounterMode

from kernelbook import cli
from kernelbook.lessons.profiling import capture
from kernelbook.profiling import compare, draw, read, summarise
from kernelbook.profiling.readers import flops
from kernelbook.profiling.reading import parse
from kernelbook.profiling.summary.timeline import PARTS

HEADER = "Step Id,Device_id,Name,Accelerator Core,Start Time(us),Duration(us)\n"


def table(rows, header=HEADER):
    return parse((header + "".join(",".join(map(str, row)) + "\n" for row in rows)).encode())


@pytest.mark.parametrize("seed", range(5))
def test_the_parts_are_those_of_counting_each_microsecond(seed):
    drawn = np.random.default_rng(seed).integers([0, 0, 0, 1, 1], [2, 2, 2, 300, 30], (40, 5))
    tasks = table(
        (step, device, "a", ["AI_CORE", "HCCL"][talks], *times) for step, device, talks, *times in drawn
    )
    summary = summarise(tasks)
    assert len(summary.by_step) == 4
    for row in summary.by_step.itertuples():
        own, state = drawn[(drawn[:, 0] == row.step) & (drawn[:, 1] == row.device)], np.zeros(400, int)
        for *_, talks, start, duration in own:
            state[start : start + duration] |= 1 << talks
        idle, *busy = np.bincount(np.trim_zeros(state), minlength=4)
        assert [getattr(row, part) for part in PARTS] == [idle + sum(busy), *busy, idle]
    assert summary.span_us == drawn[:, 3:].sum(axis=1).max() - drawn[:, 3].min()
    assert len(draw(tasks).axes[0].get_yticks()) == 4


def test_the_costliest_ops_get_lanes_and_a_notebook_gets_a_picture():
    rows = [("$b^$", 0, 4), ("small", 4, 1), ("a", 5, 3), ("a", 10, 3)]
    tasks = table(rows, "Name,Start Time(us),Duration(us)\n")
    figure = draw(tasks.set_axis([7] * 4), ops=2)
    (ax,) = figure.axes
    assert [label.get_text() for label in ax.get_yticklabels()] == ["compute", "$b^$", "a"]
    bars = [1000 * path.get_extents().intervalx for path in ax.collections[2].get_paths()]
    np.testing.assert_allclose(bars, [[5, 8], [10, 13]])
    assert DisplayFormatter().format(figure)[0]["image/png"].startswith(b"\x89PNG")
    with pytest.raises(ValueError, match="ops is -1"):
        draw(tasks, ops=-1)


def test_collectives_have_a_table_of_their_own():
    summary = summarise(
        table([(1, 0, "allReduce", "HCCL", 0, us) for us in (79, 2)] + [(1, 0, "a", "AI_CORE", 0, 1)])
    )
    assert summary.by_collective[["op", "calls", "total_us", "max_us"]].values.tolist() == [
        ["allReduce", 2, 81, 79]
    ]
    assert summary.by_op.op.tolist() == ["a"]
    assert "allReduce" in repr(summary)


def test_with_no_start_times_the_span_is_unknown():
    tasks = parse(b"Name,Duration(us)\na,1\n")
    summary = summarise(tasks)
    assert np.isnan([summary.span_us, summary.idle_us]).all()
    assert summary.by_device.empty
    with pytest.raises(ValueError, match="no timeline"):
        draw(tasks)


def test_a_kernel_belongs_to_the_step_that_launched_it_and_nccl_communicates():
    def event(cat, name, ts, dur, tid=1, **args):
        return {"ph": "X", "cat": cat, "name": name, "ts": ts, "dur": dur, "tid": tid, "args": args}

    events = [event("user_annotation", f"ProfilerStep#{7 + i}", 100 * i, 100) for i in range(2)]
    for i, (name, launched, ran) in enumerate(
        [("a", 10, 120), ("ncclDevKernel_AllReduce", 20, 125), ("a", 110, 150)]
    ):
        events += [event("cuda_runtime", "cudaLaunchKernel", launched, 2, tid=2, correlation=i)]
        events += [event("kernel", name, ran, 10, tid=i, correlation=i, device=0, stream=i)]
    steps = summarise(parse(json.dumps({"traceEvents": events}).encode())).by_step
    assert steps[["step", *PARTS]].values.tolist() == [[7, 15, 5, 5, 5, 0], [8, 10, 10, 0, 0, 0]]


@pytest.mark.parametrize("loads", ["0.98", '"0,98"', "98%"])
def test_the_limiting_unit(loads):
    rows = [("a", 9, 0.15, loads), ("a", 1, 0.9, 0.1), ("b", 1, 0, 0), ("c", 1, "N/A", "#DIV/0!")]
    tasks = table(rows, "Name,Duration(us),aic_mac_ratio,AIC_MTE2_RATIO\n")
    assert tasks.limit.fillna("").tolist() == ["loads", "matrix unit", "", ""]
    first = summarise(tasks).by_op.iloc[0]
    assert (first.limit, first.limit_ratio) == ("loads", pytest.approx(0.892))


@pytest.mark.parametrize(
    "work",
    [
        lambda: torch.ones(3, 5) @ torch.ones(5, 7),
        lambda: torch.ones(2, 4, 3, 5) @ torch.ones(4, 5, 7),
        lambda: torch.nn.Linear(5, 7)(torch.ones(2, 3, 5, requires_grad=True)).sum().backward(),
        lambda: torch.nn.Conv2d(4, 6, 3, 2, 1)(torch.ones(2, 4, 9, 11)).sum().backward(),
        lambda: torch.nn.Conv1d(4, 6, 3, dilation=2, groups=2)(torch.ones(2, 4, 20)),
        lambda: torch.nn.ConvTranspose2d(4, 6, 3, 2)(torch.ones(2, 4, 9, 11)).sum().backward(),
        lambda: torch.nn.ConvTranspose1d(4, 6, 3, 2)(torch.ones(4, 9)),
    ],
)
def test_flops_are_those_that_torch_counts(work):
    with FlopCounterMode(display=False) as counted:
        work()
    assert capture.tasks(work).flops.sum() == counted.get_total_flops() > 0


@pytest.mark.parametrize(
    ("op", "given", "like"),
    [
        ("cudnn_convolution", {"weight": [6, 4, 3, 3]}, torch.conv2d),
        ("_conv_depthwise2d", {"weight": [4, 1, 3, 3], "groups": 4}, torch.conv2d),
        ("cudnn_convolution_transpose", {"weight": [4, 6, 3, 3]}, torch.conv_transpose2d),
    ],
)
def test_flops_of_the_convolutions_that_only_a_gpu_runs(op, given, like):
    shapes = {"self": [2, 4, 19, 23], "weight": given["weight"]}
    options = {"stride": [2, 2], "padding": [1, 1], "dilation": [3, 3]}
    names = [argument.name for argument in getattr(torch.ops.aten, op).default._schema.arguments]
    dims, values = [shapes.get(name, []) for name in names], [str(options.get(name, "")) for name in names]
    with FlopCounterMode(display=False) as counted:
        like(*map(torch.ones, shapes.values()), groups=given.get("groups", 1), **options)
    assert flops.of_torch(f"aten::{op}", dims, values) == counted.get_total_flops() > 0


@pytest.mark.parametrize("written", [int, float, str])
def test_flops_do_not_depend_on_how_extents_are_written(written):
    dims = [[written(extent) for extent in shape] for shape in ((3, 5), (5, 7))]
    assert flops.of_torch("aten::mm", dims, ()) == 210


def test_a_copy_from_the_host_is_not_held_against_the_memory():
    events, tensors = [], {"Input Dims": [[500], [500]], "Input type": ["float", "float"]}
    for i, (name, us) in enumerate([("Memcpy HtoD (Pageable -> Device)", 50), ("Memcpy DtoD", 2)]):
        common = {"ph": "X", "ts": 100 * i, "dur": 4, "args": {"correlation": i}}
        events += [
            common | {"cat": "cpu_op", "name": "aten::copy_", "args": tensors},
            common | {"cat": "cuda_runtime", "name": "cudaMemcpyAsync"},
            common | {"cat": "gpu_memcpy", "name": name, "dur": us},
        ]
    summary = summarise(parse(json.dumps({"traceEvents": events}).encode()))
    assert (summary.total_us, summary.transfer_us, summary.by_op.at_least_gb_per_s.item()) == (52, 50, 2)
    assert "50.000 us is copies" in repr(summary)
    assert "lower bounds" in repr(summary)


def test_a_stock_op_has_a_lower_bound_unless_it_reads_only_part():
    x, index = torch.ones(100, 10), torch.tensor([0])
    tasks = capture.tasks(lambda: (x + x, x.index_select(0, index)))
    ops = summarise(tasks, roof_gb_per_s=4).by_op.set_index("op")
    added = ops.loc["aten::add"]
    assert added.at_least_gb_per_s == pytest.approx(8 / added.total_us) == 4 * added.roof_share
    assert ops.nominal_gb_per_s.isna().all()
    assert pd.isna(ops.at_least_gb_per_s["aten::index_select"])
    with pytest.raises(ValueError, match="roof_tflops"):
        summarise(tasks, roof_tflops=0)


def test_an_expanded_input_counts_only_the_bytes_that_it_holds():
    x, row = torch.ones(100, 10), torch.ones(10).expand(100, 10)
    (task,) = capture.tasks(lambda: x * row).itertuples()
    assert (task.input_shapes, task.input_bytes) == (((100, 10), (100, 10)), 4040)


def test_a_profile_with_no_types_is_matched_by_names():
    before = table([("mm_1", 5), ("mm_2", 5), ("old", 1)], "Name,Duration(us)\n")
    after = table([("mm_8", "MatMul", 3), ("fresh", "Relu", 2)], "Name,Type,Duration(us)\n")
    assert compare(before, after).values.tolist() == [
        ["MatMul", -7, 10, 3, 2, 1, "both"],
        ["Relu", 2, 0, 2, 0, 1, "new"],
        ["old", -1, 1, 0, 1, 0, "gone"],
    ]
    assert compare(before[:0], after).status.tolist() == ["new", "new"]


@pytest.mark.parametrize("files", [1, 2])
def test_a_name_like_a_formula_stays_text(tmp_path, capsys, files):
    (path := tmp_path / "a.csv").write_text("Name,Duration(us)\n=1+1,4\n@a,3\n-b;+c,2\nd-e,1\n")
    assert cli.main(["profile", "--csv", *[str(path)] * files]) == 0
    rows = csv.DictReader(io.StringIO(capsys.readouterr().out))
    assert {row["op"] for row in rows} == {"'=1+1", "'@a", "'-b;'+c", "d-e"}


def test_huaweis_own_profiles(shared_data):
    bare, full = (read(shared_data / f"msprof/kernel_details_2025-01_level{i}.csv") for i in (0, 1))
    summary = summarise(full)
    times = summary.span_us, summary.idle_us, summary.by_step.communication_us.item()
    assert [round(each / 1000, 1) for each in times] == [136.6, 25.7, 102.0]
    slowest = full.loc[full.duration_us[full.op_type == "MatMulV2"].idxmax()]
    assert (slowest.limit, slowest.flops) == ("loads", 2 * 32 * 9216 * 4096)
    assert (round(slowest.aic_mte2_ratio, 2), round(slowest.aic_mac_ratio, 2)) == (0.98, 0.15)
    changes = compare(bare, full)
    assert (changes.before_calls == changes.after_calls).all()
    assert changes.op[0] == "hcom_allReduce_"
