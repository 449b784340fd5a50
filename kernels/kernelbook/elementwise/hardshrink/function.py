"""`kb.hardshrink`."""

import functools
import math
import numbers
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np

from kernelbook.elementwise.hardshrink.reference import round_lambda
from kernelbook.elementwise.unary import Unary
from kernelbook.runtime.dtypes import C_NAMES, bits
from kernelbook.runtime.tracking import call_op, tracked


def hardshrink(x: Any, lambd: float = 0.5, *, out: Any = None) -> Any:
    """Zero each element whose magnitude is at most `lambd`. The bits are those of `torch.hardshrink`.

    Args:
        x: A NumPy, CuPy, Numba or torch array of float16, bfloat16, float32 or float64.
        lambd: The threshold, which is rounded to the dtype of `x`. A negative one changes nothing.
        out: Where to write: `x` itself, or a separate array of its kind, device, dtype and shape.

    Returns:
        `out`, or a new array like `x`. NaN stays NaN. The gradient is 0 where an element was zeroed.

    >>> import numpy as np
    >>> import kernelbook as kb
    >>> kb.hardshrink(np.array([-0.75, -0.5, 0.25, np.nan], np.float32))
    array([-0.75,  0.  ,  0.  ,   nan], dtype=float32)
    """
    if type(lambd) is not float:
        if not isinstance(lambd, numbers.Real):
            raise TypeError(f"lambd is a {type(lambd).__name__}: pass a Python number")
        lambd = float(lambd)
    if tracked(x, out):
        from kernelbook.elementwise.hardshrink.torch_op import hardshrink_op

        return call_op(hardshrink_op, [x], out, x, lambd)
    return HARDSHRINK(x, out, lambd)


class Hardshrink(Unary):
    name = "hardshrink"
    source = Path(__file__).with_name("hardshrink.cu")

    def functor(self, dtype: np.dtype, option: float) -> tuple[str, np.unsignedinteger]:
        return _functor(dtype, option)

    def on_host(self, x: np.ndarray, out: np.ndarray, option: float) -> None:
        # On the bits, because NumPy's 16-bit arithmetic is slow.
        signed = np.dtype(f"i{x.itemsize}")
        outside = x.view(signed) & np.iinfo(signed).max > largest_zeroed(x.dtype, option)
        np.multiply(x.view(signed), outside, out=out.view(signed))


HARDSHRINK = Hardshrink()


@functools.lru_cache(maxsize=256)
def largest_zeroed(dtype: np.dtype, lambd: float) -> int:
    """The bits of the largest magnitude that becomes zero, or -1 if none does.

    Without their signs, floats sort as their bits do, and every NaN sorts after infinity.
    """
    rounded = round_lambda(lambd, dtype)
    return int(bits(abs(rounded))) if float(rounded) >= 0 else -1


@functools.lru_cache(maxsize=256)
def _functor(dtype: np.dtype, lambd: float) -> tuple[str, np.unsignedinteger]:
    if math.isfinite(lambd) and abs(lambd) > float(ml_dtypes.finfo(dtype).max):
        raise ValueError(f"lambd is {lambd}, which {dtype} cannot hold: pass a smaller one, or infinity")
    return f"Hardshrink<{C_NAMES[dtype]}>", bits(round_lambda(lambd, dtype))
