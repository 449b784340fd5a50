"""The Numba kernel that adds any number of arrays on the CPU, with its running totals in vector registers.

LLVM will not vectorise a loop around a loop of unknown length, nor one whose output may be an input. So the
vectors are spelled out, which lets one compiled kernel serve any number of inputs.
"""

from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

from kernelbook.elementwise.add_n import terms
from kernelbook.elementwise.add_n.terms import (
    ADDRESS,
    DENSE,
    DTYPES,
    EXTENTS,
    FIRST_AXIS,
    FIRST_TERM,
    LOOKUP,
    ROW_NUMBER,
    ROW_STRIDE,
    STORED,
)
from kernelbook.elementwise.cpu import numba_cache
from kernelbook.runtime.arrays import dtypes

#: An empty array tells the kernel the dtype. Numba has no 16-bit floats, so integers stand for them.
STAND_INS = {dtype: np.empty(0, dtype) for dtype in DTYPES}
STAND_INS |= {dtypes.float16: np.empty(0, np.uint16), dtypes.bfloat16: np.empty(0, np.int16)}
_BFLOAT16 = types.int16
_REBIAS = (127 - 15) << 23  # from float16's exponent to float32's
_SMALLEST_NORMAL = _REBIAS + (1 << 23)  # float16's, as the bits of a float32

LINE_BYTES = 64
STEP_BYTES = 2 * LINE_BYTES  # read from each input in turn. Four lines are slower from memory, one from cache
PREFETCH_BYTES = 256  # how far ahead. At 1,024, a sum of eight inputs is up to a third slower on Zen 3
SHORT_RUN_BYTES = 2**13  # prefetching slows a shorter run of elements
GROUP = 8  # inputs read side by side: a core's prefetcher follows only so many streams
TILE = 2**14  # elements, few enough that their totals wait in L2 for the next group


class Lanes(types.Type):
    """`count` running totals of elements of type `stored`."""

    def __init__(self, stored: Any, count: int) -> None:
        self.stored, self.count = stored, count
        self.wide = types.float32 if stored.bitwidth == 16 else stored
        super().__init__(f"Lanes({stored}, {count})")


@register_model(Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: Lanes) -> None:
        super().__init__(manager, lanes, ir.VectorType(manager[lanes.wide].get_value_type(), lanes.count))


def _vector(element: Any, like: Any) -> Any:
    return ir.VectorType(element, like.count)


def _has_f16c(context: Any) -> bool:
    """Without these instructions, LLVM converts float16 by calling a function that Numba does not link."""
    return "+f16c" in context.codegen().magic_tuple()[2]


def _widen(context: Any, builder: Any, stored: Any, raw: Any) -> Any:
    if stored.bitwidth != 16:
        return raw
    floats, words = _vector(ir.FloatType(), raw.type), _vector(ir.IntType(32), raw.type)
    high = builder.shl(builder.zext(raw, words), words(16))
    if stored == _BFLOAT16:
        return builder.bitcast(high, floats)
    if _has_f16c(context):
        return builder.fpext(builder.bitcast(raw, _vector(ir.HalfType(), words)), floats)
    magnitude = builder.and_(builder.lshr(high, words(3)), words(0x7FFF << 13))
    finite = builder.icmp_signed("<", magnitude, words(0x7C00 << 13))
    normal = builder.add(magnitude, builder.select(finite, words(_REBIAS), words(2 * _REBIAS)))
    # A subnormal is given a leading 1, which is then taken away as a float.
    led = builder.bitcast(builder.add(magnitude, words(_SMALLEST_NORMAL)), floats)
    subnormal = builder.bitcast(builder.fsub(led, floats(2.0**-14)), words)
    unsigned = builder.select(builder.icmp_signed("<", magnitude, words(1 << 23)), subnormal, normal)
    return builder.bitcast(builder.or_(unsigned, builder.and_(high, words(1 << 31))), floats)


