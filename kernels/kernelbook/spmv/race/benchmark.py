"""Benchmarks products on one matrix: checks each, then times them beside cuSPARSE and a plain copy."""

import functools
import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from kernelbook.measure.roof import against_roof
from kernelbook.measure.timer import Contender, Row
from kernelbook.runtime import gpu
from kernelbook.spmv import ragged
from kernelbook.spmv.matrix.csr import Matrix, bytes_moved
from kernelbook.spmv.race import rival
from kernelbook.spmv.reference import Reference


def entrant(multiply: Callable[[Any, Any], Any]) -> Contender:
    """Wraps a plan, or anything else that is called with x and y, as a contender for the timer."""
    return lambda x, y: functools.partial(multiply, x, y)


def race(matrix: Matrix, contenders: Mapping[str, Contender], **labels: Any) -> list[Row]:
    """A row of timings for each contender, for each of cuSPARSE's algorithms, and for the roof.

    Products run back to back with a warm cache, as in a solver. `fits_l2` says if all of CSR fits in L2.
    A time is that of a replayed graph, with every launch of a product, clearing y among them. The roof copies
    as many bytes as CSR must move, so a smaller format can pass it.
    """
    everyone = dict(contenders) | {name: entrant(each) for name, each in rival.prepare(matrix).items()}
    reference = Reference(matrix)
    for name, bind in everyone.items():
        theirs = name not in contenders
        junk = 1e30 if theirs else math.nan  # cuSPARSE may scale the old y by zero, and it adds atomically
        reference.check(lambda x, y, bind=bind: bind(x, y)(), name, junk, flushes=theirs)  # type: ignore[misc]
    y, traffic = ragged.module(matrix.values).empty(matrix.shape[0], matrix.dtype), bytes_moved(matrix)
    labels |= {
        "dtype": matrix.dtype.name,
        "nonzeros": matrix.nonzeros,
        "fits_l2": traffic < gpu.card().l2_bytes,
    }
    return against_roof(everyone, lambda: (reference.x, y), traffic, "warm", replay=True, **labels)


def with_best_rival(
    rows: pd.DataFrame, by: tuple[str, ...] = ("family", "dtype", "nonzeros")
) -> pd.DataFrame:
    """The rows with only the fastest cuSPARSE of each race, and a `speedup` over it."""
    theirs = rows.contender.str.startswith(rival.PREFIX)
    best = rows.loc[rows[theirs].groupby(list(by)).median_us.idxmin()].assign(contender=rival.PREFIX)
    kept = pd.concat([rows[~theirs], best]).sort_index()
    times = kept.join(best.set_index(list(by)).median_us.rename("rival_us"), on=list(by))
    return kept.assign(speedup=times.rival_us / times.median_us)


def geometric_mean(values: pd.Series) -> float:
    return float(np.exp(np.log(values).mean()))
