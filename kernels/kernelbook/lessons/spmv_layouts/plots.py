"""Figures of the chapter on SpMV layouts."""

from collections.abc import Mapping
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.colors import to_hex, to_rgba
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from kernelbook.lessons.kit import diagrams, style
from kernelbook.spmv.layouts import WARP
from kernelbook.spmv.plan import Plan

_SECTOR = 8  # the floats in a 32-byte sector
_DIAGONAL_FILLS = (style.YELLOW, style.SKY, style.ORANGE)


@mpl.rc_context(style.STYLE)
def mirrored_diagonals(A: np.ndarray, row: int) -> Figure:
    """A small symmetric matrix beside its stored diagonals, and the stored values that one row reads."""
    size = len(A)
    offsets = [offset for offset in range(size) if A.diagonal(offset).any()]
    fills = dict(zip(offsets, _DIAGONAL_FILLS, strict=False))
    figure, (whole, stored) = style.figure(4.1, 1, 2, width_ratios=[size + 1, size])
    for (i, j), value in np.ndenumerate(A):
        fill = to_rgba(fills[abs(j - i)], 1 if j >= i else 0.3) if value else to_rgba("white")
        diagrams.box(whole, j, i, 1, 1, to_hex(fill, keep_alpha=True), f"{value:g}" if value else "")
        if value and j < i and i == row:
            _arrow(whole, (j + 0.5, i + 0.5), (i + 0.5, j + 0.5))
    _outline(whole, 0, row, size)
    whole.set_xticks(np.arange(size) + 0.5, map(str, range(size)))
    whole.set(title="The matrix: pale entries are not stored", xlim=(-0.1, size + 0.1))
    for place, offset in enumerate(offsets):
        left = 3 * place
        for i, value in enumerate(A.diagonal(offset)):
            diagrams.box(stored, left, i, 1, 1, fills[offset], f"{value:g}")
        for i, column in {row: row + offset, row - offset: row - offset}.items():
            _outline(stored, left, i, 1)
            stored.text(left + 1.15, i + 0.5, f"* x[{column}]", va="center", size=9, family="monospace")
    stored.set_xticks(3 * np.arange(len(offsets)) + 0.5, [f"diagonal {offset}" for offset in offsets])
    stored.set(title=f"What is stored, and what row {row} reads", xlim=(-0.1, 3 * len(offsets)))
    for ax in whole, stored:
        ax.set_yticks(np.arange(size) + 0.5, map(str, range(size)))
        ax.set(ylim=(size + 0.1, -0.1), ylabel="row")
        ax.tick_params(length=0, labelsize=9)
        ax.spines[:].set_visible(False)
    whole.set_xlabel("column")
    return figure


def _outline(ax: Any, left: float, top: float, width: float) -> None:
    ax.add_patch(Rectangle((left, top), width, 1, fill=False, edgecolor=style.INK, linewidth=1.8, zorder=3))


def _arrow(ax: Any, start: tuple[float, float], end: tuple[float, float]) -> None:
    shape = {"arrowstyle": "-|>", "color": style.RED, "shrinkA": 7, "shrinkB": 7, "linewidth": 1.3}
    ax.annotate("", end, start, arrowprops=shape | {"connectionstyle": "arc3,rad=-0.15"})


@mpl.rc_context(style.STYLE)
def one_warp(
    orders: Mapping[str, tuple[np.ndarray, np.ndarray]], shape: tuple[int, int], first: int
) -> Figure:
    """For each order of the entries, as rows and columns: the 32 from `first` on, and their sectors of x."""
    figure, axes = style.figure(1.9 * len(orders), len(orders), sharex=True)
    for ax, (name, (rows, columns)) in zip(axes, orders.items(), strict=True):
        taken = slice(first, first + WARP)
        sectors = np.unique(columns[taken] // _SECTOR)
        for sector in sectors:
            # The gap on the right keeps neighbouring sectors apart.
            left = _SECTOR * sector - 0.5
            ax.axvspan(left, left + _SECTOR - 1, color=style.SKY, alpha=0.35, lw=0)
        ax.plot(columns, rows, ".", color=style.GREY, ms=1.5)
        ax.plot(columns[taken], rows[taken], "o", color=style.RED, ms=4)
        ax.set(
            title=f"{name}: {sectors.size} sectors of x",
            ylabel="row",
            ylim=(shape[0], -1),
            xlim=(0, shape[1]),
        )
    axes[-1].set_xlabel("column")
    return figure


@mpl.rc_context(style.STYLE)
def stored_bytes(plans: Mapping[str, Plan]) -> Figure:
    """What each plan keeps for a non-zero, with its values apart from its indices."""
    figure, ax = style.figure(0.9 + 0.38 * len(plans))
    formats = [plan.formats[0] for plan in plans.values()]
    totals = np.array([each.nbytes / each.nonzeros for each in formats])
    values = np.array(
        [sum(array.nbytes for array in each.values.arrays.values()) / each.nonzeros for each in formats]
    )
    ax.barh(list(plans), values, color=style.ORANGE, label="values")
    bars = ax.barh(
        list(plans),
        totals - values,
        left=values,
        color=style.SKY,
        hatch="//",
        edgecolor="white",
        label="indices",
    )
    ax.bar_label(bars, [f"{total:.1f}" for total in totals], padding=3)
    ax.set(xlabel="bytes per non-zero", xlim=(0, 1.1 * totals.max()))
    ax.invert_yaxis()
    ax.legend(loc="lower right")
    return figure
