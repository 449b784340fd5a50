"""Where a profile's time went: by op, by shape, and how much of it nobody can judge."""

import math
import numbers
import re
from dataclasses import dataclass

import numpy as np
import pandas as pd

from kernelbook.profiling.summary import timeline
from kernelbook.profiling.summary.tables import as_text, cell
from kernelbook.profiling.table import PIPES, Shape, limiting
from kernelbook.runtime.text import printable

_TENSORS = ["input_shapes", "input_dtypes", "output_shapes", "output_dtypes"]
_SHOWN_OPS, _SHOWN_SHAPES = 200, 20
_REASONS = ["at_least_gb_per_s", "tflops", "roof_share", "limit", "limit_ratio"]
# These take a view of an input, its shape or a few of its rows, so its bytes are no lower bound.
_PARTLY_READ = (
    r"aten::(?:.*_like|new_.*|.*(?:index|gather|scatter|embedding|select|slice|view|squeeze|split|nll_loss).*"
    r"|t|transpose|permute|expand.*|_?reshape.*|(?:un)?flatten|as_strided_?|narrow|chunk|unbind|unfold|take"
    r"|detach_?|alias|contiguous|to|type_as|resize_|resolve_.*|dropout|size|lift_fresh|set_|diagonal)"
)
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

    Attributes:
        by_op: A row for each `op` (its type, or its name if it has none) and `core`, with `nominal_gb_per_s`:
            the bytes of the tensors over the time of the calls that have them. Likewise `at_least_gb_per_s`,
            of a torch op's inputs alone, and `tflops`. `roof_share` is the larger share
            of the roofs that were given, and a lower bound beside `at_least_gb_per_s`. `limit` is Ascend's
            busiest unit, and `limit_ratio` its share.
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
        span_us: From the first task's start to the last one's end. NaN if the profile has no start times.
        idle_us: The part of that with no task running, on any device.
        by_device: For each `device`, its `span_us`, and four parts that add up to it: `compute_us` and
            `communication_us` with the other at rest, `overlap_us` and `idle_us`.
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

    @property
    def share_without_shapes(self) -> float:
        """The part of `total_us` with no shapes, from 0 to 1. NaN if there is no time to share."""
        # Not over total_us, which was added in another order: all of the time must come to exactly 1.
        bare = float(self.without_shapes.total_us.sum())
        shaped = float(self.by_shape.total_us[self.by_shape.input_shapes.notna()].sum())
        return bare / (bare + shaped) if bare + shaped else float("nan")

    def __repr__(self) -> str:
        lines = [f"{self.by_op.calls.sum():,} calls took {cell(self.total_us, '{:,.3f}')} us."]
        if self.transfer_us:
            lines.append(f"Of that, {self.transfer_us:,.3f} us is copies to or from the host or another GPU.")
        if self.untimed:
            lines.append(f"The profile gives no duration for {self.untimed:,} of them.")
        if self.communication_us:
            lines.append(
                f"Communication took {self.communication_us:,.3f} us more, and is left out of the shares."
            )
        if len(self.by_op) and self.by_op.core.isin(["CPU"]).all():
            lines.append(_ON_HOST)
        if len(parts := self.by_step if len(self.by_step) else self.by_device):
            lines += ["", "Where the time went", as_text(parts.dropna(axis=1, how="all"), _SHOWN_SHAPES)]
        if len(self.by_collective):
            lines += ["", "Communication", as_text(self.by_collective.drop(columns="share"), _SHOWN_SHAPES)]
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
        names = as_text(self.without_shapes, _SHOWN_OPS)
        return "\n".join([*lines, "", f"Without shapes{share}", names, "", self.advice])


