"""`kb.profiling.draw`: a profile's timeline as a picture."""

import functools
import io
import numbers
from collections.abc import Iterator
from typing import Any

import pandas as pd

from kernelbook.profiling.summary.formatting import format_cell
from kernelbook.profiling.summary.timeline import intervals, merged, require_tasks

_MOST_BARS, _MOST_LANES = 4000, 200
_LABEL_CHARACTERS = 32
_COMPUTE, _COMMUNICATION, _OP = "#0072B2", "#E69F00", "#6B6B6B"


def draw(tasks: pd.DataFrame, *, ops: int = 0) -> Any:
    """A matplotlib figure of a table from `read`: for each device, when it computed and when it communicated.

    Below those come lanes for the device's `ops` costliest ops, in order of their first tasks. A dotted line
    marks the start of each step. Gaps too narrow to see are closed. If some tasks have no times, the title
    says how many, since a gap may then be one of them.
    """
    require_tasks(tasks)
    if not (isinstance(ops, numbers.Integral) and int(ops) >= 0):
        raise ValueError(f"ops is {ops!r}: pass how many ops get a lane, such as 5")
    from matplotlib.figure import Figure

    tasks = tasks.reset_index(drop=True)
    spans = intervals(tasks)
    spans = spans[spans.placed].copy()
    if spans.empty:
        raise ValueError("no task has a start time and a duration, so there is no timeline to draw")
    spans[["start_ns", "end_ns"]] -= spans.start_ns.min()
    lanes = list(_lanes(spans.assign(op=tasks.op_type.fillna(tasks.name), us=tasks.duration_us), ops))
    if len(lanes) > _MOST_LANES:
        raise ValueError(f"that is {len(lanes):,} lanes, and {_MOST_LANES} fit: draw fewer ops or devices")
    figure = Figure(figsize=(7.6, 0.8 + 0.3 * len(lanes)), dpi=150, layout="constrained")
    ax, gap = figure.subplots(), spans.end_ns.max() / _MOST_BARS
    for lane, (_, colour, rows) in enumerate(lanes):
        first, last = merged(rows.start_ns.to_numpy(), rows.end_ns.to_numpy(), gap)
        bars = list(zip(first / 1e6, (last - first) / 1e6, strict=True))
        ax.broken_barh(bars, (lane - 0.35, 0.7), color=colour, linewidth=0.3)
    steps = spans.groupby("step").start_ns.min() / 1e6
    ax.vlines(steps, -0.6, len(lanes) - 0.4, color="grey", linestyle=":", linewidth=1)
    ax.set_yticks(range(len(lanes)), [label for label, *_ in lanes], parse_math=False)
    ax.set(xlabel="milliseconds since the first task", ylim=(len(lanes) - 0.4, -0.6))
    if left_out := len(tasks) - len(spans):
        ax.set_title(f"Not drawn: {left_out:,} of {len(tasks):,} tasks, with no start or duration", size=9)
    # Until pyplot has drawn something, Jupyter would show a figure as a line of text.
    vars(figure)["_repr_png_"] = functools.partial(_png, figure)
    return figure


def _lanes(spans: pd.DataFrame, ops: int) -> Iterator[tuple[str, str, pd.DataFrame]]:
    """The label, colour and intervals of each lane, from the top."""
    for device, own in spans.groupby("device", dropna=False):
        prefix = "" if pd.isna(device) else f"device {device}: "
        for communicates, rows in own.groupby("communicates"):
            label, colour = ("communication", _COMMUNICATION) if communicates else ("compute", _COMPUTE)
            yield prefix + label, colour, rows
        costliest = own.groupby("op").us.sum().nlargest(ops).index
        for op, rows in own[own.op.isin(costliest)].groupby("op", sort=False):
            yield format_cell(op, "{}", _LABEL_CHARACTERS), _OP, rows


def _png(figure: Any) -> bytes:
    image = io.BytesIO()
    figure.savefig(image, format="png")
    return image.getvalue()
