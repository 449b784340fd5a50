"""The checks on what a product is given."""

import numbers
from typing import Any

import numpy as np

from kernelbook.runtime.arrays import dtypes, operands
from kernelbook.runtime.arrays.views import HOST, View, view

_PLAIN = (int, float, np.floating)  # quicker to test for than the abstract class


def scalar(value: Any, name: str) -> float:
    if not isinstance(value, _PLAIN) and not isinstance(value, numbers.Real):
        raise TypeError(
            f"{name} is a {type(value).__name__}: pass a real Python number, such as float({name})"
        )
    return float(value)


def checked(x: Any, out: Any, shape: tuple[int, int], dtype: np.dtype, device: int) -> tuple[View, View]:
    """x, and `out` or a new array in C order, for a matrix of that shape, dtype and device."""
    if isinstance(x, np.ndarray) and x.dtype.kind in "biu":  # SciPy's lobpcg passes an identity of integers
        x = x.astype(dtype)
    given = view(x)
    width = given.shape[1:2]
    _require(given, "x", (shape[1], *width), shape, dtype)
    if given.device not in (HOST, device):
        raise ValueError(f"x is on {given.place}, and the plan is not: move x, or build the plan there")
    if out is None:
        return given, given.empty((shape[0], *width))
    result = view(out, "out")
    _require(result, "out", (shape[0], *width), shape, dtype)
    operands.require_together(result, "out", given, "x")
    operands.require_writable(result)
    if operands.overlap(result, given):
        raise ValueError("out overlaps x, which is read until the last row is done: pass a separate array")
    result.library.mark_written(out)
    return given, result


def is_one(x: View) -> bool:
    """Whether it is a vector, or a single column."""
    return x.shape[1:] in ((), (1,))


def require_shape(found: Any, name: str, wanted: Any, matrix: tuple[int, int]) -> None:
    if tuple(found) != wanted:
        raise ValueError(f"{name} has shape {tuple(found)}: a {matrix} matrix needs {wanted}")


def _require(
    given: View, name: str, wanted: tuple[int, ...], matrix: tuple[int, int], dtype: np.dtype
) -> None:
    dtypes.require(given.dtype, (dtype,), name)
    require_shape(given.shape, name, wanted, matrix)
    if any(place % dtype.itemsize for place in (given.pointer, *given.strides)):
        raise ValueError(f"the elements of {name} are not aligned: pass a copy")
    if abs(given.strides[0]) >= 2**31:
        raise ValueError(f"the elements of {name} are 2 GiB or more apart: pass a copy")
