"""How large a matrix and its stored form may be."""

import os

import numpy as np

from kernelbook.runtime import gpu
from kernelbook.runtime.arrays.views import HOST
from kernelbook.runtime.emulator import MAX_SHARED_BYTES

#: Kernels index with 32 bits. The gap below 2^31 lets a loop step past its end without overflowing.
MAX_INDEX = 2**31 - 2**22
MAX_PARTS = 256
#: What every card gives a block without being asked.
SHARED_BYTES = 48 * 1024
EMULATED_ROWS, EMULATED_COLUMNS, EMULATED_NONZEROS = 100_000, 10_000_000, 1_000_000


class TooLargeError(ValueError):
    """A stored form is past the memory or the indices that there are. A leaner one may not be."""


def require_indexable(shape: tuple[int, ...], nonzeros: int) -> None:
    rows, columns = shape
    if rows + nonzeros > MAX_INDEX or columns > MAX_INDEX:
        raise ValueError(
            f"{_described(shape, nonzeros)} is past the reach of 32-bit indices "
            f"({MAX_INDEX:,} rows plus entries, and as many columns): split it"
        )


def require_emulable(shape: tuple[int, ...], nonzeros: int) -> None:
    require_indexable(shape, nonzeros)  # or a GPU would not help
    rows, columns = shape
    if rows > EMULATED_ROWS or columns > EMULATED_COLUMNS or nonzeros > EMULATED_NONZEROS:
        raise ValueError(
            f"{_described(shape, nonzeros)} needs a GPU: the emulator takes "
            f"{EMULATED_ROWS:,} rows, {EMULATED_COLUMNS:,} columns and {EMULATED_NONZEROS:,} non-zeros"
        )


def _described(shape: tuple[int, ...], nonzeros: int) -> str:
    """`nonzeros` is 0 when they have not been counted yet."""
    return f"a {shape[0]:,} x {shape[1]:,} matrix" + (f" with {nonzeros:,} entries" if nonzeros else "")


def shared_values(dtype: np.dtype, device: int) -> int:
    """The most that a block can have, if it asks."""
    return (MAX_SHARED_BYTES if device == HOST else gpu.card(device).shared_bytes) // dtype.itemsize


def require_shared(values: int, reserved: int, dtype: np.dtype, device: int, parameter: str) -> None:
    room = shared_values(dtype, device) - reserved
    if values > room:
        raise ValueError(
            f"a block would keep {values:,} numbers in shared memory, which holds "
            f"{room:,} in {dtype}: lower {parameter}"
        )


def require_slots(slots: int, nonzeros: int, dtype: np.dtype, device: int, advice: str) -> None:
    purpose = f"padding {nonzeros:,} non-zeros to {slots:,} slots"
    if slots > MAX_INDEX:
        raise TooLargeError(f"{purpose} is past the reach of 32-bit indices: {advice}")
    # Values, columns and their narrowed copy, then what placing the non-zeros takes.
    require_memory(slots * (dtype.itemsize + 6) + 16 * nonzeros, device, purpose, advice)


def require_memory(needed: int, device: int, purpose: str, advice: str) -> None:
    """Raise unless the current GPU has `needed` bytes to spare, or the host has that many at all."""
    if device == HOST:
        available = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    else:
        import cupy

        available = cupy.cuda.runtime.memGetInfo()[0] + cupy.get_default_memory_pool().free_bytes()
    if needed > available:
        raise TooLargeError(
            f"{purpose} needs {needed / 1e9:,.1f} GB of memory and there are {available / 1e9:,.1f}: {advice}"
        )
