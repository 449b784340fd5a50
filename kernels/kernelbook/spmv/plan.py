"""A plan: a matrix in its chosen formats, with the kernels that multiply by it."""

import functools
import os
import sys
import weakref
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np

from kernelbook.runtime.arrays.views import CUPY, NUMPY, library_of
from kernelbook.runtime.torch.modes import needs_torch_op
from kernelbook.runtime.torch.torch_private import may_use_launch_cache
from kernelbook.spmv import codegen
from kernelbook.spmv import design as designs
from kernelbook.spmv.design import Design
from kernelbook.spmv.formats.storage import Format
from kernelbook.spmv.launching import Launch
from kernelbook.spmv.matrix.patterns import Pattern
from kernelbook.spmv.product import vectors
from kernelbook.spmv.product.pair import Pair, pair_of
from kernelbook.spmv.product.product import Product


@dataclass(frozen=True, eq=False)
class _Name:
    """torch.compile follows `thing @ tensor` only for a frozen dataclass, which it remakes by its fields."""

    shape: tuple[int, int]
    _key: int
    _side: bool


class Plan(_Name):
    """y = A x for one matrix. `build`, `tune` and `load` make one.

    It may be used from several streams and threads at once, and dropped while its work is still queued.

    Attributes:
        shape: The matrix's.
        trials: From `tune`, a pandas table of every candidate and what became of it. Otherwise None.
    """

    ndim = 2
    trials: Any = None
    _other: "Callable[[], Plan | None] | None" = None

    @classmethod
    def over(cls, pair: Pair, side: bool = False) -> "Plan":
        plan = cls(pair.shape[::-1] if side else pair.shape, pair.key, side)
        plan._pair = pair
        return plan

    def __repr__(self) -> str:
        names = ", ".join(choice.template for choice in self.design.choices)
        return f"<Plan {self.shape[0]:,} x {self.shape[1]:,} {self.dtype}: {names}>"

    def __copy__(self) -> "Plan":
        """It has values of its own, so an update of either leaves the other as it is."""
        copied = Plan.over(Pair(self._product.borrowed().owned()))
        copied.trials, copied.device = self.trials, self.device
        return copied

    def __reduce__(self) -> NoReturn:
        """Its launches hold addresses, which in a copy would still be those of this plan's arrays."""
        raise TypeError("a plan cannot be pickled or deep-copied: use plan.save and kb.spmv.load")

    def __call__(self, x: Any, out: Any = None, *, alpha: float = 1.0, beta: float = 0.0) -> Any:
        """Compute alpha A x + beta out.

        Args:
            x: A NumPy, CuPy, Numba or torch array of the plan's dtype, 1-D or 2-D, with any strides. On a GPU
                the work is queued on its current stream and not waited for. A host array is copied there and
                back. A tensor gets its gradient.
            out: Where to write: an array of the same kind, apart from `x`.
            alpha: A Python number, which is rounded to the dtype.
            beta: The same. If it is 0, what `out` held does not matter, NaN included.

        Returns:
            `out`, or a new array of the kind of `x`, in C order.
        """
        if type(alpha) is not float:
            alpha = vectors.scalar(alpha, "alpha")
        if type(beta) is not float:
            beta = vectors.scalar(beta, "beta")
        if out is None and beta != 0:
            raise ValueError("beta scales what out holds, and there is no out: pass one, or leave beta at 0")
        if may_use_launch_cache() and (y := self._pair.again(self._side, x, out, alpha, beta)) is not None:
            return y
        if needs_torch_op(x, out):
            from kernelbook.spmv.product.torch_op import through_torch

            return through_torch(self._key, self._side, self.shape, x, out, alpha, beta)
        return self._pair.multiply(self._side, x, out, alpha, beta)

    __matmul__ = __call__
    __array_ufunc__ = None  # or NumPy would take a plan for an array of one object

    def __rmatmul__(self, x: Any) -> NoReturn:
        raise TypeError("a plan multiplies only from the left: for x @ plan, write (plan.T @ x.T).T")

    @property
    def T(self) -> "Plan":
        """The plan of the transpose, built on first use. It is deterministic if this one is."""
        if "torch" in sys.modules and sys.modules["torch"].compiler.is_compiling():
            return Plan(self.shape[::-1], self._key, not self._side)  # built when the compiled code runs
        if (other := self._other() if self._other else None) is None:
            self._pair.product(not self._side)
            other = Plan.over(self._pair, not self._side)
            self._other, other._other = lambda: other, weakref.ref(self)  # no circle, so they go at once
        return other

    def matvec(self, x: Any) -> Any:
        """A x for the solvers of SciPy and CuPy, whose arrays may have another dtype, or be complex.

        The product is still computed in the plan's dtype.
        """
        kind: Any = library_of(type(x))  # type: ignore[arg-type]
        if kind not in (NUMPY, CUPY) or x.dtype == self.dtype:
            return self(x)
        if x.dtype.kind == "c":
            return self.matvec(x.real) + 1j * self.matvec(x.imag)
        return self(x.astype(self.dtype)).astype(np.promote_types(x.dtype, self.dtype), copy=False)

    def rmatvec(self, x: Any) -> Any:
        """The same for the transpose."""
        return self.T.matvec(x)

    matmat, rmatmat = matvec, rmatvec

    def update(self, A: Any) -> None:
        """Take new values, here and in the transpose. It waits for the GPU, before and after.

        Args:
            A: As for `build`, with its non-zeros where they were. Its values take the plan's dtype.

        Raises:
            ValueError: If the pattern differs, or the values need other storage while a CUDA graph still
                holds the old. The plan is then as it was.
        """
        self._pair.update(self._side, A)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the design, and not the matrix, as JSON for `load`. The file is replaced atomically."""
        designs.write(path, self.design, Pattern.of(self._product.matrix))

    def make_ready(self) -> None:
        """Load every kernel and wait for the arrays, so that even a first call may be on any stream.

        A plan from a `Builder` also takes its own copy of the matrix, which it has shared until now.
        """
        self._pair.own()
        self._product.make_ready()

    @property
    def dtype(self) -> np.dtype:
        """That of the values, and so of x and y."""
        return self._pair.dtype

    @property
    def device(self) -> int:
        """The index of the GPU that holds it, or -1 for the host."""
        return self._pair.device

    @device.setter
    def device(self, index: int) -> None:
        self._pair.device = index

    @property
    def design(self) -> Design:
        """Every decision that was made, defaults included."""
        return self._product.design

    @property
    def formats(self) -> tuple[Format, ...]:
        """What is stored for each part."""
        return self._product.formats

    @property
    def launches(self) -> tuple[Launch, ...]:
        """What one product with a vector runs, in order."""
        return self._product.launches

    @launches.setter
    def launches(self, others: Iterable[Launch]) -> None:
        self._pair.relaunch(self._side, tuple(others))

    @property
    def source(self) -> str:
        """The CUDA C++ of every kernel, as one file. The generated lines come last."""
        headings = (
            f"{name}: " + " ".join(f"{key}={value}" for key, value in parameters.items())
            for name, parameters in self.design.choices
        )
        return codegen.listing(self.formats, list(headings))

    @property
    def nbytes(self) -> int:
        """The bytes of matrix that one product with a vector reads."""
        return self._product.nbytes

    @property
    def padding(self) -> float:
        """Slots for each non-zero, so 1 means no pads."""
        slots = sum(stored.values.slots for stored in self.formats)
        return max(slots, 1) / max(sum(stored.nonzeros for stored in self.formats), 1)

    @property
    def deterministic(self) -> bool:
        """Whether no add is atomic, so that every run gives the same bits."""
        return self._product.deterministic

    @functools.cached_property
    def _pair(self) -> Pair:
        return pair_of(int(self._key))  # in a plan that torch has remade, the key may be a symbol

    @property
    def _product(self) -> Product:
        return self._pair.product(self._side)
