"""What the order of addition and the width of the running total do to a 16-bit sum."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from kernelbook.checks.compare import round_once, ulp_distance
from kernelbook.runtime.arrays.dtypes import bfloat16, float16

COUNTS = tuple(2**power for power in range(1, 11))
ELEMENTS = 2048

Methods = Mapping[str, Callable[[Sequence[np.ndarray]], np.ndarray]]


def errors(methods: Methods) -> pd.DataFrame:
    """Sums of values from 0 to 1, against the exact sum rounded once, and against the inputs shuffled."""
    return pd.DataFrame(_errors(methods))


def worst(rows: pd.DataFrame) -> pd.DataFrame:
    table = rows.pivot_table("worst_ulp", "method", "dtype", aggfunc="max", sort=False)
    return table.add_suffix(", worst error in ULP").reset_index()


def _errors(methods: Methods) -> Iterator[dict[str, Any]]:
    random = np.random.default_rng(0)
    draws = random.random((COUNTS[-1], ELEMENTS))
    for dtype in float16, bfloat16:
        for count in COUNTS:
            stack = draws[:count].astype(dtype)
            exact, xs = round_once(stack.sum(axis=0, dtype=np.float64), dtype), list(stack)
            shuffled = list(random.permuted(stack, axis=0))
            for name, method in methods.items():
                total = method(xs)
                yield {
                    "dtype": dtype.name,
                    "inputs": count,
                    "method": name,
                    "mean_ulp": ulp_distance(total, exact).mean(),
                    "worst_ulp": int(ulp_distance(total, exact).max()),
                    "changed_by_order": (total != method(shuffled)).mean(),
                }
