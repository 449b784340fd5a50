"""SpMM, the product of a sparse matrix and a dense X: dividing the rows among warps, and the launches.

It reads the plan's CSR, whatever the template. It also serves a float64 vector on a float32 plan, for which
the templates have no kernels.
"""

import math
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from kernelbook.runtime.arrays.views import View, view
from kernelbook.runtime.launch.kernel import Kernel, instance
from kernelbook.runtime.launch.launch_spec import LaunchSpec, Pointer, scalar_arguments
from kernelbook.runtime.launch.lifetimes import KeepAlive
from kernelbook.spmv import ragged
from kernelbook.spmv.layouts import WARP
from kernelbook.spmv.matrix.csr import Matrix
from kernelbook.spmv.ragged import Array, ceil_div

_SOURCE, _MIXED_SOURCE = Path(__file__).with_suffix(".cu"), Path(__file__).with_name("spmm_mixed.cu")
_THREADS, _PACK_BYTES = 256, 16
_WARPS = _THREADS // WARP
_LOG2_WARP = 5
_ROWS_PACKED_BY_A_WARP = 16
#: Lanes share a row's entries, in a power of two that leaves each about this many of an average row.
_ENTRIES_A_LANE = 8
#: A row that would give each of those lanes more entries than this is cut into pieces, with a warp for each.
_MOST_ENTRIES_A_LANE = 32
_SHORTEST_PIECE = 512  # entries
#: The positions of a call's arrays, for `Pointer`.
_X, _Y, _SCRATCH = range(3)


def kernel(name: str, dtype: np.dtype, mixed: bool = False) -> Kernel:
    """A kernel of `spmm.cu` for X of that dtype. With `mixed`, X is float64 and the matrix float32."""
    return instance(_MIXED_SOURCE if mixed else _SOURCE, name, dtype)


class _SparseOperand(NamedTuple):
    """The sparse operand of one launch of `multiply_columns`: its structs `Rows` and `Pieces`."""

    csr: tuple[View, ...]  # row starts, columns and values
    rows: int
    longest_row: int  # a longer one is left to its pieces
    pieces: tuple[View, ...]  # starts, ends and target rows


class SpMM:
    """The division of one matrix's rows: a short row gets a few lanes, and a long one a warp for each piece.

    The sums of a long row's pieces are written to the rows of a scratch array. A second launch adds them up,
    as the product of a sparse matrix of ones with that array.

    Attributes:
        views: Every array of the plan's that the launches read.
    """

    def __init__(self, matrix: Matrix) -> None:
        xp, statistics = ragged.module(matrix.starts), matrix.statistics
        self._dtype = matrix.dtype
        self._log2_lanes = min(int(math.log2(max(statistics.mean / _ENTRIES_A_LANE, 1))), _LOG2_WARP - 1)
        longest_row = _MOST_ENTRIES_A_LANE << self._log2_lanes
        long_rows = xp.flatnonzero(matrix.lengths > longest_row).astype(np.int32)
        piece = max(_SHORTEST_PIECE, math.isqrt(statistics.longest))
        pieces, self._partial_sums, summing_pieces = _cut_rows(matrix.starts, long_rows, piece)
        csr = _views(matrix.starts, matrix.columns, matrix.values)
        self._passes = [_SparseOperand(csr, matrix.shape[0], longest_row, pieces)]
        if self._partial_sums:
            indices = xp.arange(self._partial_sums, dtype=np.int32)
            ones = _views(indices, indices, xp.ones(self._partial_sums, matrix.dtype))
            self._passes.append(_SparseOperand(ones, rows=0, longest_row=0, pieces=summing_pieces))
        self.views = [array for each in self._passes for array in (*each.csr, *each.pieces)]
        self.keep_alive = KeepAlive(self.views)

    def specs(self, x: View, y: View, alpha: float, beta: float) -> tuple[list[LaunchSpec], View | None]:
        """The launches over x, y and a scratch array, and that array, or None if they need none.

        The scratch array holds the partial sums, and then a copy of X if its rows are not aligned packs.
        """
        x, y = _as_columns(x), _as_columns(y)
        (height, width), itemsize = x.shape, x.dtype.itemsize
        packs = ceil_div(width * itemsize, _PACK_BYTES)
        row_bytes, copied_rows = packs * _PACK_BYTES, 0 if _is_packed(x) else height
        scratch_rows = self._partial_sums + copied_rows
        scratch = y.empty((scratch_rows, row_bytes // itemsize)) if scratch_rows else None
        partial_sums = [Pointer(_SCRATCH) if scratch else 0, row_bytes, itemsize, 1]
        packed_x, specs = _dense_struct(_X, x), []
        if copied_rows:
            packed_x = [Pointer(_SCRATCH, self._partial_sums * row_bytes), row_bytes, itemsize, 1]
            blocks = ceil_div(ceil_div(height, _ROWS_PACKED_BY_A_WARP) * ceil_div(packs, 2), _WARPS)
            sizes = {"height": np.int32(height), "width": np.int32(width)}
            copying = {"from": _dense_struct(_X, x), "to": packed_x} | sizes
            specs.append(LaunchSpec(kernel("pack", x.dtype), blocks, _THREADS, copying))
        across = min((packs - 1).bit_length(), _LOG2_WARP)
        along = min(self._log2_lanes, _LOG2_WARP - across)
        multiply = kernel("multiply_columns", x.dtype, mixed=x.dtype != self._dtype)
        scalars = scalar_arguments(x.dtype, alpha, beta)
        for sparse, dense in zip(self._passes, (packed_x, partial_sums), strict=False):
            pieces = sparse.pieces[0].size
            arguments = {
                "a": [*(each.pointer for each in sparse.csr), sparse.rows, sparse.longest_row],
                "pieces": [*(each.pointer for each in sparse.pieces), pieces],
                "x": dense,
                "y": _dense_struct(_Y, y),
                "partial": partial_sums,
                "width": np.int32(width),
                "across": np.int32(across),
                "along": np.int32(along),
                "alpha": scalars[0],
                "beta": scalars[1],
            }
            blocks = ceil_div(pieces, _WARPS) + ceil_div(sparse.rows << (across + along), _THREADS)
            specs.append(LaunchSpec(multiply, blocks, _THREADS, arguments))
        return specs, scratch


def _cut_rows(starts: Array, rows: Array, piece: int) -> tuple[tuple[View, ...], int, tuple[View, ...]]:
    """Cut these rows into pieces of at most `piece` entries.

    Returns:
        The kernel's `Pieces`; the number of partial sums, one for each piece of a row that has several; and
        the `Pieces` of the launch that adds those up.
    """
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


def _as_columns(dense: View) -> View:
    """A vector is described as one column."""
    if len(dense.shape) == 2:
        return dense
    return replace(dense, shape=(*dense.shape, 1), strides=(*dense.strides, dense.dtype.itemsize))


def _is_packed(dense: View) -> bool:
    """Whether each row is a whole number of aligned 16-byte packs."""
    itemsize = dense.dtype.itemsize
    offsets = dense.pointer, dense.strides[0], dense.shape[1] * itemsize
    return dense.strides[1] == itemsize and not any(offset % _PACK_BYTES for offset in offsets)


def _dense_struct(position: int, dense: View) -> list[Any]:
    """The kernel's `Dense` for the call's array at that position."""
    return [Pointer(position), *dense.strides, int(_is_packed(dense))]
