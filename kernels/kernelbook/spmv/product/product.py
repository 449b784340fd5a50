"""One matrix in its formats, and its products with arrays that have been checked."""

import itertools
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from kernelbook.runtime.arrays.views import HOST, View
from kernelbook.runtime.launch import lifetimes
from kernelbook.runtime.launch.launch_spec import LaunchSpec
from kernelbook.runtime.launch.lifetimes import KeepAlive
from kernelbook.spmv import launching
from kernelbook.spmv.design import Design
from kernelbook.spmv.formats.storage import Format
from kernelbook.spmv.matrix.csr import Matrix, using
from kernelbook.spmv.product import vectors
from kernelbook.spmv.product.columns import Columns


class Queued(NamedTuple):
    """What a product ran, and what that needs."""

    steps: list[LaunchSpec]
    keeper: KeepAlive
    scratch: View | None = None


class Product:
    """Unless it is the `owner` of its CSR and its formats' values, others use them: they must not change.

    Its arrays never move and its kernels never change, so a graph that holds it stays right.
    """

    def __init__(
        self, matrix: Matrix, design: Design, formats: Sequence[Format], owner: bool = False
    ) -> None:
        self.matrix, self.design, self.formats, self.owner = matrix, design, tuple(formats), owner
        self.launches = tuple(launching.launches(design, formats)) if matrix.shape[0] else ()
        self.columns: Columns | None = None
        self._keeper = KeepAlive(self.formats)

    @property
    def deterministic(self) -> bool:
        return all(stored.deterministic for stored in self.formats)

    @property
    def nbytes(self) -> int:
        return sum(stored.nbytes for stored in self.formats)

    def borrowed(self) -> "Product":
        """Another over the same arrays."""
        return Product(self.matrix, self.design, self.formats)

    def owned(self) -> "Product":
        """This one if it is an owner, and otherwise a copy that is. The formats' indices stay shared."""
        if self.owner:
            return self
        old = self.matrix
        with using(old.device):
            matrix = Matrix(old.shape, old.starts.copy(), old.columns.copy(), old.values.copy())
            formats = [replace(stored, values=stored.values.copy()) for stored in self.formats]
        self._wait()
        return Product(matrix, self.design, formats, owner=True)

    def moved(self, matrix: Matrix, formats: Sequence[Format]) -> "Product":
        """Its successor, over these arrays."""
        changed = Product(matrix, self.design, formats, self.owner)
        changed.columns = self.columns if matrix is self.matrix else None
        return changed

    def graph_would_miss(self, successor: "Product") -> bool:
        """Whether a CUDA graph reads arrays of this one that `successor` has no part in."""
        if successor is self:
            return False
        left = [self.columns.keeper] if self.columns and self.columns is not successor.columns else []
        return any(keeper.in_a_graph() for keeper in (self._keeper, *left))

    def make_ready(self) -> None:
        if (device := self.matrix.device) != HOST:
            for launch, strided_x in itertools.product(self.launches, (False, True)):
                launch.kernel_for(strided_x).load(device)
            self._wait()

    def run(self, x: View, y: View, alpha: float, beta: float) -> Queued:
        if vectors.is_one(x):
            queued = Queued([launch.step(x, y, alpha, beta) for launch in self.launches], self._keeper)
            for step, launch in zip(queued.steps, self.launches, strict=True):
                step.run((x, y), launch.views)
        elif y.size:
            queued = self._run_columns(x, y, alpha, beta)
        else:
            queued = Queued([], self._keeper)
        queued.keeper.record_use(y.array, y.device, y.stream())
        return queued

    def _run_columns(self, x: View, y: View, alpha: float, beta: float) -> Queued:
        if (columns := self.columns) is None:
            complaint = "the first product with a 2-D x cannot be captured: run one before the capture"
            lifetimes.refuse_capture(y.device, complaint, y.stream())
            with using(self.matrix.device):
                columns = Columns(self.matrix)
            self._wait()
            columns = self.columns = self.columns or columns  # another thread's may be in use by now
        steps, scratch = columns.steps(x, y, alpha, beta)
        if scratch:
            lifetimes.keep_if_captured(scratch.array, y.device, y.stream())
        for step in steps:
            step.run((x, y, scratch or y), columns.views)
        return Queued(steps, columns.keeper, scratch)

    def _wait(self) -> None:
        """For the arrays that CuPy is making, so that any stream may read them."""
        if (device := self.matrix.device) != HOST:
            import cupy

            with using(device):
                cupy.cuda.get_current_stream().synchronize()
