"""What a sample of a matrix's rows says about its structure. Nothing is timed, and no value is looked at."""

import functools

import numpy as np

from kernelbook.spmv import ragged
from kernelbook.spmv.layouts import WARP, packing
from kernelbook.spmv.matrix import limits
from kernelbook.spmv.matrix.csr import Matrix
from kernelbook.spmv.ragged import Array, ceil_div, pairs

SECTOR_BYTES = 32  # what a gather takes from L2
_LINE_BYTES = 128  # what L1 looks up at a time
_SAMPLED, _STRETCHES = 2**19, 32  # non-zeros, and the places that they are taken from
_UNBROKEN = 384  # rows. A stretch of a multiple of these splits no tile and no slice
_NEIGHBOURS = 4096  # non-zeros


class Traits:
    """Each is worked out when it is first asked for. The matrix's device must be the current one."""

    def __init__(self, matrix: Matrix, sampled: bool = True) -> None:
        self.matrix, self.itemsize = matrix, matrix.dtype.itemsize
        self._sample = _sample(matrix) if sampled else matrix
        self._count = max(self._sample.nonzeros, 1)
        self._row = ragged.owners(self._sample.lengths)
        self._tiles = functools.cache(functools.partial(packing.tiles_of, self._sample))

    @functools.cached_property
    def tile(self) -> int:
        """The side whose tiles, holes and all, take the fewest bytes beside 16-bit columns."""

        def size(side: int) -> int:
            tiles = self._tiles(side).rows.size
            has_holes = tiles * side * side > self._count
            return tiles * (side * side * self.itemsize + 2 + 2 * has_holes)

        return min((1, 2, 3, 4), key=size)

    def diagonal_fill(self, side: int = 1, height: int = WARP) -> float:
        """The share of slots that hold a tile, if all are stored as diagonals of slices so many rows high."""
        rows, columns = self._tiles(side)[:2]
        return rows.size / max(height * _different(rows // height, columns + (height - rows % height)), 1)

    @functools.cached_property
    def sectors(self) -> float:
        """For each non-zero, the sectors of x that are fetched if a few thousand neighbours share them."""
        item = ragged.module(self._row).arange(self._row.size, dtype=np.int32)
        return self._for_each(item // _NEIGHBOURS, SECTOR_BYTES)

    def lines(self, by_thread: bool) -> float:
        """The lines of x that a warp's gather touches, for every 32 non-zeros.

        Either each lane has a row of its own, or the lanes share one.
        """
        step = ragged.ranks(self._sample.lengths)
        if by_thread:  # a slice has at least as many non-zeros as steps
            return WARP * self._for_each(self._sample.starts[self._row // WARP * WARP] + step, _LINE_BYTES)
        return WARP * self._for_each(self._sample.starts[self._row] + step // WARP, _LINE_BYTES)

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
        return self._count / max(_different(self._row, self._sample.columns // widest), 1)

    def _for_each(self, group: Array, size: int) -> float:
        return _different(group, self._sample.columns // (size // self.itemsize)) / self._count


def _different(major: Array, minor: Array) -> int:
    return ragged.distinct(pairs(major, minor)).size


def _sample(matrix: Matrix) -> Matrix:
    """Stretches of rows, spread evenly over the non-zeros."""
    height, xp = matrix.shape[0], ragged.module(matrix.starts)
    if matrix.nonzeros <= 2 * _SAMPLED:
        return matrix
    # Irrational steps, so that no period of the matrix can hide from them.
    places = (np.arange(1, _STRETCHES + 1) * (5**0.5 - 1) / 2 % 1 * matrix.nonzeros).astype(np.int32)
    ends = np.minimum(places + _SAMPLED // _STRETCHES, matrix.nonzeros - 1)
    tops, bottoms = (
        ragged.on_host(xp.searchsorted(matrix.starts, xp.asarray(each), side="right")) - 1
        for each in (places, ends)
    )
    unit = _UNBROKEN if matrix.statistics.mean * _UNBROKEN < _SAMPLED // 4 else 12
    units = np.unique(
        np.concatenate([np.arange(a // unit, b // unit + 1) for a, b in zip(tops, bottoms, strict=True)])
    )
    rows = (units[:, None] * unit + np.arange(unit)).ravel()
    return matrix.with_rows(xp.asarray(rows[rows < height].astype(np.int32)))
