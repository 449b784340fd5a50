"""The layout for rows that share their columns with their neighbours: a block gathers each of them once."""

import math
from typing import NamedTuple

import numpy as np

from kernelbook.spmv import ragged
from kernelbook.spmv.formats.compression import Fixed, Index, Stored, Switch
from kernelbook.spmv.layouts.chunks import in_packs, windows
from kernelbook.spmv.layouts.layout import WARP, Fields, Layout, Writes
from kernelbook.spmv.matrix import limits
from kernelbook.spmv.matrix.csr import Matrix
from kernelbook.spmv.ragged import pairs

_PLACE_BYTES = 2**16  # a place is a 16-bit number of bytes
_MOST_GATHERS = 8  # that a thread may have in flight


class Lists(NamedTuple):
    """See `templates.PARAMETERS`."""

    run: int
    threads: int
    ahead: int


def column_lists(matrix: Matrix, lists: Lists) -> Layout:
    """A block has whole rows in CSR order, or a piece of a row that is too long. An empty row gets a pad."""
    xp, size, itemsize = ragged.module(matrix.starts), lists.run * lists.threads, matrix.dtype.itemsize
    lengths = xp.maximum(matrix.lengths, 1)
    edges = ragged.offsets(lengths)
    firsts = xp.asarray(_blocks(ragged.on_host(edges), size))
    blocks, sizes = firsts.size - 1, xp.diff(firsts)
    limits.require_slots(blocks * size, matrix.nonzeros, matrix.dtype, matrix.device, "lower run or threads")
    padded = ragged.steps(xp.arange(blocks, dtype=np.int32) * size, 1, sizes)
    entry = padded[ragged.steps(edges[:-1], 1, matrix.lengths)]
    ends = xp.zeros(blocks * size, np.int32)
    ends[padded[edges[1:] - 1]] = ends[padded[firsts[1:] - 1]] = 1
    del padded

    keys = pairs(entry // size, matrix.columns)
    order = xp.argsort(keys)
    keys = keys[order]
    is_new = ragged.changes(keys)
    owners, columns = ragged.unpaired(keys[is_new])
    del keys
    groups = windows(columns, ragged.tally(owners, blocks), WARP)
    if groups.base.size * WARP > limits.MAX_INDEX:
        raise limits.TooLargeError(
            "the lists of columns are past the reach of 32-bit indices: choose another template"
        )
    in_list = (groups.position - groups.first_chunk[owners] * WARP + 1).astype(np.uint32)
    places = ragged.placed(in_list[xp.cumsum(is_new, dtype=np.int32) - 1], entry[order], ends.size, 0)
    del order, is_new
    places *= np.uint32(itemsize)
    words = places[::2] | places[1::2] << np.uint32(16) | (ends[::2] + 2 * ends[1::2]).view(np.uint32)
    word = xp.arange(words.size, dtype=np.int32)
    word_slot = in_packs(word // (lists.run // 2), word % (lists.run // 2), lists.run // 2, words.itemsize)

    first_sum = ragged.offsets(ends)[:: lists.run]
    block_first_sum, listed = first_sum[:: lists.threads], xp.diff(groups.first_chunk) * WARP + 1
    usual = 1.25 * groups.base.size * WARP / max(blocks * lists.threads, 1)
    gathers = min(max(math.ceil(usual), 1), _MOST_GATHERS)
    shared = ragged.largest(listed + xp.diff(block_first_sum)) + gathers * WARP
    limits.require_shared(shared, 2 * WARP, matrix.dtype, matrix.device, "run or threads")
    if ragged.largest(listed) * itemsize > _PLACE_BYTES:
        raise ValueError(f"a block's copy of x would take over {_PLACE_BYTES:,} bytes: lower run or threads")
    tops = xp.searchsorted(edges, firsts[:-1], side="right").astype(np.int32) - 1
    is_split = lengths[tops] > size
    before = first_sum[:-1].reshape(blocks, lists.threads) - block_first_sum[:-1, None]
    # A warp reads whole batches of groups, so there is a spare batch at the end.
    offsets = ragged.placed(groups.offset, groups.position, (groups.base.size + gathers) * WARP, 0)
    fields: Fields = {
        "places": Stored(ragged.placed(words, word_slot, words.size, 0)),
        "sums_before": Index(before.ravel()),
        "offsets": Index(offsets),
        "group_base": Index(xp.concatenate([groups.base, xp.zeros(gathers, np.int32)])),
        "block_first_group": Index(groups.first_chunk),
        "block_top": Index(tops),
        "block_is_split": Index(is_split.astype(np.int32)),
        "has_splits": Switch(ragged.some(is_split)),
        "run": Fixed(lists.run),
        "gathers": Fixed(gathers),
        "ahead": lists.ahead,
    }
    split = xp.flatnonzero(lengths > size).astype(np.int32)
    return Layout(
        "column_lists",
        "block",
        blocks,
        blocks * size,
        lambda: in_packs(entry // lists.run, entry % lists.run, lists.run, itemsize),
        fields,
        writes=Writes("some" if split.size else "none", split),
        shared_values=shared,
        most_threads=max(lists.threads, 256),  # any fewer would give the same code
        least_blocks=1,
        waits=True,
    )


def _blocks(edges: np.ndarray, size: int) -> np.ndarray:
    """Each block's first entry, and then the end. A piece of a split row has a block to itself."""
    firsts, row, edges = [0], 0, edges.astype(np.int64)
    while row < edges.size - 1:
        row = max(int(edges.searchsorted(firsts[-1] + size, side="right")) - 1, row + 1)
        firsts += [*range(firsts[-1] + size, edges[row], size), int(edges[row])]
    return np.array(firsts, np.int32)
