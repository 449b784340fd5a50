"""Chooses the kernel and the grid of an elementwise launch, from its arrays' shape, strides and addresses.

The kernels are those of `map.cuh`. Contiguous arrays get `map_packed`. The others get a kernel that finds its
elements through a table of extents and strides, which `walk.cuh` describes.
"""

import functools
import itertools
import math
import operator
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from kernelbook.runtime.arrays import operands
from kernelbook.runtime.arrays.operands import Axis
from kernelbook.runtime.arrays.views import CACHE_LINE_BYTES, View
from kernelbook.runtime.launch.cache_entries import Planner, Strides
from kernelbook.runtime.launch.kernel import instance
from kernelbook.runtime.launch.launch_spec import LaunchSpec, Pointer

THREADS = 256
PACK_BYTES = 16
MAX_AXES = 16

#: The sizes, in 64-bit words, of a table that is passed as a kernel argument. A launch copies the whole
#: table, used or not, so each kernel is compiled for three sizes. Any CUDA allows 4,096 bytes of arguments.
CAPACITIES = (2, 32, 496)
_TABLE_TYPES = [(capacity, f"Arguments<{capacity}>") for capacity in CAPACITIES]
_ALL_ONES = 2**64 - 1

_PACKS_A_TILE_SIDE = 8  # so that a side is one cache line
#: Below this many packs along either axis, most of a tile's threads would be idle.
_LEAST_PACKS_TO_TILE = 2
#: Rows shorter than this many packs would leave much of each row's last pack empty.
_NARROW_ROW_PACKS = 3


class Functor(NamedTuple):
    """What a kernel of `map.cuh` computes, which is called `Op` there."""

    source: Path  # the .cu file that defines it
    c_type: str
    state: Any  # its members, as a NumPy scalar
    dtype: np.dtype  # of the arrays


class Split(NamedTuple):
    """A contiguous array as single elements at its head, then packs, then single elements at its tail."""

    head: int
    packs: int
    threads: int
    shifted: bool  # whether some input's packs straddle 16-byte boundaries


def launch_spec(functor: Functor, views: Sequence[View]) -> LaunchSpec:
    """The launch for checked, non-empty arrays: the inputs, and then the output."""
    strides, pointers = [each.strides for each in views], [each.pointer for each in views]
    return _plan(functor, views[0].shape, strides, pointers, by_position(views))


def by_position(views: Sequence[View]) -> list[Pointer]:
    return [Pointer(i) for i in range(len(views))]


def planner(functor: Functor) -> Planner:
    """`launch_spec` as the launch cache calls it, for arrays of a shape that it has not seen."""
    return functools.partial(_plan_with_addresses, functor)


def _plan_with_addresses(
    functor: Functor, shape: tuple[int, ...], strides: Sequence[Strides] | None, pointers: Sequence[int]
) -> LaunchSpec | None:
    if strides is None:
        spec = _contiguous_launch(functor, math.prod(shape), pointers, pointers)
    else:
        spec = _plan(functor, shape, strides, pointers, pointers)
    return spec if len(spec.arguments["table"]) <= CAPACITIES[-1] else None


def _plan(
    functor: Functor,
    shape: tuple[int, ...],
    strides: Sequence[Strides],
    pointers: Sequence[int],
    addresses: Sequence[int | Pointer],
) -> LaunchSpec:
    """`pointers` decide the alignment, and `addresses` are what the spec holds for the same arrays."""
    itemsize = functor.dtype.itemsize
    axes = operands.merge_axes(shape, (strides[-1], *strides[:-1]), itemsize)
    if len(axes) > MAX_AXES:
        raise ValueError(
            f"the arrays have {len(axes)} unmergeable axes, over {MAX_AXES}: pass contiguous copies"
        )
    if is_dense(axes, itemsize):
        return _contiguous_launch(functor, axes[0].extent, pointers, addresses)
    kernel, axes = _strided_kernel(axes, itemsize)
    return strided_launch(functor, kernel, axes, pointers, addresses)


def is_dense(axes: Sequence[Axis], itemsize: int) -> bool:
    """Whether merged axes describe arrays that are all contiguous, in the same order."""
    return len(axes) == 1 and set(axes[0].strides) == {itemsize}


