"""Gather maps: for each value that an operator stores, the position of its source among an update's values.

A layout reorders and pads the values, and may store one for many non-zeros. Its map is found by passing the
numbers 0, 1, 2 and so on through the same stages in place of the values.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from kernelbook.runtime.arrays.views import View, view
from kernelbook.spmv import ragged
from kernelbook.spmv.formats import value_forms
from kernelbook.spmv.matrix.csr import Matrix
from kernelbook.spmv.product.sparse_operator import SparseOperator
from kernelbook.spmv.ragged import Array
from kernelbook.spmv.stages import Stages
from kernelbook.spmv.update.gather import GatherQueue


class GatherMap(NamedTuple):
    """How to write new values into one operator's arrays: its CSR, and each of its formats."""

    operator: SparseOperator
    gathers: list[tuple[View | None, View]]  # the source of each element, and the array that takes them
    #: If the values are packed: for each non-zero, the one whose value is stored on behalf of both.
    representatives: View | None

    def check(self, values: View, queue: GatherQueue) -> None:
        """Queue the test that the non-zeros which share a stored value are still equal."""
        if self.representatives:
            queue.check_equal_values(values, self.representatives, finite=True)

    def fits(self, values: View, queue: GatherQueue) -> bool:
        """`check`, and wait for its answer."""
        self.check(values, queue)
        return not queue.pop_failure()

    def write(self, values: View, queue: GatherQueue) -> None:
        for sources, target in self.gathers:
            queue.gather(values, sources, target)


class _Placement(NamedTuple):
    """For each non-zero of one part of the matrix: its position among the new values, and its slot."""

    sources: Array
    slots: Array


def gather_map(operator: SparseOperator, values: View, queue: GatherQueue, order: Array | None) -> GatherMap:
    """A map that fits these values. If the operator's storage cannot take them, it is of a successor.

    Args:
        operator: What is to be updated. Nothing is written to it yet.
        values: The new values.
        queue: For the test of whether they can stay packed.
        order: For each non-zero of the operator's CSR, its position in `values`. None if that is its own.
    """
    operator = operator.with_own_values()
    placements = _placements(operator, order)
    packed = _map_into(value_forms.refillable, operator, order, placements)
    if packed.fits(values, queue):
        return packed
    return _map_into(value_forms.unpacked, operator, order, placements)


def numbered(matrix: Matrix, numbers: Array | None = None) -> Matrix:
    """The matrix with numbers in place of its values: 0, 1, 2 and so on by default."""
    if numbers is None:
        numbers = ragged.module(matrix.starts).arange(matrix.nonzeros, dtype=np.int32)
    return replace(matrix, values=numbers)


def _placements(operator: SparseOperator, order: Array | None) -> list[_Placement]:
    design, xp = operator.design, ragged.module(operator.matrix.starts)
    of_values = Stages(operator.matrix, remember=0)
    of_numbers = Stages(numbered(operator.matrix, order), remember=0)
    placements = []
    parts = zip(of_values.parts(design), of_numbers.parts(design), design.choices, strict=True)
    for part, numbered_part, choice in parts:
        sources = of_numbers.ordered(numbered_part, choice).matrix.values
        slots = of_values.layout(part, choice).places(part.matrix)
        in_csr_order = slots is None
        placements.append(
            _Placement(sources, xp.arange(sources.size, dtype=np.int32) if in_csr_order else slots)
        )
    return placements


def _map_into(
    reform: value_forms.Reform, operator: SparseOperator, order: Array | None, placements: list[_Placement]
) -> GatherMap:
    """The map into the form that `reform` gives each part's values. A new form makes a new operator."""
    xp, formats, representatives = ragged.module(operator.matrix.starts), [], None
    gathers = [(None if order is None else view(order), view(operator.matrix.values))]
    for stored, (sources, slots) in zip(operator.formats, placements, strict=True):
        values = reform(stored.values, xp)
        formats.append(stored if values is stored.values else replace(stored, values=values))
        target, elements = values.holding(slots)
        chosen = ragged.placed(sources, elements, target.size, -1)  # of several for one element, any will do
        gathers.append((view(chosen), view(target)))
        if values.form != "EveryValue":
            if representatives is None:
                representatives = xp.arange(operator.matrix.nonzeros, dtype=np.int32)
            representatives[sources] = chosen[elements]
    if tuple(formats) != operator.formats:
        operator = operator.successor(operator.matrix, formats)
    return GatherMap(operator, gathers, None if representatives is None else view(representatives))