def _narrow(context: Any, builder: Any, stored: Any, wide: Any) -> Any:
    if stored.bitwidth != 16:
        return wide
    floats, words = wide.type, _vector(ir.IntType(32), wide.type)
    patterns = _vector(ir.IntType(16), words)
    if stored != _BFLOAT16 and _has_f16c(context):
        return builder.bitcast(builder.fptrunc(wide, _vector(ir.HalfType(), words)), patterns)
    word, nan = builder.bitcast(wide, words), builder.fcmp_unordered("uno", wide, wide)

    def shortened(value: Any, by: int) -> Any:
        """`value >> by`, rounded to nearest with ties to even."""
        odd = builder.and_(builder.lshr(value, words(by)), words(1))
        return builder.lshr(builder.add(builder.add(value, odd), words((1 << by - 1) - 1)), words(by))

    if stored == _BFLOAT16:
        pattern = shortened(word, 16)
    else:
        magnitude = builder.and_(word, words(0x7FFF_FFFF))
        normal = shortened(builder.sub(magnitude, words(_REBIAS)), 13)
        normal = builder.select(builder.icmp_signed("<", normal, words(0x7C00)), normal, words(0x7C00))
        # From 0.5 up, float32 has the spacing of float16's subnormals, so this addition does the rounding.
        spaced = builder.bitcast(builder.fadd(builder.bitcast(magnitude, floats), floats(0.5)), words)
        small = builder.icmp_signed("<", magnitude, words(_SMALLEST_NORMAL))
        unsigned = builder.select(small, builder.and_(spaced, words(0x7FF)), normal)
        pattern = builder.or_(unsigned, builder.and_(builder.lshr(word, words(16)), words(0x8000)))
    return builder.trunc(builder.select(nan, words(0x7FFF), pattern), patterns)


