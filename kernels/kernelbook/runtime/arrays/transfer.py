"""Copies arrays between the host and the GPU, and shares their memory between NumPy, CuPy and torch."""

from typing import Any

import numpy as np

from kernelbook.runtime import gpu
from kernelbook.runtime.arrays.dtypes import bits
from kernelbook.runtime.arrays.views import CUPY, HOST, view

# What cudaMalloc guarantees, so that a kernel sees the same alignment on the emulator as on a card.
_ALLOCATION_ALIGNMENT = 256


def to_device(array: np.ndarray) -> Any:
    """A C-ordered copy for kernels to work on: a CuPy array with a GPU, a NumPy array without."""
    if not gpu.available():
        return aligned_copy(array)
    import cupy

    return cupy.asarray(bits(np.asarray(array, order="C"))).view(array.dtype)


def aligned_copy(array: np.ndarray) -> np.ndarray:
    """A C-ordered copy on the host, aligned like an allocation on a GPU."""
    raw = np.empty(array.nbytes + _ALLOCATION_ALIGNMENT, np.uint8)
    start = -raw.ctypes.data % _ALLOCATION_ALIGNMENT
    copy = raw[start : start + array.nbytes].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


def to_host(array: Any) -> np.ndarray:
    """A NumPy copy of an array of any kind, after the work queued on its stream."""
    described = view(array)
    if described.device == HOST:
        return described.numpy().copy()
    import cupy

    with cupy.cuda.Device(described.device):
        cupy.cuda.runtime.streamSynchronize(described.stream())
        return bits(as_cupy(array)).get().view(described.dtype)


def as_cupy(array: Any) -> Any:
    """A CuPy array over the memory of a GPU array of any kind. Nothing is copied or waited for."""
    import cupy

    described = view(array)
    if described.library is CUPY:
        return array
    low, high = described.span
    memory = cupy.cuda.UnownedMemory(low, high - low, array, described.device)
    start = cupy.cuda.MemoryPointer(memory, described.pointer - low)
    return cupy.ndarray(described.shape, described.dtype, start, described.strides)


def as_torch(array: Any) -> Any:
    """A torch tensor over the memory of a NumPy or CuPy array, bf16 included."""
    import torch

    if any(stride < 0 for stride in array.strides):  # through DLPack, torch would abort the process
        raise ValueError("torch has no negative strides: pass a copy")
    integers = array.view(f"i{array.dtype.itemsize}")
    shared = torch.from_numpy(integers) if isinstance(array, np.ndarray) else torch.from_dlpack(integers)
    return shared.view(getattr(torch, array.dtype.name))
