"""Checks a sum's arrays, and runs it on a GPU or the CPU. `kb.add_n` and its torch op both call this."""

import functools
from collections.abc import Hashable, Sequence
from typing import Any

from kernelbook.elementwise.add_n import gpu_sum, terms
from kernelbook.elementwise.add_n.activations import ACTIVATIONS
from kernelbook.elementwise.add_n.terms import DENSE, Sparse
from kernelbook.runtime import profiler_hook
from kernelbook.runtime.arrays import dtypes
from kernelbook.runtime.arrays.views import HOST
from kernelbook.runtime.launch.cache_entries import CheckedCall
from kernelbook.runtime.launch.launch_cache import LaunchCache
from kernelbook.runtime.torch.modes import graph_break
from kernelbook.runtime.torch.torch_private import may_use_launch_cache

LAUNCH_CACHE = LaunchCache()


def apply(xs: Sequence[Any], out: Any, then: str | None, keep_table: bool = True) -> Any:
    """Add arrays and `Sparse` inputs, from the launch cache if it can.

    `keep_table` is as for `gpu_sum.run`.
    """
    cache_key: Hashable = then
    arrays = xs
    if lookups := [x.lookup for x in xs if isinstance(x, Sparse)]:
        cache_key = then, *(x.height if isinstance(x, Sparse) else DENSE for x in xs)
        arrays = [*(x.values if isinstance(x, Sparse) else x for x in xs), *lookups]
    total = LAUNCH_CACHE.launch(cache_key, arrays, out) if may_use_launch_cache() else None
    return (
        check_and_run(xs, out, then, cache_key=cache_key, keep_table=keep_table) if total is None else total
    )


@graph_break
def check_and_run(
    xs: Sequence[Any], out: Any, then: str | None, *, cache_key: Hashable, keep_table: bool = True
) -> Any:
    """The call with all its checks. A GPU's launch then goes into the launch cache."""
    inputs = terms.checked(xs)
    dtype = inputs[0].values.dtype
    if then and dtype not in dtypes.FLOATS:
        raise TypeError(
            f"then={then!r} needs floats, and xs has dtype {dtype}: convert it, or leave then out"
        )
    result, activation = terms.output(out, inputs), ACTIVATIONS[then] if then else None
    if not result.size:
        return result.array
    profiler_range = profiler_hook.range_maker("add_n", "AddN", len(inputs))
    views = gpu_sum.arrays(inputs, result)
    with profiler_range(*views):
        if result.device == HOST:
            cpu_sum_module().run(inputs, result, activation)
        else:
            spec = gpu_sum.launch_spec(inputs, result, activation)
            gpu_sum.run(spec, views, keep_table)
            if gpu_sum.has_table_in_arguments(spec):
                call = CheckedCall(views, out is None, [spec], profiler_range)
                LAUNCH_CACHE.add(cache_key, call, gpu_sum.planner(inputs, activation))
    return result.array


@functools.cache
def cpu_sum_module() -> Any:
    """It is imported on first use, since Numba is slow to import and a GPU needs none of it."""
    from kernelbook.elementwise.add_n import cpu_sum

    return cpu_sum
