"""Checking and planning cost more than a small launch, so a call like an earlier one skips them."""

import struct
import sys
import threading
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from kernelbook.runtime.arrays import TORCH, View
from kernelbook.runtime.kernel import Kernel

#: Takes the inputs' addresses and returns the result, or None if the launch does not suit it after all.
Repeat = Callable[..., Any]

#: A launch may depend on where its arrays lie within this many bytes.
ALIGNMENT = 128
_MOST_REMEMBERED = 1024


class Repeats(threading.local):
    """Each thread has its own, because a repeat writes its arguments in place."""

    def __init__(self) -> None:
        self.known: dict[Hashable, Repeat] = {}

    def remember(
        self,
        likeness: Hashable,
        kernel: Kernel,
        shape: tuple[int, int],
        values: Sequence[Any],
        inputs: int,
        out_at: int,
        result: View,
    ) -> None:
        """`values` start with the addresses of so many `inputs`, and `values[out_at]` is the result's.

        `shape` is the number of blocks and of threads in each.
        """
        from cupy.cuda import driver, runtime

        # The driver takes each argument's address. To convert them anew costs as much as the launch.
        words, starts = _laid_out(values)
        table = words.ctypes.data + starts
        write = struct.Struct(f"{inputs}q").pack_into
        slots, out_slot = words.data, int(starts[out_at]) // 8
        function, (blocks, threads), parameters = kernel.on(result.device).handle, shape, table.ctypes.data
        launch, current_device, current_stream = driver.launchKernel, runtime.getDevice, TORCH.current_stream
        # The call that Inductor makes: torch.empty_like goes through the dispatcher.
        empty, y = sys.modules["torch"]._C._dynamo.guards._empty_strided_cuda, result.array
        size, stride, dtype = tuple(y.shape), y.stride(), y.dtype
        device, alignment = result.device, result.pointer % ALIGNMENT

        def repeat(*addresses: int, keep_alive: object = table) -> Any:
            if current_device() != device:
                return None
            y = empty(size, stride, dtype)
            slots[out_slot] = pointer = y.data_ptr()
            if pointer % ALIGNMENT != alignment:
                return None
            write(slots, 0, *addresses)
            launch(function, blocks, 1, 1, threads, 1, 1, 0, current_stream(device), parameters, 0)
            return y

        if len(self.known) >= _MOST_REMEMBERED:
            self.known.clear()
        self.known[likeness] = repeat


def likeness(x: Any) -> tuple[Any, ...] | None:
    """All of a tensor that can decide a launch. None for one that the checks must see."""
    try:
        return x.dtype, x.shape, x.stride(), x.is_neg(), x.is_cuda, x.get_device(), x.data_ptr() % ALIGNMENT
    except RuntimeError:  # sparse or nested, which they refuse in better words
        return None


def _laid_out(values: Sequence[Any]) -> tuple[np.ndarray, np.ndarray]:
    """The arguments in whole 64-bit words, and the byte at which each starts."""
    raw = [np.asarray(value).tobytes() for value in values]
    padded = [each + bytes(-len(each) % 8) for each in raw]
    starts = np.cumsum([0, *map(len, padded[:-1])])
    return np.frombuffer(b"".join(padded), np.int64).copy(), starts
