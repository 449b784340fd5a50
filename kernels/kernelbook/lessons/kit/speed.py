"""The chapters' standard plots of timings: bars against the roof, and sweeps over size."""

from collections.abc import Iterable

import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter, PercentFormatter, StrMethodFormatter

from kernelbook.lessons.kit import style
from kernelbook.measure.roof import ROOF

_LABELS = {
    "gb_per_s": "GB/s",
    "tb_per_s": "TB/s",
    "median_us": "microseconds",
    "roof_share": "share of the roof",
    "bytes": "bytes read plus bytes written",
    "nonzeros": "non-zeros",
    "threads": "threads in a block",
    "width": "values in a row",
}
_LARGEST_PLAIN_TICK = 2**16  # beyond this, a tick is easier to read as a power of two


def scoreboard(rows: pd.DataFrame, panel: str = "dtype") -> Figure:
    """A bar for each contender, as long as its share of the roof, in a panel for each value of `panel`."""
    groups = list(rows[rows.contender != ROOF].groupby(panel, sort=False))
    heights = [len(group) + 0.6 for _, group in groups]
    figure, axes = style.figure(
        0.5 + 0.23 * sum(heights) + 0.3 * len(groups),
        len(groups),
        sharex=True,
        squeeze=False,
        height_ratios=heights,
    )
    for ax, (title, group) in zip(axes[:, 0], groups, strict=True):
        low, high = _band(group, "roof_share")
        spread = [(group.roof_share - low).clip(lower=0), (high - group.roof_share).clip(lower=0)]
        ax.barh(
            group.contender, group.roof_share, xerr=spread, color=style.SKY, ecolor=style.INK, height=0.72
        )
        for position, (share, median) in enumerate(zip(group.roof_share, group.median_us, strict=True)):
            label = f"{share:.1%}   {median:,.1f} µs"
            ax.annotate(label, (1, position), (4, 0), ax.get_yaxis_transform(), "offset points", va="center")
        ax.axvline(1, color=style.GREY, linestyle="--", linewidth=1)
        ax.set(title=str(title), ylim=(len(group) - 0.4, -0.6))
    axes[-1, 0].set_xlabel("share of the roof (the dashed line is the copy kernel)")
    axes[-1, 0].xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    return figure


def sweep(
    rows: pd.DataFrame,
    x: str = "elements",
    y: str = "tb_per_s",
    line: str = "contender",
    panel: str | None = None,
    colour_order: Iterable[str] = (),
) -> Figure:
    """A line for each value of `line`, with a band from the 10th to the 90th percentile.

    Give another sweep's lines as `colour_order`, and each line keeps the colour and marker that it has there.
    """
    groups = list(rows.groupby(panel, sort=False)) if panel else [("", rows)]
    figure, axes = style.figure(3.5, 1, len(groups), sharey=True, squeeze=False)
    names = [name for name in dict.fromkeys([*colour_order, *rows[line]]) if name != ROOF]
    for ax, (title, group) in zip(axes[0], groups, strict=True):
        for name, points in group.sort_values(x).groupby(line, sort=False):
            if name == ROOF:
                look = {"color": style.GREY, "linestyle": "--"}
            else:
                index = names.index(name) % len(style.COLOURS)
                look = {"color": style.COLOURS[index], "marker": style.MARKERS[index]}
            ax.plot(points[x], points[y], label=name, **look)
            ax.fill_between(points[x], *_band(points, y), color=look["color"], alpha=0.2, linewidth=0)
        ax.set_xscale("log", base=2)
        if rows[x].max() <= _LARGEST_PLAIN_TICK:
            ax.xaxis.set_major_formatter(StrMethodFormatter("{x:,g}"))
        ax.set(title=str(title), xlabel=_LABELS.get(x, x))
        ax.grid(visible=True)
    first = axes[0, 0]
    first.set_ylabel(_LABELS[y])
    if y == "median_us":
        first.set_yscale("log")
        first.yaxis.set(major_formatter=StrMethodFormatter("{x:g}"), minor_formatter=NullFormatter())
        if rows[y].max() < 100 * rows[y].min():
            first.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    else:
        first.set_ylim(0, 1.06 * _band(rows, y)[1].max())
    if y == "roof_share":
        first.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    entries = {
        label: handle for ax in axes[0] for handle, label in zip(*ax.get_legend_handles_labels(), strict=True)
    }
    figure.legend(
        list(entries.values()), list(entries), loc="outside upper center", ncols=min(len(entries), 4)
    )
    return figure


def times(rows: pd.DataFrame, *columns: str) -> pd.DataFrame:
    """A table of medians with their spread, after the named columns."""
    spread = [f"{low:,.2f} to {high:,.2f}" for low, high in zip(rows.low_us, rows.high_us, strict=True)]
    return rows[list(columns)].assign(**{"median, µs": rows.median_us, "10th to 90th percentile": spread})


def _band(rows: pd.DataFrame, column: str) -> tuple[pd.Series, pd.Series]:
    if column == "median_us":
        return rows.low_us, rows.high_us
    return rows[column] * rows.median_us / rows.high_us, rows[column] * rows.median_us / rows.low_us
