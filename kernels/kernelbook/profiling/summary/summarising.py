"""`kb.profiling.summarise`: a profile's totals by op and by shape, with bandwidths and FLOP rates."""

import math
import numbers
import re
from dataclasses import dataclass

import numpy as np
import pandas as pd

from kernelbook.profiling.summary import timeline
from kernelbook.profiling.summary.formatting import as_text, format_cell, readable
from kernelbook.profiling.task_table import PIPES, busiest_pipe
from kernelbook.runtime.text import printable

_TENSORS = ["input_shapes", "input_dtypes", "output_shapes", "output_dtypes"]
_SHOWN_OPS, _SHOWN_SHAPES = 200, 20
_SHOWN_IF_KNOWN = ["at_least_gb_per_s", "tflops", "roof_share", "limit", "limit_ratio"]
_TRANSFER = r"Memcpy (?:HtoD|DtoH|PtoP)"
_LOWER_BOUNDS = (
    "torch records no outputs, so a row's at_least_gb_per_s and any share of a roof are lower bounds."
)
_ON_HOST = (
    "No GPU work was read, so these are times on the host.\n"
    "A range, such as a step or an autograd node, has only the time outside the rows that it holds."
)
_REPORT = "Put kb.profiling.report around your own launches."
_RECORD_SHAPES = (
    "No task has shapes: check that the profiler ran with record_shapes=True and the CPU activity\n"
    "(torch.profiler), --task-time=l1 (msprof) or Level1 (torch_npu)."
)
_REPLAYS = (
    "Kernels replayed from a CUDA graph have no shapes, as a replay runs none of the captured ops.\n"
    "Profile a step without the graph, or put kb.profiling.report around the replay."
)


@dataclass(frozen=True, repr=False)
class Summary:
    """Each table has `calls`, `total_us`, `min_us`, `mean_us`, `max_us` and `share`, longest total first.

    Each also has `untimed`, the number of its tasks with no duration. Where that is not 0, `total_us` and
    `share` are too low. The other figures are of the calls that were timed whole.

    Attributes:
        by_op: A row for each `op` (its type, or its name if it has none) and `core`, with `nominal_gb_per_s`:
            the bytes of the tensors over the time of the calls that have them. Likewise `at_least_gb_per_s`,
            of the inputs of a torch op that is known to read them all, and `tflops`. `roof_share` is the
            larger share of the roofs that were given, and a lower bound beside `at_least_gb_per_s`. `limit`
            is Ascend's busiest unit, and `limit_ratio` its share.
        by_shape: The same, split by the shapes and dtypes of the tensors.
        without_shapes: A row for each `name` whose input shapes the profile does not give.
        total_us: The sum of the tasks' durations, communication apart, or NaN if none is known.
            Shares are of this.
        by_collective: A row for each `op` among Ascend's communication tasks, which the tables above
            leave out.
        communication_us: The sum for those tasks. The shares in `by_collective` are of this.
        transfer_us: The part of `total_us` in copies to or from the host or another GPU. They are left out
            of `at_least_gb_per_s`, since their limit is the link and not the memory.
        untimed: How many tasks have no duration, and so add nothing to any total.
        task_count: How many tasks were summarised, the untimed ones included.
        lost: How many of the untimed are launches whose work the profiler did not record at all.
        span_us: From the first task's start to the last one's end. NaN if the profile has no start times.
        idle_us: The part of that with no task running, on any device.
        by_device: For each `device`, its `span_us`, and four parts that add up to it: `compute_us` and
            `communication_us` with the other at rest, `overlap_us` and `idle_us`. `untimed` counts the tasks
            left out for want of a start or a duration, which may have run in the idle time.
        by_step: The same for each `device` and `step`. Empty if the profile marks no steps.
        advice: Why tasks are without shapes, and how to get them. Empty if none is.
    """

    by_op: pd.DataFrame
    by_shape: pd.DataFrame
    without_shapes: pd.DataFrame
    total_us: float
    communication_us: float
    untimed: int
    advice: str
    span_us: float
    idle_us: float
    by_device: pd.DataFrame
    by_step: pd.DataFrame
    by_collective: pd.DataFrame
    transfer_us: float
    lost: int
    task_count: int

    @property
    def share_without_shapes(self) -> float:
        """The part of `total_us` with no shapes, from 0 to 1. NaN if there is no time to share."""
        # Not over total_us, which was added in another order: all of the time must come to exactly 1.
        bare = float(self.without_shapes.total_us.sum())
        shaped = float(self.by_shape.total_us[self.by_shape.input_shapes.notna()].sum())
        return bare / (bare + shaped) if bare + shaped else float("nan")

    def __repr__(self) -> str:
        lines = [f"{self.by_op.calls.sum():,} calls took {format_cell(self.total_us, '{:,.3f}')} us."]
        if self.transfer_us > 0:
            lines.append(f"Of that, {self.transfer_us:,.3f} us is copies to or from the host or another GPU.")
        if self.untimed:
            lines.append(
                f"Warning: the profile gives no duration for {self.untimed:,} of its {self.task_count:,} "
                "tasks, so the totals are too low, and idle time may be too high."
            )
        if self.lost:
            lines.append(
                f"Of {self.task_count:,} launched on the GPU, the profiler recorded "
                f"{self.task_count - self.lost:,} and lost {self.lost:,}. "
                "Profile fewer steps, and synchronise before it stops."
            )
        if self.communication_us:
            took = format_cell(self.communication_us, "{:,.3f}")
            lines.append(f"Communication took {took} us more, and is left out of the shares.")
        if len(self.by_op) and self.by_op.core.isin(["CPU"]).all():
            lines.append(_ON_HOST)
        if len(parts := self.by_step if len(self.by_step) else self.by_device):
            lines += [
                "",
                "Where the time went",
                as_text(_informative(parts.dropna(axis=1, how="all")), _SHOWN_SHAPES),
            ]
        if len(self.by_collective):
            lines += [
                "",
                "Communication",
                as_text(_informative(self.by_collective.drop(columns="share")), _SHOWN_SHAPES),
            ]
        if self.by_op.empty:
            return "\n".join(lines)
        lines += ["", "By op", as_text(_informative(self.by_op), _SHOWN_OPS)]
        if self.by_op.at_least_gb_per_s.notna().any():
            lines.append(_LOWER_BOUNDS)
        if len(shaped := self.by_shape[self.by_shape.input_shapes.notna()]):
            longest = readable(_informative(shaped)[:_SHOWN_SHAPES]).drop(columns=["core", "outputs"])
            lines += ["", "By shape", as_text(longest, out_of=len(shaped))]
        if self.without_shapes.empty:
            return "\n".join([*lines, "", "Every task has shapes."])
        share = f" ({self.share_without_shapes:.1%} of the time)" if self.total_us > 0 else ""
        names = as_text(_informative(self.without_shapes), _SHOWN_OPS)
        return "\n".join([*lines, "", f"Without shapes{share}", names, "", self.advice])


