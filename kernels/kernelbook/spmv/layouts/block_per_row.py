"""The layout `block_per_row`, for very long rows: a whole block strides along each row, or each piece of one.

The non-zeros stay in CSR order.
"""

from kernelbook.spmv.blocking import Blocking, Cuts
from kernelbook.spmv.formats.compression import Index, Linear
from kernelbook.spmv.layouts.layout import BlockedLayout
from kernelbook.spmv.matrix.csr import Matrix


def block_per_row(matrix: Matrix, cuts: Cuts) -> BlockedLayout:
    blocking = Blocking(matrix.starts, cuts)
    pieces = blocking.block
    return BlockedLayout.of(
        matrix,
        blocking,
        name="block_per_row",
        summed=pieces,
        team="block",
        teams=len(pieces),
        fields={"piece_start": Index(pieces.starts, (Linear,))},
    )
