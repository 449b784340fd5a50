"""`kb.add_n`."""

import functools
import sys
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from kernelbook.elementwise.add_n import device, terms
from kernelbook.elementwise.add_n.activations import ACTIVATIONS
from kernelbook.elementwise.add_n.rows import Rows
from kernelbook.runtime import dtypes, hook
from kernelbook.runtime.arrays import HOST
from kernelbook.runtime.repeats import Repeats, StandingLaunch, into_new_tensor, likeness
from kernelbook.runtime.tracking import tracked

_REPEATS = Repeats()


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
    if type(xs[0]) is np.ndarray and then is None and not hook.listening():
        total = _host().plain_sum(xs, out)
        if total is not None:
            return total
    key = None
    if "torch" in sys.modules:
        if tracked(out, *[x.values if isinstance(x, Rows) else x for x in xs]):
            from kernelbook.elementwise.add_n.torch_op import through_torch

            return through_torch(xs, out, then)
        if out is None and not hook.listening():
            tensor = sys.modules["torch"].Tensor
            facts = [likeness(x) if type(x) is tensor else None for x in xs]
            key = (then, *facts) if all(facts) else None
            repeat = _REPEATS.known.get(key)
            if repeat and (total := repeat(*[x.data_ptr() for x in xs])) is not None:
                return total
    return compute([x.parts if isinstance(x, Rows) else x for x in xs], out, then, key)


def compute(xs: Sequence[Any], out: Any, then: str | None, key: Hashable = None) -> Any:
    """Check and add arrays and `Sparse` inputs. With a `key`, a GPU's launch is remembered under it."""
    inputs = terms.checked(xs)
    dtype = inputs[0].values.dtype
    if then and dtype not in dtypes.FLOATS:
        raise TypeError(
            f"then={then!r} needs floats, and xs has dtype {dtype}: convert it, or leave then out"
        )
    result, activation = terms.output(out, inputs), ACTIVATIONS[then] if then else None
    if not result.size:
        return result.array
    with hook.announce("kernelbook.add_n", "AddN", [term.values for term in inputs], (result,)):
        if result.device == HOST:
            _host().run(inputs, result, activation)
        else:
            kernel, grid, table, capacity, values = device.run(inputs, result, activation)
            if key and capacity and len(table) == len(xs):  # the table is only addresses, passed by value
                values = device.by_value(table, capacity), *values
                launch = StandingLaunch(kernel, result.device, grid[0], device.BLOCK[0], values)
                _REPEATS.remember(key, into_new_tensor(launch, len(xs), 2, result))
    return result.array


@functools.cache
def _host() -> Any:
    """Numba is slow to import, and a GPU needs none of it."""
    from kernelbook.elementwise.add_n import host

    return host
