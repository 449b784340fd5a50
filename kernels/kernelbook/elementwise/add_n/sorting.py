"""Checks and sorts the row numbers of a `kb.Rows`, so that the sum can find a row by binary search."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from kernelbook.elementwise.gpu import geometry
from kernelbook.runtime.arrays import dtypes
from kernelbook.runtime.arrays.operands import require_aligned, require_together
from kernelbook.runtime.arrays.transfer import as_cupy
from kernelbook.runtime.arrays.views import CUPY, HOST, NUMPY, TORCH, View, view
from kernelbook.runtime.launch.kernel import instance

_SOURCE = Path(__file__).with_name("sort.cu")
_MOST_COUNTED = 2**16  # rows for `sort.cu`, whose time grows faster than a radix sort's


def sort_rows(index: Any, values: Any, height: int) -> Any:
    """The lookup: a 2 x n int64 array of the row numbers in order, and of where each one is in `values`."""
    given = view(index, "index")
    _require_matching(given, view(values, "values"))
    if not 0 <= height < 2**63:
        raise ValueError(f"height is {height}: pass the number of rows of the result")
    short = given.device != HOST and 0 < given.size <= _MOST_COUNTED
    if given.library is TORCH:
        import torch

        if short:
            return _sorted_by_counting(
                index, lambda shape: index.new_empty(shape, dtype=torch.int64), given, height
            )
        return _in_range(torch.stack(index.long().sort(stable=True)), height)
    if given.library is NUMPY:
        return _in_range(_sorted(np, np.asarray(index)), height)
    import cupy

    with cupy.cuda.Device(given.device):
        if given.library is not CUPY:  # CuPy sorts it, on a stream of its own
            cupy.cuda.runtime.streamSynchronize(given.stream())
        if short:
            return _sorted_by_counting(
                as_cupy(index), lambda shape: cupy.empty(shape, np.int64), given, height
            )
        return _in_range(_sorted(cupy, as_cupy(index)), height)


def _require_matching(index: View, values: View) -> None:
    dtypes.require(index.dtype, (dtypes.int32, dtypes.int64), "index")
    if len(index.shape) != 1:
        raise ValueError(f"index has shape {index.shape}: flatten it, and values to match")
    if values.shape[:1] != index.shape:
        raise ValueError(f"values has shape {values.shape}: it needs a row for each of {index.size} indices")
    require_together(index, "index", values, "values")
    require_aligned(index, "index")


def _sorted_by_counting(index: Any, empty: Callable[[tuple[int, int]], Any], given: View, height: int) -> Any:
    count, launch = given.size, (geometry.blocks(32 * given.size), geometry.THREADS)
    chunks, lookup, ends = empty((2, count)), empty((2, count)), empty((2, 2))
    sort = instance(_SOURCE, "sort_chunks", given.dtype)
    sort(*launch, (index, given.strides[0] // given.dtype.itemsize, count, chunks))
    instance(_SOURCE, "merge_chunks")(*launch, (chunks, count, lookup, ends))
    return _in_range(lookup, height, ends)


def _sorted(library: Any, index: Any) -> Any:
    order = index.argsort(kind="stable")
    return library.stack([index[order].astype(np.int64), order])


def _in_range(lookup: Any, height: int, ends: Any = None) -> Any:
    # Reading the ends also waits for the sort, so any stream may use the result.
    for row, position in (lookup[:, :: max(lookup.shape[1] - 1, 1)].T if ends is None else ends).tolist():
        if not 0 <= row < height:
            raise ValueError(f"index[{position}] is {row}: it must be at least 0 and below height, {height}")
    return lookup
