"""Stage 6, launching: the kernels that multiply a vector by a matrix's formats, and their grids."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from kernelbook.runtime.arrays.views import View, view
from kernelbook.runtime.launch.kernel import Kernel
from kernelbook.runtime.launch.launch_spec import LaunchSpec, Pointer, scalar_arguments
from kernelbook.spmv import codegen
from kernelbook.spmv.design import Design
from kernelbook.spmv.formats.storage import Format
from kernelbook.spmv.ragged import ceil_div

_CLEARING_THREADS, _MOST_CLEARING_BLOCKS = 256, 1024  # starting more blocks costs more than their stores


class MatrixLaunch(NamedTuple):
    """The part of a launch that the matrix decides. `spec` adds the vectors."""

    kernel: Kernel
    blocks: int
    threads: int
    shared_bytes: int
    struct: np.ndarray  # the argument that describes the matrix
    views: tuple[View, ...]  # of the arrays that the struct points to
    first_column: int = 0  # the element of x at which this part of the matrix starts
    clears: bool = False  # whether it only clears rows of y, for a later launch to add to atomically

    def kernel_for(self, strided_x: bool) -> Kernel:
        return codegen.for_strided_x(self.kernel) if strided_x and not self.clears else self.kernel

    def spec(self, x: View, y: View, alpha: float = 1, beta: float = 0) -> LaunchSpec:
        """The whole launch, whose `Pointer`s count x and then y. Each is a vector or a single column."""
        x_stride, y_stride, scalars = x.strides[0], y.strides[0], scalar_arguments(y.dtype, alpha, beta)
        arguments = codegen.Arguments(
            a=self.struct,
            x=Pointer(0, self.first_column * x_stride),
            x_stride=np.int32(x_stride),
            y=Pointer(1),
            y_stride=np.int32(y_stride),
            alpha=scalars[0],
            beta=scalars[1],
        )
        kernel = self.kernel_for(x_stride != x.dtype.itemsize and x.size > 1)
        return LaunchSpec(kernel, self.blocks, self.threads, arguments._asdict(), self.shared_bytes)


def launches(design: Design, formats: Sequence[Format]) -> Iterator[MatrixLaunch]:
    """The launches of one product, in order."""
    for (_, parameters), stored in zip(design.choices, formats, strict=True):
        views = tuple(map(view, stored.arrays.values()))
        if stored.cleared_rows and stored.first_column == 0:  # the leftmost part clears for the others
            struct = codegen.pack([stored.cleared, stored.cleared_rows])
            blocks = min(ceil_div(stored.cleared_rows, _CLEARING_THREADS), _MOST_CLEARING_BLOCKS)
            yield MatrixLaunch(
                kernel=codegen.clear_kernel(stored),
                blocks=blocks,
                threads=_CLEARING_THREADS,
                shared_bytes=0,
                struct=struct,
                views=views,
                clears=True,
            )
        if not stored.teams:
            continue
        threads, lanes = parameters["threads"], parameters.get("lanes", 1)
        yield MatrixLaunch(
            kernel=codegen.multiply_kernel(stored),
            blocks=stored.blocks(threads, lanes),
            threads=threads,
            shared_bytes=stored.shared_bytes,
            struct=codegen.pack(list(codegen.members(stored, lanes).values())),
            views=views,
            first_column=stored.first_column,
        )
