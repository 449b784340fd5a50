"""Guards for the launch cache: cheap tests that a GPU array is like one that has passed the full checks.

A guard is made from that example and does not keep it alive. It also knows its library's quickest way to
allocate such an array and to find the current stream.
"""

import functools
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

from kernelbook.runtime.arrays.views import (
    CACHE_LINE_BYTES,
    CUPY,
    NUMBA,
    TORCH,
    Library,
    View,
    elements_spanned,
)
from kernelbook.runtime.torch import torch_private


class Guard(ABC):
    """Accepts arrays of the example's type, dtype and device.

    With `same_layout` they must also have its shape, its strides and its offset within a cache line, since
    the choice of kernel depends on those.
    """

    #: Gives the stream on which work on an accepted array belongs.
    stream: Callable[[], int]
    #: Takes a tuple of arrays that a kernel overwrites, if the library keeps count of writes, as torch does.
    count_writes: Callable[[tuple[Any, ...]], None] | None = None

    def __init__(self, example: View, same_layout: bool) -> None:
        self._type, self._dtype, self._device = type(example.array), example.array.dtype, example.device
        self._same_layout, self._shape, self._strides = same_layout, example.shape, example.strides
        self._itemsize, self.line_offset = example.dtype.itemsize, example.pointer % CACHE_LINE_BYTES

    @abstractmethod
    def address(self, array: Any) -> int | None:
        """The address of the array's first element, or None if the guard does not accept the array."""

    @abstractmethod
    def strides(self, array: Any) -> tuple[int, ...] | None:
        """An accepted array's strides in bytes, or None if it is contiguous."""

    @abstractmethod
    def allocate(self, sibling: Any) -> tuple[Any, int]:
        """A new array with the example's layout, and its address. `sibling` is another array of the call."""

    @abstractmethod
    def allocate_like(self, array: Any, contiguous: bool) -> tuple[Any, int]:
        """What `empty_like` gives for an accepted array, and its address."""


def guard_for(example: View, *, same_layout: bool) -> Guard:
    return _GUARDS[example.library](example, same_layout)


class _TensorGuard(Guard):
    def __init__(self, example: View, same_layout: bool) -> None:
        super().__init__(example, same_layout)
        self._torch = sys.modules["torch"]
        self._matches = torch_private.tensor_guard(example.array, same_layout)
        self._requires_grad, self._element_strides = example.array.requires_grad, example.array.stride()
        self._span_bytes = example.span[1] - example.pointer
        self._empty_strided, self.count_writes = torch_private.allocator(), torch_private.write_counter()
        self._in_bytes = self._itemsize.__mul__
        self.stream = functools.partial(TORCH.current_stream, self._device)

    def address(self, array: Any) -> int | None:
        if type(array) is not self._type or array.is_nested or not self._matches(array):
            return None
        if self._requires_grad and self._torch.is_grad_enabled():
            return None  # autograd has to see this call
        pointer = array.data_ptr()
        if self._same_layout:
            if pointer % CACHE_LINE_BYTES != self.line_offset:
                return None
            needed = self._span_bytes
        else:
            needed = array.nbytes if array.is_contiguous() else elements_spanned(array) * self._itemsize
        if needed + array.storage_offset() * self._itemsize > array.untyped_storage().nbytes():
            return None  # torch lets a storage shrink under its tensors, so each call has to look
        return pointer or None  # a tensor of zeros may have no memory at all

    def strides(self, array: Any) -> tuple[int, ...] | None:
        return None if array.is_contiguous() else tuple(map(self._in_bytes, array.stride()))

    def allocate(self, sibling: Any) -> tuple[Any, int]:
        new = self._empty_strided(self._shape, self._element_strides, self._dtype)
        return new, new.data_ptr()

    def allocate_like(self, array: Any, contiguous: bool) -> tuple[Any, int]:
        if contiguous:
            new = self._empty_strided(tuple(array.shape), array.stride(), self._dtype)
        else:
            new = self._torch.empty_like(array)
        return new, new.data_ptr()


class _CuPyGuard(Guard):
    def __init__(self, example: View, same_layout: bool) -> None:
        super().__init__(example, same_layout)
        self._cupy, self._contiguous, self._size = sys.modules["cupy"], example.contiguous, example.size
        current_stream, device = self._cupy.cuda.get_current_stream, self._device
        self.stream = lambda: current_stream(device).ptr

    def address(self, array: Any) -> int | None:
        if type(array) is not self._type or array.dtype != self._dtype:
            return None
        memory = array.data
        if memory.device_id != self._device:
            return None
        pointer = memory.ptr
        if self._same_layout and not (
            array.shape == self._shape
            and array.strides == self._strides
            and pointer % CACHE_LINE_BYTES == self.line_offset
        ):
            return None
        return pointer

    def strides(self, array: Any) -> tuple[int, ...] | None:
        return None if array.flags.c_contiguous else array.strides

    def allocate(self, sibling: Any) -> tuple[Any, int]:
        if self._contiguous:
            new = self._cupy.empty(self._shape, self._dtype)
        else:
            memory = self._cupy.empty(self._size, self._dtype).data
            new = self._cupy.ndarray(self._shape, self._dtype, memory, self._strides)
        return new, new.data.ptr

    def allocate_like(self, array: Any, contiguous: bool) -> tuple[Any, int]:
        cupy = self._cupy
        new = cupy.empty(array.shape, self._dtype) if contiguous else cupy.empty_like(array)
        return new, new.data.ptr


class _NumbaGuard(Guard):
    """A Numba array carries its own stream, so the guard accepts only arrays on the example's."""

    def __init__(self, example: View, same_layout: bool) -> None:
        super().__init__(example, same_layout)
        handle = example.stream()
        self.stream = lambda: handle

    def address(self, array: Any) -> int | None:
        if type(array) is not self._type:
            return None
        seen = NUMBA.describe(array, "")
        if (seen.dtype, seen.device, seen.stream()) != (self._dtype, self._device, self.stream()):
            return None
        layout = seen.shape, seen.strides, seen.pointer % CACHE_LINE_BYTES
        if self._same_layout and layout != (self._shape, self._strides, self.line_offset):
            return None
        return seen.pointer

    def strides(self, array: Any) -> tuple[int, ...] | None:
        return None if array.is_c_contiguous() else array.strides

    def allocate(self, sibling: Any) -> tuple[Any, int]:
        new = NUMBA.describe(sibling, "").empty(self._shape)
        return new.array, new.pointer

    def allocate_like(self, array: Any, contiguous: bool) -> tuple[Any, int]:
        new = NUMBA.describe(array, "").empty()
        return new.array, new.pointer


_GUARDS: dict[Library, Callable[[View, bool], Guard]] = {
    TORCH: _TensorGuard,
    CUPY: _CuPyGuard,
    NUMBA: _NumbaGuard,
}
