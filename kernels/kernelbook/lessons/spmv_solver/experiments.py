"""The experiments of the chapter on conjugate gradients, which it runs live on a GPU or shows from their
records.
"""

import functools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import asdict
from typing import Any

import numpy as np
import pandas as pd

from kernelbook.lessons.kit.experiment import Experiment, Result
from kernelbook.lessons.kit.targets import Target, time_ratio
from kernelbook.lessons.spmv_solver.problems import heat, true_residual
from kernelbook.measure.roof import COPY, ROOF, against_roof
from kernelbook.measure.timer import Row, interleave, loop_us, time_python
from kernelbook.runtime.arrays import dtypes
from kernelbook.runtime.arrays.transfer import to_device
from kernelbook.spmv import as_matrix, cg, tune
from kernelbook.spmv.building import Builder
from kernelbook.spmv.cg import iteration, loops
from kernelbook.spmv.matrix.csr import bytes_moved
from kernelbook.spmv.race import rival
from kernelbook.spmv.tuning import candidates

SMALL, MIDDLING, LARGE, VARYING = "10,000 rows", "60³", "120³", "120³, varying"
SIDES = {SMALL: (20, 20, 25), MIDDLING: (60, 60, 60), LARGE: (120, 120, 120), VARYING: (120, 120, 120)}
CUPY, LIBRARY = "CuPy's cg", "kb.spmv.cg"
#: A contender's name is its solver's and then its product's.
THEIRS, OURS = ", cuSPARSE", ", plan"
RTOL, TUNING_SECONDS, ROUNDS = 1e-6, 1.5, 5
#: The vectors that the library's two passes read or write in an average iteration.
VECTORS_MOVED = 9

Rung = Callable[[Any, Any, float], Any]


def _solving(rungs: Mapping[str, Rung]) -> Iterator[Row]:
    for problem, sides in SIDES.items():
        A, b = heat(*sides, varying=problem == VARYING)
        for row in _raced(A, b, rungs):
            yield {"problem": problem, "rows": b.size} | row


def _raced(A: Any, b: np.ndarray, rungs: Mapping[str, Rung]) -> Iterator[Row]:
    """Wall time of whole solves, with their allocations and graphs, until the card has finished."""
    from cupyx.scipy import sparse
    from cupyx.scipy.sparse import linalg

    def by_library(product: Any, b: Any, rtol: float, **options: Any) -> Any:
        return cg(product, b, rtol=rtol, **options)[0]

    def by_cupy(product: Any, b: Any, rtol: float, **options: Any) -> Any:
        return linalg.cg(product, b, rtol=rtol, **options)[0]

    def bound(solve: Rung, product: Any) -> Callable[..., Any]:
        return functools.partial(solve, product, on_card, RTOL)

    matrix, on_card = as_matrix(A), to_device(b)
    plan, prepared = tune(matrix, TUNING_SECONDS, progress=False), rival.prepare(matrix)
    trials = time_python({name: bound(by_library, each) for name, each in prepared.items()}, 1, 2, wait=True)
    fastest = min(trials, key=lambda name: trials[name].median_us)

    solves = {
        CUPY: bound(by_cupy, sparse.csr_matrix(A)),
        CUPY + OURS: bound(by_cupy, linalg.LinearOperator(A.shape, plan, dtype=A.dtype)),
    }
    for suffix, product in {THEIRS: prepared[fastest], OURS: plan}.items():
        solves |= {
            name + suffix: bound(rung, product) for name, rung in {**rungs, LIBRARY: by_library}.items()
        }
    facts: dict[str, Row] = {name: {} for name in solves}
    facts[LIBRARY + THEIRS] = {"algorithm": fastest, "version": rival.version()}
    facts[LIBRARY + OURS] = {"plan_bytes": plan.nbytes, "product_us": plan.trials.time_us.min()}
    for name in CUPY, LIBRARY + OURS:
        facts[name]["iterations"] = _iterations(solves[name])

    for name, solve in solves.items():  # which also warms each up
        facts[name]["residual"] = residual = true_residual(A, solve(), b)
        assert residual < 1.01 * RTOL, f"{name} left a residual of {residual:.2g}"
    samplers = {name: functools.partial(loop_us, solve, 1, wait=True) for name, solve in solves.items()}
    for name, timing in interleave(samplers, ROUNDS).items():
        yield {"contender": name, **asdict(timing)} | facts[name]
    (copy,) = against_roof({}, tuple, bytes_moved(plan) + VECTORS_MOVED * b.nbytes, "warm", replay=True)
    steps = facts[LIBRARY + OURS]["iterations"]
    yield {"contender": ROOF} | {key: steps * copy[key] for key in ("median_us", "low_us", "high_us")}


def _iterations(solve: Callable[..., Any]) -> int:
    calls: list[None] = []
    solve(callback=lambda x: calls.append(None))
    return len(calls)


def _subject() -> Iterator[Any]:
    """The code that the record depends on. The tuner's kernels for a small grid stand for the rest."""
    yield from (COPY, SIDES, RTOL, TUNING_SECONDS)
    yield from (iteration.kernel(name, dtypes.float64) for name in iteration.KERNELS)
    yield iteration.THREADS, iteration.SUMMING_THREADS, iteration.SUMMING_BLOCKS_AN_SM
    yield loops.BATCH_ROWS, loops.SHORTEST_BATCH, loops.LONGEST_BATCH, loops.HOST_BOUND_ROWS
    matrix = as_matrix(heat(12, 12, 12)[0], host=True)
    for designs in candidates.ideas(matrix).values():
        yield from (launch.kernel for launch in Builder(matrix).plan(designs[0]).launches)


SOLVING = Experiment("spmv_solver", "spmv_cg", _solving, _subject, "record", takes=("rungs",))


def gain(problem: str, slower: str, faster: str, rows: pd.DataFrame) -> float:
    return time_ratio(rows, slower, faster, ["problem"])[problem]


def targets(solving: Result) -> list[Target]:
    def target(text: str, problem: str, slower: str, faster: str, bar: float) -> Target:
        return Target(f"{text}: {problem}", solving, functools.partial(gain, problem, slower, faster), bar)

    fused, library = "Fused vectors over the loop, with cuSPARSE in both", LIBRARY + OURS
    return [
        target(fused, SMALL, "loop" + THEIRS, "fused" + THEIRS, 2),
        target(fused, LARGE, "loop" + THEIRS, "fused" + THEIRS, 1),
        *(
            target("`kb.spmv.cg` over CuPy's", problem, CUPY, library, bar)
            for problem, bar in {SMALL: 1, LARGE: 4, VARYING: 4}.items()
        ),
        *(
            target("A plan over cuSPARSE, both in `kb.spmv.cg`", problem, LIBRARY + THEIRS, library, 1.1)
            for problem in (LARGE, VARYING)
        ),
    ]
