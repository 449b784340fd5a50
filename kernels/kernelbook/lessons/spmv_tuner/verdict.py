"""The claims and targets that the chapter on the tuner judges, from the scoreboard's records."""

import functools
from collections.abc import Callable
from typing import Any

import pandas as pd

from kernelbook.lessons.kit.experiment import Result
from kernelbook.lessons.kit.targets import Target
from kernelbook.lessons.spmv_templates.matrices import NONZEROS
from kernelbook.lessons.spmv_tuner import board, largest_board, replaying
from kernelbook.spmv.race.benchmark import geometric_mean
from kernelbook.spmv.tuning import search

#: For each set, the speed-ups to reach: its mean in fp32, its mean in fp64, and perhaps its worst.
_BARS = {
    "scattered": (2.0, 1.5, 1.1),
    "real": (1.6, 1.6, 1.1),
    "few values": (2.2, 2.6, 1.3),
    "eight families": (1.78, 1.6, 1.2),
    "symmetric": (2.3, 2.0),
    "more kinds": (1.8, 1.6, 1.0),
    "unseen": (1.9, 1.6, 1.25),
    "small programmes": (1.5, 1.5),
    "real programmes": (1.5, 1.5),
}
_LEAST_FOR_RULES = 500_000  # non-zeros, from which `build(A)` should never lose


def claims(results: Result) -> list[Target]:
    """The paper's factor, over every matrix of a million non-zeros or more, and the worst warm race."""

    def mean(dtype: str, rows: pd.DataFrame) -> float:
        return board.means(board.large(board.races(rows)))[dtype]

    def worst(rows: pd.DataFrame) -> float:
        return board.races(rows)["speed-up"].min()

    means = (
        Target(f"Over cuSPARSE, mean of large matrices, {each}", results, functools.partial(mean, each), 1.5)
        for each in board.PRECISIONS
    )
    return [*means, Target("Over cuSPARSE, worst of all warm races", results, worst, 1.0)]


def set_targets(results: Result) -> list[Target]:
    """The tuned plans' speed-ups over cuSPARSE, set by set."""

    def of_set(name: str, dtypes: list[str], pick: Any, rows: pd.DataFrame) -> float:
        # As in the scoreboard's tables, a worst case is of every race, and a mean counts each matrix once.
        table = board.races(rows) if pick is min else board.each_matrix_once(board.races(rows))
        return pick(table[(table["set"] == name) & table["dtype"].isin(dtypes)]["speed-up"])

    figures: dict[str, tuple[list[str], Any]] = {
        f"mean, {each}": ([each], geometric_mean) for each in board.PRECISIONS
    }
    figures["worst"] = list(board.PRECISIONS), min
    return [
        Target(f"{name.capitalize()}, {label}", results, functools.partial(of_set, name, *how), bar)
        for name, bars in _BARS.items()
        for (label, how), bar in zip(figures.items(), bars, strict=False)
    ]


def method_targets(results: Result, largest: Result, searches: Result) -> list[Target]:
    """What `build` and the search should achieve, and what they may cost."""

    def worst_by_rules(rows: pd.DataFrame) -> float:
        table = board.races(rows)
        return table[table["non-zeros"] >= _LEAST_FOR_RULES]["by rules"].min()

    def share_kept(rows: pd.DataFrame) -> float:
        return geometric_mean(board.races(rows).query("set == 'unseen'")["rules over tuned"])

    def planning(rows: pd.DataFrame) -> float:
        large = rows[rows.nonzeros > NONZEROS / 2]
        return (large.planning_s / large.nonzeros).max() * 20e6

    def model(rows: pd.DataFrame) -> float:
        curves = replaying.compare_recorded(rows).apply(geometric_mean)
        return curves[["in order", "at random"]].min() / curves["cost model"]

    def at_largest(pick: Any, column: str) -> Callable[[pd.DataFrame], float]:
        return lambda rows: pick(largest_board.races(rows)[column])

    seconds = "{:.2f} s"
    return [
        Target("`build` over cuSPARSE, worst from half a million non-zeros", results, worst_by_rules, 1.0),
        Target("`build` over `tune`, mean of the unseen", results, share_kept, 0.85, style="{:.0%}"),
        Target(
            "Time to build, for each 20 million non-zeros", results, planning, at_most=0.25, style=seconds
        ),
        Target("Largest matrices: `build` over cuSPARSE, worst", largest, at_largest(min, "speedup"), 1.2),
        Target(
            "Largest matrices: time to build",
            largest,
            at_largest(max, "planning_s"),
            at_most=0.6,
            style=seconds,
        ),
        Target("Largest matrices: peak memory over CSR's", largest, at_largest(max, "peak_csrs"), at_most=3),
        Target(
            "The longest of three searches",
            searches,
            lambda rows: rows.tuning_s.max(),
            at_most=12,
            style="{:.1f} s",
        ),
        Target(
            "The cost model over the better strategy that learns nothing", results, model, 1 + search.GAIN
        ),
    ]
