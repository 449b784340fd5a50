"""Checks on how the arrays of one call relate: their library, device, dtype, shape, alignment and overlap."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from kernelbook.runtime.arrays.views import HOST, View, view

# Deciding overlap exactly is NP-hard. Past this much work, NumPy gives up and we assume the worst.
_OVERLAP_EFFORT = 10_000


class Axis(NamedTuple):
    extent: int
    strides: tuple[int, ...]  # in bytes, one for each operand


def require_together(given: View, name: str, model: View, model_name: str) -> None:
    """Raise unless two arrays share their library and device."""
    if given.library is not model.library:
        raise TypeError(
            f"{name} is a {given.library.name} array and {model_name} a {model.library.name} array: "
            "use one library"
        )
    if given.device != model.device:
        raise ValueError(f"{name} is on {given.place} and {model_name} on {model.place}: move one of them")


def require_alike(given: View, name: str, model: View, model_name: str) -> None:
    """Raise unless two arrays share their library, device, dtype and shape."""
    require_together(given, name, model, model_name)
    if given.dtype != model.dtype:
        raise TypeError(f"{name} has dtype {given.dtype} and {model_name} {model.dtype}: convert one of them")
    if given.shape != model.shape:
        raise ValueError(f"{name} has shape {given.shape} and {model_name} {model.shape}: they must match")


def require_aligned(given: View, name: str) -> None:
    """A GPU cannot load an element whose address is not a multiple of its size."""
    itemsize = given.dtype.itemsize
    if given.device != HOST and (given.pointer % itemsize or any(step % itemsize for step in given.strides)):
        raise ValueError(f"the elements of {name} are not aligned to their {itemsize} bytes: pass a copy")


def require_writable(out: View) -> None:
    if not out.writable:
        raise ValueError("out is read-only: pass a writable array")
    if out.size and overlaps_itself(out.shape, out.strides, out.dtype.itemsize):
        raise ValueError("elements of out share memory, as a broadcast view's do: pass a copy")


def overlaps_itself(shape: tuple[int, ...], strides: tuple[int, ...], itemsize: int) -> bool:
    """Whether two elements may share a byte: that is, unless each axis steps over all the smaller ones."""
    covered = itemsize
    for stride, extent in sorted(zip(map(abs, strides), shape, strict=True)):
        if extent > 1 and stride < covered:
            return True
        covered += stride * (extent - 1)
    return False


def same_elements(a: View, b: View) -> bool:
    """Whether element i of one array is element i of the other, for every i."""
    if a.pointer != b.pointer or a.shape != b.shape:
        return False
    return all(n == 1 or s == t for n, s, t in zip(a.shape, a.strides, b.strides, strict=True))


def overlap(a: View, b: View) -> bool:
    """Whether two arrays on one device may share a byte."""
    (a_low, a_high), (b_low, b_high) = a.span, b.span
    if max(a_low, b_low) >= min(a_high, b_high):
        return False
    try:
        return np.shares_memory(a.numpy(), b.numpy(), max_work=_OVERLAP_EFFORT)  # type: ignore[arg-type]
    except np.exceptions.TooHardError:
        return True


def output(out: Any, inputs: Sequence[View], names: Sequence[str]) -> View:
    """The result of an elementwise call: a new array, or `out` once it is known to be safe to write."""
    if out is None:
        return inputs[0].empty()
    result = view(out, "out")
    require_alike(result, "out", inputs[0], names[0])
    require_aligned(result, "out")
    require_writable(result)
    for given, name in zip(inputs, names, strict=True):
        if not same_elements(result, given) and overlap(result, given):
            raise ValueError(f"out partly overlaps {name}: pass {name} itself, or a separate array")
    result.library.mark_written(out)
    return result


def merged_axes(operands: Sequence[View]) -> list[Axis]:
    """`merge_axes` for arrays of one shape and dtype."""
    first = operands[0]
    return merge_axes(first.shape, [operand.strides for operand in operands], first.dtype.itemsize)


def merge_axes(shape: tuple[int, ...], strides: Sequence[tuple[int, ...]], itemsize: int) -> list[Axis]:
    """The fewest axes that walk several arrays together, in the first one's memory order, innermost first.

    Arrays that are dense in the same order, such as two transposes, come out as a single axis.
    """
    # The launch cache calls this for each view of a new shape, and `strict` would double each zip's time.
    by_stride = sorted(zip(map(abs, strides[0]), range(len(shape)), shape, zip(*strides)))  # noqa: B905
    merged: list[Axis] = []
    inner_extent, inner_steps = 0, strides[0]
    for _, _, extent, steps in by_stride:
        if extent == 1:
            continue
        # Two axes merge if, in every array, the outer one carries on where the inner one ends.
        if (
            merged
            and steps[-1] == inner_extent * inner_steps[-1]
            and steps == tuple(map(inner_extent.__mul__, inner_steps))
        ):
            del merged[-1]
            extent, steps = inner_extent * extent, inner_steps
        merged.append(Axis(extent, steps))
        inner_extent, inner_steps = extent, steps
    return merged or [Axis(1, (itemsize,) * len(strides))]
