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
from typing import Any

import numpy as np

from kernelbook.runtime.arrays import operands
from kernelbook.runtime.arrays.operands import Axis
from kernelbook.runtime.arrays.views import CACHE_LINE_BYTES, View
from kernelbook.runtime.launch.cache_entries import Geometry
from kernelbook.runtime.launch.guards import Strides
from kernelbook.runtime.launch.kernel import instance
from kernelbook.runtime.launch.launch_spec import LaunchSpec, Pointer

THREADS = 256
PACK_BYTES = 16
MAX_AXES = 16

#: The sizes, in 64-bit words, of a table that is passed as a kernel argument. A launch copies the whole
#: table, used or not, so each kernel is compiled for three sizes. Any CUDA allows 4,096 bytes of arguments.
CAPACITIES = (2, 32, 496)
_IN_MEMORY = "InMemory"  # the C++ type of a longer table, which is written to global memory first
_ALL_ONES = 2**64 - 1

_PACKS_A_TILE_SIDE = 8  # so that a side is one cache line
#: Below this many packs along either axis, most of a tile's threads would be idle.
_LEAST_PACKS_TO_TILE = 2
#: Rows shorter than this many packs would leave much of each row's last pack empty.
_NARROW_ROW_PACKS = 3

#: What a table holds for each array: its address, or a `Pointer` that stands for it.
Addresses = Sequence[int | Pointer]