@intrinsic(prefer_literal=True)
def _fill(typing_context: Any, like: Any, nbytes: Any, value: Any) -> Any:
    """Running totals that start at `value`: one for each element of `like`'s dtype in `nbytes` bytes."""
    lanes = Lanes(like.dtype, -(-8 * nbytes.literal_value // like.dtype.bitwidth))

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        empty = context.get_value_type(lanes)(None)
        first = builder.insert_element(
            empty, context.cast(builder, args[2], value, lanes.wide), ir.IntType(32)(0)
        )
        return builder.shuffle_vector(first, empty, _vector(ir.IntType(32), lanes)(None))

    return lanes(like, nbytes, value), generate


@intrinsic
def _add(typing_context: Any, lanes: Any, address: Any) -> Any:
    """The totals plus the elements at an address."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        raw = _vector(context.get_value_type(lanes.stored), lanes)
        addend = builder.load(builder.inttoptr(args[1], raw.as_pointer()), align=1)
        add = builder.fadd if isinstance(lanes.wide, types.Float) else builder.add
        return add(args[0], _widen(context, builder, lanes.stored, addend))

    return lanes(lanes, types.int64), generate


@intrinsic
def _prefetch(typing_context: Any, lanes: Any, address: Any) -> Any:
    """Prefetch as many elements as there are totals. It is only a hint, so they may be past the array."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        word = ir.IntType(32)
        to_read, into_l2, data = word(0), word(2), word(1)
        prototype = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, word, word, word])
        prefetch = cgutils.get_or_insert_function(builder.module, prototype, "llvm.prefetch.p0")
        for offset in range(0, lanes.count * lanes.stored.bitwidth // 8, LINE_BYTES):
            line = builder.inttoptr(builder.add(args[1], args[1].type(offset)), cgutils.voidptr_t)
            builder.call(prefetch, [line, to_read, into_l2, data])

    return types.void(lanes, types.int64), generate


@intrinsic
def _finish(typing_context: Any, lanes: Any, address: Any, stream: Any) -> Any:
    """Round the totals to the elements' type and store them. To stream, the address must start a line."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        raw = _narrow(context, builder, lanes.stored, args[0])
        pointer = builder.inttoptr(args[1], raw.type.as_pointer())
        with builder.if_else(args[2]) as (streamed, cached):
            with streamed:
                store = builder.store(raw, pointer, align=LINE_BYTES)
                store.set_metadata("nontemporal", builder.module.add_metadata([ir.IntType(32)(1)]))
            with cached:
                builder.store(raw, pointer, align=1)

    return types.void(lanes, types.int64, types.boolean), generate


@intrinsic
def _fence(typing_context: Any) -> Any:
    """Wait for streaming stores, which another core could otherwise see late."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.fence("seq_cst")

    return types.void(), generate


@intrinsic
def _store(typing_context: Any, value: Any, address: Any) -> Any:
    """Store a value as it is."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[0], builder.inttoptr(args[1], args[0].type.as_pointer()), align=1)

    return types.void(value, types.int64), generate


@intrinsic
def _load(typing_context: Any, like: Any, address: Any) -> Any:
    """Load a value of the same type as `like`."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(builder.inttoptr(args[1], args[0].type.as_pointer()), align=1)

    return like(like, types.int64), generate


@numba.njit(inline="always")
def _add_runs(zero: Any, steps: Any, runs: Any, size: int, out: int, stream: bool, kept: Any) -> None:
    """Add runs, each an address and a stride, at the given steps along them. Elements have `size` bytes."""
    ahead = stream and steps.stop * size >= SHORT_RUN_BYTES  # a sum that fits in cache does not stream
    for first in range(0, max(len(runs), 1), GROUP):
        last = min(first + GROUP, len(runs))
        for i in steps:
            place = np.int64(kept.ctypes.data) + i * max(size, 4)
            total = _load(zero, place) if first else zero
            for k in range(np.uint64(first), np.uint64(last)):
                address = runs[k, 0] + i * runs[k, 1]
                if ahead:
                    _prefetch(zero, address + PREFETCH_BYTES)
                total = _add(total, address)
            if last == len(runs):
                _finish(total, out + i * size, stream)
            else:
                _store(total, place)


@numba.njit(inline="always")
def _offset(line: Any, index: Any) -> int:
    offset = 0
    for axis in range(index.size):
        offset += index[axis] * line[FIRST_AXIS + axis]
    return offset


@numba.njit(inline="always")
def _find_runs(table: Any, index: Any, runs: Any) -> tuple[Any, int]:
    """Where each term's elements lie from `index` on, and for how many rows no sparse term has any.

    A sparse term has a run for each time that it names this row.
    """
    count, clear, row = 0, TILE, _offset(table[ROW_NUMBER], index)
    for term in range(FIRST_TERM, len(table)):
        line = table[term]
        address, stored = line[ADDRESS] + _offset(line, index), line[STORED]
        if stored == DENSE:
            runs[count, 0], runs[count, 1] = address, line[FIRST_AXIS]
            count += 1
            continue
        low, high = 0, stored
        while low < high:
            middle = (low + high) // 2
            low, high = (middle + 1, high) if _load(row, line[LOOKUP] + 8 * middle) < row else (low, middle)
        if low < stored:
            clear = min(clear, _load(row, line[LOOKUP] + 8 * low) - row)
        while low < stored and _load(row, line[LOOKUP] + 8 * low) == row:
            position = _load(row, line[LOOKUP] + 8 * (stored + low))
            runs[count, 0], runs[count, 1] = address + position * line[ROW_STRIDE], line[FIRST_AXIS]
            count, low = count + 1, low + 1
    return runs[:count], clear


@numba.njit(inline="always")
def _rows_adjoin(table: Any) -> bool:
    """Whether the dense terms would be a single axis, were it not for the row number."""
    adjoin = table.shape[1] == FIRST_AXIS + 2 and table[ROW_NUMBER, FIRST_AXIS + 1] != 0
    for term in range(FIRST_TERM, len(table)):
        if adjoin and table[term, STORED] == DENSE:
            adjoin = table[term, FIRST_AXIS + 1] == table[EXTENTS, FIRST_AXIS] * table[term, FIRST_AXIS]
    return adjoin


@numba_cache.cached(terms)
@numba.njit(nogil=True, error_model="numpy")
def sum_range(table: Any, zero: float, start: int, stop: int, address: int, like: Any, stream: bool) -> None:
    """Write elements `start` to `stop` of the table's walk, one after another, from `address` on."""
    size, width, adjoin = like.itemsize, table[EXTENTS, FIRST_AXIS], _rows_adjoin(table)
    lanes, most_runs = STEP_BYTES // size, 0
    for term in range(FIRST_TERM, len(table)):
        most_runs += max(table[term, STORED], 1)
    index, runs = np.empty(table.shape[1] - FIRST_AXIS, np.int64), np.empty((most_runs, 2), np.int64)
    kept = np.empty(TILE if most_runs > GROUP else 0, np.int64)
    while start < stop:
        rest = start
        for axis in range(index.size):
            extent = table[EXTENTS, FIRST_AXIS + axis]
            index[axis], rest = rest % extent, rest // extent
        found, clear = _find_runs(table, index, runs)
        reach = width - index[0]
        if table[ROW_NUMBER, FIRST_AXIS]:  # each step along the innermost axis is a new row
            reach = min(reach, max(clear, 1))
        elif adjoin and clear:
            reach += (clear - 1) * width
        length = min(reach, stop - start)
        if len(found) > GROUP:
            length = min(length, TILE)
        head = -address % LINE_BYTES // size if stream else 0
        packed = length >= lanes and not head
        for k in range(len(found)):
            packed &= found[k, 1] == size
        if packed:
            length -= length % lanes
            totals = _fill(like, STEP_BYTES, zero)
            _add_runs(totals, range(0, length, lanes), found, size, address, stream, kept)
        else:
            length = min(head, length) if head else length
            _add_runs(_fill(like, 1, zero), range(length), found, size, address, False, kept)
        start, address = start + length, address + length * size
    _fence()
