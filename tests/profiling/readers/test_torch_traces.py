"""Traces that the installed torch writes, against torch's own tables."""

import random
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch.profiler import ProfilerActivity, record_function

from kernelbook.profiling import read, summarise

X = torch.ones(8, 8)
pytestmark = pytest.mark.filterwarnings("error:line [0-9]")


@pytest.fixture
def traced(tmp_path):
    def run(work, file="trace.json", activities=(ProfilerActivity.CPU,), **options):
        with torch.profiler.profile(activities=activities, record_shapes=True, **options) as profile:
            work(profile)
        profile.export_chrome_trace(str(tmp_path / file))
        return read(tmp_path / file), profile

    return run


def backward(profile):
    model = torch.nn.Sequential(torch.nn.Linear(512, 16), torch.nn.Linear(16, 16))
    model(torch.ones(4, 512, requires_grad=True)).sum().backward()


def steps(profile):
    for _ in range(3):
        with record_function("outer"), record_function("inner"):
            X @ X
        time.sleep(0.001)
        profile.step()


def compiled(profile):
    function = torch.compile(lambda x: (x @ x).sin(), backend="aot_eager")
    function(X.clone().requires_grad_()).sum().backward()


def threads(profile):
    with record_function("waiting"), ThreadPoolExecutor(2) as pool:
        list(pool.map(torch.neg, [X] * 4))


@pytest.mark.parametrize(
    ("work", "options"),
    [
        (backward, {"file": 'a "b".json.gz'}),
        (backward, {"file": 'a "b".json', "profile_memory": True}),
        (steps, {"schedule": torch.profiler.schedule(wait=1, warmup=1, active=2)}),
        (compiled, {}),
        (threads, {}),
    ],
    ids=["gzip", "memory", "steps", "compiled", "threads"],
)
def test_the_total_is_torchs_own(traced, work, options):
    tasks, profile = traced(work, **options)
    theirs = sum(event.self_cpu_time_total for event in profile.key_averages())
    assert summarise(tasks).total_us == pytest.approx(theirs, rel=1e-4)


def test_a_range_of_mostly_other_work_has_its_time_and_no_shapes(traced):
    def work(profile):
        with record_function("solve"):
            time.sleep(0.02)
            X.neg()

    tasks, profile = traced(work)
    theirs = {event.key: event for event in profile.key_averages()}
    summary = summarise(tasks)
    assert summary.total_us == pytest.approx(theirs["solve"].cpu_time_total)
    assert summary.without_shapes.name.tolist() == ["solve"]
    assert summary.without_shapes.total_us.item() == pytest.approx(theirs["solve"].self_cpu_time_total)


def test_each_product_of_a_backward_has_its_own_shapes(traced):
    tasks, profile = traced(backward)
    ours = summarise(tasks).by_shape.query("op == 'aten::mm'")
    theirs = {
        tuple(map(tuple, event.input_shapes)): event.cpu_time_total
        for event in profile.key_averages(group_by_input_shape=True)
        if event.key == "aten::mm"
    }
    assert len(theirs) == 4
    assert dict(zip(ours.input_shapes, ours.total_us, strict=True)) == pytest.approx(theirs)


def test_names_with_quotes_come_back_whole(traced, tmp_path):
    pieces = ['"', '"', "{", "}", "[", "]", ",", ": ", "a", '"pid": 1', '"ph": 7']
    draw = random.Random(0)
    names = ['layer "a"', '{"k": 1}', *("".join(draw.choices(pieces, k=6)) for _ in range(300))]

    def work(profile):
        profile.add_metadata('a "key"', 'a "value"')
        for name in names:
            with record_function(name):
                pass

    tasks, _ = traced(work)
    # From 2.14, torch itself writes an apostrophe for each quote. The file's bytes say which this one does.
    if b"layer 'a'" in (tmp_path / "trace.json").read_bytes():
        names = [name.replace('"', "'") for name in names]
    assert tasks.name.tolist() == names


@pytest.mark.parametrize("name", ['{"k": 1}', "C:\\users\\", "two\nlines\t", "\x1b[2J", "größe"])
def test_an_odd_range_or_frame_loses_nothing(traced, name):
    def work(profile):
        with record_function(name):
            eval(compile("X.neg()", name, "eval"))

    tasks, _ = traced(work, with_stack=True)
    assert tasks.input_shapes.tolist() == [None, ((8, 8),)]


@pytest.mark.gpu
def test_ordinary_work_on_a_gpu_has_no_holes(traced):
    x, image = torch.randn(256, 256, device="cuda"), torch.randn(2, 4, 9, 9, device="cuda")
    convolution = torch.nn.Conv2d(4, 6, 3).cuda()

    def work(profile):
        convolution(image).sum().backward()
        (x.to_sparse_csr() @ x).sort().values.nonzero().cpu()
        x[:0].clone().zero_()
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            x.neg()
        graph.replay()
        torch.cuda.synchronize()

    tasks, _ = traced(work, activities=(ProfilerActivity.CPU, ProfilerActivity.CUDA))
    assert summarise(tasks).untimed == 0
    assert tasks.flops[tasks.op_type.str.contains("mm", na=False)].isna().all()  # the only product is sparse


@pytest.mark.gpu
def test_a_graph_replay_is_named_as_the_cause(traced):
    x = torch.ones(1024, device="cuda")
    x.neg().abs()  # loads the kernels
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        x.neg().abs()

    def work(profile):
        graph.replay()
        x.neg()
        torch.cuda.synchronize()

    tasks, _ = traced(work, activities=(ProfilerActivity.CPU, ProfilerActivity.CUDA))
    assert tasks.input_shapes[tasks.replayed].tolist() == [None, None]
    assert tasks.input_shapes[~tasks.replayed].tolist()[-1] == ((1024,),)
    assert summarise(tasks).advice.startswith("Kernels replayed from a CUDA graph")
    assert "record_shapes" not in summarise(tasks).advice
