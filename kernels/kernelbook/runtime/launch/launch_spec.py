"""A launch of one of the library's kernels, written down so that it can be made again on other arrays.

A `LaunchSpec` names its arrays by position, and not by address. A `PackedLaunch` is a spec whose arguments
have been copied into the buffer that the driver reads, which costs as much as the launch and is done once.
"""

import struct
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from kernelbook.runtime.arrays.views import View
from kernelbook.runtime.launch.observer import OBSERVER, Launch

Pointers = Sequence[int] | Mapping[int, int]


class Pointer(NamedTuple):
    """An argument that is the address of the call's array number `array`, plus `offset` bytes."""

    array: int
    offset: int = 0


class Scalar(NamedTuple):
    """An argument that is the call's float number `position`, such as alpha. `value` is this call's."""

    position: int
    value: np.floating


class LaunchSpec(NamedTuple):
    """A kernel, its 1-D grid and its arguments, by name and in the kernel's order.

    An argument is a value as `Kernel.run` takes it, a `Pointer`, a `Scalar`, or a struct of 64-bit words,
    which is written as a list of ints and `Pointer`s.
    """

    kernel: Any
    blocks: int
    threads: int
    arguments: Mapping[str, Any]
    shared_bytes: int = 0

    def values(self, pointers: Pointers) -> tuple[Any, ...]:
        """The arguments as `Kernel.run` takes them, for arrays at these addresses."""
        return tuple(_resolved(each, pointers) for each in self.arguments.values())

    def run(self, views: Sequence[View], also_touched: Sequence[View] = ()) -> None:
        """Launch it on the call's arrays, on the stream of the last one, which is the result."""
        values = self.values([each.pointer for each in views])
        touched = [*views[::-1], *also_touched]
        self.kernel.run((self.blocks,), (self.threads,), values, touched, self.shared_bytes)


class PackedLaunch:
    """A spec that is ready for the driver. It checks nothing.

    The caller makes the GPU's context current, and keeps it to one thread, as each launch rewrites the
    buffer.
    """

    def __init__(self, spec: LaunchSpec, device: int) -> None:
        self._kernel, loaded = spec.kernel, spec.kernel.load(device)
        self._launch, self._function = loaded.launch_packed, loaded.handle
        self._blocks, self._threads, self._shared_bytes = spec.blocks, spec.threads, spec.shared_bytes
        self._buffer, self._addresses = pack_arguments(spec.values(defaultdict(int)))
        self._words, self._parameters = self._buffer.data, self._addresses.ctypes.data
        self._pack_words = struct.Struct(f"{self._buffer.size}q").pack_into
        first_words = ((self._addresses - self._buffer.ctypes.data) // 8).tolist()
        self._pointers: list[tuple[int, int, int]] = []  # a word of the buffer, its array and its offset
        self._scalars: list[tuple[Any, int]] = []  # a float of the buffer, and its position among the call's
        for first, value in zip(first_words, spec.arguments.values(), strict=True):
            if type(value) is Scalar:
                self._scalars.append((self._buffer[first:].view(value.value.dtype).data, value.position))
            for word, item in enumerate(value if type(value) is list else [value], first):
                if type(item) is Pointer:
                    self._pointers.append((word, *item))

    def launch(self, pointers: Sequence[int], scalars: Sequence[float], stream: int) -> None:
        """Launch the spec on arrays at these addresses, with these values for its `Scalar`s."""
        words = self._words
        for word, array, offset in self._pointers:
            words[word] = pointers[array] + offset
        if scalars:
            for place, position in self._scalars:
                place[0] = scalars[position]
        if observer := OBSERVER.get():
            observer(Launch(self._kernel, self._blocks, self._threads, None, self._shared_bytes))
        blocks, threads, shared_bytes = self._blocks, self._threads, self._shared_bytes
        self._launch(self._function, blocks, 1, 1, threads, 1, 1, shared_bytes, stream, self._parameters, 0)

    def launch_words(
        self, words: Sequence[int], grid: Sequence[int], block: Sequence[int], stream: int
    ) -> None:
        """Launch the spec's kernel on another grid, with these words in place of all its arguments."""
        self._pack_words(self._words, 0, *words)
        if observer := OBSERVER.get():
            observer(Launch(self._kernel, grid, block, None, self._shared_bytes))
        (x, y, z), (width, height, depth) = grid, block
        self._launch(
            self._function, x, y, z, width, height, depth, self._shared_bytes, stream, self._parameters, 0
        )


def scalar_arguments(dtype: np.dtype, *values: float) -> list[Scalar]:
    """A call's floats as `Scalar`s, rounded to the dtype just as a `PackedLaunch` rounds later ones."""
    with np.errstate(over="ignore"):
        return [Scalar(i, dtype.type(float(value))) for i, value in enumerate(values)]


def pack_arguments(values: Sequence[Any]) -> tuple[np.ndarray, np.ndarray]:
    """The arguments in one buffer of 64-bit words, and the address of each, as `cuLaunchKernel` wants."""
    raw = [np.asarray(value).tobytes() for value in values]
    padded = [each + bytes(-len(each) % 8) for each in raw]
    words = np.frombuffer(b"".join(padded), np.int64).copy()
    return words, words.ctypes.data + np.cumsum([0, *map(len, padded)])[:-1]


def _resolved(value: Any, pointers: Pointers) -> Any:
    if type(value) is Pointer:
        return pointers[value.array] + value.offset
    if type(value) is Scalar:
        return value.value
    if type(value) is list:
        words = [pointers[each.array] + each.offset if type(each) is Pointer else each for each in value]
        return np.frombuffer(struct.pack(f"{len(words)}q", *words), f"V{8 * len(words)}")
    return value