class ElementwisePlanner:
    """Plans the launches of one functor on arrays of one dtype.

    The launch cache calls it for each array of a new shape, so its time is a part of a small call's.

    Args:
        source: The `.cu` file that defines the functor.
        functor: The C++ type of what the kernels compute, which `map.cuh` calls their `Op`.
        state: The functor's members, as an unsigned integer.
        dtype: That of the arrays.
    """

    def __init__(self, source: Path, functor: str, state: np.unsignedinteger, dtype: np.dtype) -> None:
        self._state, self._itemsize = state, dtype.itemsize
        self._state_word = int.from_bytes(state.tobytes().ljust(8, b"\0"), "little", signed=True)
        self._kernel = functools.cache(lambda name, *rest: instance(source, name, dtype, functor, *rest))

    def launch_spec(self, views: Sequence[View]) -> LaunchSpec:
        """The launch for checked, non-empty arrays: the inputs, and then the output."""
        strides, pointers = [each.strides for each in views], [each.pointer for each in views]
        return self.spec(self._plan_strides(views[0].shape, strides, pointers, by_position(views)))

    def plan_contiguous(
        self, size: int, pointers: Sequence[int], addresses: Addresses | None = None
    ) -> Geometry:
        """`pointers` decide the alignment.

        The launch holds `addresses` in their place, if those are given.
        """
        head, packs, threads, shifted = split(size, self._itemsize, pointers[-1], pointers)
        *inputs, y = addresses or pointers
        count = len(inputs)
        padding, table_type = _table_for(count)
        words = [*inputs, *padding, count, y, head, packs, size, self._state_word]
        return self._kernel("map_packed", table_type, shifted), -(-threads // THREADS), THREADS, words

    def plan_strided(
        self, shape: tuple[int, ...], strides: Sequence[Strides], pointers: Sequence[int]
    ) -> Geometry | None:
        """None if the table is too long to be passed as an argument."""
        geometry = self._plan_strides(shape, strides, pointers, pointers)
        return None if _IN_MEMORY in geometry[0].name else geometry

    def spec(self, geometry: Geometry) -> LaunchSpec:
        kernel, grid, threads, words = geometry
        sizes = ("count", "y", "head", "packs", "n") if kernel.name.startswith("map_packed") else ("count",)
        table, values = words[: -len(sizes) - 1], words[-len(sizes) - 1 : -1]
        arguments = {"table": table, **dict(zip(sizes, values, strict=True)), "op": self._state}
        return LaunchSpec(kernel, grid, threads, arguments)

    def _plan_strides(
        self,
        shape: tuple[int, ...],
        strides: Sequence[Strides],
        pointers: Sequence[int],
        addresses: Addresses,
    ) -> Geometry:
        itemsize = self._itemsize
        axes = operands.merge_axes(shape, (strides[-1], *strides[:-1]), itemsize)
        if len(axes) > MAX_AXES:
            raise ValueError(
                f"the arrays have {len(axes)} unmergeable axes, over {MAX_AXES}: pass contiguous copies"
            )
        if is_dense(axes, itemsize):
            return self.plan_contiguous(axes[0].extent, pointers, addresses)
        kernel, axes = _strided_kernel(axes, itemsize)
        return self.plan_walk(kernel, axes, pointers, addresses)

    def plan_walk(
        self,
        kernel: str,
        axes: Sequence[Axis],
        pointers: Sequence[int],
        addresses: Addresses,
        *,
        template_arguments: Sequence[Any] = (),
        extra_words: Addresses = (),
        rows_stay_aligned: bool = True,
    ) -> Geometry:
        """Plan a kernel that takes the table of `walk.cuh`.

        Args:
            kernel: The name of its template.
            axes: Each has the output's stride first, and then those of the inputs.
            pointers: The addresses of the call's arrays, with the inputs first and the output last.
            addresses: What the table holds for each of those.
            template_arguments: Any that follow the ones which all these kernels take.
            extra_words: Words that follow the table's lines.
            rows_stay_aligned: False if the kernel adds offsets of its own that are not whole packs.
        """
        itemsize, tiled = self._itemsize, kernel == "map_tiles"
        width = PACK_BYTES // itemsize
        extents, strides_by_axis = zip(*axes)  # noqa: B905 - `strict` would double its time
        out_strides, *input_strides = zip(*strides_by_axis)  # noqa: B905
        out_in_packs = rows_stay_aligned and _has_rows_of_packs(
            pointers[-1], out_strides, extents, itemsize, tiled
        )
        # `steps` is how many threads, or for tiles how many blocks, there are along each axis.
        if tiled:
            side = _PACKS_A_TILE_SIDE * width
            steps = blocks(extents[0], side), blocks(extents[1], side), *extents[2:]
            grid, threads = math.prod(steps), _PACKS_A_TILE_SIDE * side
        elif kernel == "map_narrow":
            steps, grid, threads = extents, blocks(math.prod(extents), width * THREADS), THREADS
        else:
            # Packs line up with the output's memory, so a row may begin inside one and need one more.
            overhang = width - 1 if extents[0] > width and not out_in_packs else 0
            steps = blocks(extents[0] + overhang, width), *extents[1:]
            grid, threads = blocks(math.prod(steps)), THREADS
        words: list[Any] = [extents[0], *steps, extents[1] if tiled else math.prod(extents)]
        for each in steps:  # the reciprocal (2^64 - 1) / each, as a signed word
            words.append(_ALL_ONES // each if each > 1 else -1)
        words += addresses[-1], *out_strides
        all_in_packs = out_in_packs
        for i, strides in enumerate(input_strides):
            words += addresses[i], *strides
            all_in_packs = all_in_packs and _has_rows_of_packs(pointers[i], strides, extents, itemsize, tiled)
        words += extra_words
        padding, table_type = _table_for(len(words))
        chosen = self._kernel(kernel, table_type, len(axes), all_in_packs, *template_arguments)
        words += *padding, len(input_strides), self._state_word
        return chosen, grid, threads, words


def by_position(views: Sequence[View]) -> list[Pointer]:
    return [Pointer(i) for i in range(len(views))]


def is_dense(axes: Sequence[Axis], itemsize: int) -> bool:
    """Whether merged axes describe arrays that are all contiguous, in the same order."""
    return len(axes) == 1 and set(axes[0].strides) == {itemsize}


def split(
    count: int, itemsize: int, out_pointer: int, input_pointers: Sequence[int]
) -> tuple[int, int, int, bool]:
    """Cut contiguous arrays into single elements at the head, then packs, then single elements at the tail.

    The packs start on a cache line of the output, so that each warp stores whole lines. An input is shifted
    if its packs then straddle 16-byte boundaries. It is read in aligned packs that reach up to 15 bytes to
    either side, so the packs keep that far from both ends of the array.

    Returns:
        The elements in the head, the packs, the threads for all three parts, and whether an input is shifted.
    """
    margin = 0
    for pointer in input_pointers:  # a generator would double the time
        if (pointer - out_pointer) % PACK_BYTES:
            margin = PACK_BYTES
    head_bytes = margin + -(out_pointer + margin) % CACHE_LINE_BYTES
    body_bytes = count * itemsize - head_bytes - margin
    packs = body_bytes // PACK_BYTES if body_bytes > 0 else 0
    threads = count - packs * (PACK_BYTES // itemsize - 1)
    return head_bytes // itemsize, packs, threads, margin > 0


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


def _has_rows_of_packs(
    pointer: int, strides: Strides, extents: Sequence[int], itemsize: int, tiled: bool
) -> bool:
    """Whether the axis along which the kernel moves an array is made of whole, aligned packs."""
    along = 1 if tiled and strides[1] == itemsize else 0
    if strides[along] != itemsize:
        return False
    row_starts = math.gcd(pointer, extents[along] * itemsize, *strides[:along], *strides[along + 1 :])
    return row_starts % PACK_BYTES == 0


@functools.lru_cache(maxsize=1024)
def _table_for(words: int) -> tuple[tuple[int, ...], str]:
    """The zeros that pad a table to the next of the `CAPACITIES`, and its C++ type."""
    for capacity in CAPACITIES:
        if words <= capacity:
            return (0,) * (capacity - words), f"Arguments<{capacity}>"
    return (), _IN_MEMORY


def blocks(threads: int, per_block: int = THREADS) -> int:
    return -(-threads // per_block)
