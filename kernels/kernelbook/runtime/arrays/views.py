"""One description, the View, for arrays of NumPy, CuPy, Numba and torch.

No library is imported for an array that is not its own: whoever made the array has imported it already.
"""

import functools
import math
import operator
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import numpy as np

from kernelbook.runtime.torch import torch_private

#: The `device` of an array in the host's memory. A GPU's is its index.
HOST = -1
#: A GPU's cache line. The choice of kernel may depend on where an array starts within one.
CACHE_LINE_BYTES = 128


@dataclass(slots=True)
class View:
    """An array's address, shape, strides and dtype, whichever library made it. It keeps the array alive."""

    array: Any
    library: "Library"
    device: int  # a GPU's index, or HOST
    pointer: int  # of the first element
    shape: tuple[int, ...]
    strides: tuple[int, ...]  # in bytes
    dtype: np.dtype
    writable: bool = True

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def contiguous(self) -> bool:
        """Whether it has elements, and they lie side by side in C order."""
        step = self.dtype.itemsize
        for extent, stride in zip(self.shape[::-1], self.strides[::-1], strict=True):
            if extent != 1 and stride != step:
                return False
            step *= extent
        return step > 0

    @property
    def place(self) -> str:
        return "the host" if self.device == HOST else f"GPU {self.device}"

    @property
    def span(self) -> tuple[int, int]:
        """The lowest address of any element, and one past the highest."""
        low, high = byte_range(self.shape, self.strides, self.dtype.itemsize)
        return self.pointer + low, self.pointer + high

    def stream(self) -> int:
        """The handle of the stream on which the array's library would work on it now."""
        return self.library.stream(self)

    def empty(self, shape: tuple[int, ...] | None = None) -> "View":
        """A new array of the same library, dtype and device. Given a `shape`, it is in C order."""
        return self.library.describe(self.library.empty(self, shape), "the result")

    def numpy(self) -> np.ndarray:
        """A NumPy array at these addresses, valid while the array lives. Only a host view's may be read."""
        interface = {
            "version": 3,
            "data": (self.pointer or self.dtype.itemsize, not self.writable),  # empty ones may be null
            "shape": self.shape,
            "strides": self.strides,
            "typestr": f"V{self.dtype.itemsize}",
            "descr": [("", f"V{self.dtype.itemsize}")],  # NumPy 2.1.0 crashes without it
        }
        return np.asarray(SimpleNamespace(__array_interface__=interface, owner=self.array)).view(self.dtype)


class Library(ABC):
    """One array library: how to describe and allocate its arrays, and which stream it works on."""

    name: str

    @abstractmethod
    def describe(self, array: Any, name: str) -> View: ...

    @abstractmethod
    def empty(self, like: View, shape: tuple[int, ...] | None) -> Any: ...

    def stream(self, of: View) -> int:
        return 0

    def stream_owner(self, array: Any, device: int) -> Any:
        """An object that keeps the array's stream from being destroyed. None for a borrowed stream."""
        return None

    def mark_written(self, array: Any) -> None:  # noqa: B027 - only torch keeps count
        """Tell the library that the array was overwritten behind its back."""


class _NumPy(Library):
    name = "NumPy"

    def describe(self, array: Any, name: str) -> View:
        if type(array) is not np.ndarray and isinstance(array, np.ma.MaskedArray):
            raise TypeError(f"{name} is a masked array, and its mask would be lost: pass {name}.filled(...)")
        pointer = array.ctypes.data
        return View(
            array, self, HOST, pointer, array.shape, array.strides, array.dtype, array.flags.writeable
        )

    def empty(self, like: View, shape: tuple[int, ...] | None) -> Any:
        return np.empty_like(like.array, subok=False) if shape is None else np.empty(shape, like.dtype)


class _CuPy(Library):
    name = "CuPy"

    def describe(self, array: Any, name: str) -> View:
        data = array.data
        return View(array, self, data.device_id, data.ptr, array.shape, array.strides, array.dtype)

    def empty(self, like: View, shape: tuple[int, ...] | None) -> Any:
        cupy = sys.modules["cupy"]
        with cupy.cuda.Device(like.device):
            return cupy.empty_like(like.array) if shape is None else cupy.empty(shape, like.dtype)

    def stream(self, of: View) -> int:
        return sys.modules["cupy"].cuda.get_current_stream(of.device).ptr

    def stream_owner(self, array: Any, device: int) -> Any:
        cuda = sys.modules["cupy"].cuda
        stream = cuda.get_current_stream(device)
        return stream if isinstance(stream, cuda.Stream) and stream.device_id == device else None


