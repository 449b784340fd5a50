"""Checks on the arguments of a product: x, `out`, alpha and beta. They all come before any launch."""

import numbers
from typing import Any

import numpy as np

from kernelbook.runtime.arrays import dtypes, operands
from kernelbook.runtime.arrays.views import HOST, View, view

_COMMON_NUMBERS = (int, float, np.floating)  # quicker to test for than the abstract class


def scalar(value: Any, name: str) -> float:
    if not isinstance(value, _COMMON_NUMBERS) and not isinstance(value, numbers.Real):
        raise TypeError(
            f"{name} is a {type(value).__name__}: pass a real Python number, such as float({name})"
        )
    return float(value)


def checked_views(
    x: Any, out: Any, *, shape: tuple[int, int], dtype: np.dtype, device: int
) -> tuple[View, View]:
    """Views of x and of the result, for a matrix of that shape on that device.

    The result is `out`, or else a new array in C order. Both must have the `dtype`.
    """
    if isinstance(x, np.ndarray) and x.dtype.kind in "biu":  # SciPy's lobpcg passes an identity of integers
        x = x.astype(dtype)
    given = view(x)
    width = given.shape[1:2]
    _require_usable(given, "x", dtype, wanted=(shape[1], *width), matrix=shape)
    if given.device not in (HOST, device):
        raise ValueError(f"x is on {given.place}, and the plan is not: move x, or build the plan there")
    if out is None:
        return given, given.empty((shape[0], *width))
    result = view(out, "out")
    _require_usable(result, "out", dtype, wanted=(shape[0], *width), matrix=shape)
    operands.require_together(result, "out", given, "x")
    operands.require_writable(result)
    if operands.overlap(result, given):
        raise ValueError("out overlaps x, which is read until the last row is done: pass a separate array")
    result.library.mark_written(out)
    return given, result


def require_shape(found: Any, name: str, *, wanted: Any, matrix: tuple[int, int]) -> None:
    if tuple(found) != wanted:
        raise ValueError(f"{name} has shape {tuple(found)}: a {matrix} matrix needs {wanted}")


def _require_usable(
    given: View, name: str, dtype: np.dtype, *, wanted: tuple[int, ...], matrix: tuple[int, int]
) -> None:
    dtypes.require(given.dtype, (dtype,), name)
    require_shape(given.shape, name, wanted=wanted, matrix=matrix)
    if any(place % dtype.itemsize for place in (given.pointer, *given.strides)):
        raise ValueError(f"the elements of {name} are not aligned: pass a copy")
    if abs(given.strides[0]) >= 2**31:  # the kernels take this stride as an int
        raise ValueError(f"the elements of {name} are 2 GiB or more apart: pass a copy")
