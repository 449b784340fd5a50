"""The layout for matrices whose time goes on gathering x: column panels, with x in shared memory."""

from typing import Any, NamedTuple

import numpy as np

from kernelbook.spmv import ragged
from kernelbook.spmv.formats.compression import Fixed, Index, Stored
from kernelbook.spmv.layouts.chunks import in_packs
from kernelbook.spmv.layouts.layout import WARP, Fields, Layout, Writes
from kernelbook.spmv.matrix import limits
from kernelbook.spmv.matrix.csr import Matrix
from kernelbook.spmv.ragged import Array, ceil_div, pairs

#: A thread's entries in one turn. Their columns make one 16-byte load, and one byte marks where sums end.
RUN = 8
CHUNK = WARP * RUN
_SUM_COST = 4  # of an atomic add, in entries


class Panels(NamedTuple):
    """See `templates.PARAMETERS`."""

    panel: int
    blocks: int
    threads: int


def column_panels(matrix: Matrix, panels: Panels) -> Layout:
    """Panel after panel, each in CSR order and padded to whole chunks. A flag ends each sum."""
    xp, width = ragged.module(matrix.starts), min(panels.panel, max(matrix.shape[1], 1))
    staged = panels.threads * RUN  # room for every entry to end a sum
    limits.require_shared(width, staged, matrix.dtype, matrix.device, "panel")
    order = xp.argsort(matrix.columns // width, kind="stable")
    rows, columns = ragged.owners(matrix.lengths)[order], matrix.columns[order]
    firsts = xp.flatnonzero(ragged.changes(columns // width)).astype(np.int32)
    sizes = xp.diff(xp.concatenate([firsts, xp.full(1, matrix.nonzeros, np.int32)]))
    first_chunk = ragged.offsets(ceil_div(sizes, CHUNK))
    chunks = int(first_chunk[-1])
    limits.require_slots(chunks * CHUNK, matrix.nonzeros, matrix.dtype, matrix.device, "raise panel")

    entry = ragged.steps(first_chunk[:-1] * CHUNK, 1, sizes)
    is_last = ragged.changes(pairs(entry // CHUNK, rows)[::-1])[::-1]
    ends, local = entry[is_last], xp.zeros(chunks * CHUNK, np.uint16)
    local[entry] = (columns % width).astype(np.uint16)
    counts = ragged.tally(ends // RUN, chunks * WARP)
    before = ragged.offsets(counts)
    first_sum = before[::WARP].copy()
    flags = (before[:-1].reshape(chunks, WARP) - first_sum[:-1, None]).ravel() << RUN
    xp.add.at(flags, ends // RUN, np.int32(1) << ends % RUN)
    shares = _shares(xp.diff(first_sum), first_chunk, width, min(panels.blocks, chunks))
    fields: Fields = {
        "columns": Stored(local),
        "flags": Index(flags),
        "chunk_first_sum": Index(first_sum),
        "panel_left": Index(columns[firsts] // width * width),
        "panel_first_chunk": Index(first_chunk),
        "block_first_chunk": Index(shares),
        "block_first_panel": Index(
            xp.searchsorted(first_chunk, shares[:-1], side="right").astype(np.int32) - 1
        ),
        "row_batch": Fixed(min(ceil_div(3 * ends.size, 2 * WARP * max(chunks, 1)), 4) or 1),
        "sums": ends.size,
        "panel": width,
        "width": matrix.shape[1],
    }

    def place() -> Array:
        slots = in_packs(entry // RUN, entry % RUN, RUN, matrix.dtype.itemsize)
        return ragged.placed(slots, order, slots.size, 0)

    blocks, sums = shares.size - 1, _sums(rows[is_last], matrix.shape[0])
    # It is never launched early: its few blocks would then crowd on to the SMs that were free first.
    resources: dict[str, Any] = {"shared_values": width + staged, "least_blocks": 1, "waits": True}
    return Layout("column_panels", "block", blocks, chunks * CHUNK, place, fields, *sums, **resources)


def _sums(rows: Array, height: int) -> tuple[Index, Writes]:
    """A row with one sum is stored. Others are cleared and added to. Bit 0 of `row_of_sum` tells which."""
    xp, needs_clearing = ragged.module(rows), ragged.tally(rows, height) != 1
    cleared = xp.flatnonzero(needs_clearing).astype(np.int32)
    coded = rows.view(np.uint32) << np.uint32(1)
    if 2 * cleared.size > height:  # clearing all of y is then cheaper than reading a list
        return Index(coded), Writes("all")
    coded |= needs_clearing[rows]
    return Index(coded), Writes("some" if cleared.size else "none", cleared)


def _shares(sums: Array, first_chunk: Array, width: int, blocks: int) -> Array:
    """Where each block's chunks start, so that all have as much to do, their copies of x included."""
    xp = ragged.module(sums)
    cost = CHUNK + _SUM_COST * sums.astype(np.int64)
    cost[first_chunk[:-1]] += width // 2
    done = ragged.offsets(cost)
    return xp.searchsorted(done, done[-1] * xp.arange(blocks + 1) // max(blocks, 1)).astype(np.int32)
