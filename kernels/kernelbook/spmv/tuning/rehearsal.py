"""CuPy compiles each array operation when a machine first uses it. One by one, they outlast a search."""

import functools
from concurrent.futures import ThreadPoolExecutor

from kernelbook.spmv.building import Builder
from kernelbook.spmv.design import Design
from kernelbook.spmv.families import generate
from kernelbook.spmv.matrix import using
from kernelbook.spmv.reference import Reference
from kernelbook.spmv.sources import VALUE_TYPES, as_matrix
from kernelbook.spmv.tuning import candidates, divisions
from kernelbook.spmv.tuning.noting import Call, Notes

_DESIGNS = (
    Design.of("packed_bands", window=256, long_row=64, piece=100),
    Design.of("packed_bands", tile=2, diagonal=2),
    Design.of("packed_bands", hot=100),
    Design.of("column_panels", panel=500),
    Design.of("warp_slices", sort=True, row_cuts=[12]),
    Design.of("one_slice"),
    Design.of("shared_warp_slices"),
    Design.of("shared_block_slices"),
    Design.of("equal_nonzeros"),
)


def operations() -> list[Call]:
    """The array operations of a search, found by taking its steps on a small matrix in NumPy."""
    notes, A = Notes(), generate("circuit", 10_000)
    A.indptr, A.indices, A.data = map(notes.watch, (A.indptr, A.indices, A.data))
    for dtype in VALUE_TYPES:
        matrix = as_matrix(A, dtype, host=True)
        reference, builder = Reference(matrix), Builder(matrix)
        reference.wrong_rows(reference.x)
        candidates.ideas(matrix)
        divisions.divisions(matrix)
        for design in _DESIGNS:
            builder.plan(design)
    return list(notes.calls.values())


@functools.cache
def compile_side_by_side() -> None:
    """On the current GPU. NVRTC lets go of the interpreter's lock."""
    import cupy

    def run(call: Call, device: int = cupy.cuda.runtime.getDevice()) -> None:
        with using(device):
            call.run(cupy)

    with ThreadPoolExecutor() as pool:
        list(pool.map(run, operations()))
