"""Layouts that pad the threads' runs and interleave them, so that neighbouring threads read neighbours."""

import functools
from typing import NamedTuple

import numpy as np

from kernelbook.spmv import ragged
from kernelbook.spmv.blocking import Blocking, Cuts, Level, NonzeroCut
from kernelbook.spmv.formats.compression import Branch, Constant, CycleLinear, Index, Linear
from kernelbook.spmv.layouts.layout import WARP, Blocked, Fields, offsets_to_padded_end
from kernelbook.spmv.matrix.csr import Matrix
from kernelbook.spmv.ragged import Array, ceil_div


def warp_slices(matrix: Matrix, cuts: Cuts) -> Blocked:
    """A warp's runs are padded to one length, and interleaved 32 at a time."""
    return _warp_slices(matrix, cuts, wide=False)


def wide_warp_slices(matrix: Matrix, cuts: Cuts) -> Blocked:
    """A warp's runs are padded to one length, and interleaved all together."""
    return _warp_slices(matrix, cuts, wide=True)


def block_slices(matrix: Matrix, cuts: Cuts) -> Blocked:
    """A block's runs are padded to one length, and interleaved all together."""
    blocking = Blocking(matrix.starts, cuts)
    slices = _slices(blocking.block, blocking.thread)
    fields: Fields = {
        "runs": len(blocking.thread),
        "block_first_run": offsets_to_padded_end(slices.first_run),
        "block_first_slot": Index(slices.first_slot, (Linear,)),
        "block_run_length": Index(slices.length, (Constant, Branch)),
    }
    blocks = len(blocking.block)
    return Blocked.of(
        matrix, "block_slices", blocking, blocking.thread, "block", blocks, fields, slices.slots, slices.place
    )


def one_slice(matrix: Matrix, cuts: Cuts) -> Blocked:
    """All runs are padded to one length, and interleaved all together."""
    blocking = Blocking(matrix.starts, cuts)
    slices, runs = _slices(blocking.block, blocking.thread), len(blocking.thread)
    fields: Fields = {"runs": runs, "run_length": ragged.largest(slices.length)}
    return Blocked.of(
        matrix, "one_slice", blocking, blocking.thread, "thread", runs, fields, slices.slots, slices.place
    )


def tiles(matrix: Matrix, cuts: Cuts) -> Blocked:
    """Runs of one length that ignore rows, interleaved 32 at a time. An empty row gets a pad to stand on."""
    assert isinstance(cuts.thread, NonzeroCut)
    length = cuts.thread.count
    blocking = Blocking(ragged.offsets(ragged.module(matrix.starts).maximum(matrix.lengths, 1)), cuts)
    count, size = len(blocking.warp), WARP * length

    def place() -> Array:
        entry = ragged.steps(blocking.starts[:-1], 1, matrix.lengths)
        return entry // size * size + entry % length * WARP + entry // length % WARP

    fields: Fields = {"tiles": count, "run_length": length}
    return Blocked.of(matrix, "tiles", blocking, blocking.warp, "warp", count, fields, count * size, place)


class _Slices(NamedTuple):
    """Groups of runs. Each is padded to a multiple of 32 runs, all as long as its longest."""

    runs: Level
    first_run: Array
    width: Array
    length: Array
    first_slot: Array
    slots: int

    def place(self, wide: bool = True) -> Array:
        xp = ragged.module(self.width)
        group = ragged.owners(self.first_run[1:] - self.first_run[:-1])
        rank = xp.arange(group.size, dtype=np.int32) - self.first_run[group]
        if wide:
            return ragged.steps(self.first_slot[group] + rank, self.width[group], self.runs.sizes)
        ahead = rank // WARP * WARP * self.length[group]
        return ragged.steps(self.first_slot[group] + ahead + rank % WARP, WARP, self.runs.sizes)


def _slices(groups: Level, runs: Level) -> _Slices:
    xp = ragged.module(runs.rows)
    first_run = groups.firsts(runs)
    counts = first_run[1:] - first_run[:-1]
    length = xp.zeros(len(groups), np.int32)
    xp.maximum.at(length, ragged.owners(counts), runs.sizes)
    width = ceil_div(counts, WARP) * WARP
    ends = ragged.offsets(width.astype(np.int64) * length)  # in 64 bits, to report a layout that is too large
    return _Slices(runs, first_run, width, length, ends[:-1].astype(np.int32), int(ends[-1]))


def _warp_slices(matrix: Matrix, cuts: Cuts, wide: bool) -> Blocked:
    blocking = Blocking(matrix.starts, cuts)
    slices = _slices(blocking.warp, blocking.thread)
    first_warp = blocking.block.firsts(blocking.warp)
    block_first_slot = slices.first_slot[first_warp[:-1]]
    warp_slot = slices.first_slot - block_first_slot[ragged.owners(first_warp[1:] - first_warp[:-1])]
    fields: Fields = {
        "runs": len(blocking.thread),
        "warps": len(blocking.warp),
        "wide": int(wide),
        "block_first_warp": offsets_to_padded_end(first_warp),
        "block_first_slot": Index(block_first_slot, (Linear,)),
        "warp_first_run": offsets_to_padded_end(slices.first_run),
        "warp_slot_in_block": Index(warp_slot, (CycleLinear,)),
        "warp_run_length": Index(slices.length, (Constant, Branch)),
    }
    blocks, place = len(blocking.block), functools.partial(slices.place, wide)
    return Blocked.of(
        matrix, "warp_slices", blocking, blocking.thread, "block", blocks, fields, slices.slots, place
    )
