"""Casts and sums of a matrix's values, with the same bits from NumPy as from CuPy.

CuPy flushes float32 subnormals to zero in every cast, sum and comparison. So those go through their bits
here, and all arithmetic is on integers or float64.
"""

import numpy as np

from kernelbook.runtime.arrays.dtypes import bfloat16, bits, float32, float64
from kernelbook.spmv import ragged
from kernelbook.spmv.ragged import Array

_SIGN, _EXPONENT, _FRACTION = np.uint32(0x80000000), np.uint32(0x7F800000), np.uint32(0x007FFFFF)
_SUBNORMAL_STEP = 2.0**-149  # the smallest float32, of which every subnormal is a multiple


def converted(values: Array, dtype: np.dtype) -> Array:
    """A copy in float32 or float64. Raises ValueError if any value would overflow or vanish."""
    if values.dtype == bfloat16:  # the top half of a float32
        values = (bits(values).astype(np.uint32) << np.uint32(16)).view(float32)
    if values.dtype == float32 and dtype == float64:
        return _widened(values)
    if values.dtype.kind == "f" and values.dtype.itemsize > dtype.itemsize:
        return _narrowed(values, dtype)
    return values.astype(dtype)


def summed(values: Array, firsts: Array, dtype: np.dtype) -> Array:
    """The sum of each run of values, converted only afterwards. `firsts` is True where a run starts."""
    xp = ragged.module(firsts)
    runs = xp.cumsum(firsts, dtype=np.int32) - 1
    ranks = xp.arange(runs.size, dtype=np.int32) - xp.flatnonzero(firsts).astype(np.int32)[runs]
    if values.dtype.kind in "iu" and values.dtype.itemsize == 8:
        # They may not fit a float64, nor their sum an int64. The sums of their halves are exact.
        high, low = (
            _pairwise_sums(half.astype(np.int64), ranks) for half in (values >> 32, values & 0xFFFFFFFF)
        )
        high += low >> 32
        return converted(high.astype(float64) * 2.0**32 + (low & 0xFFFFFFFF).astype(float64), dtype)
    wide = values.copy() if values.dtype.itemsize > 8 else converted(values, float64)
    never_finite = runs[~xp.isfinite(wide)]
    sums = _pairwise_sums(wide, ranks)
    overflowed = ~xp.isfinite(sums)
    overflowed[never_finite] = False
    if ragged.some(overflowed):
        raise ValueError(
            f"A's repeated entries overflow {sums.dtype} when summed, in {ragged.total(overflowed):,} of its "
            f"{sums.size:,} non-zeros: scale A"
        )
    return converted(sums, dtype)


def _pairwise_sums(terms: Array, ranks: Array) -> Array:
    """Each run's sum, added pairwise in a fixed order. `ranks` is each term's position in its run.

    It overwrites `terms`. Atomic adds would come in a new order each time, and so give other bits.
    """
    xp = ragged.module(ranks)
    waiting, gap = xp.flatnonzero(ranks != 0), 1
    while waiting.size:
        due = (ranks[waiting] & gap) != 0
        added, waiting = waiting[due], waiting[~due]
        with np.errstate(over="ignore", invalid="ignore"):
            terms[added - gap] += terms[added]
        gap *= 2
    return terms[ranks == 0]


def _widened(values: Array) -> Array:
    """float32 to float64, with the subnormals rebuilt from their bits."""
    with np.errstate(invalid="ignore"):  # a signalling NaN
        wide = values.astype(float64)
    tiny = ragged.module(values).flatnonzero((bits(values) & _EXPONENT) == 0)
    words = bits(values)[tiny]
    sizes = (words & _FRACTION).astype(float64) * _SUBNORMAL_STEP
    bits(wide)[tiny] = bits(sizes) | ((words & _SIGN).astype(np.uint64) << np.uint64(32))
    return wide


def _narrowed(values: Array, dtype: np.dtype) -> Array:
    """Rounds to a narrower float, keeps subnormals, and refuses what would overflow or vanish."""
    xp = ragged.module(values)
    with np.errstate(over="ignore", under="ignore", invalid="ignore"):
        narrow = values.astype(dtype)
    zeroed = xp.flatnonzero((narrow == 0) & (values != 0))  # in CuPy, every subnormal as well
    if dtype == float32:
        steps = xp.rint(abs(values[zeroed]) / _SUBNORMAL_STEP).astype(np.uint32)
        bits(narrow)[zeroed] = steps | ((values[zeroed] < 0).astype(np.uint32) << np.uint32(31))
        zeroed = zeroed[steps == 0]
    overflowed = xp.flatnonzero(xp.isfinite(values) & ~xp.isfinite(narrow))
    if overflowed.size or zeroed.size:
        losses = (
            f"{lost.size:,} would become {fate}, such as {ragged.on_host(values[lost[:1]])[0]!s}"
            for lost, fate in ((overflowed, "infinite"), (zeroed, "0"))
            if lost.size
        )
        wider = "pass dtype='float64', " if dtype == float32 else ""
        raise ValueError(
            f"in {dtype}, of A's {values.size:,} values {', and '.join(losses)}: "
            f"{wider}scale A, or convert it yourself if that loss is acceptable"
        )
    return narrow
