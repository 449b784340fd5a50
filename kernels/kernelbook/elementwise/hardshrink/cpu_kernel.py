"""Hardshrink's Numba kernel for the CPU. It compares bit patterns, since Numba has no 16-bit floats."""

from typing import Any

import numba
import numpy as np

from kernelbook.elementwise.cpu import native_jobs, numba_cache


@numba.njit(inline="always")
def _shrink(x: Any, out: Any, largest_zeroed: Any) -> None:
    signed = x.dtype.type
    for i in range(np.uint64(x.size)):
        out[i] = x[i] if signed(x[i] & np.iinfo(x.dtype).max) > signed(largest_zeroed) else signed(0)


@numba.njit
def _shrink_share(job: int, signed: Any) -> None:
    native_jobs.use_widest_vectors()
    x, out = native_jobs.share(job, signed)
    if x.ctypes.data == out.ctypes.data:  # LLVM vectorises for arrays that are apart, or known to be one
        _shrink(out, out, native_jobs.option(job, 1))
    else:
        _shrink(x, out, native_jobs.option(job, 1))


@numba_cache.cached(native_jobs)
@numba.njit(nogil=True)
def shrink(job: int) -> None:
    """Its options are the size of an element, and the bits of the largest magnitude that becomes zero."""
    if native_jobs.option(job, 0) == 2:
        _shrink_share(job, np.int16)
    elif native_jobs.option(job, 0) == 4:
        _shrink_share(job, np.int32)
    else:
        _shrink_share(job, np.int64)
