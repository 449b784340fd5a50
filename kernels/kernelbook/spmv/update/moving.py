"""The launches of `moving.cu`. CuPy's own indexing costs more in Python than a small product does."""

import functools
from pathlib import Path

import numpy as np

from kernelbook.runtime.arrays.views import View, view
from kernelbook.runtime.launch.kernel import Kernel, instance
from kernelbook.spmv import ragged
from kernelbook.spmv.ragged import Array, ceil_div

_THREADS, _EACH = 256, 4

kernel = functools.partial(instance, Path(__file__).with_suffix(".cu"))


class Mover:
    """It works on CuPy's current stream, or the emulator, on arrays that lie where `beside` does."""

    def __init__(self, beside: Array) -> None:
        self._flag = view(ragged.module(beside).zeros(1, np.int32))

    def compare(self, theirs: View, ours: View) -> None:
        """Finds fault if the indices differ."""
        self._run(kernel("compare", theirs.dtype), ours.size, theirs, ours)

    def take(self, values: View, sources: View | None, target: View) -> None:
        """Unless a fault has been found. It finds one if a value overflows or vanishes in the target."""
        self._run(kernel("take", values.dtype, target.dtype), target.size, values, sources or 0, target)

    def agree(self, values: View, twins: View, finite: bool) -> None:
        """Finds fault unless each value has the bits of the one that `twins` names."""
        self._run(kernel("agree", values.dtype), values.size, values, twins, int(finite))

    def found_fault(self) -> bool:
        """Since it was last asked. It waits for the answer."""
        if found := bool(ragged.on_host(self._flag.array)[0]):
            self._flag.array.fill(0)
        return found

    def _run(self, launched: Kernel, count: int, *arguments: View | int) -> None:
        if count:
            views = [self._flag, *(each for each in arguments if isinstance(each, View))]
            values = [each if isinstance(each, int) else each.pointer for each in (self._flag, *arguments)]
            launched.run((ceil_div(count, _THREADS * _EACH),), (_THREADS,), (count, *values), views)