def summarise(
    tasks: pd.DataFrame, *, roof_gb_per_s: float | None = None, roof_tflops: float | None = None
) -> Summary:
    """Add up a table from `read`, or any selection of its rows. Printing the result gives the tables as text.

    Kernels that one op launched count as one call, so that its bytes count once. The roofs are the
    device's memory bandwidth, in 10^9 bytes a second, and its arithmetic, in 10^12 operations.

    >>> import kernelbook as kb
    >>> from kernelbook.profiling.reading import parse
    >>> synthetic = parse(b"Name,Duration(us),Input Shapes\\nadd,1,8;8\\nadd,2,8;8\\nmine,9,N/A\\n")
    >>> summary = kb.profiling.summarise(synthetic)
    >>> summary.by_op[["op", "calls", "mean_us", "share"]].values.tolist()
    [['mine', 1, 9.0, 0.75], ['add', 2, 1.5, 0.25]]
    >>> summary.without_shapes.name.tolist(), summary.share_without_shapes
    (['mine'], 0.75)
    """
    timeline.require_tasks(tasks)
    for name, roof in ("roof_gb_per_s", roof_gb_per_s), ("roof_tflops", roof_tflops):
        if roof is not None and not (isinstance(roof, numbers.Real) and 0 < float(roof) < math.inf):
            raise ValueError(f"{name} is {roof!r}: pass a positive number")
    roofs, intervals = (roof_gb_per_s or math.nan, roof_tflops or math.nan), timeline.intervals(tasks)
    span_us, *_, idle_us = timeline.split_span(intervals)
    # Ascend's communication overlaps the computing and mostly waits, so Huawei's own totals leave it out too.
    communicates = tasks.core.isin(timeline.COMMUNICATION)
    work, collectives = (_with_ops(tasks[chosen]) for chosen in (~communicates, communicates))
    communication_us = _sum_us(collectives.duration_us)
    total_us = _sum_us(work.duration_us)
    transfers = work.kernel.isin(
        [name for name in work.kernel.dropna().unique() if re.match(_TRANSFER, name)]
    )
    calls = calls_of(work.assign(at_least_bytes=work.at_least_bytes.mask(transfers)))
    return Summary(
        by_op=_totals(calls, ["op", "core"], total_us, roofs),
        by_shape=_totals(calls, ["op", "core", *_TENSORS], total_us, roofs),
        without_shapes=_totals(_each_a_call(work[work.input_shapes.isna()]), ["name"], total_us),
        total_us=total_us,
        communication_us=communication_us,
        untimed=int(tasks.duration_us.isna().sum()),
        advice=_advice(work),
        span_us=span_us,
        idle_us=idle_us,
        by_device=timeline.breakdown(intervals, ["device"]),
        by_step=timeline.breakdown(intervals[intervals.step.notna()], ["device", "step"]),
        by_collective=_totals(_each_a_call(collectives), ["op"], communication_us),
        transfer_us=_sum_us(work.duration_us[transfers]),
        lost=int(tasks.lost.sum()),
        task_count=len(tasks),
    )


