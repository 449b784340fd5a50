"""Exact comparison of arrays: correct rounding, distances in ULP, and equality that NaN cannot fool."""

import numpy as np

from kernelbook.runtime.arrays.dtypes import bits

#: The distance between a number and a NaN, or between an infinity and anything else.
FAR = np.iinfo(np.uint64).max


def is_integer(dtype: np.dtype) -> bool:
    """Whether it is an integer type, or bool."""
    return dtype.kind in "iub"


def round_once(values: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """Round to nearest, ties to even, in one step. Two steps, by way of float32, sometimes differ."""
    values = np.asarray(values)
    with np.errstate(all="ignore"):
        if is_integer(dtype):
            return np.asarray(values if is_integer(values.dtype) else np.rint(values)).astype(dtype)
        if issubclass(dtype.type, np.floating) or values.dtype.itemsize <= 4:
            return values.astype(dtype)
        # Rounding to odd keeps a trace of whatever was cut off, which makes the second rounding exact.
        near = values.astype(np.float32)
        cut = np.isfinite(values) & (near != values)
        toward_zero = bits(near) - (cut & (np.abs(near) > np.abs(values)))
        return np.asarray(toward_zero | cut, np.uint32).view(np.float32).astype(dtype)


def ulp_distance(actual: np.ndarray, expected: np.ndarray) -> np.ndarray:
    """How many steps of the dtype lie between two arrays. Any NaN equals any other; -0.0 is 1 from +0.0."""
    if actual.dtype != expected.dtype or actual.shape != expected.shape:
        raise ValueError(
            f"cannot compare {actual.dtype} {actual.shape} with {expected.dtype} {expected.shape}"
        )
    a, b = _rank(actual), _rank(expected)
    steps = np.asarray(np.maximum(a, b) - np.minimum(a, b), np.uint64)
    with np.errstate(invalid="ignore"):
        steps[(steps > 0) & ~(np.isfinite(actual) & np.isfinite(expected))] = FAR
        steps[np.isnan(actual) & np.isnan(expected)] = 0
    return steps


def same_bits(actual: np.ndarray, expected: np.ndarray) -> bool:
    """Equal in dtype, shape and every bit, NaN payloads included."""
    return actual.dtype == expected.dtype and np.array_equal(bits(actual), bits(expected))


def format_value(value: np.generic) -> str:
    """A number as text. A float comes with its bits, since two different floats can print alike."""
    if is_integer(value.dtype):
        return str(value)
    return f"{float(value):.9g} (0x{int(bits(value)):0{2 * value.itemsize}x})"


def _rank(values: np.ndarray) -> np.ndarray:
    """Unsigned integers that sort as the values do, with neighbouring values 1 apart."""
    patterns = bits(values)
    sign = patterns.dtype.type(1 << (8 * values.itemsize - 1))
    if is_integer(values.dtype):
        return patterns ^ sign if values.dtype.kind == "i" else patterns
    return np.where(patterns & sign, ~patterns, patterns | sign)
