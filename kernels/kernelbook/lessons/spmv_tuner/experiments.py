"""The experiments of the chapter on the tuner, which it runs live on a GPU or shows from their records."""

import functools
import os
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from kernelbook.lessons.kit.experiment import Experiment, Result
from kernelbook.lessons.kit.targets import Target
from kernelbook.lessons.spmv_templates.matrices import NONZEROS, raced_size, side_by_side
from kernelbook.lessons.spmv_tuner import board, replaying, sets
from kernelbook.lessons.spmv_tuner.board import CHOSEN, DETERMINISTIC
from kernelbook.measure.roof import COPY
from kernelbook.measure.timer import Row
from kernelbook.spmv.building import Builder, build
from kernelbook.spmv.matrix.sources import VALUE_TYPES, as_matrix
from kernelbook.spmv.race import rival, scoreboard
from kernelbook.spmv.race.benchmark import entrant, geometric_mean, race
from kernelbook.spmv.race.scoreboard import TUNED
from kernelbook.spmv.tuning import band_search, candidates, search, strategies, tuner

#: Names the folder that holds the files of `sets.REAL`.
MATRICES = "KERNELBOOK_MATRICES"
_WITH_TRIALS = ("eight families", "scattered")  # a search's table is most of a record's size


def _scored(A: Any, **labels: Any) -> Iterator[Row]:
    """In both precisions: the tuned plan, the best deterministic one and the rules' choice, in one race."""
    for dtype in VALUE_TYPES:
        with np.errstate(over="ignore", under="ignore"):  # only times are kept
            rounded = A.astype(dtype)
        matrix = as_matrix(rounded)
        plan, found = scoreboard.timed_tune(matrix, progress=False)
        steady = plan if plan.deterministic else tuner.tune(matrix, deterministic=True, progress=False)
        build(matrix)  # so that the timed call below finds its kernels compiled
        start = time.perf_counter()
        chosen = build(rounded)
        planning = {"planning_s": time.perf_counter() - start}
        if labels["set"] not in _WITH_TRIALS:
            del found["trials"]
        plans = {TUNED: plan, CHOSEN: chosen} | ({} if steady is plan else {DETERMINISTIC: steady})
        extras: dict[str, Row] = {TUNED: found | {"cusparse": rival.version()}, CHOSEN: planning}
        for row in race(matrix, {name: entrant(each) for name, each in plans.items()}, **labels):
            ours = plans.get(row["contender"])
            yield row | (board.described(ours) if ours else {}) | extras.get(row["contender"], {})


def _generated(name: str) -> Iterator[Row]:
    entries, size = sets.SETS[name], raced_size()
    for entry, A in zip(entries, side_by_side(lambda each: each.make(size), entries), strict=True):
        yield from _scored(A, set=name, family=entry.name, values=entry.values)


def _real(name: str) -> Iterator[Row]:
    if MATRICES not in os.environ:
        raise FileNotFoundError(f"set {MATRICES} to a folder with the files that reference/spmv.md lists")
    for entry in sets.REAL[name]:
        A = entry.read(Path(os.environ[MATRICES]))
        yield from _scored(A, set=name, family=entry.name, values=entry.values)


@functools.cache
def _search() -> list[Any]:
    """What the records' hash covers: the search's settings, its candidates and each idea's kernels.

    They are made for small matrices on a card of one SM, where the rules treat them as large ones.
    """
    subject: list[Any] = [COPY, tuner.PATIENCE, search.GAIN, search.MOST_BYTES, strategies.BATCH]
    subject += [strategies.CostModel(), band_search.BAND_PATIENCE, band_search.WORTH_SEARCHING]
    for entry in (*sets.SETS["eight families"], sets.SETS["scattered"][0], sets.SETS["few values"][1]):
        matrix = as_matrix(entry.make(30_000), np.float32, host=True)
        for designs in candidates.ideas(matrix, multiprocessors=1).values():
            plan = Builder(matrix).plan(designs[0])
            subject += [designs, plan.design, plan.nbytes, *(launch.kernel for launch in plan.launches)]
    return subject


