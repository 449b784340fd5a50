"""The ties between neighbouring floats. They decide how exact a function must be to round correctly."""

import numpy as np

from kernelbook.checks.compare import round_once


def rounding_interval(exact: np.ndarray, dtype: np.dtype) -> tuple[np.ndarray, np.ndarray]:
    """The ties below and above each finite float64: whatever lies between them rounds as it does."""
    rounded = round_once(exact, dtype)
    below, above = (
        (rounded.astype(np.float64) + np.nextafter(rounded, dtype.type(way)).astype(np.float64)) / 2
        for way in (-np.inf, np.inf)
    )
    return below, above


def tie_margin(exact: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """The least relative error that could change how each finite, nonzero float64 rounds."""
    below, above = rounding_interval(exact, dtype)
    return np.minimum(exact - below, above - exact) / np.abs(exact)
