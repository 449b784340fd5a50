"""`kb.tanh`: the public function, which checks its option and hands the arrays to `Unary.apply`."""

from typing import Any

import numpy as np

from kernelbook.elementwise.tanh.operation import TANH


def tanh(x: Any, *, approx: bool = False, out: Any = None) -> Any:
    """The hyperbolic tangent: correctly rounded in float16 and bfloat16, and within 2 ULP in float32.

    The 16-bit results are the same on every GPU and CPU. Float64 is the platform's own `tanh`.

    Args:
        x: A NumPy, CuPy, Numba or torch array of float16, bfloat16, float32 or float64.
        approx: Compute float16 and bfloat16 with the GPU's `tanh.approx.f32` instruction, which takes
            less arithmetic and may be 1 ULP off. It changes nothing for float32 and float64.
        out: Where to write: `x` itself, or a separate array of its kind, device, dtype and shape.

    Returns:
        `out`, or a new array like `x`. The gradient is computed from the result y, as 1 - y * y.

    Raises:
        ValueError: With `approx=True` for an array on the host, which has no such instruction.

    >>> import numpy as np
    >>> import kernelbook as kb
    >>> kb.tanh(np.array([-np.inf, -0.0, 0.5, 50], np.float16))
    array([-1.    , -0.    ,  0.4622,  1.    ], dtype=float16)
    """
    if type(approx) is not bool:
        if not isinstance(approx, np.bool_):
            raise TypeError(f"approx is a {type(approx).__name__}: pass True or False")
        approx = bool(approx)
    return TANH.apply(x, out, approx, _through_torch)


def _through_torch(x: Any, out: Any, approx: bool) -> Any:
    from kernelbook.elementwise.tanh.torch_op import through_torch  # late, since it imports torch

    return through_torch(x, out, approx)