def _experiment(name: str, entries: Iterable[Any], run: Any) -> Experiment:
    def subject() -> list[Any]:
        return [*_search(), NONZEROS, *((entry.name, entry.values) for entry in entries)]

    record = f"spmv_{name.replace(' ', '_')}"
    return Experiment("spmv_tuner", record, functools.partial(run, name), subject, "record")


BOARD = FAMILIES, SCATTERED, FEW_VALUES, OTHER_KINDS, UNSEEN, REAL, SMALL_REAL = [
    *(_experiment(name, entries, _generated) for name, entries in sets.SETS.items()),
    *(_experiment(name, entries, _real) for name, entries in sets.REAL.items()),
]


def whole_board() -> Result:
    """The records of every set as one."""
    return board.joined([each.result() for each in BOARD])


def recorded_board() -> Result:
    """The same, without the seconds that it takes to tell whether they are stale."""
    return board.joined([each.recorded() for each in BOARD])


#: For each set, the speed-ups to reach: its mean in fp32, its mean in fp64, and its worst.
_BARS = {
    "scattered": (2.0, 1.5, 1.1),
    "real": (1.6, 1.6, 1.1),
    "few values": (2.2, 2.6, 1.3),
    "eight families": (1.78, 1.6, 1.2),
    "unseen": (1.8, 1.6, 1.0),
}


def claims(results: Result) -> list[Target]:
    """The paper's factor, over every matrix of a million non-zeros or more, and the worst race of all."""

    def mean(dtype: str, rows: pd.DataFrame) -> float:
        table = board.large(board.races(rows))
        return geometric_mean(table[table["dtype"] == dtype]["speed-up"])

    def worst(rows: pd.DataFrame) -> float:
        return board.races(rows)["speed-up"].min()

    means = (
        Target(f"Over cuSPARSE, mean of large matrices, {each}", results, functools.partial(mean, each), 1.5)
        for each in board.PRECISIONS
    )
    return [*means, Target("Over cuSPARSE, worst of all races", results, worst, 1.0)]


def targets(results: Result) -> list[Target]:
    def of_set(name: str, dtypes: list[str], pick: Any, rows: pd.DataFrame) -> float:
        table = board.natural(board.races(rows))
        return pick(table[(table["set"] == name) & table["dtype"].isin(dtypes)]["speed-up"])

    def unseen(column: str, pick: Any, rows: pd.DataFrame) -> float:
        return pick(board.races(rows).query("set == 'unseen'")[column])

    def planning(rows: pd.DataFrame) -> float:
        large = rows[rows.nonzeros > NONZEROS / 2]
        return (large.planning_s / large.nonzeros).max() * 20e6

    def model(rows: pd.DataFrame) -> float:
        curves = replaying.compare_recorded(rows).apply(geometric_mean)
        return curves[["in order", "at random"]].min() / curves["cost model"]

    figures: dict[str, tuple[list[str], Any]] = {
        f"mean, {each}": ([each], geometric_mean) for each in board.PRECISIONS
    }
    figures["worst"] = list(board.PRECISIONS), min
    by_set = [
        Target(f"{name.capitalize()}, {label}", results, functools.partial(of_set, name, *how), bar)
        for name, bars in _BARS.items()
        for (label, how), bar in zip(figures.items(), bars, strict=True)
    ]
    share = functools.partial(unseen, "rules over tuned", geometric_mean)
    return [
        *by_set,
        Target("The rules over the search, unseen", results, share, 0.85, style="{:.0%}"),
        Target(
            "The rules over cuSPARSE, worst unseen", results, functools.partial(unseen, "by rules", min), 0.9
        ),
        Target(
            "`build(A)`, for each 20 million non-zeros", results, planning, at_most=0.25, style="{:.2f} s"
        ),
        Target("The longest search", results, lambda rows: rows.tuning_s.max(), at_most=12, style="{:.1f} s"),
        Target(
            "The cost model over the better strategy that learns nothing", results, model, 1 + search.GAIN
        ),
    ]
