"""`kb.add_n`: the public function, which sends a call to the launch cache, to torch or to the full checks."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from kernelbook.elementwise.add_n.activations import ACTIVATIONS
from kernelbook.elementwise.add_n.operation import LAUNCH_CACHE, apply, check_and_run, cpu_sum_module
from kernelbook.elementwise.add_n.rows import Rows
from kernelbook.runtime import profiler_hook
from kernelbook.runtime.arrays.views import HOST, view
from kernelbook.runtime.torch.modes import graph_break, is_traced, needs_torch_op
from kernelbook.runtime.torch.torch_private import may_use_launch_cache


def add_n(xs: Sequence[Any], *, out: Any = None, then: str | None = None) -> Any:
    """Add arrays in one pass over memory, from left to right. The CPU and a GPU give the same bits.

    float16 and bfloat16 are added in float32 and rounded once, however many inputs there are. Integers wrap
    on overflow. On the CPU, large arrays are shared among up to `NUMBA_NUM_THREADS` threads.

    Args:
        xs: A list or tuple of NumPy, CuPy, Numba or torch arrays, or `Rows` of them, with one library,
            device, shape and dtype: float16, bfloat16, float32, float64, int32 or int64. Nothing is
            broadcast. Strides may differ, and an array may appear more than once.
        out: Where to write: any dense input, or a separate array of their kind, device, dtype and shape.
        then: "tanh" or "hardshrink" (with `lambd` 0.5), applied to the rounded sum in the same pass.
            Integers refuse it. A float32 or float64 tanh may differ between devices, as `tanh` does.

    Returns:
        `out`, or a new array like the first dense input. Which NaN a NaN is may differ between devices.

    >>> import numpy as np
    >>> import kernelbook as kb
    >>> big, one = np.array([2048], np.float16), np.array([1], np.float16)
    >>> (big + one + one).item(), kb.add_n([big, one, one]).item()
    (2048.0, 2050.0)
    """
    if not isinstance(xs, (list, tuple)):
        raise TypeError(f"xs is a {type(xs).__name__}: pass a list of arrays, such as [a, b]")
    if not xs:
        raise ValueError("xs is empty: pass at least one array")
    if then is not None and not (isinstance(then, str) and then in ACTIVATIONS):
        raise ValueError(f"then is {then!r}: pass None, 'tanh' or 'hardshrink'")
    if type(xs[0]) is np.ndarray and then is None and not profiler_hook.is_profiling():
        total = _plain_sum(xs, out)
        if total is not None:
            return total
    if may_use_launch_cache() and (total := LAUNCH_CACHE.launch(then, xs, out)) is not None:
        return total
    sparse = [x for x in xs if isinstance(x, Rows)]
    if needs_torch_op(out, *[x.values if isinstance(x, Rows) else x for x in xs]):
        from kernelbook.elementwise.add_n.torch_op import through_torch

        return _keep_rows_alive(sparse, through_torch(_parts(xs), out, then))
    if sparse:
        return _keep_rows_alive(sparse, apply(_parts(xs), out, then))
    return check_and_run(xs, out, then, cache_key=then)


@graph_break
def _plain_sum(xs: Sequence[Any], out: Any) -> np.ndarray | None:
    return cpu_sum_module().plain_sum(xs, out)


def _parts(xs: Sequence[Any]) -> list[Any]:
    return [x.parts if isinstance(x, Rows) else x for x in xs]


def _keep_rows_alive(sparse: Sequence[Rows], total: Any) -> Any:
    """A `Rows` may be dropped while the sum is still queued, or is part of a graph."""
    if sparse and not is_traced(total) and (result := view(total)).device != HOST:
        for rows in sparse:
            rows.keep_alive.record_use(total, result.device, result.stream())
    return total
