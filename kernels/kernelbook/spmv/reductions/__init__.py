"""Reductions: how the partial sums that a layout's threads compute are combined and written to y.

Each function makes the index arrays that the header of the same name reads.
"""

from dataclasses import dataclass, field, replace

import numpy as np

from kernelbook.spmv import ragged
from kernelbook.spmv.formats.compression import CycleIncrease, Index, Linear
from kernelbook.spmv.layouts.layout import BlockedLayout, Layout, RawFields, Writes, offsets_to_padded_end
from kernelbook.spmv.matrix.limits import WARP


@dataclass(frozen=True, eq=False)
class Reduction:
    struct: str  # the CUDA struct; its header has the same name in snake case
    fields: RawFields = field(repr=False)
    writes: Writes
    shared_values: int = 0  # the most sums that a block keeps in shared memory


def direct(layout: Layout) -> Reduction:
    """Each sum goes straight to its row: by a store, or atomically if rows have several."""
    return Reduction("Direct", {"row_of_sum": layout.row_of_sum} if layout.row_of_sum else {}, layout.writes)


def shared_rows(layout: BlockedLayout) -> Reduction:
    """A block holds whole rows. Their sums meet in shared memory, and each row is stored once."""
    blocks, rows = layout.blocking.block, layout.blocking.row
    first_sum = rows.firsts(layout.summed)
    fields: RawFields = {
        "rows": len(rows),
        "block_first_row": offsets_to_padded_end(blocks.rows),
        "row_first_sum": Index(first_sum, (Linear,)),
    }
    most = ragged.largest(first_sum[blocks.rows[1:]] - first_sum[blocks.rows[:-1]])
    return Reduction("SharedRows", fields, Writes(), most)


def segmented(layout: BlockedLayout) -> Reduction:
    """A segmented sum across a warp, for runs that ignore where rows end.

    Bit j of a thread's flags is set if entry j of its run starts a row, or is the warp's first.
    """
    xp, length = ragged.module(layout.summed.rows), layout.fields["run_length"]
    starts = layout.blocking.starts[:-1]
    flags = xp.zeros(WARP * layout.teams, np.uint32)
    xp.add.at(flags, starts // length, np.uint32(1) << (starts % length).astype(np.uint32))
    flags[::WARP] |= np.uint32(1)
    tile_row = Index(layout.summed.rows, (Linear, CycleIncrease))
    return Reduction("Segmented", {"flags": Index(flags), "tile_row": tile_row}, Writes("some"))


def segmented_with_shortcut(layout: BlockedLayout) -> Reduction:
    """As `segmented`, but a warp whose entries are all in one row adds them without reading its flags."""
    return replace(segmented(layout), struct="SegmentedWithShortcut")
