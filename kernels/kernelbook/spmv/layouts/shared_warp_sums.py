"""The layout `shared_warp_sums`: a block has whole rows, and its warps take the pieces of those rows in turn.

The non-zeros stay in CSR order. All of a row's sums arise in one block, so they can meet in shared memory.
"""

from kernelbook.spmv.blocking import Blocking, Cuts
from kernelbook.spmv.formats.compression import Index, Linear
from kernelbook.spmv.layouts.layout import BlockedLayout, RawFields, offsets_to_padded_end
from kernelbook.spmv.matrix.csr import Matrix


def shared_warp_sums(matrix: Matrix, cuts: Cuts) -> BlockedLayout:
    blocking = Blocking(matrix.starts, cuts)
    pieces, blocks = blocking.warp, blocking.block
    fields: RawFields = {
        "pieces": len(pieces),
        "block_first_piece": offsets_to_padded_end(blocks.firsts(pieces)),
        "piece_start": Index(pieces.starts, (Linear,)),
    }
    return BlockedLayout.of(
        matrix,
        blocking,
        name="shared_warp_sums",
        summed=pieces,
        team="block",
        teams=len(blocks),
        fields=fields,
    )
