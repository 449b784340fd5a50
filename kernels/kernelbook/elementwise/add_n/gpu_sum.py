"""The sum on a GPU: choosing a kernel of `sum.cu`, and passing it the table of the inputs' addresses."""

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
from kernelbook.runtime.launch.cache_entries import Planner
from kernelbook.runtime.launch.kernel import instance
from kernelbook.runtime.launch.launch_spec import LaunchSpec, Pointer
from kernelbook.runtime.launch.lifetimes import KeepAlive

SOURCE = Path(__file__).with_name("sum.cu")

_NO_ACTIVATION = "Unchanged", np.uint8(0)


def arrays(inputs: Sequence[Term], out: View) -> list[View]:
    """The call's arrays, in the order in which the launch's `Pointer`s count them."""
    return [*(term.values for term in inputs), *(term.lookup for term in inputs if term.lookup), out]


def launch_spec(inputs: Sequence[Term], out: View, then: Activation | None) -> LaunchSpec:
    chosen = _planner(out.dtype, then)
    if any(term.lookup for term in inputs):
        return _sparse_launch(chosen, inputs, out, None if then else _added_in_place(inputs, out))
    return chosen.launch_spec(arrays(inputs, out))


def planner(inputs: Sequence[Term], then: Activation | None) -> Planner | None:
    """How the launch cache plans a sum like this one for another shape.

    A sparse one is always checked anew.
    """
    if any(term.lookup for term in inputs):
        return None
    return _planner(inputs[0].values.dtype, then)


def _planner(dtype: np.dtype, then: Activation | None) -> geometry.ElementwisePlanner:
    c_type, state = then.function.functor(dtype, then.option) if then else _NO_ACTIVATION
    return geometry.ElementwisePlanner(SOURCE, f"Sum<{dtypes.C_NAMES[dtype]}, {c_type}>", state, dtype)


def has_table_in_arguments(spec: LaunchSpec) -> bool:
    """Whether the table of the inputs' addresses is short enough to travel with the launch."""
    return len(spec.arguments["table"]) <= geometry.CAPACITIES[-1]


def run(spec: LaunchSpec, views: Sequence[View], keep_table: bool = True) -> None:
    """Launch the sum, after writing its table to memory if that is too long. Host arrays use the emulator.

    With `keep_table`, that memory is kept from reuse for as long as queued work or a CUDA graph needs it.
    """
    if has_table_in_arguments(spec):
        return spec.run(views)
    words, out, capacity = spec.arguments["table"], views[-1], geometry.CAPACITIES[-1]
    # From the result's library, whose allocator gives only memory that this stream may write.
    table = out.empty((8 * len(words) // out.dtype.itemsize,))
    for first in range(0, len(words), capacity):
        piece = words[first : first + capacity]
        written = {
            "piece": piece + [0] * (capacity - len(piece)),
            "words": len(piece),
            "table": Pointer(-1, 8 * first),
        }
        LaunchSpec(instance(SOURCE, "write_table", capacity), 1, capacity, written).run([*views, table])
    spec._replace(arguments={**spec.arguments, "table": table.pointer}).run(views, [table])
    if keep_table:
        KeepAlive(table.array).record_use(out.array, out.device, out.stream())


def _added_in_place(inputs: Sequence[Term], out: View) -> int | None:
    """The position of a sparse term, if the sum is of it and `out` alone, and it has fewer rows."""
    for position in range(2) if len(inputs) == 2 else ():
        term, other = inputs[position], inputs[1 - position]
        if term.lookup and not other.lookup and operands.same_elements(other.values, out):
            return position if 0 < term.values.shape[0] < out.shape[0] else None
    return None


def _sparse_launch(
    chosen: geometry.ElementwisePlanner, inputs: Sequence[Term], out: View, visited: int | None
) -> LaunchSpec:
    """With `visited`, the threads go over only the stored rows of the term at that position."""
    views, lookups = arrays(inputs, out), iter(range(len(inputs), 2 * len(inputs)))
    sparse_words: list[int | Pointer] = []
    for _, values, lookup in inputs:
        sparse_words += (
            [Pointer(next(lookups)), values.shape[0], values.strides[0]] if lookup else [0, DENSE, 0]
        )
    axes = operands.merged_axes([out, *(term.spread for term in inputs), terms.row_numbers(out)])
    single = Axis(1, (0,) * len(axes[0].strides))
    if out.shape[0] == 1:
        axes, row_axis = [*axes, single], len(axes)
    else:
        axes = [single, *axes] if axes[0].strides[-1] else axes  # a pack must lie within one row
        row_axis = next(i for i, axis in enumerate(axes) if axis.strides[-1])
    if visited is not None:
        axes[row_axis] = axes[row_axis]._replace(extent=inputs[visited].values.shape[0])
    walk = chosen.plan_walk(
        "sum_sparse",
        [Axis(extent, strides[:-1]) for extent, strides in axes],
        [each.pointer for each in views],
        geometry.by_position(views),
        template_arguments=(
            row_axis,
            bool(np.signbit(terms.zero(inputs))),
            -1 if visited is None else visited,
        ),
        extra_words=sparse_words,
        rows_stay_aligned=not any(
            term.lookup and term.values.strides[0] % geometry.PACK_BYTES for term in inputs
        ),
    )
    return chosen.spec(walk)
