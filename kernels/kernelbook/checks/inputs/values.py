"""Test values of each dtype: random ones, special ones such as NaN, subnormals, and every bit pattern."""

import ml_dtypes
import numpy as np

from kernelbook.checks.compare import is_integer

#: Ordinary integers are no larger than this, so that every integer type holds them.
ORDINARY_INTEGER_LIMIT = 100


def every_value(dtype: np.dtype) -> np.ndarray:
    """Every bit pattern of an 8-bit or 16-bit type, in order."""
    if dtype.itemsize > 2:
        raise ValueError(f"{dtype} has too many values to list: only 8-bit and 16-bit types can be")
    return np.arange(256**dtype.itemsize, dtype=f"u{dtype.itemsize}").view(dtype)


def special_values(dtype: np.dtype) -> np.ndarray:
    """Zeros, infinities, NaN, the ends of the normal range, and round numbers, in both signs.

    For an integer type: each power of two and the number below it, which includes both ends of the range.
    """
    if is_integer(dtype):
        powers = np.uint64(1) << np.arange(8 * dtype.itemsize, dtype=np.uint64)
        return np.concatenate([powers - 1, powers, -powers]).astype(dtype)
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


def from_normal(noise: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """Ordinary values of any dtype from standard normal ones. Integers are spread out first, to differ."""
    if is_integer(dtype):
        noise = np.clip(np.rint(30 * noise), -ORDINARY_INTEGER_LIMIT, ORDINARY_INTEGER_LIMIT)
        noise = np.abs(noise) if dtype.kind == "u" else noise
    return np.asarray(noise).astype(dtype)


def random_patterns(dtype: np.dtype, count: int, seed: int = 0) -> np.ndarray:
    """Random bits, so that every exponent is as likely as every other."""
    return np.frombuffer(np.random.default_rng(seed).bytes(count * dtype.itemsize), dtype).copy()
