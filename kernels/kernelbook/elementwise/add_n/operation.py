"""The sum itself, which `kb.add_n` and the torch op both call."""

import functools
from collections.abc import Hashable, Sequence
from typing import Any

from kernelbook.elementwise.add_n import device, terms
from kernelbook.elementwise.add_n.activations import ACTIVATIONS
from kernelbook.elementwise.add_n.terms import DENSE, Sparse
from kernelbook.runtime import profiler_hook
from kernelbook.runtime.arrays import dtypes
from kernelbook.runtime.arrays.views import HOST
from kernelbook.runtime.launch.launch_cache import Repeats
from kernelbook.runtime.torch.torch_private import undisturbed

REPEATS = Repeats()


def apply(xs: Sequence[Any], out: Any, then: str | None, keep_table: bool = True) -> Any:
    """Add arrays and `Sparse` inputs."""
    option: Hashable = then
    arrays = xs
    if lookups := [x.lookup for x in xs if isinstance(x, Sparse)]:
        option = then, *(x.height if isinstance(x, Sparse) else DENSE for x in xs)
        arrays = [*(x.values if isinstance(x, Sparse) else x for x in xs), *lookups]
    total = REPEATS.again(option, (*arrays, out)) if undisturbed() else None
    return checked(xs, out, then, option, keep_table) if total is None else total


def checked(xs: Sequence[Any], out: Any, then: str | None, option: Hashable, keep_table: bool = True) -> Any:
    """The call in full. A GPU's launch is remembered under `option`."""
    inputs = terms.checked(xs)
    dtype = inputs[0].values.dtype
    if then and dtype not in dtypes.FLOATS:
        raise TypeError(
            f"then={then!r} needs floats, and xs has dtype {dtype}: convert it, or leave then out"
        )
    result, activation = terms.output(out, inputs), ACTIVATIONS[then] if then else None
    if not result.size:
        return result.array
    announce, views = profiler_hook.announcer("add_n", "AddN", len(inputs)), device.arrays(inputs, result)
    with announce(*views):
        if result.device == HOST:
            on_host().run(inputs, result, activation)
        else:
            step, stretch = device.plan(inputs, result, activation)
            if device.run(step, views, keep_table):
                REPEATS.remember(option, announce, [step], views, out is None, stretch)
    return result.array


@functools.cache
def on_host() -> Any:
    """Numba is slow to import, and a GPU needs none of it."""
    from kernelbook.elementwise.add_n import host

    return host
