"""Runs in the worker: repeats a GPU's launches on the emulator, which sees races that a card hides."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from kernelbook.checks import harness
from kernelbook.checks.failure import REFUSED, Failure
from kernelbook.checks.inputs.cases import Case
from kernelbook.checks.worker.kernel_under_test import KernelUnderTest, observing
from kernelbook.runtime import emulator, gpu
from kernelbook.runtime.arrays.transfer import aligned_copy
from kernelbook.runtime.arrays.views import View, library_of, view
from kernelbook.runtime.launch.observer import Launch

_ALIGNMENT = 256  # a copy lies as far past a multiple of this as the GPU's array does
_ADDRESSES = range(2**32, 2**56)


def run_with_replay(
    kernel: KernelUnderTest, case: Case, outputs: Sequence[np.ndarray]
) -> harness.Runs | Failure:
    """`harness.run`, with each launch first run on host copies. A fault there is left in the emulator's
    budget.

    If the emulator cannot run one of the launches, a refusal comes back that says why.
    """
    obstacles = []

    def replay(launch: Launch) -> None:
        if launch.args is None:
            return
        args = _on_host(launch.args)
        if any(map(_may_hold_address, _leaves(args))):
            obstacles.append("an argument seems to hold GPU addresses, which the emulator cannot follow")
            return
        try:
            with contextlib.suppress(emulator.KernelFault, emulator.TooMuchWorkError):
                launch.kernel(launch.grid, launch.block, args, launch.shared_mem)
        except Exception as error:  # the card's launch must go ahead all the same
            obstacles.append(str(error))

    with observing(replay):
        outcome = harness.run(kernel, case, outputs)
    return Failure(case.check, REFUSED, str(case), obstacles[0]) if obstacles else outcome


def _leaves(args: Sequence[Any]) -> Iterator[Any]:
    """A Numba kernel's arguments may be tuples."""
    for each in args:
        yield from _leaves(each) if isinstance(each, tuple) else [each]


def _may_hold_address(argument: Any) -> bool:
    values = np.asarray(argument)
    if values.dtype.kind == "V" and values.itemsize % 8 == 0:  # a struct
        values = np.frombuffer(values.tobytes(), np.uint64)
    is_word = values.dtype.kind in "iu" and values.itemsize == 8
    return is_word and bool(((values >= _ADDRESSES.start) & (values < _ADDRESSES.stop)).any())


def _on_host(args: Sequence[Any]) -> tuple[Any, ...]:
    """The arguments with a NumPy copy for each array. Copies overlap, and are aligned, as the arrays are."""
    views = {id(each): view(each) for each in _leaves(args) if library_of(type(each))}  # type: ignore[arg-type]
    regions: list[list[int]] = []
    for low, high in sorted(each.span for each in views.values()):
        if regions and low < regions[-1][1]:
            regions[-1][1] = max(regions[-1][1], high)
        else:
            regions.append([low, high])
    gpu.synchronize()
    copies = {(low, high): _read_gpu_memory(low, high) for low, high in regions}

    def copy_of(array: View) -> np.ndarray:
        low, high = next(
            (low, high) for low, high in copies if low <= array.span[0] and array.span[1] <= high
        )
        return np.ndarray(array.shape, array.dtype, copies[low, high], array.pointer - low, array.strides)

    def replaced(argument: Any) -> Any:
        if isinstance(argument, tuple):
            return tuple(map(replaced, argument))
        return copy_of(views[id(argument)]) if id(argument) in views else argument

    return tuple(map(replaced, args))


def _read_gpu_memory(low: int, high: int) -> np.ndarray:
    from cupy.cuda import runtime

    skip = low % _ALIGNMENT
    copy = aligned_copy(np.zeros(skip + high - low, np.uint8))[skip:]
    runtime.memcpy(copy.ctypes.data, low, high - low, runtime.memcpyDeviceToHost)
    return copy
