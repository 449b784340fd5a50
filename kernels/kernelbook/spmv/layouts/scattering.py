"""The layout for scattered columns: a band of y in shared memory, and the band's entries in column order."""

from typing import NamedTuple

import numpy as np

from kernelbook.spmv import ragged
from kernelbook.spmv.formats.compression import Index, Stored
from kernelbook.spmv.layouts.chunks import in_packs, windows
from kernelbook.spmv.layouts.layout import WARP, Fields, Layout, Writes
from kernelbook.spmv.matrix import limits
from kernelbook.spmv.matrix.csr import Matrix
from kernelbook.spmv.ragged import Array, ceil_div, pairs

#: A sum's number has 16 bits. The first 32 take each lane's pads, so that the kernel need not test for one.
MOST_BAND = 2**16 - WARP
#: For one row. They are added up one after another at the end.
MOST_SUMS = 64
#: A thread's entries in one turn. With more, their gathers overflow what is left of L1.
RUN = 4
CHUNK = WARP * RUN
_NEAR_ENOUGH = 1.002


class Sweeps(NamedTuple):
    """See `templates.PARAMETERS`."""

    sums: int
    blocks: int
    sum_entries: int


def column_sweeps(matrix: Matrix, sweeps: Sweeps) -> Layout:
    """A band has a sum for each row, and then spare ones, among which a long row deals out its entries."""
    xp, lengths = ragged.module(matrix.starts), matrix.lengths
    spares = xp.minimum(xp.maximum(lengths - 1, 0) // sweeps.sum_entries, MOST_SUMS - 1)
    first_spare = ragged.offsets(spares)
    tops, sharers = map(
        xp.asarray, _bands(ragged.on_host(matrix.starts), ragged.on_host(first_spare), sweeps)
    )
    heights = xp.diff(tops)
    most_sums = WARP + ragged.largest(heights + xp.diff(first_spare[tops]))
    limits.require_shared(most_sums, 0, matrix.dtype, matrix.device, "sums")

    band_of_row, rows = ragged.owners(heights), ragged.owners(lengths)
    in_band = xp.arange(lengths.size, dtype=np.int32) - tops[band_of_row] + WARP
    before_spares = first_spare[:-1] + (heights - first_spare[tops[:-1]])[band_of_row] + (WARP - 1)
    turn = (xp.arange(rows.size, dtype=np.int32) - matrix.starts[rows]) % (spares + 1)[rows]
    number = xp.where(turn == 0, in_band[rows], before_spares[rows] + turn).astype(np.uint16)
    order = xp.argsort(pairs(band_of_row[rows], matrix.columns), kind="stable")
    del rows, turn
    chunks = windows(matrix.columns[order], xp.diff(matrix.starts[tops]), CHUNK)
    slots = chunks.base.size * CHUNK
    limits.require_slots(slots, matrix.nonzeros, matrix.dtype, matrix.device, "raise sums")
    position = chunks.position.astype(np.int32)
    # Neighbouring lanes take neighbouring entries, and so read neighbouring elements of x.
    thread, step = position // CHUNK * WARP + position % WARP, position % CHUNK // WARP
    index_slot = in_packs(thread, step, RUN, 2)

    numbers = (xp.arange(slots, dtype=np.int32) // RUN % WARP).astype(np.uint16)
    numbers[index_slot] = number[order]

    band = ragged.owners(sharers)
    fields: Fields = {
        "sum_numbers": Stored(numbers),
        "offsets": Index(ragged.placed(chunks.offset, index_slot, slots, 0)),
        "chunk_base": Index(chunks.base),
        "block_first_chunk": Index(chunks.first_chunk[band]),
        "block_chunks": Index(xp.diff(chunks.first_chunk)[band]),
        "block_sharers": Index(sharers[band]),
        "block_share": Index(ragged.ranks(sharers)),
        "block_top": Index(tops[band]),
        "block_height": Index(heights[band]),
        "block_first_spare": Index(first_spare[tops[band]]),
        "block_spares": Index(xp.diff(first_spare[tops])[band]),
        "spare_rows": Index(xp.repeat(in_band, spares)),
    }

    def place() -> Array:
        return ragged.placed(in_packs(thread, step, RUN, matrix.dtype.itemsize), order, order.size, 0)

    return Layout(
        "column_sweeps",
        "block",
        band.size,
        slots,
        place,
        fields,
        writes=Writes("all" if band.size > sharers.size else "none"),
        shared_values=most_sums,
        least_blocks=1,
        shared_atomics=True,
        waits=True,
    )


def _bands(starts: np.ndarray, first_spare: np.ndarray, sweeps: Sweeps) -> tuple[np.ndarray, np.ndarray]:
    """Each band's top row and then the end, and how many blocks share each band. All have as much to do."""
    height = starts.size - 1
    row = np.arange(height + 1)
    work, sums = starts + row, first_spare + row

    def reach(totals: np.ndarray, top: int, more: float) -> int:
        return max(int(totals.searchsorted(totals[top] + int(more), side="right")) - 1, top + 1)

    def cut(each: float) -> tuple[list[int], list[int]]:
        """The tallest bands that give a whole number of blocks `each` to do."""
        tops, sharers = [0], []
        while (top := tops[-1]) < height:
            bottom = reach(sums, top, sweeps.sums)
            if bottom < height:
                bottom = min(bottom, reach(work, top, max((work[bottom] - work[top]) // each, 1) * each))
            tops.append(bottom)
            sharers.append(int(ceil_div(work[bottom] - work[top], each)))
        return tops, sharers

    high = max(int(work[-1]), CHUNK)
    best = cut(high)
    allowed = ceil_div(len(best[1]), sweeps.blocks) * sweeps.blocks  # whole waves
    low = max(work[-1] // max(allowed, 1), CHUNK)
    while high > max(_NEAR_ENOUGH * low, low + 1):
        middle = int((low * float(high)) ** 0.5) + 1
        if sum((tried := cut(middle))[1]) <= allowed:
            best, high = tried, middle - 1
        else:
            low = middle
    return np.array(best[0], np.int32), np.array(best[1], np.int32)
