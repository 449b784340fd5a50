"""The launches of `gather.cu`, which compare a new matrix's indices with a plan's and gather its values.

CuPy's own indexing would do, but each call of it costs more in Python than a small product does.
"""

import functools
from pathlib import Path

import numpy as np

from kernelbook.runtime.arrays.dtypes import float32, float64
from kernelbook.runtime.arrays.views import View, view
from kernelbook.runtime.launch.kernel import Kernel, instance
from kernelbook.spmv import ragged
from kernelbook.spmv.ragged import Array, ceil_div

_THREADS, _ELEMENTS_A_THREAD = 256, 4

kernel = functools.partial(instance, Path(__file__).with_suffix(".cu"))


class GatherQueue:
    """Queues checks and gathers on CuPy's current stream, or runs them on the emulator.

    A check that fails sets a flag on the device, and a gather writes nothing while the flag is set. So an
    update can queue all its checks and then all its writes, and wait only once.

    Args:
        beside: An array on the device where the work is to be done.
    """

    def __init__(self, beside: Array) -> None:
        self._flag = view(ragged.module(beside).zeros(1, np.int32))

    def check_indices(self, theirs: View, ours: View) -> None:
        """Fails if the two arrays differ."""
        self._launch(kernel("compare", theirs.dtype), ours.size, theirs, ours)

    def check_equal_values(self, values: View, partners: View, *, finite: bool) -> None:
        """Fails unless each `values[i]` has the bits of `values[partners[i]]` and, if asked, is finite."""
        self._launch(kernel("agree", values.dtype), values.size, values, partners, int(finite))

    def gather(self, values: View, sources: View | None, target: View) -> None:
        """`target[i] = values[sources[i]]`, unless a check has failed."""
        self._launch(kernel("take", values.dtype, target.dtype), target.size, values, sources or 0, target)

    def convert(self, values: View, sources: View | None, temporary: View) -> None:
        """`gather` into another dtype. It fails if a value overflows or becomes 0 there."""
        if (values.dtype, temporary.dtype) == (float64, float32):
            self._launch(kernel("narrow"), temporary.size, values, sources or 0, temporary)
        else:
            self.gather(values, sources, temporary)

    def has_failed(self) -> bool:
        """Whether the flag is set. This waits for the queue."""
        return bool(ragged.on_host(self._flag.array)[0])

    def pop_failure(self) -> bool:
        """`has_failed`, and then clear the flag."""
        if failed := self.has_failed():
            self._flag.array.fill(0)
        return failed

    def _launch(self, launched: Kernel, count: int, *arguments: View | int) -> None:
        if count:
            views = [self._flag, *(each for each in arguments if isinstance(each, View))]
            values = [each if isinstance(each, int) else each.pointer for each in (self._flag, *arguments)]
            blocks = ceil_div(count, _THREADS * _ELEMENTS_A_THREAD)
            launched.run((blocks,), (_THREADS,), (count, *values), views)
