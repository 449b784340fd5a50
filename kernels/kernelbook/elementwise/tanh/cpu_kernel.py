"""Tanh on the CPU: a table for the 16-bit types, and vectorised float64 arithmetic for float32."""

import math
from typing import Any

import numba
import numpy as np

from kernelbook.elementwise.cpu import native_jobs, numba_cache

_LIMIT = 10.0  # from 9.011 on, the answer is 1
_LN2_HIGH, _LN2_LOW = 6.93147180369123816490e-01, 1.90821492927058770002e-10
_ROUNDER = 1.5 * 2**52 + 1023  # adding it leaves a biased exponent in the low bits
_TAYLOR = tuple(1 / math.factorial(power) for power in range(13, 1, -1))
_STEP = 256


@numba_cache.cached(native_jobs)
@numba.njit(nogil=True)
def look_up(job: int) -> None:
    """Its option is the address of the table."""
    table = numba.carray(native_jobs.pointer(native_jobs.option(job, 0)), 2**16, np.uint16)
    x, out = native_jobs.share(job, np.uint16)
    for i in range(np.uint64(x.size)):
        out[i] = table[x[i]]


@numba_cache.cached(native_jobs)
@numba.njit(nogil=True)
def tanh32(job: int) -> None:
    x, out = native_jobs.share(job, np.float32)
    _tanh32(x, out)


@numba.njit(error_model="numpy", fastmath={"contract"})
def _tanh32(x: Any, out: Any) -> None:
    """t / (t + 2) with t = expm1(2|x|). For every float32 it rounds as float64's tanh does."""
    native_jobs.use_widest_vectors()
    grown = np.empty(_STEP)  # a second loop lets the divisions overlap, and `out` be `x`
    for first in range(0, x.size, _STEP):
        part, result = x[first : first + _STEP], out[first : first + _STEP]
        for i in range(np.uint64(part.size)):
            size = abs(np.float64(part[i]))
            twice = 2 * (_LIMIT if size > _LIMIT else size)
            shifted = twice * (1 / math.log(2)) + _ROUNDER
            power, scale = (
                shifted - _ROUNDER,
                np.int64(np.float64(shifted).view(np.int64) << 52).view(np.float64),
            )
            rest = twice - power * _LN2_HIGH - power * _LN2_LOW
            series = _TAYLOR[0]
            for k in range(1, len(_TAYLOR)):
                series = series * rest + _TAYLOR[k]
            grown[i] = math.copysign(scale * (rest + rest * rest * series) + (scale - 1), part[i])
        for i in range(np.uint64(part.size)):
            quotient = grown[i] / (abs(grown[i]) + 2)
            result[i] = quotient if quotient == quotient else np.nan
