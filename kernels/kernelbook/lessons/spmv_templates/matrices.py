"""The large matrices that the SpMV chapters measure on.

Making one takes longer than racing on it, so they are made side by side, and before any clock starts.
"""

import functools
import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from kernelbook.measure.inputs import fitting
from kernelbook.spmv.matrix.families import generate

NONZEROS = 16_000_000
_BYTES_FOR_A_RACE = 300  # for each non-zero: every plan of a race is alive at once


def raced_size() -> int:
    """`NONZEROS`, or less on a small card."""
    return fitting(NONZEROS, _BYTES_FOR_A_RACE)


def large(families: Iterable[str]) -> dict[str, Any]:
    """SciPy matrices in float64. They are kept for the next experiment, so do not change them."""
    names, size = list(families), raced_size()
    return dict(zip(names, side_by_side(lambda family: _kept(family, size), names), strict=True))


def side_by_side(function: Callable[[Any], Any], items: Iterable[Any]) -> list[Any]:
    """`map` on every core, for work that releases the GIL, as NumPy, SciPy and NVRTC do."""
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        return list(pool.map(function, items))


@functools.cache
def _kept(family: str, nonzeros: int) -> Any:
    return generate(family, nonzeros, np.float64)
