"""Runs in the worker: loads the reader's kernel, calls it on a case, and classifies any exception."""

import contextlib
import dis
import importlib
import pkgutil
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from kernelbook.checks.failure import KILLED_CONTEXT, RAISED, REFUSED, TOO_LARGE, Failure
from kernelbook.checks.harness import Function, Runs, fault_as_failure
from kernelbook.checks.inputs.cases import Case
from kernelbook.checks.worker import pickling
from kernelbook.runtime import emulator, gpu
from kernelbook.runtime.arrays.transfer import as_torch
from kernelbook.runtime.compile.binary import CompileError
from kernelbook.runtime.launch.observer import OBSERVER, Launch

#: Nobody raises these to turn an input away.
_NEVER_REFUSALS = (NameError, AttributeError, ImportError, OSError, MemoryError, CompileError)
_TOOLKITS = ("triton", "numba", "cupy", "cupy_backends", "cuda")
#: What these raise is a launch that no card would take.
_LAUNCH_CHECKERS = ("kernelbook.runtime.launch", "kernelbook.runtime.emulator")
_TORCH_16_BIT_SUMS = ("allow_fp16_reduced_precision_reduction", "allow_bf16_reduced_precision_reduction")


@dataclass(frozen=True)
class KernelUnderTest:
    """The reader's `fn` and `rival`. Calling it calls `fn`."""

    fn: Function
    rival: Function | None
    takes_torch: bool

    def converted(self, arrays: Sequence[Any]) -> list[Any]:
        """The arrays as the kernel takes them."""
        return [as_torch(each) if self.takes_torch else each for each in arrays]

    def __call__(self, *arrays: Any) -> None:
        self.fn(*self.converted(arrays))


#: One way to run a kernel on a case, given what its outputs hold at first. The usual one is `harness.run`.
RunCase = Callable[[KernelUnderTest, Case, Sequence[np.ndarray]], Runs | Failure]


@dataclass(frozen=True)
class Attempt:
    """What came of one case, and what ran."""

    outcome: Runs | Failure
    gpu_launches: int = 0
    emulator_launches: int = 0
    emulator_steps: int = 0


@dataclass(frozen=True)
class DryRun:
    """What a launcher asks for, on arrays that are too large to check."""

    #: A grid, a block or shared memory that is past a card's limit.
    failure: Failure | None = None
    #: The blocks of all its launches on the emulator. It is 0 if they are not known.
    blocks: int = 0


def load(
    functions: bytes, *, takes_torch: bool, device: int | None, modules: list[str], libraries: list[str]
) -> KernelUnderTest:
    """The worker's setup. `modules` and torch's `libraries` are what the caller had loaded."""
    for name in modules:
        importlib.import_module(name)
    for path in libraries:
        importlib.import_module("torch").ops.load_library(path)
    if device is not None:
        importlib.import_module("cupy").cuda.Device(device).use()
    fn, rival = (
        pkgutil.resolve_name(each) if isinstance(each, str) else each for each in pickling.loads(functions)
    )
    return KernelUnderTest(fn, rival, takes_torch)


def attempt(
    kernel: KernelUnderTest, run_case: RunCase, case: Case, outputs: Sequence[np.ndarray], steps: int | None
) -> Attempt:
    """Run a case. All its launches on the emulator share a budget of `steps`, if one is given."""
    launches: list[None] = []
    with observing(lambda launch: launches.append(None)), emulator.step_budget(steps) as budget:
        try:
            with _torch_sums_in_float32():
                outcome = run_case(kernel, case, outputs)
        except Exception as error:
            outcome = _as_failure(error, case)
    # The launcher may have caught the emulator's error and fallen back on other code.
    killed = isinstance(outcome, Failure) and outcome.fault == KILLED_CONTEXT
    if isinstance(budget.error, emulator.KernelFault | emulator.TooMuchWorkError) and not killed:
        outcome = _as_failure(budget.error, case)
    return Attempt(outcome, len(launches), budget.launches, budget.used)


