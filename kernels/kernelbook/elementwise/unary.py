"""What every function of one array shares: its checks, and its way to a GPU or to the CPU's threads."""

import functools
import sys
from abc import ABC, abstractmethod
from collections.abc import Hashable
from pathlib import Path
from typing import Any

import numpy as np

from kernelbook.elementwise.cpu import threads
from kernelbook.elementwise.gpu import geometry
from kernelbook.runtime import profiler_hook
from kernelbook.runtime.arrays import dtypes, operands
from kernelbook.runtime.arrays.views import HOST, TORCH, View, view
from kernelbook.runtime.launch.launch_cache import Repeats, Stretch
from kernelbook.runtime.launch.launch_spec import Step
from kernelbook.runtime.torch.torch_private import undisturbed

#: A kernel for `jobs.run`, and its options.
Job = tuple[Any, tuple[int, ...]]


class Unary(ABC):
    """y = f(x, option). A subclass names a `.cu` file that includes `map.cuh`, and gives f for the CPU."""

    name: str
    source: Path
    #: How many times as long as a copy of the same bytes the CPU takes, roughly.
    effort = 1

    def __init__(self) -> None:
        self.repeats = Repeats()
        self._announce = profiler_hook.announcer(self.name, self.name.capitalize(), inputs=1)

    @abstractmethod
    def functor(self, dtype: np.dtype, option: Any) -> tuple[str, np.unsignedinteger]:
        """The C++ functor's type, and its bytes as an unsigned integer. Raises if `option` is wrong."""

    @abstractmethod
    def on_host(self, x: np.ndarray, out: np.ndarray, option: Any) -> None:
        """Compute one contiguous 1-D block, beside other threads. `out` may be `x`."""

    def job(self, dtype: np.dtype, option: Any) -> Job | None:
        """Compiled code with the bits of `on_host`, if there is any."""
        return None

    def check(self, x: View, option: Any) -> None:
        """Raise if the call is wrong. Nothing has been written yet."""
        self.functor(x.dtype, option)

    def apply(self, x: Any, out: Any, option: Hashable) -> Any:
        y = self.repeats.again(option, (x, out)) if undisturbed() else None
        return self.checked(x, out, option) if y is None else y

    def checked(self, x: Any, out: Any, option: Hashable) -> Any:
        """The call in full."""
        given = view(x)
        dtypes.require(given.dtype, dtypes.FLOATS, "x")
        operands.require_aligned(given, "x")
        self.check(given, option)
        result = operands.output(out, (given,), ("x",))
        if not given.size:
            return result.array
        with self._announce(given, result):
            if given.device == HOST:
                self._run_on_host(given, result, option)
            else:
                step, stretch = self.plan(given, result, option)
                step.run((given, result))
                self.repeats.remember(option, self._announce, [step], (given, result), out is None, stretch)
        return result.array

    def plan(self, x: View, out: View, option: Any) -> tuple[Step, Stretch | None]:
        functor, state = self.functor(x.dtype, option)
        return geometry.plan(geometry.Op(self.source, f"OfOne<{functor}>", state), (x, out))

    def on_block(self, x: np.ndarray, out: np.ndarray, option: Any) -> None:
        """`on_host`, by the quickest way."""
        if job := self._job(x.dtype, x.size, option):
            _jobs().run(*job, x.ctypes.data, out.ctypes.data, x.size)
        else:
            self.on_host(x, out, option)

    def _job(self, dtype: np.dtype, size: int, option: Any) -> Job | None:
        """Numba takes half a second to import, which a small array should not have to wait for."""
        return self.job(dtype, option) if size >= threads.BLOCK // 2 or "numba" in sys.modules else None

    def _run_on_host(self, x: View, out: View, option: Any) -> None:
        size, itemsize = x.size, x.dtype.itemsize
        traffic = 2 * size * itemsize * self.effort
        dense = geometry.is_dense(operands.merged_axes((out, x)), itemsize)
        job = self._job(x.dtype, size, option) if dense and not (x.pointer | out.pointer) % itemsize else None
        if job and x.kind is TORCH and (team := threads.torchs_team(traffic)):
            return _jobs().run(*job, x.pointer, out.pointer, size, team)

        def share(start: int, stop: int) -> None:
            if job:
                skipped = start * itemsize
                return _jobs().run(*job, x.pointer + skipped, out.pointer + skipped, stop - start)
            for _, (block, out_block) in threads.blocks([x.numpy(), out.numpy()], start, stop, "K"):
                self.on_block(block, out_block, option)

        threads.in_threads(share, size, threads.team(traffic, x.kind is TORCH))


@functools.cache
def _jobs() -> Any:
    from kernelbook.elementwise.cpu import jobs

    return jobs
