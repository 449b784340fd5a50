"""Padding and interleaving for the sliced ELL layouts: `warp_slices`, `block_slices` and `one_slice`.

A slice is a group of threads' non-zeros. It stores the first non-zero of each thread, then the second of
each, and so on. Neighbouring threads then read neighbouring slots, so their loads coalesce.
"""

from typing import NamedTuple

import numpy as np

from kernelbook.spmv import ragged
from kernelbook.spmv.blocking import Level
from kernelbook.spmv.matrix.limits import WARP
from kernelbook.spmv.ragged import Array, ceil_div


class Slices(NamedTuple):
    """Groups of runs. Each is padded to a multiple of 32 runs, all as long as its longest."""

    runs: Level
    first_run: Array  # of each slice, and then the end
    width: Array  # each slice's number of runs, with padding
    length: Array  # of each slice's longest run
    first_slot: Array  # of each slice
    slots: int

    @classmethod
    def of(cls, groups: Level, runs: Level) -> "Slices":
        """A slice for each unit of `groups`."""
        xp = ragged.module(runs.rows)
        first_run = groups.firsts(runs)
        counts = first_run[1:] - first_run[:-1]
        length = xp.zeros(len(groups), np.int32)
        xp.maximum.at(length, ragged.owners(counts), runs.sizes)
        width = ceil_div(counts, WARP) * WARP
        # In 64 bits, so that a layout that is too large is reported and does not wrap round.
        ends = ragged.offsets(width.astype(np.int64) * length)
        return cls(runs, first_run, width, length, first_slot=ends[:-1].astype(np.int32), slots=int(ends[-1]))

    def place(self, wide: bool = True) -> Array:
        """Each non-zero's slot. If `wide`, all of a slice's runs are interleaved; if not, 32 at a time."""
        xp = ragged.module(self.width)
        group = ragged.owners(self.first_run[1:] - self.first_run[:-1])
        rank = xp.arange(group.size, dtype=np.int32) - self.first_run[group]
        if wide:
            return ragged.steps(self.first_slot[group] + rank, self.width[group], self.runs.sizes)
        ahead = rank // WARP * WARP * self.length[group]
        return ragged.steps(self.first_slot[group] + ahead + rank % WARP, WARP, self.runs.sizes)
