"""The layout `one_slice` (ELL): every run is padded to one length, and all of them are interleaved."""

from kernelbook.spmv import ragged
from kernelbook.spmv.blocking import Blocking, Cuts
from kernelbook.spmv.layouts.layout import BlockedLayout
from kernelbook.spmv.layouts.slicing import Slices
from kernelbook.spmv.matrix.csr import Matrix


def one_slice(matrix: Matrix, cuts: Cuts) -> BlockedLayout:
    blocking = Blocking(matrix.starts, cuts)
    slices, runs = Slices.of(blocking.block, blocking.thread), len(blocking.thread)
    return BlockedLayout.of(
        matrix,
        blocking,
        name="one_slice",
        summed=blocking.thread,
        team="thread",
        teams=runs,
        fields={"runs": runs, "run_length": ragged.largest(slices.length)},
        slots=slices.slots,
        place=slices.place,
    )
