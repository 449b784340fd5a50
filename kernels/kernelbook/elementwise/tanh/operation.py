"""Tanh as a `Unary`: its functor for a GPU, and its code for the CPU."""

from pathlib import Path

import numpy as np

from kernelbook.elementwise.tanh.reference import correct_patterns, tanh_reference
from kernelbook.elementwise.unary import Job, Unary
from kernelbook.runtime.arrays.dtypes import C_NAMES
from kernelbook.runtime.arrays.views import HOST, View

_NO_STATE = np.uint8(0)  # an empty struct is one byte long


class Tanh(Unary):
    name = "tanh"
    source = Path(__file__).with_name("tanh.cu")
    effort = 4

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
        with np.errstate(invalid="ignore"):
            if x.itemsize == 8:
                np.tanh(x, out=out)
            else:
                out[...] = tanh_reference(x)

    def job(self, dtype: np.dtype, option: bool) -> Job | None:
        from kernelbook.elementwise.tanh import cpu_kernel

        if dtype.itemsize == 2:
            return cpu_kernel.look_up, (correct_patterns(dtype).ctypes.data,)
        return (cpu_kernel.tanh32, ()) if dtype.itemsize == 4 else None


TANH = Tanh()
