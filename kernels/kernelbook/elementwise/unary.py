"""The base class of the elementwise functions of one array, such as `kb.tanh`: the whole path of a call."""

import functools
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable
from pathlib import Path
from typing import Any

import numpy as np

from kernelbook.elementwise.cpu import threads
from kernelbook.elementwise.gpu import geometry
from kernelbook.runtime import profiler_hook
from kernelbook.runtime.arrays import dtypes, operands
from kernelbook.runtime.arrays.views import HOST, TORCH, View, view
from kernelbook.runtime.launch.cache_entries import CheckedCall
from kernelbook.runtime.launch.launch_cache import LaunchCache
from kernelbook.runtime.launch.launch_spec import LaunchSpec
from kernelbook.runtime.torch.modes import graph_break, needs_torch_op
from kernelbook.runtime.torch.torch_private import may_use_launch_cache

#: A Numba kernel for `native_jobs.run`, and its integer options.
Job = tuple[Any, tuple[int, ...]]


class Unary(ABC):
    """y = f(x, option). A subclass names a `.cu` file that includes `map.cuh`, and gives f for the CPU."""

    name: str
    source: Path
    #: Roughly how many times as long as a copy of the same bytes the CPU takes. It decides when to use
    #: threads.
    effort = 1

    def __init__(self) -> None:
        self._cache = LaunchCache()
        self._profiler_range = profiler_hook.range_maker(self.name, self.name.capitalize(), inputs=1)

    @abstractmethod
    def functor(self, dtype: np.dtype, option: Any) -> tuple[str, np.unsignedinteger]:
        """The C++ functor's type, and its bytes as an unsigned integer. Raises if `option` is wrong."""

    @abstractmethod
    def on_host(self, x: np.ndarray, out: np.ndarray, option: Any) -> None:
        """Compute one contiguous 1-D block with NumPy. Several threads may call it, and `out` may be `x`."""

    def job(self, dtype: np.dtype, option: Any) -> Job | None:
        """A compiled kernel that gives the same bits as `on_host`, if there is one."""
        return None

    def check(self, x: View, option: Any) -> None:
        """Raise if the call is wrong. Nothing has been written yet."""
        self.functor(x.dtype, option)

    def apply(
        self, x: Any, out: Any, option: Hashable, through_torch: Callable[..., Any] | None = None
    ) -> Any:
        """Compute the function, from the launch cache if the call is like an earlier one.

        A call that torch has to see goes to `through_torch(x, out, option)`. The torch op itself leaves that
        out.
        """
        if may_use_launch_cache() and (y := self._cache.launch(option, (x,), out)) is not None:
            return y
        if through_torch and needs_torch_op(x, out):
            return through_torch(x, out, option)
        return self._check_and_run(x, out, option)

    @graph_break
    def _check_and_run(self, x: Any, out: Any, option: Hashable) -> Any:
        given = view(x)
        dtypes.require(given.dtype, dtypes.FLOATS, "x")
        operands.require_aligned(given, "x")
        self.check(given, option)
        result = operands.output(out, (given,), ("x",))
        if not given.size:
            return result.array
        with self._profiler_range(given, result):
            if given.device == HOST:
                self._run_on_cpu(given, result, option)
            else:
                planner = self._planner(given.dtype, option)
                spec = planner.launch_spec((given, result))
                spec.run((given, result))
                call = CheckedCall((given, result), out is None, [spec], self._profiler_range)
                self._cache.add(option, call, planner)
        return result.array

    def launch_spec(self, x: View, out: View, option: Any) -> LaunchSpec:
        """What a GPU runs for these checked arrays."""
        return self._planner(x.dtype, option).launch_spec((x, out))

    def _planner(self, dtype: np.dtype, option: Any) -> geometry.ElementwisePlanner:
        c_type, state = self.functor(dtype, option)
        return geometry.ElementwisePlanner(self.source, f"OfOne<{c_type}>", state, dtype)

    def on_block(self, x: np.ndarray, out: np.ndarray, option: Any) -> None:
        """What `on_host` does, by the compiled kernel if there is one."""
        if job := self._job_if_worthwhile(x.dtype, x.size, option):
            _native_jobs().run(*job, x=x.ctypes.data, out=out.ctypes.data, size=x.size)
        else:
            self.on_host(x, out, option)

    def _job_if_worthwhile(self, dtype: np.dtype, size: int, option: Any) -> Job | None:
        """Numba takes half a second to import, which a small array should not have to wait for."""
        if size < threads.BLOCK // 2 and "numba" not in sys.modules:
            return None
        return self.job(dtype, option) if _native_jobs().COMPILES else None

    def _run_on_cpu(self, x: View, out: View, option: Any) -> None:
        size, itemsize = x.size, x.dtype.itemsize
        dense = geometry.is_dense(operands.merged_axes((out, x)), itemsize)
        aligned = not (x.pointer | out.pointer) % itemsize
        job = self._job_if_worthwhile(x.dtype, size, option) if dense and aligned else None
        traffic = 2 * size * itemsize * self.effort
        count = threads.thread_count(traffic, on_tensors=x.library is TORCH, compiled=job is not None)
        if job:
            return _native_jobs().run(*job, x=x.pointer, out=out.pointer, size=size, thread_count=count)

        def share(start: int, stop: int) -> None:
            for _, (block, out_block) in threads.blocks([x.numpy(), out.numpy()], start, stop, "K"):
                self.on_block(block, out_block, option)

        threads.in_threads(share, size, count)


@functools.cache
def _native_jobs() -> Any:
    """The module, imported on first use, since it imports Numba."""
    from kernelbook.elementwise.cpu import native_jobs

    return native_jobs
