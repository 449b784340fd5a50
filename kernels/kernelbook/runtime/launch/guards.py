"""Guards for the launch cache: cheap tests that a call's GPU arrays are like some that passed the full
checks.

A guard is made from those examples, and does not keep them alive. It also knows their library's quickest way
to allocate an array and to find the current stream.
"""

import dataclasses
import functools
import operator
import sys
import types
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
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

Strides = tuple[int, ...]


class Guard(ABC):
    """Accepts arrays that each have the type, dtype and device of their example.

    With `same_layout` each must also have its example's shape, strides and offset within a cache line, since
    the choice of kernel depends on those. The examples are of one library, and on one GPU.
    """

    #: Gives the stream on which work on accepted arrays belongs.
    stream: Callable[[], int]
    #: Gives the address of an array that has just been allocated.
    address_of: Callable[[Any], int]
    #: Says whether an accepted array's elements lie side by side, in C order.
    is_contiguous: Callable[[Any], bool]
    #: Takes a tuple of arrays that a kernel overwrites, if the library keeps count of writes, as torch does.
    count_writes: Callable[[tuple[Any, ...]], None] | None = None

    def __init__(self, examples: Sequence[View], same_layout: bool) -> None:
        self._same_layout, self._device = same_layout, examples[0].device
        self._types = [type(each.array) for each in examples]
        self._dtypes = [each.array.dtype for each in examples]
        self._layouts = [(each.shape, each.strides, each.pointer % CACHE_LINE_BYTES) for each in examples]

    @abstractmethod
    def addresses(self, arrays: Sequence[Any]) -> list[int] | None:
        """The address of each array's first element, or None unless the guard accepts them all."""

    def strides(self, array: Any) -> Strides:
        """In bytes."""
        return array.strides

    @abstractmethod
    def allocator(self, example: View) -> Callable[[], Any]:
        """A function that makes a new array with the dtype, shape and strides of `example`."""

    @abstractmethod
    def empty_like(self, array: Any, contiguous: bool) -> Any:
        """The result that the full call would allocate for this array, which is the call's first input."""


def guard_for(examples: Sequence[View], *, same_layout: bool) -> Guard:
    return _GUARDS[examples[0].library](examples, same_layout)


class _TensorGuard(Guard):
    def __init__(self, examples: Sequence[View], same_layout: bool) -> None:
        super().__init__(examples, same_layout)
        torch = self._torch = sys.modules["torch"]
        self._requires_grad = any(each.array.requires_grad for each in examples)
        self._expected = [
            (
                i,
                type(each.array),
                torch_private.tensor_guard(each.array, same_layout),
                each.dtype.itemsize,
                each.span[1] - each.pointer,
                each.pointer % CACHE_LINE_BYTES,
            )
            for i, each in enumerate(examples)
        ]
        self.stream = functools.partial(TORCH.current_stream, self._device)
        self.address_of, self.count_writes = torch.Tensor.data_ptr, torch_private.write_counter()
        self.is_contiguous, self._empty_strided = torch.Tensor.is_contiguous, torch_private.allocator()

    def addresses(self, arrays: Sequence[Any]) -> list[int] | None:
        if self._requires_grad and self._torch.is_grad_enabled():
            return None  # autograd has to see this call
        pointers = []
        for i, kind, matches, itemsize, needed, line_offset in self._expected:
            array = arrays[i]
            if type(array) is not kind or array.is_nested or not matches(array):
                return None
            pointer = array.data_ptr()
            if not self._same_layout:
                needed = array.nbytes if array.is_contiguous() else elements_spanned(array) * itemsize
            elif pointer % CACHE_LINE_BYTES != line_offset:
                return None
            # torch lets a storage shrink under its tensors, so each call has to look.
            if not pointer or needed + array.storage_offset() * itemsize > array.untyped_storage().nbytes():
                return None
            pointers.append(pointer)
        return pointers

    def strides(self, array: Any) -> Strides:
        return tuple(map(array.itemsize.__mul__, array.stride()))

    def allocator(self, example: View) -> Callable[[], Any]:
        tensor = example.array
        return functools.partial(self._empty_strided, example.shape, tensor.stride(), tensor.dtype)

    def empty_like(self, array: Any, contiguous: bool) -> Any:
        if contiguous:  # this skips torch's dispatcher
            return self._empty_strided(tuple(array.shape), array.stride(), self._dtypes[0])
        return self._torch.empty_like(array)


