"""The worker's side of an audit: loading the kernel, calling it, and telling a refusal from an accident."""

import dis
import importlib
import pkgutil
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from kernelbook.checks import shipping
from kernelbook.checks.inputs.cases import Case
from kernelbook.checks.trial import Failure, Function, caught
from kernelbook.runtime import gpu
from kernelbook.runtime.arrays.transfer import as_torch
from kernelbook.runtime.compile.nvrtc import CompileError
from kernelbook.runtime.emulator import KernelFault
from kernelbook.runtime.launch import arguments

REFUSED, RAISED, KILLED = "refused", "raised by accident", "killed the CUDA context"

_MISTAKES = (NameError, AttributeError, ImportError, OSError, MemoryError, CompileError)
_COMPILERS = ("triton", "numba", "cupy", "cupy_backends", "cuda")


@dataclass(frozen=True)
class Subject:
    kernel: Function
    rival: Function | None
    takes_torch: bool

    def given(self, arrays: Sequence[Any]) -> list[Any]:
        """The arrays as the kernel takes them."""
        return [as_torch(each) if self.takes_torch else each for each in arrays]

    def __call__(self, *arrays: Any) -> None:
        self.kernel(*self.given(arrays))


#: Runs the kernel on a case, and returns its outputs.
Step = Callable[[Subject, Case, np.ndarray], list[np.ndarray] | Failure]


def load(
    functions: bytes, takes_torch: bool, device: int | None, modules: list[str], libraries: list[str]
) -> Subject:
    """`modules` and torch's `libraries` are what the caller had loaded and the kernel may rely on."""
    for name in modules:
        importlib.import_module(name)
    for path in libraries:
        importlib.import_module("torch").ops.load_library(path)
    if device is not None:
        importlib.import_module("cupy").cuda.Device(device).use()
    kernel, rival = (
        pkgutil.resolve_name(each) if isinstance(each, str) else each for each in shipping.loads(functions)
    )
    return Subject(kernel, rival, takes_torch)


def attempt(
    subject: Subject, step: Step, case: Case, blank: np.ndarray
) -> tuple[list[np.ndarray] | Failure, float]:
    """What came of the step, and how many seconds it took."""
    start = time.perf_counter()
    try:
        return step(subject, case, blank), time.perf_counter() - start
    except KernelFault as error:
        return caught(error, case), 0
    except Exception as error:
        fault, detail = REFUSED if _deliberate(error, case) else RAISED, f"{type(error).__name__}: {error}"
    try:
        gpu.synchronize()
    except Exception as error:  # every call fails from now on
        fault, detail = KILLED, str(error)
    return Failure(case.check, fault, str(case), detail), 0


def _deliberate(error: Exception, case: Case) -> bool:
    """Whether someone wrote a check that this input fails, rather than code that breaks on it."""
    kind = type(error)
    if isinstance(error, _MISTAKES):
        return False
    # Libraries turn away views and empty grids in their own ways.
    if isinstance(error, ValueError | RuntimeError) and (
        case.empty or any(at.strides for at in case.layouts)
    ):
        return True
    if kind.__module__.partition(".")[0] in _COMPILERS:
        return kind.__name__ == "CompileTimeAssertionFailure"  # tl.static_assert
    last: Any = error.__traceback__
    while last.tb_next:
        last = last.tb_next
    if last.tb_frame.f_globals.get("__name__") == arguments.__name__:  # a launch that no card would take
        return False
    if dis.opname[last.tb_frame.f_code.co_code[last.tb_lasti]] == "RAISE_VARARGS":
        return True
    return kind in (RuntimeError, NotImplementedError) and "CUDA" not in str(error)  # as from TORCH_CHECK
