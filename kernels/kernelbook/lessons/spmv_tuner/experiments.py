"""The experiments of the chapter on the tuner, which it runs live on a GPU or shows from their records."""

import functools
import os
import tempfile
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np

from kernelbook.lessons.kit.experiment import Experiment, Result
from kernelbook.lessons.spmv_templates.matrices import NONZEROS, raced_size, side_by_side
from kernelbook.lessons.spmv_tuner import board, kinds, largest, largest_board, sets
from kernelbook.lessons.spmv_tuner.board import CHOSEN, DETERMINISTIC
from kernelbook.measure.roof import COPY
from kernelbook.measure.timer import Row
from kernelbook.spmv import codegen
from kernelbook.spmv.building import Builder, build
from kernelbook.spmv.matrix import families, memory
from kernelbook.spmv.matrix.csr import bytes_moved
from kernelbook.spmv.matrix.sources import VALUE_TYPES, as_matrix
from kernelbook.spmv.race import rival, scoreboard
from kernelbook.spmv.race.benchmark import entrant, race
from kernelbook.spmv.race.scoreboard import TUNED
from kernelbook.spmv.tuning import band_search, candidates, search, strategies, tuner
from kernelbook.spmv.tuning.heuristics import estimates

#: Names the folder that holds the files of `sets.REAL`.
MATRICES = "KERNELBOOK_MATRICES"
#: These sets keep each search's table, which is most of a record's size, and get a deterministic search too.
_WITH_TRIALS = ("eight families", "scattered")
#: A mesh, a scattered matrix, and one with a few enormous rows.
_TIMED_SEARCHES = [*map(sets.GeneratedMatrix, (families.geometric, kinds.uniform, families.circuit))]


def _scored(A: Any, **labels: Any) -> Iterator[Row]:
    """In both precisions: the tuned plan, the best deterministic one and the rules' choice, in one race."""
    for dtype in VALUE_TYPES:
        rounded = A.astype(dtype)
        matrix = as_matrix(rounded)
        plan = tuner.tune(matrix, progress=False)
        plans = {TUNED: plan}
        tuning: Row = {"moved_bytes": bytes_moved(plan), "cusparse": rival.version()}
        if labels["set"] in _WITH_TRIALS:
            # A trial's `seconds` depend on what earlier searches compiled, so only `SEARCHES` keeps them.
            tuning["trials"] = scoreboard.trials_csv(plan.trials.drop(columns="seconds"))
            if not plan.deterministic:
                plans[DETERMINISTIC] = tuner.tune(matrix, deterministic=True, progress=False)
        build(matrix)  # so that the timed call below finds its kernels compiled
        start = time.perf_counter()
        chosen = build(rounded)
        planning: Row = {"planning_s": time.perf_counter() - start}
        plans[CHOSEN] = chosen
        extras = {TUNED: tuning, CHOSEN: planning}
        contenders = {name: entrant(each) for name, each in plans.items()}
        cold = [TUNED] if matrix.nonzeros >= board.LARGE else []
        for row in race(matrix, contenders, also_cold=cold, **labels):
            ours = plans.get(row["contender"])
            yield row | (board.described(ours) if ours else {}) | extras.get(row["contender"], {})


def _timed_searches() -> list[Row]:
    """The wall time of searches in fp32, one after another, with no kernel compiled before the first."""
    rows = []
    codegen.forget_kernels()  # `make record` measures the scoreboard earlier in the same process
    with tempfile.TemporaryDirectory() as empty, mock.patch.dict(os.environ, KERNELBOOK_CACHE=empty):
        for entry in _TIMED_SEARCHES:
            matrix = as_matrix(entry.make(raced_size()), np.float32)
            _, searched = scoreboard.timed_tune(matrix, progress=False)
            rows.append({"family": entry.name, "nonzeros": matrix.nonzeros} | searched)
    return rows


def _score_generated(name: str) -> Iterator[Row]:
    entries, size = sets.SETS[name], sets.SIZES.get(name) or raced_size()
    for entry, A in zip(entries, side_by_side(lambda each: each.make(size), entries), strict=True):
        yield from _scored(A, set=name, family=entry.name, values=entry.values)


def _score_real(name: str) -> Iterator[Row]:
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
    subject += [
        estimates.RATES,
        strategies.CostModel(),
        band_search.BAND_PATIENCE,
        band_search.WORTH_SEARCHING,
    ]
    for entry in (
        *sets.SETS["eight families"],
        sets.GeneratedMatrix(kinds.uniform),
        *(sets.GeneratedMatrix(kind, "true") for kind in (kinds.laplace_7, kinds.diffusion_7, kinds.one_hot)),
    ):
        matrix = as_matrix(entry.make(30_000), np.float32, host=True)
        for designs in candidates.ideas(matrix, multiprocessors=1).values():
            plan = Builder(matrix).plan(designs[0])
            subject += [designs, plan.design, plan.nbytes, *(launch.kernel for launch in plan.launches)]
    return subject


@functools.cache
def _candidates_for_small_matrices() -> list[Any]:
    """What the hash covers besides `_search`, for a set that has small matrices.

    The rules and the candidates change at about 8,000 and 4,000 non-zeros for each SM, and the matrices of
    `_search` are above both. These have 6,000 and 1,000 for each SM.
    """
    matrices = (
        as_matrix(sets.GeneratedMatrix(kind).make(30_000), np.float32, host=True)
        for kind in (families.geometric, families.wide_lp)
    )
    return [
        designs
        for matrix in matrices
        for multiprocessors in (5, 30)
        for designs in candidates.ideas(matrix, multiprocessors=multiprocessors).values()
    ]


def _experiment(name: str, entries: Iterable[Any], run: Any) -> Experiment:
    def subject() -> list[Any]:
        has_small_matrices = name in sets.SIZES or name in sets.REAL
        return [
            *_search(),
            *(_candidates_for_small_matrices() if has_small_matrices else []),
            sets.SIZES.get(name, NONZEROS),
            *((entry.name, entry.values) for entry in entries),
        ]

    record = f"spmv_{name.replace(' ', '_')}"
    return Experiment("spmv_tuner", record, functools.partial(run, name), subject, "record")


BOARD = [
    *(_experiment(name, entries, _score_generated) for name, entries in sets.SETS.items()),
    *(_experiment(name, entries, _score_real) for name, entries in sets.REAL.items()),
]
LARGEST = Experiment(
    "spmv_tuner",
    "spmv_largest",
    largest_board.run,
    lambda: [*_search(), largest.NONZEROS, memory.LEAST_BAND, *(kind.__name__ for kind in largest.KINDS)],
    "record",
)
SEARCHES = Experiment(
    "spmv_tuner",
    "spmv_searches",
    _timed_searches,
    lambda: [*_search(), NONZEROS, *(entry.name for entry in _TIMED_SEARCHES)],
    "record",
)


def whole_board() -> Result:
    """The records of every set as one."""
    return board.joined([each.result() for each in BOARD])


def recorded_board() -> Result:
    """The same, without the seconds that it takes to tell whether they are stale."""
    return board.joined([each.recorded() for each in BOARD])
