"""`kb.hardshrink`: the public function, which checks its option and hands the arrays to `Unary.apply`."""

import numbers
from typing import Any

from kernelbook.elementwise.hardshrink.operation import HARDSHRINK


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
    return HARDSHRINK.apply(x, out, lambd, _through_torch)


def _through_torch(x: Any, out: Any, lambd: float) -> Any:
    from kernelbook.elementwise.hardshrink.torch_op import through_torch  # late, since it imports torch

    return through_torch(x, out, lambd)
