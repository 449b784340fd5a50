"""The layout `warp_per_row` (vector CSR): a warp, or some of its lanes, strides along each row.

The non-zeros stay in CSR order. A long row is cut into pieces, and each piece gets its own lanes.
"""

from kernelbook.spmv.blocking import Blocking, Cuts
from kernelbook.spmv.formats.compression import Index, Linear
from kernelbook.spmv.layouts.layout import BlockedLayout
from kernelbook.spmv.matrix.csr import Matrix


def warp_per_row(matrix: Matrix, cuts: Cuts) -> BlockedLayout:
    blocking = Blocking(matrix.starts, cuts)
    pieces = blocking.warp
    return BlockedLayout.of(
        matrix,
        blocking,
        name="warp_per_row",
        summed=pieces,
        team="lanes",
        teams=len(pieces),
        fields={"pieces": len(pieces), "piece_start": Index(pieces.starts, (Linear,))},
    )
