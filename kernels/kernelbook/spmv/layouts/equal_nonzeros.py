"""The layout `equal_nonzeros` (as in CSR5): every thread gets as many non-zeros, wherever the rows end.

A warp's 32 runs are interleaved, and the header calls them a tile. A segmented reduction finds the rows.
The template `equal_nonzeros_shortcut` uses it too.
"""

from kernelbook.spmv import ragged
from kernelbook.spmv.blocking import Blocking, Cuts, NonzeroCut
from kernelbook.spmv.layouts.layout import BlockedLayout
from kernelbook.spmv.matrix.csr import Matrix
from kernelbook.spmv.matrix.limits import WARP
from kernelbook.spmv.ragged import Array


def equal_nonzeros(matrix: Matrix, cuts: Cuts) -> BlockedLayout:
    assert isinstance(cuts.thread, NonzeroCut)
    length = cuts.thread.count
    # The reduction counts rows by their first slots, so an empty row gets one pad.
    blocking = Blocking(ragged.offsets(ragged.module(matrix.starts).maximum(matrix.lengths, 1)), cuts)
    warps, warp_slots = len(blocking.warp), WARP * length

    def place() -> Array:
        entry = ragged.steps(blocking.starts[:-1], 1, matrix.lengths)
        return entry // warp_slots * warp_slots + entry % length * WARP + entry // length % WARP

    return BlockedLayout.of(
        matrix,
        blocking,
        name="equal_nonzeros",
        summed=blocking.warp,
        team="warp",
        teams=warps,
        fields={"tiles": warps, "run_length": length},
        slots=warps * warp_slots,
        place=place,
    )
