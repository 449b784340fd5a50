"""How an elementwise launch divides its arrays among threads. `map.cuh` is the other half."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from kernelbook.runtime.arrays import LINE_BYTES
from kernelbook.runtime.operands import Axis

THREADS = 256
PACK_BYTES = 16
MAX_AXES = 16


class Split(NamedTuple):
    """A dense array as single elements at its head, then packs, then single elements at its tail."""

    head: int
    packs: int
    threads: int
    shifted: bool  # whether some input's packs straddle 16-byte boundaries


def split(count: int, itemsize: int, out_pointer: int, input_pointers: Sequence[int]) -> Split:
    """Start the packs on a cache line of the output, so that each warp stores whole lines.

    A shifted input is read in aligned packs that reach up to 15 bytes to either side, so the packs
    then keep that far from both ends of the array.
    """
    shifted = any((pointer - out_pointer) % PACK_BYTES for pointer in input_pointers)
    margin = PACK_BYTES if shifted else 0
    head_bytes = margin + -(out_pointer + margin) % LINE_BYTES
    packs = max(count * itemsize - head_bytes - margin, 0) // PACK_BYTES
    threads = count - packs * (PACK_BYTES // itemsize - 1)
    return Split(head_bytes // itemsize, packs, threads, shifted)


def is_dense(axes: Sequence[Axis], itemsize: int) -> bool:
    return len(axes) == 1 and all(stride == itemsize for stride in axes[0].strides)


def walk(axes: Sequence[Axis], itemsize: int) -> np.ndarray:
    """A struct for a strided kernel: the number of axes, their extents, then each operand's strides."""
    if len(axes) > MAX_AXES:
        raise ValueError(
            f"the arrays have {len(axes)} unmergeable axes, over {MAX_AXES}: pass contiguous copies"
        )
    table = np.zeros((1 + len(axes[0].strides), MAX_AXES), np.int64)
    for i, axis in enumerate(axes):
        table[:, i] = axis.extent, *(stride // itemsize for stride in axis.strides)
    fields = np.append(len(axes), table)
    return fields.view(f"V{fields.nbytes}")


def blocks(threads: int, per_block: int = THREADS) -> int:
    return -(-threads // per_block)
