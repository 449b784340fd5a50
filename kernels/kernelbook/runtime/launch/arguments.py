"""Checks a launch's grid and arguments against the kernel's signature, and converts numbers to its types.

The driver and CuPy pass bytes unchecked. A Python 0.5 is a double, whose low half a `float` would read as 0.
"""

import numbers
import operator
import struct
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from kernelbook.runtime.arrays.dtypes import bfloat16, bits
from kernelbook.runtime.arrays.views import View, library_of, view
from kernelbook.runtime.compile.binary import KernelParameter

Dim = tuple[int, int, int]
Shape = int | Sequence[int]

_GRID_LIMITS, _BLOCK_LIMITS, _THREAD_LIMIT = (2**31 - 1, 65535, 65535), (1024, 1024, 64), 1024
_WORD = struct.Struct("q")


def launch_shape(grid: Shape, block: Shape) -> tuple[Dim, Dim]:
    """The grid and the block as three checked integers each."""
    x = grid[0] if type(grid) is tuple and len(grid) == 1 else grid
    width = block[0] if type(block) is tuple and len(block) == 1 else block
    if type(x) is int and type(width) is int and 0 < x < 2**31 and 0 < width <= _THREAD_LIMIT:
        return (x, 1, 1), (width, 1, 1)  # the usual launch, for which the rest would add a tenth
    blocks, threads = _dim(grid, "grid", _GRID_LIMITS), _dim(block, "block", _BLOCK_LIMITS)
    if threads[0] * threads[1] * threads[2] > _THREAD_LIMIT:
        raise ValueError(f"block is {block}: a block holds at most {_THREAD_LIMIT} threads")
    return blocks, threads


def shared_bytes(shared_mem: Any) -> int:
    """A launch's dynamic shared memory. The most that a block may have is checked where it runs."""
    try:
        size = operator.index(shared_mem)
    except TypeError:
        raise TypeError(f"shared_mem is {shared_mem!r}: pass a whole number of bytes") from None
    if size < 0:
        raise ValueError(f"shared_mem is {size}: it must be from 0 bytes up")
    return size


def _dim(shape: Shape, name: str, limits: Dim) -> Dim:
    if type(shape) is int and 1 <= shape <= limits[0]:
        return shape, 1, 1
    try:
        sizes = [operator.index(size) for size in (shape if isinstance(shape, Sequence) else [shape])]
        x, y, z = sizes + [1] * (3 - len(sizes))
    except (TypeError, ValueError):
        raise TypeError(f"{name} is {shape!r}: pass an integer or up to three of them") from None
    if not all(1 <= size <= limit for size, limit in zip((x, y, z), limits, strict=True)):
        raise ValueError(f"{name} is {shape}: each size must be from 1 to {limits}")
    return x, y, z


def array_views(args: Sequence[Any]) -> dict[int, View]:
    """The arrays among the arguments, by position. They must all be on one device."""
    views = {i: view(arg, f"argument {i}") for i, arg in enumerate(args) if library_of(type(arg))}  # type: ignore[arg-type]
    if len({each.device for each in views.values()}) > 1:
        places = ", ".join(f"argument {i} is on {each.place}" for i, each in views.items())
        raise ValueError(f"{places}: move them to one device")
    return views


def in_reach(arrays: Sequence[Any], given: Sequence[View]) -> list[View]:
    """The arrays that a trace numbers: the caller's `arrays`, and then any other arguments."""
    named = [view(array, f"arrays[{i}]") for i, array in enumerate(arrays)]
    return named + [each for each in given if all(each.span != other.span for other in named)]


def convert(
    args: Sequence[Any], views: dict[int, View], declared: Sequence[KernelParameter]
) -> tuple[Any, ...]:
    """The arguments as values of exactly the declared types."""
    if len(args) != len(declared):
        raise TypeError(f"the kernel takes {len(declared)} arguments, but {len(args)} were given")
    values = tuple(
        _pointer(views[i], declared[i], i) if i in views else _value(arg, declared[i], i)
        for i, arg in enumerate(args)
    )
    for i, each in views.items():
        if declared[i].passing == "w":
            each.library.mark_written(each.array)
    return values


