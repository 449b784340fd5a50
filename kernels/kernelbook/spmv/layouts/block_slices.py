"""The layout `block_slices` (sliced ELL, with a slice for each block).

The non-zeros of a block's threads are padded to one length and interleaved. The template
`shared_block_slices` uses it too.
"""

from kernelbook.spmv.blocking import Blocking, Cuts
from kernelbook.spmv.formats.compression import Branch, Constant, Index, Linear
from kernelbook.spmv.layouts.layout import BlockedLayout, RawFields, offsets_to_padded_end
from kernelbook.spmv.layouts.slicing import Slices
from kernelbook.spmv.matrix.csr import Matrix


def block_slices(matrix: Matrix, cuts: Cuts) -> BlockedLayout:
    blocking = Blocking(matrix.starts, cuts)
    slices = Slices.of(blocking.block, blocking.thread)
    fields: RawFields = {
        "runs": len(blocking.thread),
        "block_first_run": offsets_to_padded_end(slices.first_run),
        "block_first_slot": Index(slices.first_slot, (Linear,)),
        "block_run_length": Index(slices.length, (Constant, Branch)),
    }
    return BlockedLayout.of(
        matrix,
        blocking,
        name="block_slices",
        summed=blocking.thread,
        team="block",
        teams=len(blocking.block),
        fields=fields,
        slots=slices.slots,
        place=slices.place,
    )