def summarise(
    tasks: pd.DataFrame, *, roof_gb_per_s: float | None = None, roof_tflops: float | None = None
) -> Summary:
    """Add up a table from `read`, or any selection of its rows. Printing the result gives the tables as text.

    Kernels that one op launched count as one call, so that its bytes count once. The roofs are the
    device's memory bandwidth, in 10^9 bytes a second, and its arithmetic, in 10^12 operations.

    >>> import kernelbook as kb
    >>> from kernelbook.profiling.readers.reading import parse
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
    roofs, spans = (roof_gb_per_s or math.nan, roof_tflops or math.nan), timeline.intervals(tasks)
    span_us, *_, idle_us = timeline.parts_of(
        *(spans[each].to_numpy() for each in ("start_ns", "end_ns", "talks"))
    )
    # Ascend's communication overlaps the computing and mostly waits, so Huawei's own totals leave it out too.
    waiting = tasks.core.isin(timeline.COMMUNICATION)
    work, collectives = (_with_ops(tasks[chosen]) for chosen in (~waiting, waiting))
    communication_us = float(collectives.duration_us.sum())
    total_us = float(work.duration_us.sum(min_count=min(len(work), 1)))
    transfers = work.kernel.isin(
        [name for name in work.kernel.dropna().unique() if re.match(_TRANSFER, name)]
    )
    calls = calls_of(work.assign(input_bytes=work.input_bytes.mask(transfers)))
    return Summary(
        by_op=_totals(calls, ["op", "core"], total_us, roofs),
        by_shape=_totals(calls, ["op", "core", *_TENSORS], total_us, roofs),
        without_shapes=_totals(work[work.input_shapes.isna()], ["name"], total_us),
        total_us=total_us,
        communication_us=communication_us,
        untimed=int(work.duration_us.isna().sum()),
        advice=_advice(work),
        span_us=span_us,
        idle_us=idle_us,
        by_device=timeline.breakdown(spans, ["device"]),
        by_step=timeline.breakdown(spans[spans.step.notna()], ["device", "step"]),
        by_collective=_totals(collectives, ["op"], communication_us),
        transfer_us=float(work.duration_us[transfers].sum()),
    )


def readable(rows: pd.DataFrame) -> pd.DataFrame:
    """Rows with each side's shapes and dtypes as one column of text, such as `float32[8,4] float32[4]`."""
    shown = rows.copy()
    for role in "input", "output":
        shapes, dtypes = f"{role}_shapes", f"{role}_dtypes"
        shown[shapes] = list(map(_tensors, rows[shapes], shown.pop(dtypes)))
    return shown.rename(columns={"input_shapes": "inputs", "output_shapes": "outputs"})


def _with_ops(tasks: pd.DataFrame) -> pd.DataFrame:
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
    """The tasks, with those that one op launched merged into the first of them."""
    launched = tasks[tasks.call_ns.notna()]
    if launched.empty:
        return tasks
    call = ["call_ns", "op", "device"]
    durations = launched.groupby(call, dropna=False).duration_us.transform("sum")
    merged = launched.assign(duration_us=durations).drop_duplicates(call)
    return pd.concat([tasks[tasks.call_ns.isna()], merged])


def _totals(
    calls: pd.DataFrame, keys: list[str], total_us: float, roofs: tuple[float, float] | None = None
) -> pd.DataFrame:
    group = calls.groupby(keys, dropna=False, sort=False).ngroup()
    times = calls.duration_us.groupby(group)
    # The keys come from each group's first row, as an index would turn None into NaN.
    first = ~group.duplicated()
    rows = calls.loc[first, keys].set_axis(group[first])
    for key in rows.select_dtypes("string"):
        rows[key] = rows[key].map(printable, na_action="ignore").astype("string")
    rows = rows.assign(
        calls=times.size(),
        total_us=times.sum(min_count=1),
        min_us=times.min(),
        mean_us=times.mean(),
        max_us=times.max(),
        share=times.sum(min_count=1) / total_us,
    )
    if roofs:
        rows = rows.assign(**_rates(calls, group, *roofs))
    return rows.sort_values("total_us", ascending=False, kind="stable", ignore_index=True)


def _rates(calls: pd.DataFrame, group: pd.Series, gb_per_s: float, tflops: float) -> dict[str, pd.Series]:
    def per_us(amounts: pd.Series) -> pd.Series:
        """Over the time of the calls that have both."""
        values, times = (each.to_numpy(float, na_value=np.nan) for each in (amounts, calls.duration_us))
        judged = ~np.isnan(values) & (times > 0)
        total, time = (np.bincount(group, np.where(judged, each, 0)) for each in (values, times))
        return pd.Series(total) / pd.Series(time)

    whole = [op for op in calls.op.unique() if "::" in op and not re.fullmatch(_PARTLY_READ, op)]
    nominal = per_us(calls.bytes) / 1e3
    least = per_us(calls.input_bytes.where(calls.bytes.isna() & calls.op.isin(whole))) / 1e3
    rate = per_us(calls.flops) / 1e6
    pipes = pd.DataFrame(
        {name: per_us(calls[name] * calls.duration_us) for name in PIPES if name in calls}, nominal.index
    )
    return {
        "nominal_gb_per_s": nominal,
        "at_least_gb_per_s": least,
        "tflops": rate,
        "roof_share": np.fmax(nominal.fillna(least) / gb_per_s, rate / tflops),
        **limiting(pipes),
    }


def _informative(rows: pd.DataFrame) -> pd.DataFrame:
    return rows.drop(columns=[name for name in _REASONS if rows[name].isna().all()])


def _tensors(shapes: tuple[Shape, ...] | None, dtypes: tuple[str | None, ...] | None) -> str | None:
    if shapes is None:
        return None
    names = dtypes if dtypes and len(dtypes) == len(shapes) else [None] * len(shapes)
    each = (f"{name or ''}[{','.join(map(str, shape))}]" for name, shape in zip(names, shapes, strict=True))
    return " ".join(each) or "none"
