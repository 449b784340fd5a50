"""How an elementwise launch divides its arrays among threads. `map.cuh` and `walk.cuh` are the other half."""

import itertools
import math
import operator
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from kernelbook.runtime.arrays import operands
from kernelbook.runtime.arrays.operands import Axis
from kernelbook.runtime.arrays.views import LINE_BYTES, View
from kernelbook.runtime.launch.kernel import instance
from kernelbook.runtime.launch.launch_cache import Stretch
from kernelbook.runtime.launch.launch_spec import At, Step

THREADS = 256
PACK_BYTES = 16
MAX_AXES = 16

#: Words in a table passed by value. A launch copies all of them, used or not. Any CUDA takes 4,096 bytes.
CAPACITIES = (2, 32, 496)


class Op(NamedTuple):
    """A C++ Op of `map.cuh`: the file that defines it, its type, and its bytes."""

    source: Path
    name: str
    state: Any


class Split(NamedTuple):
    """A dense array as single elements at its head, then packs, then single elements at its tail."""

    head: int
    packs: int
    threads: int
    shifted: bool  # whether some input's packs straddle 16-byte boundaries


def plan(op: Op, views: Sequence[View]) -> tuple[Step, Stretch | None]:
    """For checked, non-empty inputs and then the output. Dense arrays also get their `Stretch`."""
    *inputs, out = views
    itemsize, count = out.dtype.itemsize, len(inputs)
    axes = operands.merged_axes([out, *inputs])
    if len(axes) > MAX_AXES:
        raise ValueError(
            f"the arrays have {len(axes)} unmergeable axes, over {MAX_AXES}: pass contiguous copies"
        )
    if not is_dense(axes, itemsize):
        return walk(op, views, *_choose(axes, itemsize)), None
    head, packs, threads, shifted = split(out.size, itemsize, out.pointer, [each.pointer for each in inputs])

    def stretch(nbytes: int, pointers: Sequence[int]) -> tuple[int, dict[str, int]] | None:
        head, packs, threads, now_shifted = split(nbytes // itemsize, itemsize, pointers[-1], pointers)
        sizes = {"head": head, "packs": packs, "n": nbytes // itemsize}
        return (blocks(threads), sizes) if now_shifted == shifted else None

    table, carrier = _carried([At(i) for i in range(count)])
    arguments = {"table": table, "count": count, "y": At(count), "head": head, "packs": packs, "n": out.size}
    chosen = instance(op.source, "map_packed", out.dtype, op.name, carrier, shifted)
    return Step(chosen, blocks(threads), THREADS, arguments | {"op": op.state}), stretch


def is_dense(axes: Sequence[Axis], itemsize: int) -> bool:
    return len(axes) == 1 and set(axes[0].strides) == {itemsize}


def split(count: int, itemsize: int, out_pointer: int, input_pointers: Sequence[int]) -> Split:
    """Start the packs on a cache line of the output, so that each warp stores whole lines.

    A shifted input is read in aligned packs that reach up to 15 bytes to either side, so the packs
    then keep that far from both ends of the array.
    """
    shifted = False
    for pointer in input_pointers:  # a generator would double the time
        shifted |= (pointer - out_pointer) % PACK_BYTES != 0
    margin = PACK_BYTES if shifted else 0
    head_bytes = margin + -(out_pointer + margin) % LINE_BYTES
    packs = max(count * itemsize - head_bytes - margin, 0) // PACK_BYTES
    threads = count - packs * (PACK_BYTES // itemsize - 1)
    return Split(head_bytes // itemsize, packs, threads, shifted)


def _choose(axes: list[Axis], itemsize: int) -> tuple[str, list[Axis]]:
    """The kernel and its axes. For tiles, the one along which an input is contiguous comes second."""
    inner, *outer = axes
    for axis in outer:
        pairs = zip(inner.strides, axis.strides, strict=True)
        turned = any(abs(across) > itemsize and down == itemsize for across, down in pairs)
        if turned and min(inner.extent, axis.extent) * itemsize >= 2 * PACK_BYTES:
            return "map_tiles", [inner, axis, *(each for each in outer if each is not axis)]
    steps = itertools.accumulate((axis.extent for axis in axes[:-1]), operator.mul, initial=itemsize)
    dense_output = all(axis.strides[0] == step for axis, step in zip(axes, steps, strict=True))
    row_bytes = inner.extent * itemsize
    narrow = dense_output and row_bytes < 3 * PACK_BYTES and row_bytes % PACK_BYTES
    return "map_narrow" if narrow else "map_rows", axes


def walk(
    op: Op,
    views: Sequence[View],
    name: str,
    axes: Sequence[Axis],
    *variant: Any,
    more: Sequence[int | At] = (),
    aligned: bool = True,
) -> Step:
    """A kernel that takes a `Walk`. Each axis has the stride of the last view, the output, and then the rest.

    `more` words follow the table's lines. Without `aligned`, the kernel adds offsets that may spoil packs.
    """
    itemsize, tiled = views[-1].dtype.itemsize, name == "map_tiles"
    width, extents = PACK_BYTES // itemsize, [axis.extent for axis in axes]
    lines = list(zip(*(axis.strides for axis in axes), strict=True))
    arrays = [len(views) - 1, *range(len(lines) - 1)]
    packable = [_rows_of_packs(views[i], line, extents, tiled) for i, line in zip(arrays, lines, strict=True)]
    if tiled:
        places = [blocks(extents[0], 8 * width), blocks(extents[1], 8 * width), *extents[2:]]
        launch = math.prod(places), 64 * width
    elif name == "map_narrow":
        places, launch = extents, (blocks(math.prod(extents), width * THREADS), THREADS)
    else:
        overhang = width - 1 if extents[0] > width and not (aligned and packable[0]) else 0
        places = [blocks(extents[0] + overhang, width), *extents[1:]]
        launch = blocks(math.prod(places)), THREADS
    reciprocals = [((2**64 - 1) // each + 2**63) % 2**64 - 2**63 for each in places]  # as signed words
    words: list[int | At] = [extents[0], *places, extents[1] if tiled else math.prod(extents), *reciprocals]
    for i, line in zip(arrays, lines, strict=True):
        words += [At(i), *line]
    table, carrier = _carried([*words, *more])
    types = views[-1].dtype, op.name, carrier
    chosen = instance(op.source, name, *types, len(axes), aligned and all(packable), *variant)
    return Step(chosen, *launch, {"table": table, "count": len(lines) - 1, "op": op.state})


def _rows_of_packs(array: View, strides: Sequence[int], extents: Sequence[int], tiled: bool) -> bool:
    """Whether the axis along which the kernel moves it is made of whole, aligned packs."""
    itemsize = array.dtype.itemsize
    along = int(tiled and strides[1] == itemsize)
    starts = array.pointer, extents[along] * itemsize, *strides[:along], *strides[along + 1 :]
    return strides[along] == itemsize and not any(each % PACK_BYTES for each in starts)


def _carried(words: list[Any]) -> tuple[list[Any], str]:
    """The table, padded, and its C++ type. One that is too long has to be put in memory first."""
    for capacity in CAPACITIES:
        if len(words) <= capacity:
            return words + [0] * (capacity - len(words)), f"Arguments<{capacity}>"
    return words, "InMemory"


def blocks(threads: int, per_block: int = THREADS) -> int:
    return -(-threads // per_block)