def word_converter(example: Any, declared: KernelParameter) -> Callable[[Any], int | None]:
    """For the launch cache: a function from a value like `example` to its bytes as a 64-bit word.

    That function returns None for a value of another type or out of range, which the full checks then see.
    """
    kind = type(example)
    if declared.passing != "v":
        return lambda arg: 0 if arg is None else None
    if declared.kind in "iu":
        limits = np.iinfo(_dtype(declared))
        least, most = limits.min, min(limits.max, 2**63 - 1)
        return lambda arg: word if type(arg) is kind and least <= (word := int(arg)) <= most else None
    if declared.kind == "f" and declared.size > 2 and kind in (float, np.float32, np.float64):
        pack, unpack = struct.Struct("f4x" if declared.size == 4 else "d").pack, _WORD.unpack
        largest = float(np.finfo(_dtype(declared)).max)
        return lambda arg: unpack(pack(arg))[0] if type(arg) is kind and abs(float(arg)) <= largest else None

    def converted(arg: Any) -> int | None:
        try:
            return _WORD.unpack(_value(arg, declared, 0).tobytes().ljust(8, b"\0"))[0]
        except (TypeError, ValueError):
            return None

    return converted


def _dtype(declared: KernelParameter) -> np.dtype:
    return bfloat16 if declared.kind == "B" else np.dtype(f"{declared.kind}{declared.size}")


def _may_point_to(declared: KernelParameter, dtype: np.dtype) -> bool:
    if declared.kind == "V" or (declared.kind in "iu" and declared.size == 1):
        return True  # void, structs and bytes are the ways to move data of any type
    if declared.kind == "c" and dtype == np.dtype(f"f{declared.size // 2}"):
        return True  # real and imaginary parts in turn
    if dtype.itemsize != declared.size or not dtype.isnative:
        return False
    # On either side, an unsigned word is the bits of any type of its size.
    return "u" in (declared.kind, dtype.kind) or dtype == _dtype(declared)


def _pointer(array: View, declared: KernelParameter, position: int) -> int:
    if declared.passing == "v":
        raise TypeError(f"argument {position} is an array, but the kernel takes a value there")
    if not _may_point_to(declared, array.dtype):
        raise TypeError(
            f"argument {position} has dtype {array.dtype}, but the kernel takes a pointer to "
            f"{_dtype(declared)}: convert it, or pass a view of that dtype"
        )
    return array.pointer


def _value(arg: Any, declared: KernelParameter, position: int) -> Any:
    if declared.passing != "v":
        if arg is None:
            return 0
        wanted = "an array, or None"
    elif declared.kind in "fB":
        if isinstance(arg, numbers.Real | bfloat16.type):
            return bits(_dtype(declared).type(arg))
        wanted = "a float"
    elif declared.kind in "iub":
        if isinstance(arg, numbers.Integral | np.bool_):
            limits = np.iinfo(np.uint8 if declared.kind == "b" else _dtype(declared))
            if not limits.min <= int(arg) <= limits.max:
                raise ValueError(f"argument {position} is {arg}, which does not fit in {limits.dtype}")
            return limits.dtype.type(arg)
        wanted = "an integer"
    elif declared.kind == "c":
        if isinstance(arg, numbers.Complex):
            return np.array(arg, _dtype(declared))
        wanted = "a complex number"
    else:
        if isinstance(arg, np.generic) and arg.itemsize == declared.size:
            return np.array(arg)
        wanted = f"a struct: pass a NumPy scalar of {declared.size} bytes"
    raise TypeError(f"argument {position} is a {type(arg).__name__}, but the kernel takes {wanted}")
