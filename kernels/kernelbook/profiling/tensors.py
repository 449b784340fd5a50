"""The shapes, dtypes and layouts of a task's tensors: parsed from msprof's syntax, and sized in bytes.

`kb.profiling.report` writes the same syntax into torch's traces, so both readers use it.
"""

import functools
import math
import re
from typing import NamedTuple

from kernelbook.runtime.text import printable

Shape = tuple[int, ...]

_EXTENTS = re.compile(r"(0|-?[1-9][0-9]{0,18})(,(0|-?[1-9][0-9]{0,18}))*")
_NUMPY_NAMES = {"float": "float32", "double": "float64", "bf16": "bfloat16", "undefined": None, "": None}
_DTYPE_WITH_WIDTH = re.compile(r"(?:u?int|b?float|hifloat|complex|void)([0-9]{1,3})(?:_e[0-9]m[0-9][a-z]*)?")


class Tensors(NamedTuple):
    """A task's inputs, or its outputs. A field is None where the profile does not give it."""

    shapes: tuple[Shape, ...] | None = None
    dtypes: tuple[str | None, ...] | None = None
    formats: tuple[str | None, ...] | None = None
    bits: int | None = None  # of all the tensors together. Not bytes, since int4 has half of one


UNKNOWN = Tensors()


def parse_tensors(shapes: str | None, dtypes: str | None, formats: str | None) -> Tensors:
    names, layouts = _dtypes(dtypes) if dtypes else None, _formats(formats) if formats else None
    extents = None if shapes is None else parse_shapes(shapes)
    return Tensors(extents, names, layouts, bits_of(extents, names))


def parse_shapes(text: str) -> tuple[Shape, ...]:
    """From msprof's syntax: `;` parts tensors, `,` parts extents, and an empty slot is a scalar."""
    return tuple(map(_shape, text.split(";")))


def bits_of(shapes: tuple[Shape, ...] | None, dtypes: tuple[str | None, ...] | None) -> int | None:
    """The total size of the tensors, or None unless every one has a known size."""
    if shapes is None or dtypes is None or len(shapes) != len(dtypes) or not any(dtypes):
        return None
    bits = 0
    for shape, dtype in zip(shapes, dtypes, strict=False):
        if dtype is None and not shape:
            continue  # the placeholder of an optional tensor
        if (width := _bits_per_element(dtype)) is None or (shape and min(shape) < 0):
            return None
        bits += width * math.prod(shape)
    return bits


def bytes_of(input_bits: int | None, output_bits: int | None) -> int | None:
    """The sum in whole bytes, or None if a side is unknown or the sum is too large for an int64 column."""
    if input_bits is None or output_bits is None or input_bits + output_bits >= 2**65:
        return None
    return -(-(input_bits + output_bits) // 8)


@functools.lru_cache(maxsize=4096)
def _shape(text: str) -> Shape:
    text = text.replace(" ", "")
    if text and not _EXTENTS.fullmatch(text):
        raise ValueError(f"{text[:40]!r} is not a shape such as 32,3,224")
    return tuple(map(int, text.split(","))) if text else ()


@functools.lru_cache(maxsize=4096)
def _dtypes(text: str) -> tuple[str | None, ...]:
    """NumPy's names for a list of dtypes in msprof's spelling, such as `FLOAT;DT_BF16`."""
    spelt = (printable(name.strip()).lower().removeprefix("dt_") for name in text.split(";"))
    return tuple(_NUMPY_NAMES.get(name, name) for name in spelt)


@functools.lru_cache(maxsize=4096)
def _bits_per_element(dtype: str | None) -> int | None:
    if dtype == "bool":
        return 8
    sized = _DTYPE_WITH_WIDTH.fullmatch(dtype or "")
    return int(sized[1]) if sized else None


@functools.lru_cache(maxsize=4096)
def _formats(text: str) -> tuple[str | None, ...]:
    names = (name.strip().upper().removeprefix("FORMAT_") for name in text.split(";"))
    return tuple(None if name in ("", "NULL", "UNDEFINED") else name for name in names)
