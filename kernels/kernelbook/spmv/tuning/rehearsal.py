"""CuPy compiles each array operation when a machine first uses it, and that takes longer than a search."""

import functools
import time

import numpy as np

from kernelbook.spmv.building import Builder
from kernelbook.spmv.design import Design
from kernelbook.spmv.families import generate
from kernelbook.spmv.matrix import using
from kernelbook.spmv.reference import Reference
from kernelbook.spmv.sources import as_matrix
from kernelbook.spmv.tuning import candidates

#: A rehearsal takes less than this, unless it compiles.
_UNCOMPILED_SECONDS = 1.0
_DESIGNS = (
    Design.of("packed_bands", window=256, long_row=64, piece=100),
    Design.of("packed_bands", tile=2, diagonal=2),
    Design.of("column_panels", panel=500),
    Design.of("warp_slices", sort=True),
    Design.of("shared_block_slices"),
    Design.of("equal_nonzeros"),
)


def compiling_seconds(dtype: np.dtype, device: int) -> float:
    """Go through a search's steps on a small matrix, and return the time spent compiling."""
    start = time.perf_counter()
    _rehearse(dtype, device)
    return max(time.perf_counter() - start - _UNCOMPILED_SECONDS, 0)


@functools.cache
def _rehearse(dtype: np.dtype, device: int) -> None:
    with using(device):
        matrix = as_matrix(generate("circuit", 20_000, dtype))
        reference, builder = Reference(matrix), Builder(matrix)
        reference.wrong_rows(reference.x)
        candidates.ideas(matrix)
        for design in _DESIGNS:
            builder.plan(design)