class _Numba(Library):
    name = "Numba"

    def describe(self, array: Any, name: str) -> View:
        from cupy.cuda import runtime

        pointer = array.__cuda_array_interface__["data"][0]
        device = runtime.pointerGetAttributes(pointer).device if pointer else runtime.getDevice()
        return View(array, self, device, pointer, array.shape, array.strides, array.dtype)

    def empty(self, like: View, shape: tuple[int, ...] | None) -> Any:
        cuda = sys.modules["numba.cuda"]
        with cuda.gpus[like.device]:
            shape = like.shape if shape is None else shape
            return cuda.device_array(shape, like.dtype, stream=like.array.stream)

    def stream(self, of: View) -> int:
        # Numba has no current stream: an array carries its own.
        return int(of.array.__cuda_array_interface__["stream"] or 0)

    def stream_owner(self, array: Any, device: int) -> Any:
        return None if getattr(array.stream, "external", True) else array.stream


class _Torch(Library):
    name = "torch"

    def describe(self, array: Any, name: str) -> View:
        if array.layout is not sys.modules["torch"].strided or array.is_nested:
            raise TypeError(f"{name} is a sparse or nested tensor: pass a dense one")
        if not (array.is_cuda or array.is_cpu):
            raise ValueError(f"{name} is on {array.device}: move it to a CUDA device or the CPU")
        if array.is_neg() or array.is_conj():
            raise ValueError(f"{name} has a pending negation: pass {name}.resolve_conj().resolve_neg()")
        dtype = _numpy_dtype(array.dtype)
        if dtype is None:
            raise TypeError(f"{name} has dtype {array.dtype}, which NumPy cannot describe: convert it")
        itemsize, shape, steps, pointer = dtype.itemsize, tuple(array.shape), array.stride(), array.data_ptr()
        needed = (array.storage_offset() + elements_spanned(array)) * itemsize
        if 0 not in shape and not (pointer and needed <= array.untyped_storage().nbytes()):
            raise ValueError(
                f"the storage of {name} has been freed, or is too small for its shape, as FSDP leaves a "
                "parameter between uses: pass a tensor that holds its values"
            )
        strides = tuple([step * itemsize for step in steps])
        return View(array, self, array.get_device(), pointer, shape, strides, dtype)

    def empty(self, like: View, shape: tuple[int, ...] | None) -> Any:
        return sys.modules["torch"].empty_like(like.array) if shape is None else like.array.new_empty(shape)

    def stream(self, of: View) -> int:
        return 0 if of.device == HOST else self.current_stream(of.device)

    @functools.cached_property
    def current_stream(self) -> Callable[[int], int]:
        return torch_private.stream_getter()

    def stream_owner(self, array: Any, device: int) -> Any:
        # torch never destroys a stream of its own. Their ids are odd, and any other's is its handle.
        stream = sys.modules["torch"].cuda.current_stream(device)
        return stream if stream.stream_id != stream.cuda_stream else None

    def mark_written(self, array: Any) -> None:
        # Without this, autograd would use a saved tensor that has since changed.
        torch_private.write_counter()((array,))


NUMPY, CUPY, NUMBA, TORCH = _NumPy(), _CuPy(), _Numba(), _Torch()


def elements_spanned(tensor: Any) -> int:
    """How much of its storage a non-empty tensor spans. torch has no negative strides, so this is quick."""
    steps = tensor.stride()
    return 1 + sum(map(operator.mul, tensor.shape, steps)) - sum(steps)


def byte_range(shape: tuple[int, ...], strides: tuple[int, ...], itemsize: int) -> tuple[int, int]:
    """The lowest byte of any element and one past the highest, counted from the first element's address."""
    if 0 in shape:
        return 0, 0
    low, high = 0, itemsize
    for extent, stride in zip(shape, strides, strict=True):
        if stride < 0:
            low += (extent - 1) * stride
        else:
            high += (extent - 1) * stride
    return low, high


@functools.cache
def _numpy_dtype(torch_dtype: Any) -> np.dtype | None:
    name = str(torch_dtype).removeprefix("torch.")
    return np.dtype(name) if name in np.sctypeDict else None


@functools.cache
def library_of(array_type: type) -> Library | None:
    if issubclass(array_type, np.ndarray):
        return NUMPY
    if "torch" in sys.modules and issubclass(array_type, sys.modules["torch"].Tensor):
        return TORCH
    if "cupy" in sys.modules and issubclass(array_type, sys.modules["cupy"].ndarray):
        return CUPY
    return NUMBA if getattr(array_type, "__cuda_ndarray__", False) else None


def view(array: Any, name: str = "x") -> View:
    """Describe an array. `name` is what an error calls it."""
    library = library_of(type(array))  # type: ignore[arg-type]
    if library is None:
        raise TypeError(f"{name} is a {type(array).__name__}: pass a NumPy, CuPy, Numba or torch array")
    return library.describe(array, name)
