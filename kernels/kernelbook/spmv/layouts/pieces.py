"""Layouts that leave the non-zeros in CSR order, where several threads stride along each piece of a row."""

from kernelbook.spmv.blocking import Blocking, Cuts
from kernelbook.spmv.formats.compression import Index, Linear
from kernelbook.spmv.layouts.layout import Blocked, Fields, offsets_to_padded_end
from kernelbook.spmv.matrix.csr import Matrix


def warp_pieces(matrix: Matrix, cuts: Cuts) -> Blocked:
    """A warp, or some lanes of one, takes a piece."""
    blocking = Blocking(matrix.starts, cuts)
    pieces = blocking.warp
    fields: Fields = {"pieces": len(pieces), "piece_start": Index(pieces.starts, (Linear,))}
    return Blocked.of(matrix, "warp_pieces", blocking, pieces, "lanes", len(pieces), fields)


def grouped_warp_pieces(matrix: Matrix, cuts: Cuts) -> Blocked:
    """The warps of a block take the pieces of its rows in turn."""
    blocking = Blocking(matrix.starts, cuts)
    pieces, blocks = blocking.warp, blocking.block
    fields: Fields = {
        "pieces": len(pieces),
        "block_first_piece": offsets_to_padded_end(blocks.firsts(pieces)),
        "piece_start": Index(pieces.starts, (Linear,)),
    }
    return Blocked.of(matrix, "grouped_warp_pieces", blocking, pieces, "block", len(blocks), fields)


def block_pieces(matrix: Matrix, cuts: Cuts) -> Blocked:
    """A whole block takes a piece."""
    blocking = Blocking(matrix.starts, cuts)
    pieces = blocking.block
    fields: Fields = {"piece_start": Index(pieces.starts, (Linear,))}
    return Blocked.of(matrix, "block_pieces", blocking, pieces, "block", len(pieces), fields)
