"""What the chapter on profiling measures. A row holds a whole trace, which `tasks` reads back."""

import functools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import pandas as pd
import torch

from kernelbook.checks.compare import same_bits
from kernelbook.checks.harness import Function
from kernelbook.lessons.kit.experiment import Experiment, Result
from kernelbook.lessons.kit.inspection import bound
from kernelbook.lessons.kit.targets import Target
from kernelbook.lessons.profiling import capture, small_model
from kernelbook.measure.inputs import fitting, random_on_gpu
from kernelbook.measure.roof import COPY, ROOF, copy
from kernelbook.measure.timer import Call, Contender, Row
from kernelbook.profiling import report
from kernelbook.profiling.benchmark import time_report
from kernelbook.profiling.reading import parse
from kernelbook.profiling.summary.summarising import summarise
from kernelbook.runtime import gpu
from kernelbook.runtime.arrays.dtypes import float32
from kernelbook.runtime.arrays.transfer import to_host

REPEATS = 9
_GPU_SIZES = tuple(2**power for power in range(14, 29))
_CHECKED = 2**16  # elements at the end of the output, where a launch that is too small would show

#: A launch, with its name and the arrays that it reads and writes.
_Job = tuple[str, Call, Sequence[Any], Sequence[Any]]


def tasks(rows: pd.DataFrame, run: str) -> pd.DataFrame:
    """The table of the run with that name."""
    return parse(rows.trace[rows.run == run].item())


def timings(rows: pd.DataFrame) -> pd.DataFrame:
    """The reported run's median and spread for each op and size, as `plots.speed` takes them."""
    times = tasks(rows, "reported").groupby(["name", "bytes"], sort=False).duration_us
    spread = {"median_us": times.median(), "low_us": times.quantile(0.1), "high_us": times.quantile(0.9)}
    points = pd.DataFrame(spread).reset_index(names=["contender", "bytes"]).astype({"bytes": "int64"})
    return points.assign(tb_per_s=points.bytes / points.median_us / 1e6)


def targets(on_gpu: Result) -> list[Target]:
    def unshaped(run: str, rows: pd.DataFrame) -> float:
        return summarise(tasks(rows, run)).share_without_shapes

    def slowdown(rows: pd.DataFrame) -> float:
        return summarise(tasks(rows, "reported")).total_us / summarise(tasks(rows, "bare")).total_us

    bare, reported = (functools.partial(unshaped, run) for run in ("bare", "reported"))
    return [
        Target("GPU time without shapes, bare", on_gpu, bare, at_least=1, style="{:.0%}"),
        Target("GPU time without shapes, reported", on_gpu, reported, at_most=0, style="{:.0%}"),
        Target("Kernel time, reported over bare", on_gpu, slowdown, at_most=1.05),
    ]


def overhead_target(overhead: Result) -> Target:
    def cost(rows: pd.DataFrame) -> float:
        return rows.median_us[rows.contender == "report"].item()

    return Target("A report with no profiler running", overhead, cost, at_most=3, style="{:.2f} µs")


def _jobs(adders: Mapping[str, Contender], arrays: Sequence[Any]) -> Iterator[_Job]:
    a, b, c = arrays
    for name, adder in adders.items():
        launch = adder(a, b, c)
        c.fill(0)
        launch()  # compiles, out of the profiler's sight
        x, y, total = (to_host(array[-_CHECKED:]) for array in arrays)
        if not same_bits(total, x + y):
            raise RuntimeError(f"{name} is wrong at {c.size:,} elements, so it will not be timed")
        yield name, launch, [a, b], [c]


def _traces(jobs: Sequence[_Job], **labels: Any) -> Iterator[Row]:
    def work(reported: bool) -> None:
        for name, launch, inputs, outputs in jobs:
            for _ in range(REPEATS):
                with report(name, inputs, outputs) if reported else torch.profiler.record_function(name):
                    launch()

    for run in "bare", "reported":
        trace = capture.trace(functools.partial(work, run == "reported"))
        capture.require_kernels(trace, REPEATS * len(jobs))
        yield {"run": run, **labels, "trace": trace}


def _on_gpu(taught: Mapping[str, Function]) -> Iterator[Row]:
    import cupy

    adders: dict[str, Contender] = {name: functools.partial(bound, run) for name, run in taught.items()}
    adders["cupy.add"] = lambda a, b, c: functools.partial(cupy.add, a, b, c)
    largest = fitting(_GPU_SIZES[-1], 24)
    whole = [random_on_gpu(float32, largest, seed) for seed in range(3)]
    copied = [random_on_gpu(float32, 3 * largest // 2, seed) for seed in range(2)]
    jobs: list[_Job] = []
    for count in (count for count in _GPU_SIZES if count <= largest):
        jobs += _jobs(adders, [array[:count] for array in whole])
        source, target = (array[: 3 * count // 2] for array in copied)  # as many bytes as an add moves
        jobs.append((ROOF, copy(source, target), [source], [target]))
    jobs[-1][1]()  # loads the copy kernel
    yield from _traces(jobs, l2_bytes=gpu.card().l2_bytes)


ON_GPU = Experiment(
    "profiling",
    "profiling_vector_add",
    _on_gpu,
    lambda: [COPY, _GPU_SIZES, REPEATS],
    profiles=True,
    takes=("adders",),
)
MODEL = Experiment(
    "profiling",
    "profiling_model",
    small_model.measure,
    small_model.subject,
    profiles=True,
    takes=("model", "sums"),
)
OVERHEAD = Experiment("profiling", "profiling_overhead", time_report, list, runs="cpu")
