"""Inputs for benchmarks: random, since zeros run faster than real data, and sized to the card."""

import functools
from typing import Any

import numpy as np

from kernelbook.runtime import gpu
from kernelbook.runtime.arrays.dtypes import bits
from kernelbook.runtime.arrays.transfer import to_device

_BLOCK = 2**22 + 15  # a prime, so that no power-of-two stride sees the block repeat
_MEMORY_SHARE = 0.6  # of the card's memory; the rest is for temporaries and other libraries' pools


def random_on_gpu(dtype: np.dtype, count: int, seed: int = 0) -> Any:
    """A CuPy array of random values: one block from the host, repeated, starting `seed` places in."""
    import cupy

    block = bits(_block(dtype, cupy.cuda.runtime.getDevice()))
    array = cupy.empty(count, block.dtype)
    done, start = 0, seed % _BLOCK
    while done < count:
        piece = block[start : start + count - done]
        array[done : done + piece.size] = piece
        done, start = done + piece.size, 0
    return array.view(dtype)


def random_pair(dtype: np.dtype, count: int, offset: int = 0) -> tuple[Any, Any]:
    """An input that starts `offset` elements into its allocation, and a fresh output."""
    import cupy

    return random_on_gpu(dtype, count + offset)[offset:], cupy.empty(count, dtype)


def fitting(count: int, bytes_per_element: int) -> int:
    """`count`, halved until that many elements fit in the share of GPU memory that a benchmark may use."""
    while count * bytes_per_element > _MEMORY_SHARE * gpu.card().memory_bytes:
        count //= 2
    return count


@functools.cache
def _block(dtype: np.dtype, device: int) -> Any:
    return to_device(np.random.default_rng(0).normal(scale=2, size=_BLOCK).astype(dtype))
