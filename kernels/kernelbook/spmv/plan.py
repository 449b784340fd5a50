"""`Plan`, the object that users multiply by. It sends each call to the launch cache, torch or its state."""

import functools
import os
import sys
import weakref
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NoReturn, Self

import numpy as np

from kernelbook.runtime.arrays.dtypes import float32, float64
from kernelbook.runtime.arrays.views import CUPY, NUMPY, view
from kernelbook.runtime.torch.modes import graph_break, needs_torch_op
from kernelbook.runtime.torch.torch_private import may_use_launch_cache
from kernelbook.spmv import codegen, ragged
from kernelbook.spmv import design as designs
from kernelbook.spmv.design import Design
from kernelbook.spmv.formats.storage import Format
from kernelbook.spmv.launching import MatrixLaunch
from kernelbook.spmv.matrix.device_scope import device_scope
from kernelbook.spmv.matrix.patterns import Pattern
from kernelbook.spmv.plan_state import PlanState, state_with_key
from kernelbook.spmv.product import validation
from kernelbook.spmv.product.sparse_operator import SparseOperator


@dataclass(frozen=True, eq=False)
class _PlanFields:
    """All that torch.compile keeps of a plan. It makes the plan again from these, inside its graph.

    It can trace `thing @ tensor` only if the thing is a frozen dataclass of tensors and constants.
    """

    #: (0, the state's key, rows, columns), as the shape of an empty tensor if torch is imported. That lets
    #: many plans share one compiled graph: torch makes a tensor's sizes dynamic once they have varied, but
    #: compiles again for each value of an int that it finds in a module.
    _sizes: Any
    _transposed: bool

    def __new__(cls, _sizes: Any, _transposed: bool) -> Self:
        is_placeholder = type(_sizes).__name__ == "Proxy"  # of torch.fx
        return object.__new__(_PlanInAGraph.registered() if is_placeholder else cls)


