"""Strided and offset views inside a larger buffer, whose guard bytes show any write outside the view."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from kernelbook.runtime.arrays.dtypes import bits
from kernelbook.runtime.arrays.transfer import to_host

#: Puts a NumPy array where kernels will work on it: `to_device`, or `aligned_copy` for the emulator.
Place = Callable[[np.ndarray], Any]

# On each side of the view. It is more than a block of 1,024 threads can overrun by, at 8 elements each.
_GUARD_ELEMENTS = 2**13


@dataclass(frozen=True)
class StridedLayout:
    """Where an array lies in its allocation. Offset and strides count elements; no strides means C order."""

    shape: tuple[int, ...]
    offset: int = 0
    strides: tuple[int, ...] | None = None

    def __str__(self) -> str:
        offset = f", offset {self.offset}" if self.offset else ""
        strides = f", strides {self.strides}" if self.strides else ""
        return f"shape {self.shape}{offset}{strides}"

    @property
    def steps(self) -> tuple[int, ...]:
        """The strides, worked out for C order if none were given."""
        return self.strides or tuple(math.prod(self.shape[axis + 1 :]) for axis in range(len(self.shape)))

    @property
    def plain(self) -> bool:
        """Whether it is like a fresh allocation: aligned and contiguous."""
        return not self.offset and not self.strides

    @property
    def last_position(self) -> int:
        """That of the element at the highest address."""
        moves = ((extent - 1) * step for extent, step in zip(self.shape, self.steps, strict=True))
        return self.offset + sum(move for move in moves if move > 0)

    def positions(self) -> np.ndarray:
        """The index of each element in the allocation."""
        total = np.full(self.shape, self.offset)
        for index, step in zip(np.indices(self.shape, sparse=True), self.steps, strict=True):
            total += index * step
        return total


class Guarded:
    """`values` in a layout, with the byte `fill` everywhere around and between them."""

    def __init__(self, values: np.ndarray, layout: StridedLayout, place: Place, fill: int = 0x5A) -> None:
        self._layout, self._place = layout, place
        length = layout.last_position + 1 + 2 * _GUARD_ELEMENTS
        self._initial = np.full(length * values.itemsize, fill, np.uint8).view(values.dtype)
        self._view(self._initial)[...] = values
        self._buffer = place(self._initial)
        self.values = values
        #: The array for the kernel: NumPy or CuPy, as `place` makes it.
        self.array = self._view(self._buffer)

    def restorer(self) -> Callable[[], None]:
        """A function that puts the initial contents back. On a GPU it only queues a copy on the stream."""
        spare = bits(self._place(self._initial))
        return lambda: bits(self._buffer).__setitem__(Ellipsis, spare)

    def overwrite(self, values: Any) -> None:
        """Put other values at the same addresses."""
        other = self._initial.copy()
        self._view(other)[...] = values
        bits(self._buffer)[...] = bits(self._place(other))

    def snapshot(self) -> Callable[[], np.ndarray]:
        """Queue a copy on the current stream, and return a function that reads the elements from the copy."""
        copy = bits(self._buffer).copy()
        return lambda: self._view(to_host(copy).view(self.values.dtype)).copy()

    def touched(self) -> bool:
        """Whether any byte of the buffer has changed."""
        return bool((bits(to_host(self._buffer)) != bits(self._initial)).any())

    def read(self) -> tuple[np.ndarray, np.ndarray]:
        """The elements now, and the offsets from element 0 of any guard elements that have changed."""
        after = to_host(self._buffer)
        changed = bits(after) != bits(self._initial)
        self._view(changed)[...] = False
        return self._view(after).copy(), np.flatnonzero(changed) - _GUARD_ELEMENTS - self._layout.offset

    def _view(self, buffer: Any) -> Any:
        """The layout's elements within a NumPy or CuPy buffer."""
        start = (_GUARD_ELEMENTS + self._layout.offset) * buffer.itemsize
        shape, strides = self._layout.shape, tuple(step * buffer.itemsize for step in self._layout.steps)
        if isinstance(buffer, np.ndarray):
            return np.ndarray(shape, buffer.dtype, bits(buffer), start, strides)
        return type(buffer)(shape, buffer.dtype, buffer.data + start, strides)
