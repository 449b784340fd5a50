"""New values for a matrix and its transpose. Nothing is written until all is known to be well."""

from typing import Any

from kernelbook.runtime.arrays.views import View, view
from kernelbook.spmv import ragged
from kernelbook.spmv.product.product import Product
from kernelbook.spmv.product.transposing import transposed_matrix
from kernelbook.spmv.update.intake import Intake
from kernelbook.spmv.update.moving import Mover
from kernelbook.spmv.update.refilling import Refill, numbered, refill_for


class Updater:
    """Keeps each map from its first use on. Everything is filled from the values in the matrix's order."""

    def __init__(self, product: Product) -> None:
        self._mover = Mover(product.matrix.starts)
        self._intakes: dict[bool, Intake] = {}
        self._last: list[Product] = []
        self._refills: list[Refill] = []  # for each of those, but a transpose that shares its matrix's arrays
        self._order: View | None = None  # for each non-zero of the transpose, its place in the matrix
        self._back: View | None = None  # and the reverse

    def update(self, old: list[Product], side: bool, A: Any) -> list[Product]:
        """The products that hold A's values once the current stream is idle: the old ones, where they can."""
        last, self._last = self._last, []  # if this one is cut short, the next is no repeat
        if old != last or not self._repeated(old, side, A):
            self._mover.found_fault()  # and so forgets it
            old = self._step_by_step(old, side, A)
        self._last = old
        return old

    def _repeated(self, products: list[Product], side: bool, A: Any) -> bool:
        """Queues the checks and the writes of the last update, and waits just once, to see how they went."""
        if not (values := self._intake(products, side).presumed(A)):
            return False
        values = self._in_order(values, side)
        if len(self._refills) < len(products):
            self._check_symmetry(values)
        for refill in self._refills:
            refill.check(values, self._mover)
        for refill in self._refills:
            refill.write(values, self._mover)
        return not self._mover.found_fault()

    def _step_by_step(self, old: list[Product], side: bool, A: Any) -> list[Product]:
        if len(old) > 1 and self._order is None:
            self._order = view(transposed_matrix(numbered(old[0].matrix)).values)
        values = self._in_order(self._intake(old, side).values(A), side)
        refills = [self._refill(old[0], None, values)]
        new = [refills[0].product]
        for transpose in old[1:]:
            if not transpose.owner:
                self._check_symmetry(values)
            if transpose.owner or self._mover.found_fault():
                refills.append(self._refill(transpose, self._order, values))
                new.append(refills[1].product)
            else:
                new.append(transpose if new[0] is old[0] else transpose.moved(new[0].matrix, new[0].formats))
        if any(before.graph_would_miss(after) for before, after in zip(old, new, strict=True)):
            raise ValueError(
                "these values need new storage, and a CUDA graph would go on reading the old: drop the "
                "graph, update, and capture again. To rule this out, update once with random values before "
                "the capture, so that none is packed or shared with plan.T"
            )
        for before, after in zip(old, new, strict=True):
            if after is not before:
                after.make_ready()
        for refill in refills:
            refill.write(values, self._mover)
        self._refills = refills
        return new

    def _intake(self, products: list[Product], side: bool) -> Intake:
        matrix = products[side].matrix
        if side not in self._intakes or self._intakes[side].matrix is not matrix:
            self._intakes[side] = Intake(matrix, self._mover)
        return self._intakes[side]

    def _in_order(self, values: View, side: bool) -> View:
        """The matrix's values, from those of either side."""
        if not (side and self._order):
            return values
        order = self._order.array
        self._back = self._back or view(ragged.module(order).argsort(order).astype(order.dtype))
        turned = view(ragged.module(order).empty(values.size, values.dtype))
        self._mover.take(values, self._back, turned)
        return turned

    def _check_symmetry(self, values: View) -> None:
        if self._order:
            self._mover.agree(values, self._order, finite=False)

    def _refill(self, product: Product, order: View | None, values: View) -> Refill:
        for refill in self._refills:
            if refill.product is product and refill.fits(values, self._mover):
                return refill
        return refill_for(product, order and order.array, values, self._mover)
