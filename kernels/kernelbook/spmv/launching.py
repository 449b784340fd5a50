"""Stage 6, launching: what one product of some formats runs."""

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


class Launch(NamedTuple):
    """A launch, less what depends on the vectors."""

    kernel: Kernel
    blocks: int
    threads: int
    shared_bytes: int
    struct: np.ndarray  # the argument that describes the matrix
    views: tuple[View, ...]  # of the arrays that it points to
    first_column: int = 0
    clears: bool = False  # y, and so never reads x

    def kernel_for(self, strided_x: bool) -> Kernel:
        return codegen.for_strided_x(self.kernel) if strided_x and not self.clears else self.kernel

    def step(self, x: View, y: View, alpha: float = 1, beta: float = 0) -> LaunchSpec:
        """Over the arrays x and y, in that order. Each is a vector or one column."""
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


def launches(design: Design, formats: Sequence[Format]) -> Iterator[Launch]:
    for (_, parameters), stored in zip(design.choices, formats, strict=True):
        views = tuple(map(view, stored.arrays.values()))
        if stored.cleared_rows and stored.first_column == 0:  # once for each band, by its first part
            struct = codegen.pack([stored.cleared, stored.cleared_rows])
            blocks = min(ceil_div(stored.cleared_rows, _CLEARING_THREADS), _MOST_CLEARING_BLOCKS)
            yield Launch(
                codegen.clear_kernel(stored), blocks, _CLEARING_THREADS, 0, struct, views, clears=True
            )
        if not stored.teams:
            continue
        threads, lanes = parameters["threads"], parameters.get("lanes", 1)
        yield Launch(
            codegen.multiply_kernel(stored),
            stored.blocks(threads, lanes),
            threads,
            stored.shared_bytes,
            codegen.pack(list(codegen.members(stored, lanes).values())),
            views,
            stored.first_column,
        )