def dry_run(kernel: KernelUnderTest, arguments: Sequence[tuple[tuple[int, ...], np.dtype]]) -> DryRun:
    """Call the kernel on zeros of these shapes and dtypes, only to see what it launches.

    The emulator checks each launch and does not run it, so the arrays' memory is never touched.
    """
    library = importlib.import_module("cupy") if gpu.available() else np
    try:
        arrays = [library.zeros(shape, f"u{dtype.itemsize}").view(dtype) for shape, dtype in arguments]
        with emulator.step_budget(0) as budget:
            kernel(*arrays)
        gpu.synchronize()
    except Exception as error:
        gpu.synchronize()  # raises if the context is dead
        invalid = any(text in str(error).lower() for text in ("invalid argument", "invalid configuration"))
        if invalid or (isinstance(error, ValueError) and _is_launch_check(error)):
            case = "; ".join(f"{dtype}, shape {shape}" for shape, dtype in arguments)
            return DryRun(Failure("", RAISED, case, f"{type(error).__name__}: {error}", cause=_origin(error)))
        return DryRun()  # it may be due to the zeros, or to the launches that did not run
    return DryRun(blocks=budget.blocks)


@contextlib.contextmanager
def observing(observer: Callable[[Launch], None]) -> Iterator[None]:
    """Pass each launch on a GPU to `observer`, as well as to any observer that is already set."""
    outer = OBSERVER.get()

    def both(launch: Launch) -> None:
        if outer:
            outer(launch)
        observer(launch)

    token = OBSERVER.set(both)
    try:
        yield
    finally:
        OBSERVER.reset(token)


@contextlib.contextmanager
def _torch_sums_in_float32() -> Iterator[None]:
    """By default torch lets cuBLAS round a matmul's partial sums to 16 bits, which the audit would fail."""
    if not (gpu.available() and "torch" in sys.modules):
        yield
        return
    settings = sys.modules["torch"].backends.cuda.matmul
    allowed = [name for name in _TORCH_16_BIT_SUMS if getattr(settings, name)]
    for name in allowed:
        setattr(settings, name, False)
    try:
        yield
    finally:
        for name in allowed:
            setattr(settings, name, True)


def _as_failure(error: Exception, case: Case) -> Failure:
    if isinstance(error, emulator.KernelFault):
        return fault_as_failure(error, case)
    if isinstance(error, emulator.TooMuchWorkError):
        return Failure(case.check, TOO_LARGE, str(case), str(error), cause=TOO_LARGE)
    try:
        gpu.synchronize()
    except Exception as sticky:  # every CUDA call fails from now on
        return Failure(case.check, KILLED_CONTEXT, str(case), str(sticky), cause=str(sticky))
    fault = REFUSED if _is_refusal(error, case) else RAISED
    return Failure(case.check, fault, str(case), f"{type(error).__name__}: {error}", cause=_origin(error))


def _innermost(error: Exception) -> Any:
    """The entry of the traceback for the frame that raised."""
    last: Any = error.__traceback__
    while last.tb_next:
        last = last.tb_next
    return last


def _origin(error: Exception) -> str:
    last = _innermost(error)
    return f"{type(error).__name__} at {last.tb_frame.f_code.co_filename}:{last.tb_lineno}"


def _is_launch_check(error: Exception) -> bool:
    module = _innermost(error).tb_frame.f_globals.get("__name__", "")
    return module.startswith(_LAUNCH_CHECKERS) and not isinstance(error, emulator.TooMuchWorkError)


def _is_refusal(error: Exception, case: Case) -> bool:
    """Whether someone wrote a check that this input fails, rather than code that breaks on it."""
    kind = type(error)
    if isinstance(error, _NEVER_REFUSALS):
        return False
    # Libraries turn away views and empty grids in their own ways.
    if isinstance(error, ValueError | RuntimeError) and (case.empty or case.strided):
        return True
    if kind.__module__.partition(".")[0] in _TOOLKITS:
        return kind.__name__ == "CompileTimeAssertionFailure"  # tl.static_assert
    if _is_launch_check(error):
        return case.strided  # a Numba kernel may be declared for contiguous arrays only
    last = _innermost(error)
    if dis.opname[last.tb_frame.f_code.co_code[last.tb_lasti]] == "RAISE_VARARGS":
        return True
    return kind in (RuntimeError, NotImplementedError) and "CUDA" not in str(error)  # as from TORCH_CHECK
