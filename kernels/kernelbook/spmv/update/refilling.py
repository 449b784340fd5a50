"""Where each of a product's stored values comes from, so that new ones can be written in their place."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from kernelbook.runtime.arrays.views import View, view
from kernelbook.spmv import ragged
from kernelbook.spmv.formats import storage, value_forms
from kernelbook.spmv.matrix.csr import Matrix
from kernelbook.spmv.product.product import Product
from kernelbook.spmv.ragged import Array
from kernelbook.spmv.stages import Stages
from kernelbook.spmv.update.moving import Mover


class Refill(NamedTuple):
    """Sources and twins are places among the new values."""

    product: Product
    fills: list[tuple[View | None, View]]  # the sources of each element, and the array that takes them
    twins: View | None  # for each non-zero, the one whose value is stored for both

    def check(self, values: View, mover: Mover) -> None:
        if self.twins:
            mover.agree(values, self.twins, finite=True)

    def fits(self, values: View, mover: Mover) -> bool:
        self.check(values, mover)
        return not mover.found_fault()

    def write(self, values: View, mover: Mover) -> None:
        for sources, target in self.fills:
            mover.take(values, sources, target)


class _Placed(NamedTuple):
    """The non-zeros of one part: where each is among the new values, and its slot."""

    sources: Array
    slots: Array


def refill_for(product: Product, order: Array | None, values: View, mover: Mover) -> Refill:
    """A refill that these values fit. Its product is another than the one given, unless that can take them.

    `order` is the place among the values of each non-zero of the product's CSR, if that is not its own.
    """
    product = product.owned()
    parts = _placed(product, order)
    refill = _mapped(product, order, parts, value_forms.refillable)
    return refill if refill.fits(values, mover) else _mapped(product, order, parts, value_forms.unpacked)


def numbered(matrix: Matrix, numbers: Array | None = None) -> Matrix:
    """With numbers in place of values, 0, 1, 2 and so on by default, to see where a stage takes each."""
    if numbers is None:
        numbers = ragged.module(matrix.starts).arange(matrix.nonzeros, dtype=np.int32)
    return replace(matrix, values=numbers)


def _placed(product: Product, order: Array | None) -> list[_Placed]:
    design, xp = product.design, ragged.module(product.matrix.starts)
    real, counted = Stages(product.matrix, remember=0), Stages(numbered(product.matrix, order), remember=0)
    placed = []
    for part, numbers, choice in zip(real.parts(design), counted.parts(design), design.choices, strict=True):
        sources, slots = (
            counted.ordered(numbers, choice).matrix.values,
            storage.places(part.matrix, real.layout(part, choice)),
        )
        placed.append(_Placed(sources, xp.arange(sources.size, dtype=np.int32) if slots is None else slots))
    return placed


def _mapped(
    product: Product, order: Array | None, parts: list[_Placed], reform: value_forms.Reform
) -> Refill:
    xp, formats = ragged.module(product.matrix.starts), []
    fills, twins = [(None if order is None else view(order), view(product.matrix.values))], None
    for stored, (sources, slots) in zip(product.formats, parts, strict=True):
        values = reform(stored.values, xp)
        formats.append(stored if values is stored.values else replace(stored, values=values))
        target, elements = values.holding(slots)
        chosen = ragged.placed(sources, elements, target.size, -1)  # of several for one element, any will do
        fills.append((view(chosen), view(target)))
        if values.form != "EveryValue":
            twins = xp.arange(product.matrix.nonzeros, dtype=np.int32) if twins is None else twins
            twins[sources] = chosen[elements]
    changed = tuple(formats) != product.formats
    return Refill(
        product.moved(product.matrix, formats) if changed else product,
        fills,
        None if twins is None else view(twins),
    )
