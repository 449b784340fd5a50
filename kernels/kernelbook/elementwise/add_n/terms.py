"""The terms of a sum: checks its dense and row-sparse inputs, and tabulates their layout for the CPU's
kernel.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from kernelbook.runtime.arrays import dtypes, operands
from kernelbook.runtime.arrays.views import View, view

DTYPES = (*dtypes.FLOATS, dtypes.int32, dtypes.int64)

# The names of the table's lines, and then of its columns. Strides count bytes, innermost axis first.
EXTENTS, OUT, ROW_NUMBER, FIRST_TERM = range(4)
ADDRESS, LOOKUP, STORED, ROW_STRIDE, FIRST_AXIS = range(5)
DENSE = -1  # in place of a count of stored rows


class Sparse(NamedTuple):
    """The parts of a `Rows`, as a torch op can carry them."""

    values: Any
    lookup: Any
    height: int


class Term(NamedTuple):
    """One input. For a sparse one, `spread` repeats the first stored row to fill the result's shape."""

    spread: View
    values: View
    lookup: View | None = None


def checked(xs: Sequence[Any]) -> list[Term]:
    """Raises unless the arrays and `Sparse` inputs can be added together."""
    terms: list[Term] = []
    for position, x in enumerate(xs):
        name = f"xs[{position}]"
        terms.append(_term(x, name))
        dtypes.require(terms[-1].values.dtype, DTYPES, name)
        operands.require_alike(terms[-1].spread, name, terms[0].spread, "xs[0]")
        operands.require_aligned(terms[-1].values, name)
    return terms


def output(out: Any, terms: Sequence[Term]) -> View:
    """A new array laid out like the first dense input, or `out` once it is known to be safe to write."""
    dense = {f"xs[{i}]": term.values for i, term in enumerate(terms) if term.lookup is None}
    if out is None:
        return next(iter(dense.values())).empty() if dense else terms[0].values.empty(terms[0].spread.shape)
    if len(dense) == len(terms):
        return operands.output(out, list(dense.values()), list(dense))
    target = view(out, "out")
    operands.require_alike(target, "out", terms[0].spread, "xs[0]")
    for position, term in enumerate(terms):
        if term.lookup is not None and operands.overlap(target, term.values):
            raise ValueError(f"out overlaps the values of xs[{position}]: pass a separate array")
    return operands.output(out, [target, *dense.values()], ["out", *dense])


def table(terms: Sequence[Term], out: View) -> list[tuple[int, ...]]:
    """A line for the extents, the output, the row number and each term, over merged axes."""
    arrays = [out, *[term.spread for term in terms]]
    if sparse := any(term.lookup for term in terms):
        arrays.append(row_numbers(out))
    axes = operands.merged_axes(arrays)
    extents, strides = (
        [axis.extent for axis in axes],
        list(zip(*[axis.strides for axis in axes], strict=True)),
    )
    lines = [
        (0, 0, 0, 0, *extents),
        (out.pointer, 0, 0, 0, *strides[0]),
        (0, 0, 0, 0, *(strides.pop() if sparse else [0] * len(axes))),
    ]
    for (_, values, lookup), steps in zip(terms, strides[1:], strict=True):
        rows = (lookup.pointer, values.shape[0], values.strides[0]) if lookup else (0, DENSE, 0)
        lines.append((values.pointer, *rows, *steps))
    return lines


def row_numbers(out: View) -> View:
    """A pretend operand whose offset is the row number. It also keeps axis 0 from merging with the rest."""
    return replace(out, strides=(1, *[0] * (len(out.shape) - 1)))


def dense_table(addresses: Sequence[int], out: int, size: int, itemsize: int) -> list[tuple[int, ...]]:
    """What `table` gives for contiguous arrays."""
    heading = [(0, 0, 0, 0, size), (out, 0, 0, 0, itemsize), (0, 0, 0, 0, 0)]
    return [*heading, *[(address, 0, DENSE, 0, itemsize) for address in addresses]]


def zero(terms: Sequence[Term]) -> float:
    """What a total starts from. Only -0.0 + x is always x, but a row that no term names must be +0.0."""
    return 0.0 if all(term.lookup for term in terms) else -0.0


def _term(x: Any, name: str) -> Term:
    if not isinstance(x, Sparse):
        dense = view(x, name)
        return Term(dense, dense)
    values, lookup = view(x.values, name), view(x.lookup)
    if values.shape[:1] != lookup.shape[1:] or values.device != lookup.device:
        raise ValueError(f"the values of {name} have been resized or moved: make the Rows again")
    spread = replace(values, shape=(x.height, *values.shape[1:]), strides=(0, *values.strides[1:]))
    return Term(spread, values, lookup)
