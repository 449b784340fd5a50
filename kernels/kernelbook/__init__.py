"""Real GPU kernel optimisations, rebuilt in Numba-CUDA and CuPy, with the means to test them."""

import importlib
from typing import TYPE_CHECKING

from kernelbook.checks.audit import audit
from kernelbook.elementwise.add_n.function import add_n
from kernelbook.elementwise.add_n.rows import Rows
from kernelbook.elementwise.hardshrink.function import hardshrink
from kernelbook.elementwise.tanh.function import tanh
from kernelbook.measure.benchmark import benchmark
from kernelbook.runtime.compile.binary import CompileError
from kernelbook.runtime.emulator import KernelFault
from kernelbook.runtime.gpu import NoGPUError
from kernelbook.runtime.launch.dispatch import launch
from kernelbook.runtime.launch.kernel import Kernel

if TYPE_CHECKING:
    from kernelbook import profiling, spmv

__all__ = [
    "CompileError",
    "Kernel",
    "KernelFault",
    "NoGPUError",
    "Rows",
    "add_n",
    "audit",
    "benchmark",
    "hardshrink",
    "launch",
    "profiling",
    "spmv",
    "tanh",
]


def __getattr__(name: str) -> object:
    """These two load on first use, because SciPy and pandas are slow to import."""
    if name in ("spmv", "profiling"):
        return importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
