"""Rows that break reductions. Each pattern takes a random row and makes one of three variants of it."""

from collections.abc import Callable

import ml_dtypes
import numpy as np

#: (normally distributed rows, the variant, the dtype that they will have) -> rows
Pattern = Callable[[np.ndarray, int, np.dtype], np.ndarray]

VARIANTS = 3


def peaked(rows: np.ndarray, variant: int, dtype: np.dtype) -> np.ndarray:
    """In a long, even row no one element matters, and a softmax of it is all within `atol` of zero."""
    width = rows.shape[-1]
    if variant == 0 and width > 64:
        rows[:, -1] += 32
    elif variant == 1 and width > 64:
        rows[:, np.linspace(0, width - 1, 11, dtype=int)] += 32
    return rows


def huge(rows: np.ndarray, variant: int, dtype: np.dtype) -> np.ndarray:
    """Their exponentials overflow float32 and their squares float16. Their squares' sum fits float32."""
    return rows * (300, 100, 4000)[variant]


def tiny(rows: np.ndarray, variant: int, dtype: np.dtype) -> np.ndarray:
    """Their mean square is near the usual epsilons, or far below."""
    return rows * (1e-3, 1e-2, 1e-5)[variant]


def negative(rows: np.ndarray, variant: int, dtype: np.dtype) -> np.ndarray:
    """For a maximum that starts from zero or is padded with it. Their sums grow, too."""
    return -(1 + np.abs(rows)) * (200, 0.125, 10_001)[variant]


def constant(rows: np.ndarray, variant: int, dtype: np.dtype) -> np.ndarray:
    return np.full_like(rows, (3, 0, -0.5)[variant])


def far(rows: np.ndarray, variant: int, dtype: np.dtype) -> np.ndarray:
    """A spread so small beside the mean that E[x²] - E[x]² cancels."""
    mean = (1000, -1500, 3000)[variant]
    return mean + rows * max(1, abs(mean) * float(ml_dtypes.finfo(dtype).eps) / 8)


def masked(rows: np.ndarray, variant: int, dtype: np.dtype) -> np.ndarray:
    """Whole tiles of -inf come before the first number, as in masked attention."""
    width = rows.shape[-1]
    rows[:, : (width * 3 // 4, width - 1, width // 2)[variant]] = -np.inf
    return rows


def filled(pattern: Pattern, noise: np.ndarray, axis: int, dtype: np.dtype, first: int = 0) -> np.ndarray:
    """An array whose rows along `axis` take the variants in turn, from `first` on."""
    turned = np.moveaxis(noise, axis, -1)
    rows = turned.reshape(-1, turned.shape[-1]).copy()
    for row in range(VARIANTS):
        rows[row::VARIANTS] = pattern(rows[row::VARIANTS], (first + row) % VARIANTS, dtype)
    return np.moveaxis(rows.reshape(turned.shape), -1, axis).astype(dtype, order="C")