class _CuPyGuard(Guard):
    def __init__(self, examples: Sequence[View], same_layout: bool) -> None:
        super().__init__(examples, same_layout)
        self._cupy, self._expected = (
            sys.modules["cupy"],
            list(enumerate(zip(self._types, self._dtypes, strict=True))),
        )
        current_stream, device = self._cupy.cuda.get_current_stream, self._device
        self.stream, self.address_of = lambda: current_stream(device).ptr, operator.attrgetter("data.ptr")
        self.is_contiguous = operator.attrgetter("flags.c_contiguous")

    def addresses(self, arrays: Sequence[Any]) -> list[int] | None:
        pointers = []
        for i, (kind, dtype) in self._expected:
            array = arrays[i]
            if type(array) is not kind or array.dtype != dtype:
                return None
            memory = array.data
            pointer = memory.ptr
            if memory.device_id != self._device:
                return None
            if (
                self._same_layout
                and (array.shape, array.strides, pointer % CACHE_LINE_BYTES) != self._layouts[i]
            ):
                return None
            pointers.append(pointer)
        return pointers

    def allocator(self, example: View) -> Callable[[], Any]:
        cupy, shape, strides, dtype, size = (
            self._cupy,
            example.shape,
            example.strides,
            example.dtype,
            example.size,
        )
        if example.contiguous:
            return functools.partial(cupy.empty, shape, dtype)
        return lambda: cupy.ndarray(shape, dtype, cupy.empty(size, dtype).data, strides)

    def empty_like(self, array: Any, contiguous: bool) -> Any:
        cupy = self._cupy  # its `empty_like` is slower than `empty`
        return cupy.empty(array.shape, array.dtype) if contiguous else cupy.empty_like(array)


class _NumbaGuard(Guard):
    """A Numba array carries its own stream, so the guard accepts only arrays on the examples' stream."""

    def __init__(self, examples: Sequence[View], same_layout: bool) -> None:
        super().__init__(examples, same_layout)
        handle = examples[0].stream()
        self.stream, self.address_of = lambda: handle, lambda array: NUMBA.describe(array, "").pointer
        self.is_contiguous = operator.methodcaller("is_c_contiguous")

    def addresses(self, arrays: Sequence[Any]) -> list[int] | None:
        pointers = []
        for i, array in enumerate(arrays):
            if type(array) is not self._types[i]:
                return None
            seen = NUMBA.describe(array, "")
            if (seen.dtype, seen.device, seen.stream()) != (self._dtypes[i], self._device, self.stream()):
                return None
            if (
                self._same_layout
                and (seen.shape, seen.strides, seen.pointer % CACHE_LINE_BYTES) != self._layouts[i]
            ):
                return None
            pointers.append(seen.pointer)
        return pointers

    def allocator(self, example: View) -> Callable[[], Any]:
        # Numba's allocation needs only the example's stream, and the example must not be kept alive.
        like = dataclasses.replace(example, array=types.SimpleNamespace(stream=example.array.stream))
        return functools.partial(NUMBA.empty, like, example.shape)

    def empty_like(self, array: Any, contiguous: bool) -> Any:
        return NUMBA.empty(NUMBA.describe(array, ""), None)


_GUARDS: dict[Library, Callable[[Sequence[View], bool], Guard]] = {
    TORCH: _TensorGuard,
    CUPY: _CuPyGuard,
    NUMBA: _NumbaGuard,
}
