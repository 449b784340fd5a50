"""Figures of the chapter on the fused sum."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.patches import Patch, Rectangle
from matplotlib.ticker import PercentFormatter, StrMethodFormatter

from kernelbook.lessons.kit import style
from kernelbook.runtime.compile.source import PACKAGE

LIBRARY = PACKAGE / "elementwise" / "add_n"

_ROLES = (("read", style.SKY), ("written", style.ORANGE))
_COLUMN_GAP = 0.7


def passes(counted: Mapping[str, np.ndarray], arrays: Sequence[str]) -> Figure:
    """A column for each launch of each rung, with the passes that it makes over each array."""
    figure, ax = style.figure(0.95 + 0.36 * len(arrays))
    left, centres, labels = 0.0, [], []
    for name, launches in counted.items():
        for column, launch in enumerate(launches):
            for row in range(len(arrays)):
                ax.add_patch(Rectangle((left + column, row), 0.92, 0.88, facecolor=style.PALE))
                for write, (role, colour) in enumerate(_ROLES):
                    if count := launch[row, write]:
                        x = left + column + 0.46 * write
                        ax.add_patch(Rectangle((x, row), 0.46, 0.88, facecolor=colour))
                        label = f"{count if count > 1 else ''}{role[0].upper()}"
                        ax.text(x + 0.23, row + 0.47, label, ha="center", va="center", size=9)
        centres.append(left + len(launches) / 2 - 0.04)
        labels.append(f"{name.removeprefix('CUDA ')}\n{launches.sum()} passes")
        left += len(launches) + _COLUMN_GAP
    ax.set(xlim=(-0.1, left - _COLUMN_GAP + 0.3), ylim=(len(arrays), -0.1))
    ax.set_xticks(centres, labels)
    ax.set_yticks(np.arange(len(arrays)) + 0.44, arrays)
    ax.tick_params(length=0)
    ax.spines[:].set_visible(False)
    handles = [Patch(facecolor=colour, label=f"{role[0].upper()}: {role}") for role, colour in _ROLES]
    figure.legend(handles=handles, loc="outside upper center", ncols=2, frameon=False)
    return figure


def cpu_times(rows: pd.DataFrame) -> Figure:
    """A bar for each contender, in a panel for each number of inputs."""
    groups = rows.groupby("inputs")
    figure, axes = style.figure(2.9, 1, len(groups), sharey=True)
    for ax, (count, group) in zip(axes, groups, strict=True):
        median, low, high = (group[column] / 1000 for column in ("median_us", "low_us", "high_us"))
        colours = [style.ORANGE if "threads" in name else style.SKY for name in group.contender]
        bars = ax.barh(
            group.contender, median, xerr=[median - low, high - median], color=colours, height=0.72
        )
        ax.bar_label(bars, [f"{time:.2f}" for time in median], padding=3, size=9)
        ax.set(title=f"{count} inputs", xlabel="milliseconds", xlim=(0, 1.3 * high.max()))
    axes[0].invert_yaxis()
    return figure


def accuracy(rows: pd.DataFrame) -> Figure:
    """Error above and sensitivity to order below, against the number of inputs, for each dtype."""
    figure, axes = style.figure(5, 2, 2, sharex=True, sharey="row")
    for (above, below), (dtype, group) in zip(axes.T, rows.groupby("dtype", sort=False), strict=True):
        for marker, (method, points) in zip(style.MARKERS, group.groupby("method", sort=False), strict=False):
            above.plot(points.inputs, points.mean_ulp, marker=marker, markersize=4.5, label=method)
            below.plot(points.inputs, points.changed_by_order, marker=marker, markersize=4.5)
        above.set_title(str(dtype), loc="left")
        above.set_yscale("symlog", linthresh=1)
        below.set_xscale("log", base=2)
        below.set(xlabel="inputs", xticks=[4, 16, 64, 256, 1024])
        below.xaxis.set_major_formatter(StrMethodFormatter("{x:,g}"))
    axes[0, 0].set(ylabel="mean error, ULP", ylim=(-0.1, 1.5 * rows.mean_ulp.max()))
    axes[0, 0].yaxis.set_major_formatter(StrMethodFormatter("{x:g}"))
    axes[1, 0].set_ylabel("changed by reordering")
    axes[1, 0].yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    for ax in axes.flat:
        ax.grid(color=style.PALE)
    figure.legend(*axes[0, 0].get_legend_handles_labels(), loc="outside upper center", ncols=3, frameon=False)
    return figure
