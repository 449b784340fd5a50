"""Values that break kernels."""

import ml_dtypes
import numpy as np


def every_value(dtype: np.dtype) -> np.ndarray:
    """All 65,536 bit patterns of a 16-bit type, in order."""
    if dtype.itemsize != 2:
        raise ValueError(f"{dtype} has too many values to list: only 16-bit types can be")
    return np.arange(2**16, dtype=np.uint16).view(dtype)


def special_values(dtype: np.dtype) -> np.ndarray:
    """Zeros, infinities, NaN, the ends of the normal range, and round numbers, in both signs."""
    limits = ml_dtypes.finfo(dtype)
    positive = np.array(
        [0, 0.5, 1, 50, limits.eps, limits.smallest_normal, limits.max, np.inf, np.nan], dtype
    )
    return np.concatenate([positive, -positive])


def subnormal_values(dtype: np.dtype) -> np.ndarray:
    """The smallest, the largest and one in each binade between, in both signs."""
    fraction_bits = ml_dtypes.finfo(dtype).nmant
    patterns = [*(1 << bit for bit in range(fraction_bits)), (1 << fraction_bits) - 1]
    positive = np.array(patterns, f"u{dtype.itemsize}").view(dtype)
    return np.concatenate([positive, -positive])


def random_values(dtype: np.dtype, shape: int | tuple[int, ...], seed: int = 0) -> np.ndarray:
    """Normally distributed. Regular data, such as ones or a ramp, lets wrong indexing pass."""
    return np.asarray(2 * np.random.default_rng(seed).standard_normal(shape)).astype(dtype)


def random_patterns(dtype: np.dtype, count: int, seed: int = 0) -> np.ndarray:
    """Random bits, so that every exponent is as likely as every other."""
    return np.frombuffer(np.random.default_rng(seed).bytes(count * dtype.itemsize), dtype).copy()