def _contiguous_launch(
    functor: Functor, size: int, pointers: Sequence[int], addresses: Sequence[int | Pointer]
) -> LaunchSpec:
    source, c_type, state, dtype = functor
    head, packs, threads, shifted = split(size, dtype.itemsize, pointers[-1], pointers)
    *inputs, y = addresses
    table, table_type = _padded(inputs)
    arguments = {
        "table": table,
        "count": len(inputs),
        "y": y,
        "head": head,
        "packs": packs,
        "n": size,
        "op": state,
    }
    kernel = instance(source, "map_packed", dtype, c_type, table_type, shifted)
    return LaunchSpec(kernel, -(-threads // THREADS), THREADS, arguments)


def split(count: int, itemsize: int, out_pointer: int, input_pointers: Sequence[int]) -> Split:
    """Start the packs on a cache line of the output, so that each warp stores whole lines.

    A shifted input is read in aligned packs that reach up to 15 bytes to either side, so the packs
    then keep that far from both ends of the array.
    """
    margin = 0
    for pointer in input_pointers:  # a generator would double the time
        if (pointer - out_pointer) % PACK_BYTES:
            margin = PACK_BYTES
    head_bytes = margin + -(out_pointer + margin) % CACHE_LINE_BYTES
    packs = max(count * itemsize - head_bytes - margin, 0) // PACK_BYTES
    threads = count - packs * (PACK_BYTES // itemsize - 1)
    return Split(head_bytes // itemsize, packs, threads, margin > 0)


def _strided_kernel(axes: list[Axis], itemsize: int) -> tuple[str, list[Axis]]:
    """The kernel's name and its axes. For tiles, the axis along which an input is contiguous comes second."""
    inner = axes[0]
    for axis in axes[1:]:
        if (
            itemsize in axis.strides
            and min(inner.extent, axis.extent) * itemsize >= _LEAST_PACKS_TO_TILE * PACK_BYTES
        ):
            pairs = zip(inner.strides, axis.strides, strict=True)
            if any(abs(across) > itemsize and down == itemsize for across, down in pairs):
                return "map_tiles", [inner, axis, *(each for each in axes[1:] if each is not axis)]
    row_bytes = inner.extent * itemsize
    if row_bytes < _NARROW_ROW_PACKS * PACK_BYTES and row_bytes % PACK_BYTES:
        dense = itertools.accumulate((axis.extent for axis in axes[:-1]), operator.mul, initial=itemsize)
        if [axis.strides[0] for axis in axes] == list(dense):  # the output is contiguous
            return "map_narrow", axes
    return "map_rows", axes


def strided_launch(
    functor: Functor,
    kernel: str,
    axes: Sequence[Axis],
    pointers: Sequence[int],
    addresses: Sequence[int | Pointer],
    *,
    template_arguments: Sequence[Any] = (),
    extra_words: Sequence[int | Pointer] = (),
    rows_stay_aligned: bool = True,
) -> LaunchSpec:
    """The launch of a kernel that takes the table of `walk.cuh`.

    Args:
        functor: What it computes.
        kernel: The name of its template.
        axes: Each has the output's stride first, and then those of the inputs.
        pointers: The addresses of the call's arrays, with the inputs first and the output last.
        addresses: What the table holds for each of those.
        template_arguments: Any that follow the ones which all these kernels take.
        extra_words: Words that follow the table's lines.
        rows_stay_aligned: False if the kernel adds offsets of its own that are not whole packs.
    """
    source, c_type, state, dtype = functor
    itemsize, tiled = dtype.itemsize, kernel == "map_tiles"
    width = PACK_BYTES // itemsize
    extents, strides_by_axis = zip(*axes, strict=True)
    array_lines: list[int | Pointer] = []
    whole_packs = rows_stay_aligned
    for array, strides in enumerate(zip(*strides_by_axis, strict=True), -1):
        array_lines += addresses[array], *strides
        whole_packs = whole_packs and _has_rows_of_packs(pointers[array], strides, extents, itemsize, tiled)
        if array < 0:
            output_in_packs = whole_packs
    # `steps` is how many threads, or for tiles how many blocks, there are along each axis.
    if tiled:
        side = _PACKS_A_TILE_SIDE * width
        steps = blocks(extents[0], side), blocks(extents[1], side), *extents[2:]
        grid, threads = math.prod(steps), _PACKS_A_TILE_SIDE * side
    elif kernel == "map_narrow":
        steps, grid, threads = extents, blocks(math.prod(extents), width * THREADS), THREADS
    else:
        # Packs line up with the output's memory, so a row may begin inside one and need one more.
        overhang = width - 1 if extents[0] > width and not output_in_packs else 0
        steps = blocks(extents[0] + overhang, width), *extents[1:]
        grid, threads = blocks(math.prod(steps)), THREADS
    words: list[int | Pointer] = [extents[0], *steps, extents[1] if tiled else math.prod(extents)]
    for each in steps:  # the reciprocal (2^64 - 1) / each, as a signed word
        words.append(_ALL_ONES // each if each > 1 else -1)
    table, table_type = _padded([*words, *array_lines, *extra_words])
    chosen = instance(source, kernel, dtype, c_type, table_type, len(axes), whole_packs, *template_arguments)
    return LaunchSpec(chosen, grid, threads, {"table": table, "count": len(axes[0].strides) - 1, "op": state})


def _has_rows_of_packs(
    pointer: int, strides: Strides, extents: Sequence[int], itemsize: int, tiled: bool
) -> bool:
    """Whether the axis along which the kernel moves an array is made of whole, aligned packs."""
    along = 1 if tiled and strides[1] == itemsize else 0
    if strides[along] != itemsize:
        return False
    row_starts = math.gcd(pointer, extents[along] * itemsize, *strides[:along], *strides[along + 1 :])
    return row_starts % PACK_BYTES == 0


def _padded(words: list[Any]) -> tuple[list[Any], str]:
    """The table at the next of the `CAPACITIES`, and its C++ type. A longer one has to go through memory."""
    for capacity, table_type in _TABLE_TYPES:
        if len(words) <= capacity:
            return words + [0] * (capacity - len(words)), table_type
    return words, "InMemory"


def blocks(threads: int, per_block: int = THREADS) -> int:
    return -(-threads // per_block)
