"""A X for several columns: how the rows of CSR are shared out, and the launches of `columns.cu`."""

import functools
import math
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from kernelbook.runtime.arrays.views import View, view
from kernelbook.runtime.launch.kernel import instance
from kernelbook.runtime.launch.launch_spec import LaunchSpec, Pointer, scalar_arguments
from kernelbook.runtime.launch.lifetimes import KeepAlive
from kernelbook.spmv import ragged
from kernelbook.spmv.layouts import WARP
from kernelbook.spmv.matrix.csr import Matrix
from kernelbook.spmv.ragged import Array, ceil_div

_THREADS, _PACK_BYTES, _PACKED_ROWS = 256, 16, 16
_WARPS = _THREADS // WARP
_LANE_ENTRIES = 8  # of the mean row, for each lane that shares it
_LONGEST = 32  # entries for each of those lanes, before a row gets warps of its own
_PIECE = 512

kernel = functools.partial(instance, Path(__file__).with_suffix(".cu"))


class _Work(NamedTuple):
    """That of one launch: the kernel's `Rows` and `Pieces`."""

    csr: tuple[View, ...]
    rows: int
    longest: int
    pieces: tuple[View, ...]


class Columns:
    """A short row gets a few lanes, and a long one a warp for each piece.

    The sums of a row's pieces are the rows of a dense array. A second launch adds them up, as the product
    of that array with a matrix of ones.
    """

    def __init__(self, matrix: Matrix) -> None:
        xp, statistics = ragged.module(matrix.starts), matrix.statistics
        self._along = min(int(math.log2(max(statistics.mean / _LANE_ENTRIES, 1))), 4)
        longest, piece = _LONGEST << self._along, max(_PIECE, math.isqrt(statistics.longest))
        long = xp.flatnonzero(matrix.lengths > longest).astype(np.int32)
        pieces, self._partial_rows, adding = _cut(matrix.starts, long, piece)
        self._works = [
            _Work(_views(matrix.starts, matrix.columns, matrix.values), matrix.shape[0], longest, pieces)
        ]
        if self._partial_rows:
            each, ones = (
                xp.arange(self._partial_rows, dtype=np.int32),
                xp.ones(self._partial_rows, matrix.dtype),
            )
            self._works.append(_Work(_views(each, each, ones), 0, 0, adding))
        self.views = [each for work in self._works for each in (*work.csr, *work.pieces)]
        self.keeper = KeepAlive(self.views)

    def steps(self, x: View, y: View, alpha: float, beta: float) -> tuple[list[LaunchSpec], View | None]:
        """Over x, y and the scratch array that they may need. It holds the partial sums, then X packed."""
        (height, width), size = x.shape, x.dtype.itemsize
        packs = ceil_div(width * size, _PACK_BYTES)
        row_bytes, copied = packs * _PACK_BYTES, 0 if _is_packed(x) else height
        scratch_rows = self._partial_rows + copied
        scratch = y.empty((scratch_rows, row_bytes // size)) if scratch_rows else None
        partial = [Pointer(2) if scratch else 0, row_bytes, size, 1]
        source, steps = _dense(0, x), []
        if copied:
            source = [Pointer(2, self._partial_rows * row_bytes), row_bytes, size, 1]
            blocks = ceil_div(ceil_div(height, _PACKED_ROWS) * ceil_div(packs, 2), _WARPS)
            sizes = {"height": np.int32(height), "width": np.int32(width)}
            steps.append(
                LaunchSpec(
                    kernel("pack", x.dtype), blocks, _THREADS, {"from": _dense(0, x), "to": source} | sizes
                )
            )
        across = min((packs - 1).bit_length(), 5)
        along, scalars = min(self._along, 5 - across), scalar_arguments(x.dtype, alpha, beta)
        for work, factors in zip(self._works, (source, partial), strict=False):
            arguments = {
                "a": [*(each.pointer for each in work.csr), work.rows, work.longest],
                "pieces": [*(each.pointer for each in work.pieces), work.pieces[0].size],
                "x": factors,
                "y": _dense(1, y),
                "partial": partial,
                "width": np.int32(width),
                "across": np.int32(across),
                "along": np.int32(along),
                "alpha": scalars[0],
                "beta": scalars[1],
            }
            blocks = ceil_div(work.pieces[0].size, _WARPS) + ceil_div(work.rows << (across + along), _THREADS)
            steps.append(LaunchSpec(kernel("multiply_columns", x.dtype), blocks, _THREADS, arguments))
        return steps, scratch


def _cut(starts: Array, rows: Array, piece: int) -> tuple[tuple[View, ...], int, tuple[View, ...]]:
    """The pieces of these rows, how many of them leave partial sums, and the pieces that add those up."""
    if not rows.size:
        return _views(rows, rows, rows), 0, ()
    xp, firsts, ends = ragged.module(rows), starts[rows], starts[rows + 1]
    counts = ceil_div(ends - firsts, piece)
    owner, begins = ragged.owners(counts), ragged.steps(firsts, piece, counts)
    split = counts > 1
    targets = xp.where(split[owner], -xp.cumsum(split[owner], dtype=np.int32), rows[owner])
    sums = ragged.offsets(counts * split)
    pieces = _views(begins, xp.minimum(begins + piece, ends[owner]), targets)
    return pieces, int(sums[-1]), _views(sums[:-1][split], sums[1:][split], rows[split])


def _views(*arrays: Array) -> tuple[View, ...]:
    return tuple(map(view, arrays))


def _is_packed(dense: View) -> bool:
    size = dense.dtype.itemsize
    places = dense.pointer, dense.strides[0], dense.shape[1] * size
    return dense.strides[1] == size and not any(place % _PACK_BYTES for place in places)


def _dense(array: int, described: View) -> list[Any]:
    return [Pointer(array), *described.strides, int(_is_packed(described))]
