"""`kb.tanh`."""

from pathlib import Path
from typing import Any

import numpy as np

from kernelbook.elementwise.tanh.reference import correct_patterns, tanh_reference
from kernelbook.elementwise.unary import Unary
from kernelbook.runtime.arrays import HOST, View
from kernelbook.runtime.dtypes import C_NAMES, bits
from kernelbook.runtime.tracking import call_op, tracked

_NO_STATE = np.uint8(0)  # an empty struct is one byte long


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
    if tracked(x, out):
        from kernelbook.elementwise.tanh.torch_op import tanh_op

        return call_op(tanh_op, [x], out, x, approx)
    return TANH(x, out, approx)


class Tanh(Unary):
    name = "tanh"
    source = Path(__file__).with_name("tanh.cu")

    def functor(self, dtype: np.dtype, option: bool) -> tuple[str, np.unsignedinteger]:
        template = "ApproxTanh" if option and dtype.itemsize == 2 else "Tanh"
        return f"{template}<{C_NAMES[dtype]}>", _NO_STATE

    def check(self, x: View, option: bool) -> None:
        if option and x.device == HOST:
            raise ValueError(
                "approx=True uses an instruction that only a GPU has, and x is on the host: "
                "move x to a GPU, or leave approx out"
            )

    def on_host(self, x: np.ndarray, out: np.ndarray, option: bool) -> None:
        if x.itemsize == 2:
            bits(out)[...] = correct_patterns(x.dtype).take(bits(x))
        else:
            out[...] = tanh_reference(x)


TANH = Tanh()
