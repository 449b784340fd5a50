"""Chunks, the storage unit of `column_lists`, `column_panels` and `column_sweeps`.

A chunk is the non-zeros that one warp loads at a time, the same number for each of its 32 threads. This
module orders them for vector loads, and stores their columns as 16-bit offsets from a base column of the
chunk's.
"""

from typing import NamedTuple

import numpy as np

from kernelbook.spmv import ragged
from kernelbook.spmv.matrix.limits import WARP
from kernelbook.spmv.ragged import Array, ceil_div

_VECTOR_BYTES = 16  # the widest load
_OFFSET_BITS = 16
#: Ending chunks early adds pads. It is done only if the number of chunks grows by no more than this factor,
#: in all and in the longest list. That list may also grow by a few chunks, which is little if it is short.
_MOST_GROWTH, _SPARE_CHUNKS = 1.25, 4


def in_packs(thread: Array, step: Array, run: int, itemsize: int) -> Array:
    """The slot of entry `step` of a thread's run, which has `run` entries of `itemsize` bytes.

    A run is split into packs that one vector load can read, and a warp's 32 packs lie side by side.
    """
    pack = min(_VECTOR_BYTES // itemsize, run)
    return thread // WARP * (WARP * run) + (step // pack * WARP + thread % WARP) * pack + step % pack


class ChunkedColumns(NamedTuple):
    """Lists of rising columns, in padded chunks. Each column is an offset from its chunk's first."""

    position: Array  # of each column, when the chunks are laid end to end
    offset: Array  # of each column from its chunk's base
    base: Array  # of each chunk
    first_chunk: Array  # of each list, and then the end


def chunk_columns(columns: Array, counts: Array, size: int) -> ChunkedColumns:
    """Cut lists of rising columns, whose lengths are `counts`, into chunks of `size` columns.

    A chunk ends early where that keeps its offsets within 16 bits. If that would take too many pads, every
    chunk is filled, and the offsets are left wide.
    """
    xp = ragged.module(columns)
    item, edges = xp.arange(columns.size, dtype=np.int32), ragged.offsets(counts)
    rank = ragged.ranks(counts) % size
    full = ceil_div(counts, size)
    when_full = rank == 0
    when_too_far = ragged.changes((columns - columns[item - rank]) >> _OFFSET_BITS)
    for begins in when_too_far | when_full, when_full:
        firsts = xp.flatnonzero(begins).astype(np.int32)
        first_chunk = xp.searchsorted(firsts, edges).astype(np.int32)
        longest = ragged.largest(xp.diff(first_chunk))
        if (
            firsts.size <= _MOST_GROWTH * ragged.total(full)
            and longest <= _MOST_GROWTH * ragged.largest(full) + _SPARE_CHUNKS
        ):
            break
    chunk, base = xp.cumsum(begins, dtype=np.int32) - 1, columns[firsts]
    position = chunk.astype(np.int64) * size + (item - firsts[chunk])
    return ChunkedColumns(position, columns - base[chunk], base, first_chunk)