class Plan(_PlanFields):
    """y = A x for one matrix. `build`, `tune` and `load` make one.

    It may be used from several streams and threads at once, and dropped while its work is still queued.

    Attributes:
        trials: From `tune`, a pandas table of every candidate and what became of it. Otherwise None.
    """

    ndim = 2
    trials: Any = None
    # A plan owns its T, which refers back weakly: a cycle would hold GPU memory until a garbage collection.
    _owned_transpose: "Plan | None" = None
    _owner: "weakref.ref[Plan] | None" = None

    @classmethod
    def from_state(cls, state: PlanState) -> "Plan":
        sizes: Any = (0, state.key, *state.shape)
        if torch := sys.modules.get("torch"):
            sizes = torch.empty_strided(sizes, (1, 1, 1, 1), dtype=torch.uint8, device="meta")
        plan, transpose = cls(sizes, _transposed=False), cls(sizes, _transposed=True)
        plan._state = transpose._state = state
        plan._owned_transpose, transpose._owner = transpose, weakref.ref(plan)
        return plan

    def __repr__(self) -> str:
        names = ", ".join(choice.template for choice in self.design.choices)
        return f"<Plan {self.shape[0]:,} x {self.shape[1]:,} {self.dtype}: {names}>"

    @graph_break
    def __copy__(self) -> "Plan":
        """The copy has values of its own, so an update of either leaves the other as it is."""
        with self._state.reading(self._transposed) as operator:
            copied = Plan.from_state(PlanState(operator.alias().with_own_values()))
        copied.trials = self.trials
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
            alpha = validation.scalar(alpha, "alpha")
        if type(beta) is not float:
            beta = validation.scalar(beta, "beta")
        if out is None and beta != 0:
            raise ValueError("beta scales what out holds, and there is no out: pass one, or leave beta at 0")
        transposed = self._transposed
        if may_use_launch_cache() and (state := self._state):
            y = state.launch_cached(transposed, x, out, alpha, beta)
            if y is not None:
                return y
        if type(x).__module__ == "torch._numpy._ndarray":  # torch.compile's stand-in for a NumPy array
            x = x.tensor
        if needs_torch_op(x, out):
            from kernelbook.spmv import torch_op

            key, shape = self._key_and_shape()
            return torch_op.multiply(
                x, out, key=key, transposed=transposed, shape=shape, alpha=alpha, beta=beta
            )
        return self._state.multiply(transposed, x, out, alpha=alpha, beta=beta)

    __matmul__ = __call__
    __array_ufunc__ = None  # or NumPy would take a plan for an array of one object

    def __rmatmul__(self, x: Any) -> NoReturn:
        raise TypeError("a plan multiplies only from the left: for x @ plan, write (plan.T @ x.T).T")

    @property
    def T(self) -> "Plan":
        """The plan of the transpose, built on first use. It is deterministic if this one is."""
        if not _is_compiling():  # or else it is built when the compiled code runs
            self._state.operator(not self._transposed)
        transpose = self._owned_transpose if self._owner is None else self._owner()
        if transpose is None:  # this plan has outlived its owner, or torch has remade it
            transpose = Plan(self._sizes, not self._transposed)
            if not _is_compiling():
                transpose._state, transpose._owner = self._state, weakref.ref(self)
                self._owned_transpose, self._owner = transpose, None
        return transpose

    def matvec(self, x: Any) -> Any:
        """A x for the solvers of SciPy and CuPy, whose arrays may have another dtype, or be complex.

        As with a sparse matrix, the product is computed in the wider of the two dtypes. So a float32 plan
        multiplies a float64 x in float64.
        """
        return self(x) if needs_torch_op(x) else self._promoted_product(x)

    @graph_break
    def _promoted_product(self, x: Any) -> Any:
        given = view(x)
        if given.library is not NUMPY and given.library is not CUPY:
            widens = (given.dtype, self.dtype) == (float64, float32)
            return self._state.multiply_in_float64(self._transposed, x) if widens else self(x)
        if x.dtype == self.dtype:
            return self(x)
        promoted = np.promote_types(x.dtype, self.dtype)
        if promoted.kind == "c":
            real = self._promoted_product(x.real)
            y = ragged.module(real).empty_like(real, promoted)
            y.real, y.imag = real, self._promoted_product(x.imag)
            return y
        if promoted == self.dtype or self.dtype == float64:
            y = self(x.astype(self.dtype))
        else:
            y = self._state.multiply_in_float64(self._transposed, x.astype(float64, copy=False))
        return y.astype(promoted, copy=False)

    def rmatvec(self, x: Any) -> Any:
        """The same for the transpose."""
        return self.T.matvec(x)

    matmat, rmatmat = matvec, rmatvec

    @graph_break
    def update(self, A: Any) -> None:
        """Take new values, here and in the transpose. It waits for the GPU, before and after.

        If it is interrupted, as by Ctrl-C, the plan has either all the old values or all the new.

        Args:
            A: As for `build`, with its non-zeros where they were. Its values take the plan's dtype.

        Raises:
            ValueError: If the pattern differs, or the values need other storage while a CUDA graph still
                holds the old. The plan is then as it was.
        """
        self._state.update(self._transposed, A)

    @graph_break
    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the design, and not the matrix, as JSON for `load`. The file is replaced atomically."""
        operator = self._operator
        with device_scope(operator.matrix.device):
            pattern = Pattern.of(operator.matrix)
        designs.write(path, operator.design, pattern)

    @graph_break
    def make_ready(self) -> None:
        """Load every kernel and wait for the arrays, so that even a first call may be on any stream.

        A plan from a `Builder` also takes its own copy of the matrix, which it has shared until now.
        """
        self._state.own_values()
        self._operator.make_ready()

    @property
    def shape(self) -> tuple[int, int]:
        """The matrix's rows and columns."""
        return self._key_and_shape()[1]

    @property
    def dtype(self) -> np.dtype:
        """That of the values, and so of x and y."""
        return self._state.dtype

    @property
    def device(self) -> int:
        """The index of the GPU that holds it, or -1 for the host. To move a plan, build it again there."""
        return self._state.device

    @property
    def design(self) -> Design:
        """Every decision that was made, defaults included."""
        return self._operator.design

    @property
    def formats(self) -> tuple[Format, ...]:
        """What is stored for each part."""
        return self._operator.formats

    @property
    def launches(self) -> tuple[MatrixLaunch, ...]:
        """What one product with a vector runs, in order."""
        return self._operator.launches

    @launches.setter
    def launches(self, others: Iterable[MatrixLaunch]) -> None:
        self._state.replace_launches(self._transposed, tuple(others))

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
        return self._operator.nbytes

    @property
    def padding(self) -> float:
        """Slots for each non-zero, so 1 means no pads."""
        slots = sum(stored.values.slots for stored in self.formats)
        return max(slots, 1) / max(sum(stored.nonzeros for stored in self.formats), 1)

    @property
    def deterministic(self) -> bool:
        """Whether no add is atomic, so that every run gives the same bits."""
        return self._operator.deterministic

    def _key_and_shape(self) -> tuple[int, tuple[int, int]]:
        """While torch compiles, they may be symbolic."""
        if _is_compiling() or self._state is None:
            _, key, rows, columns = getattr(self._sizes, "shape", self._sizes)
        else:
            key, (rows, columns) = self._state.key, self._state.shape
        return key, (columns, rows) if self._transposed else (rows, columns)

    @functools.cached_property
    def _state(self) -> Any:
        """A plan that torch has remade finds its `PlanState` by the key. None while the key is symbolic."""
        key = getattr(self._sizes, "shape", self._sizes)[1]
        return state_with_key(key) if type(key) is int else None

    @property
    def _operator(self) -> SparseOperator:
        return self._state.operator(self._transposed)


class _PlanInAGraph(Plan):
    """A plan whose `_sizes` is a placeholder in torch's graph.

    torch has to look inside it for that placeholder, to pass a plan into the subgraph of a checkpoint or an
    autograd.Function. `Plan` itself is not registered for that, so that a user's `tree_map` leaves it whole.
    """

    @classmethod
    @functools.cache
    def registered(cls) -> type[Any]:
        sys.modules["torch"].export.register_dataclass(cls)
        return cls


def state_of(plan: Plan) -> tuple[PlanState, bool]:
    """For the solver: the plan's state, and whether the plan is the transpose of that state's matrix."""
    return plan._state, plan._transposed


def _is_compiling() -> bool:
    return "torch" in sys.modules and sys.modules["torch"].compiler.is_compiling()
