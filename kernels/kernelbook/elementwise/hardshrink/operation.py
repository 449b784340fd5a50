"""Hardshrink as a `Unary`: its functor for a GPU, and its code for the CPU."""

import functools
import math
from pathlib import Path

import ml_dtypes
import numpy as np

from kernelbook.elementwise.hardshrink.reference import hardshrink_reference, round_lambda
from kernelbook.elementwise.unary import Job, Unary
from kernelbook.runtime.arrays.dtypes import C_NAMES, bits


class Hardshrink(Unary):
    name = "hardshrink"
    source = Path(__file__).with_name("hardshrink.cu")

    def functor(self, dtype: np.dtype, option: float) -> tuple[str, np.unsignedinteger]:
        return _functor(dtype, option)

    def on_host(self, x: np.ndarray, out: np.ndarray, option: float) -> None:
        out[...] = hardshrink_reference(x, option)

    def job(self, dtype: np.dtype, option: float) -> Job:
        from kernelbook.elementwise.hardshrink.cpu_kernel import shrink

        return shrink, (dtype.itemsize, largest_zeroed(dtype, option))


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
