"""Features of a matrix's sparsity pattern, such as how scattered its columns are, from a sample of rows."""

import functools

import numpy as np

from kernelbook.spmv import ragged
from kernelbook.spmv.layouts import WARP
from kernelbook.spmv.layouts.packed_bands import square_tiles
from kernelbook.spmv.matrix import limits
from kernelbook.spmv.matrix.csr import Matrix
from kernelbook.spmv.ragged import Array, ceil_div, pairs

SECTOR_BYTES = 32  # the least that a load fetches from L2
_LINE_BYTES = 128  # a cache line, of which L1 looks up one at a time
_SAMPLED, _STRETCHES = 2**19, 32  # the non-zeros in a sample, and the stretches of rows that they come from
#: A stretch is a multiple of this many rows, so that it splits no tile and no slice. If so many rows would
#: be a large part of the sample, it is a multiple of the second number, which only keeps tiles whole.
_WHOLE_SLICES, _WHOLE_TILES = 384, 12
_NEIGHBOURS = 4096  # about the non-zeros that one block reads, whose gathers share L1


class MatrixFeatures:
    """Each feature is computed when it is first asked for. The matrix's device must be the current one."""

    def __init__(self, matrix: Matrix, sampled: bool = True) -> None:
        self.matrix, self.itemsize = matrix, matrix.dtype.itemsize
        self._sample = _sample(matrix) if sampled else matrix
        self._count = max(self._sample.nonzeros, 1)
        self._row = ragged.owners(self._sample.lengths)
        self._tiles = functools.cache(functools.partial(square_tiles, self._sample))

    @functools.cached_property
    def tile(self) -> int:
        """The side of the square tiles that store the matrix in the fewest bytes. 1 means no tiles."""

        def size(side: int) -> int:
            tiles = self._tiles(side).rows.size
            has_holes = tiles * side * side > self._count
            # A tile has its values, a 16-bit column and, if any tile has holes, a 16-bit mask.
            return tiles * (side * side * self.itemsize + 2 + 2 * has_holes)

        return min((1, 2, 3, 4), key=size)

    def diagonal_fill(self, side: int = 1, height: int = WARP) -> float:
        """The share of slots that are not pads, if each slice of `height` rows is stored as diagonals."""
        rows, columns = self._tiles(side)[:2]
        return rows.size / max(
            height * _distinct_pairs(rows // height, columns + (height - rows % height)), 1
        )

    @functools.cached_property
    def sectors(self) -> float:
        """The sectors of x that are fetched for each non-zero, if a few thousand neighbours share a cache."""
        item = ragged.module(self._row).arange(self._row.size, dtype=np.int32)
        return self._touched_per_nonzero(item // _NEIGHBOURS, SECTOR_BYTES)

    def lines(self, by_thread: bool) -> float:
        """The cache lines of x that a warp's gathers touch, for every 32 non-zeros.

        With `by_thread` each lane has a row of its own. Otherwise the lanes share one row.
        """
        step = ragged.ranks(self._sample.lengths)
        # A gather's number is its first row's start plus its step, which is unique to it.
        if by_thread:
            return WARP * self._touched_per_nonzero(
                self._sample.starts[self._row // WARP * WARP] + step, _LINE_BYTES
            )
        return WARP * self._touched_per_nonzero(self._sample.starts[self._row] + step // WARP, _LINE_BYTES)

    @functools.cached_property
    def busy_lanes(self) -> float:
        """The share of a warp's lanes that have an entry at each step, if each has a row."""
        xp, lengths = ragged.module(self._row), self._sample.lengths
        longest = xp.zeros(ceil_div(lengths.size, WARP), np.int32)
        xp.maximum.at(longest, xp.arange(lengths.size, dtype=np.int32) // WARP, lengths)
        return self._count / max(WARP * ragged.total(longest), 1)

    @functools.cached_property
    def panel_entries(self) -> float:
        """The entries that a row has in a panel, on average, if panels are as wide as shared memory."""
        widest = limits.shared_values(self.matrix.dtype, self.matrix.device)
        return self._count / max(_distinct_pairs(self._row, self._sample.columns // widest), 1)

    def _touched_per_nonzero(self, group: Array, size: int) -> float:
        """The blocks of `size` bytes of x that each group touches, summed, over the number of non-zeros."""
        return _distinct_pairs(group, self._sample.columns // (size // self.itemsize)) / self._count


def _distinct_pairs(major: Array, minor: Array) -> int:
    return ragged.distinct(pairs(major, minor)).size


def _sample(matrix: Matrix) -> Matrix:
    """Stretches of rows, spread evenly over the non-zeros."""
    height, xp = matrix.shape[0], ragged.module(matrix.starts)
    if matrix.nonzeros <= 2 * _SAMPLED:
        return matrix
    # Steps of the golden ratio, so that the stretches cannot all fall on one phase of a periodic matrix.
    places = (np.arange(1, _STRETCHES + 1) * (5**0.5 - 1) / 2 % 1 * matrix.nonzeros).astype(np.int32)
    ends = np.minimum(places + _SAMPLED // _STRETCHES, matrix.nonzeros - 1)
    tops, bottoms = (
        ragged.on_host(xp.searchsorted(matrix.starts, xp.asarray(each), side="right")) - 1
        for each in (places, ends)
    )
    unit = _WHOLE_SLICES if matrix.statistics.mean * _WHOLE_SLICES < _SAMPLED // 4 else _WHOLE_TILES
    units = np.unique(
        np.concatenate([np.arange(a // unit, b // unit + 1) for a, b in zip(tops, bottoms, strict=True)])
    )
    rows = (units[:, None] * unit + np.arange(unit)).ravel()
    return matrix.with_rows(xp.asarray(rows[rows < height].astype(np.int32)))
