"""Figures of the chapter on formats."""

from collections.abc import Mapping

import matplotlib as mpl
import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from kernelbook.lessons.kit import style
from kernelbook.spmv.layouts import WARP

_KINDS = {"values": style.BLUE, "columns": style.SKY, "pads": style.ORANGE, "indices": style.GREEN}


@mpl.rc_context(style.STYLE)
def padding(orders: Mapping[str, np.ndarray]) -> Figure:
    """Row lengths, in front of the slices of 32 rows that would hold them."""
    figure, axes = style.figure(2.7, 1, len(orders), sharey=True, squeeze=False)
    for ax, (name, lengths) in zip(axes[0], orders.items(), strict=True):
        longest = lengths.reshape(-1, WARP).max(axis=1)
        ax.bar(
            np.arange(longest.size) * WARP, longest, WARP, align="edge", color=style.ORANGE, edgecolor="white"
        )
        ax.stairs(lengths, fill=True, color=style.BLUE)
        title = f"{name}: {WARP * longest.sum() / lengths.sum():.2f} slots per non-zero"
        ax.set(title=title, xlabel="row", xlim=(0, lengths.size), xticks=range(0, lengths.size + 1, 2 * WARP))
    axes[0, 0].set_ylabel("row length")
    _legend(figure, {"non-zeros": style.BLUE, "pads": style.ORANGE})
    return figure


@mpl.rc_context(style.STYLE)
def byte_bars(families: Mapping[str, pd.DataFrame]) -> Figure:
    """A panel for each family and a bar for each format: see `costs.bytes_of_steps`."""
    figure, axes = style.figure(6.4, len(families) // 2, 2, sharey=True, sharex=True)
    limit = 16
    for ax, (family, group) in zip(axes.flat, families.items(), strict=True):
        left = np.zeros(len(group))
        for kind, colour in _KINDS.items():
            ax.barh(group.index, group[kind], left=left, color=colour, height=0.75)
            left = left + group[kind].to_numpy()
        for position, total in enumerate(left):
            label = f" {total:.1f}" if total < limit else f" {total:.0f} →"
            ax.text(min(total, limit), position, label, va="center", size=9)
        ax.set(title=family, xlim=(0, limit), ylim=(len(group) - 0.4, -0.6), xticks=range(0, limit + 1, 4))
    figure.supxlabel("bytes of matrix per non-zero", size=10)
    _legend(figure, _KINDS)
    return figure


def bytes_against_time(rows: pd.DataFrame) -> Figure:
    """How much each step shrinks the bytes moved, against how much the time, with a point for each family."""
    ours = rows.dropna(subset="moved_bytes")
    before = ours.groupby("family")[["moved_bytes", "median_us"]].shift()
    gains = (before / ours[before.columns]).assign(step=ours.contender, family=ours.family).dropna()
    figure, ax = style.figure(3.8)
    for marker, (step, points) in zip(style.MARKERS, gains.groupby("step", sort=False), strict=False):
        ax.plot(points.moved_bytes, points.median_us, marker, label=step)
    for point in gains[np.hypot(np.log(gains.moved_bytes), np.log(gains.median_us)) > 0.15].itertuples():
        # On the side away from the dashed line, which would otherwise cross the name.
        offset, align = (-5, "right") if point.median_us > point.moved_bytes else (5, "left")
        at = point.moved_bytes, point.median_us
        ax.annotate(point.family, at, (offset, -3), textcoords="offset points", ha=align, size=8)
    ax.axline((1, 1), (2, 2), color=style.GREY, linestyle="--", linewidth=1)
    ax.set(
        xscale="log",
        yscale="log",
        xlim=(None, 1.35 * gains.moved_bytes.max()),  # room for a name
        xlabel="bytes before the step / bytes after it",
        ylabel="time before the step / time after it",
    )
    for axis in (ax.xaxis, ax.yaxis):
        axis.set_major_formatter("{x:g}x")
    ax.yaxis.set_minor_formatter("{x:g}x")
    ax.set_xticks(np.arange(1, gains.moved_bytes.max() + 1))
    ax.set_xticks([], minor=True)
    figure.legend(loc="outside upper center", ncols=gains.step.nunique())
    return figure


def _legend(figure: Figure, colours: Mapping[str, str]) -> None:
    patches = [Patch(color=colour, label=name) for name, colour in colours.items()]
    figure.legend(handles=patches, loc="outside upper center", ncols=len(patches), frameon=False)