def _sum_us(durations: pd.Series) -> float:
    """0 for no tasks, and NaN for tasks of which none has a duration."""
    return float(durations.sum(min_count=min(len(durations), 1)))


def _with_ops(tasks: pd.DataFrame) -> pd.DataFrame:
    """With a column `op`: each task's type, or its name if it has none."""
    return tasks.reset_index(drop=True).assign(op=tasks.op_type.fillna(tasks.name).array)


def _advice(work: pd.DataFrame) -> str:
    unshaped = work.input_shapes.isna()
    replayed = work.replayed[unshaped].fillna(False)
    lines = [_REPLAYS] if replayed.any() else []
    if not replayed.all():
        lines.append(_REPORT)
    if len(work) and unshaped.all() and not replayed.any():
        lines.append(_RECORD_SHAPES)
    return "\n".join(lines)


def calls_of(tasks: pd.DataFrame) -> pd.DataFrame:
    """A row for each call: the tasks that one op launched are merged into the first of them.

    `tasks` needs a column `op`. `known_us` is the sum of the durations that are known, and `untimed` counts
    the tasks with none. `duration_us` is missing unless every task of the call has one.
    """
    tasks = _each_a_call(tasks)
    launched = tasks[tasks.call_ns.notna()]
    if launched.empty:
        return tasks
    key = ["call_ns", "op", "device"]
    by_call = launched.groupby(key, dropna=False)
    known_us, untimed = by_call.known_us.transform("sum", min_count=1), by_call.untimed.transform("sum")
    merged = launched.assign(
        known_us=known_us,
        untimed=untimed,
        duration_us=known_us.where(untimed == 0),
        at_least_bytes=launched.at_least_bytes.where(
            by_call.at_least_bytes.transform("count") == by_call.op.transform("size")
        ),
    )
    return pd.concat([tasks[tasks.call_ns.isna()], merged.drop_duplicates(key)])


def _each_a_call(tasks: pd.DataFrame) -> pd.DataFrame:
    return tasks.assign(known_us=tasks.duration_us, untimed=tasks.duration_us.isna().astype(int))


def _totals(
    calls: pd.DataFrame, keys: list[str], total_us: float, roofs: tuple[float, float] | None = None
) -> pd.DataFrame:
    """One of the summary's tables: a row for each value of `keys`, with rates if `roofs` is given."""
    group = calls.groupby(keys, dropna=False, sort=False).ngroup()
    times, known_us = calls.duration_us.groupby(group), calls.known_us.groupby(group).sum(min_count=1)
    # The keys come from each group's first row, as an index would turn None into NaN.
    first = ~group.duplicated()
    rows = calls.loc[first, keys].set_axis(group[first])
    for key in rows.select_dtypes("string"):
        rows[key] = rows[key].map(printable, na_action="ignore").astype("string")
    rows = rows.assign(
        calls=times.size(),
        total_us=known_us,
        min_us=times.min(),
        mean_us=times.mean(),
        max_us=times.max(),
        share=known_us / total_us,
    )
    if roofs:
        rows = rows.assign(**_rates(calls, group, *roofs))
    rows = rows.assign(untimed=calls.untimed.groupby(group).sum())
    return rows.sort_values("total_us", ascending=False, kind="stable", ignore_index=True)


def _rates(calls: pd.DataFrame, group: pd.Series, gb_per_s: float, tflops: float) -> dict[str, pd.Series]:
    def per_us(amounts: pd.Series) -> pd.Series:
        """Each group's amount over its time, counting only the calls for which both are known."""
        values, times = (each.to_numpy(float, na_value=np.nan) for each in (amounts, calls.duration_us))
        known = ~np.isnan(values) & (times > 0)
        total, time = (np.bincount(group, np.where(known, each, 0)) for each in (values, times))
        return pd.Series(total) / pd.Series(time)

    nominal = per_us(calls.bytes) / 1e3
    least = per_us(calls.at_least_bytes) / 1e3
    rate = per_us(calls.flops) / 1e6
    pipes = pd.DataFrame(
        {name: per_us(calls[name] * calls.duration_us) for name in PIPES if name in calls}, nominal.index
    )
    return {
        "nominal_gb_per_s": nominal,
        "at_least_gb_per_s": least,
        "tflops": rate,
        "roof_share": np.fmax(nominal.fillna(least) / gb_per_s, rate / tflops),
        **busiest_pipe(pipes),
    }


def _informative(rows: pd.DataFrame) -> pd.DataFrame:
    """Without the columns that have nothing to say for this profile."""
    empty = [name for name in _SHOWN_IF_KNOWN if name in rows and rows[name].isna().all()]
    return rows.drop(columns=empty if rows.untimed.any() else [*empty, "untimed"])
