"""Arrays laid out awkwardly inside a larger buffer, whose other bytes must never change."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from kernelbook.runtime.arrays.dtypes import bits
from kernelbook.runtime.arrays.transfer import to_host

#: Puts a NumPy array where kernels will work on it: `to_device`, or `aligned_copy` for the emulator.
Place = Callable[[np.ndarray], Any]

# Elements on each side. It is more than a block of 1,024 threads can overrun by, at 8 elements each.
_GUARD = 2**13


@dataclass(frozen=True)
class Layout:
    """Offset and strides count elements. With no strides, the array is in C order."""

    shape: tuple[int, ...]
    offset: int = 0
    strides: tuple[int, ...] | None = None

    def __str__(self) -> str:
        offset = f", offset {self.offset}" if self.offset else ""
        strides = f", strides {self.strides}" if self.strides else ""
        return f"shape {self.shape}{offset}{strides}"

    @property
    def steps(self) -> tuple[int, ...]:
        return self.strides or tuple(math.prod(self.shape[axis + 1 :]) for axis in range(len(self.shape)))

    @property
    def plain(self) -> bool:
        return not self.offset and not self.strides

    def positions(self) -> np.ndarray:
        """Where each element is, counted from the start of the memory that the array was cut from."""
        total = np.full(self.shape, self.offset)
        for index, step in zip(np.indices(self.shape, sparse=True), self.steps, strict=True):
            total += index * step
        return total


class Guarded:
    """`values` in a layout, with a known pattern in every byte around and between them."""

    def __init__(self, values: np.ndarray, layout: Layout, place: Place, fill: int = 0x5A) -> None:
        self._positions = _GUARD + layout.positions()
        length = int(self._positions.max(initial=_GUARD + layout.offset)) + 1 + _GUARD
        self._start = _GUARD + layout.offset
        self._before = np.full(length * values.itemsize, fill, np.uint8).view(values.dtype)
        self._before[self._positions] = values
        self._place = place
        self._buffer = place(self._before)
        self.values = values
        #: The array for the kernel: NumPy or CuPy, as `place` has it.
        self.array = _strided(self._buffer, self._start, layout)

    def restorer(self) -> Callable[[], None]:
        """A call that puts the first contents back. On a GPU it only queues a copy, on the current stream."""
        spare = bits(self._place(self._before))
        return lambda: bits(self._buffer).__setitem__(Ellipsis, spare)

    def scramble(self) -> None:
        """Other values in the same memory."""
        other = self._before.copy()
        other[self._positions] = np.flip(self.values) if self.values.size > 1 else 1
        bits(self._buffer)[...] = bits(self._place(other))

    def snapshot(self) -> Callable[[], np.ndarray]:
        """Queue a copy on the current stream. The call that comes back reads the elements from it."""
        copy = bits(self._buffer).copy()
        return lambda: np.asarray(to_host(copy)[self._positions]).view(self.values.dtype)

    def touched(self) -> bool:
        return bool((bits(to_host(self._buffer)) != bits(self._before)).any())

    def read(self) -> tuple[np.ndarray, np.ndarray]:
        """The elements now, and the offsets from element 0 of any changed memory that is not theirs."""
        after = to_host(self._buffer)
        changed = bits(after) != bits(self._before)
        changed[self._positions] = False
        return np.asarray(after[self._positions]), np.flatnonzero(changed) - self._start


def _strided(buffer: Any, start: int, layout: Layout) -> Any:
    itemsize = buffer.itemsize
    strides = tuple(step * itemsize for step in layout.steps)
    if isinstance(buffer, np.ndarray):
        return np.ndarray(layout.shape, buffer.dtype, bits(buffer), start * itemsize, strides)
    return type(buffer)(layout.shape, buffer.dtype, buffer.data + start * itemsize, strides)
