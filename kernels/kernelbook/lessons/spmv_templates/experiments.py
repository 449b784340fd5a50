"""The experiments of the chapter on templates, which it runs live on a GPU or shows from their records."""

import functools
from collections.abc import Callable, Iterator, Mapping

import numpy as np
import pandas as pd

from kernelbook.lessons.kit.experiment import Experiment, Result
from kernelbook.lessons.kit.inspection import bound
from kernelbook.lessons.kit.targets import Target
from kernelbook.lessons.spmv_templates import racing
from kernelbook.lessons.spmv_templates.matrices import NONZEROS, large, raced_size
from kernelbook.measure.roof import COPY
from kernelbook.measure.timer import Row
from kernelbook.spmv.matrix.families import FAMILIES, generate
from kernelbook.spmv.matrix.sources import VALUE_TYPES, as_matrix
from kernelbook.spmv.race.benchmark import geometric_mean, race
from kernelbook.spmv.templates import UPSTREAM

SWEEP = tuple(NONZEROS // 4**step for step in range(5, -1, -1))
_IDEAS_ON, _SWEPT_ON = ("stencil_5", "circuit", "wide_lp"), "geometric"
_SWEPT = racing.with_defaults(["warp_slices", "warp_per_row", "shared_block_slices", "equal_nonzeros"])
_ALL_TEN = racing.with_defaults(UPSTREAM)


def _ideas(rungs: Mapping[str, Callable[..., None]]) -> Iterator[Row]:
    for family, A in large(_IDEAS_ON).items():
        matrix = as_matrix(A, np.float32)
        contenders = {name: functools.partial(bound, run, matrix) for name, run in rungs.items()}
        yield from race(matrix, contenders, family=family)


def _sizes() -> Iterator[Row]:
    for size in SWEEP:
        if size <= raced_size():
            yield from racing.race_designs(_SWEPT, as_matrix(generate(_SWEPT_ON, size)), _SWEPT_ON)


IDEAS = Experiment(
    "spmv_templates", "spmv_ideas", _ideas, lambda: [COPY, NONZEROS, _IDEAS_ON], takes=("rungs",)
)
SIZES = Experiment(
    "spmv_templates", "spmv_sizes", _sizes, lambda: racing.subject(_SWEPT, [_SWEPT_ON], SWEEP), runs="record"
)
TEMPLATES_BY_FAMILY = Experiment(
    "spmv_templates",
    "spmv_templates",
    lambda: racing.on_every_family(_ALL_TEN, VALUE_TYPES),
    lambda: racing.subject(_ALL_TEN, FAMILIES, NONZEROS),
    runs="record",
)


def targets(by_family: Result) -> list[Target]:
    def choosing(rows: pd.DataFrame) -> float:
        table = racing.speedups(rows).loc[list(UPSTREAM)]
        return geometric_mean(table.max()) / table.apply(geometric_mean, axis=1).max()

    def over_rival(dtype: str) -> Callable[[pd.DataFrame], float]:
        return lambda rows: geometric_mean(racing.speedups(rows, dtype).loc[list(UPSTREAM)].max())

    return [
        Target("The best template for each family, over the best one for all", by_family, choosing, 1.1),
        Target("The best for each family over cuSPARSE, fp32", by_family, over_rival("float32"), 1.5),
        Target("The best for each family over cuSPARSE, fp64", by_family, over_rival("float64"), 1.5),
    ]
