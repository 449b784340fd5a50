"""The layout `warp_slices` (sliced ELL, with slices for each warp).

A warp's runs are padded to one length and interleaved.
"""

import functools

from kernelbook.spmv import ragged
from kernelbook.spmv.blocking import Blocking, Cuts
from kernelbook.spmv.formats.compression import Branch, Constant, CycleLinear, Index, Linear
from kernelbook.spmv.layouts.layout import BlockedLayout, RawFields, offsets_to_padded_end
from kernelbook.spmv.layouts.slicing import Slices
from kernelbook.spmv.matrix.csr import Matrix


def warp_slices(matrix: Matrix, cuts: Cuts) -> BlockedLayout:
    """A warp's runs are interleaved 32 at a time."""
    return _layout(matrix, cuts, wide=False)


def shared_warp_slices(matrix: Matrix, cuts: Cuts) -> BlockedLayout:
    """All of a warp's runs are interleaved together, in one wide slice. It has the same header."""
    return _layout(matrix, cuts, wide=True)


def _layout(matrix: Matrix, cuts: Cuts, wide: bool) -> BlockedLayout:
    blocking = Blocking(matrix.starts, cuts)
    slices = Slices.of(blocking.warp, blocking.thread)
    first_warp = blocking.block.firsts(blocking.warp)
    block_first_slot = slices.first_slot[first_warp[:-1]]
    warp_slot = slices.first_slot - block_first_slot[ragged.owners(first_warp[1:] - first_warp[:-1])]
    fields: RawFields = {
        "runs": len(blocking.thread),
        "warps": len(blocking.warp),
        "wide": int(wide),
        "block_first_warp": offsets_to_padded_end(first_warp),
        "block_first_slot": Index(block_first_slot, (Linear,)),
        "warp_first_run": offsets_to_padded_end(slices.first_run),
        "warp_slot_in_block": Index(warp_slot, (CycleLinear,)),
        "warp_run_length": Index(slices.length, (Constant, Branch)),
    }
    return BlockedLayout.of(
        matrix,
        blocking,
        name="warp_slices",
        summed=blocking.thread,
        team="block",
        teams=len(blocking.block),
        fields=fields,
        slots=slices.slots,
        place=functools.partial(slices.place, wide),
    )
