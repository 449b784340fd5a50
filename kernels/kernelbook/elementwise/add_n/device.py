"""The sum on a GPU: the choice of kernel, and how its table reaches it. `sum.cu` is the other half."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from kernelbook.elementwise.add_n import terms
from kernelbook.elementwise.add_n.activations import Activation
from kernelbook.elementwise.add_n.terms import DENSE, Term
from kernelbook.elementwise.gpu import geometry
from kernelbook.runtime.arrays import dtypes, operands
from kernelbook.runtime.arrays.operands import Axis
from kernelbook.runtime.arrays.views import View
from kernelbook.runtime.launch.kernel import instance
from kernelbook.runtime.launch.launch_cache import Stretch
from kernelbook.runtime.launch.launch_spec import At, Step
from kernelbook.runtime.launch.lifetimes import Keeper

SOURCE = Path(__file__).with_name("sum.cu")

_UNCHANGED = "Unchanged", np.uint8(0)


def arrays(inputs: Sequence[Term], out: View) -> list[View]:
    """In the order in which a step counts them."""
    return [*(term.values for term in inputs), *(term.lookup for term in inputs if term.lookup), out]


def plan(inputs: Sequence[Term], out: View, then: Activation | None) -> tuple[Step, Stretch | None]:
    functor, state = then.op.functor(out.dtype, then.option) if then else _UNCHANGED
    op = geometry.Op(SOURCE, f"Sum<{dtypes.C_NAMES[out.dtype]}, {functor}>", state)
    if any(term.lookup for term in inputs):
        return _sparse(op, inputs, out, None if then else _added_in_place(inputs, out)), None
    return geometry.plan(op, arrays(inputs, out))


def run(step: Step, views: Sequence[View], keep_table: bool = True) -> bool:
    """Says whether the table went by value. Host arrays run it on the emulator."""
    words, out, capacity = step.arguments["table"], views[-1], geometry.CAPACITIES[-1]
    if len(words) <= capacity:
        step.run(views)
        return True
    # From the result's library, whose allocator gives only memory that this stream may write.
    table = out.empty((8 * len(words) // out.dtype.itemsize,))
    for first in range(0, len(words), capacity):
        piece = words[first : first + capacity]
        written = {
            "piece": piece + [0] * (capacity - len(piece)),
            "words": len(piece),
            "table": At(-1, 8 * first),
        }
        Step(instance(SOURCE, "write_table", capacity), 1, capacity, written).run([*views, table])
    step._replace(arguments={**step.arguments, "table": table.pointer}).run(views, [table])
    if keep_table:
        Keeper(table.array).queued(out.array, out.device, out.stream())
    return False


def _added_in_place(inputs: Sequence[Term], out: View) -> int | None:
    """The position of a sparse term, if the sum is of it and `out` alone, and it has fewer rows."""
    for position in range(2) if len(inputs) == 2 else ():
        term, other = inputs[position], inputs[1 - position]
        if term.lookup and not other.lookup and operands.same_elements(other.values, out):
            return position if 0 < term.values.shape[0] < out.shape[0] else None
    return None


def _sparse(op: geometry.Op, inputs: Sequence[Term], out: View, visited: int | None) -> Step:
    views, lookups = arrays(inputs, out), iter(range(len(inputs), 2 * len(inputs)))
    more: list[int | At] = []
    for _, values, lookup in inputs:
        more += [At(next(lookups)), values.shape[0], values.strides[0]] if lookup else [0, DENSE, 0]
    axes = operands.merged_axes([out, *(term.spread for term in inputs), terms.row_numbers(out)])
    single = Axis(1, (0,) * len(axes[0].strides))
    if out.shape[0] == 1:
        axes, row_axis = [*axes, single], len(axes)
    else:
        axes = [single, *axes] if axes[0].strides[-1] else axes  # a pack must lie within one row
        row_axis = next(i for i, axis in enumerate(axes) if axis.strides[-1])
    if visited is not None:
        axes[row_axis] = axes[row_axis]._replace(extent=inputs[visited].values.shape[0])
    return geometry.walk(
        op,
        views,
        "sum_sparse",
        [Axis(extent, strides[:-1]) for extent, strides in axes],
        row_axis,
        bool(np.signbit(terms.zero(inputs))),
        -1 if visited is None else visited,
        more=more,
        aligned=not any(term.lookup and term.values.strides[0] % geometry.PACK_BYTES for term in inputs),
    )
