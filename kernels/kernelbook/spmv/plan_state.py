"""The state that a plan shares with its `T`: both operators, the launch cache, and the lock that guards them.

Every product and every update of a `Plan` comes here, with `transposed` saying which of the two it was
called on.
"""

import contextlib
import functools
import os
import secrets
import weakref
from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any

import numpy as np
import scipy.sparse

from kernelbook.runtime import gpu, profiler_hook
from kernelbook.runtime.arrays.dtypes import bits, float64
from kernelbook.runtime.arrays.views import HOST, View, view
from kernelbook.runtime.launch.cache_entries import CheckedCall
from kernelbook.runtime.launch.launch_cache import LaunchCache
from kernelbook.runtime.launch.lifetimes import refuse_capture
from kernelbook.runtime.torch.modes import graph_break
from kernelbook.runtime.torch.torch_private import may_use_launch_cache
from kernelbook.spmv import ragged
from kernelbook.spmv.launching import MatrixLaunch
from kernelbook.spmv.matrix.csr import Matrix
from kernelbook.spmv.matrix.device_scope import device_scope, wait_for_current_stream
from kernelbook.spmv.product import validation
from kernelbook.spmv.product.readers_writer_lock import ReadersWriterLock
from kernelbook.spmv.product.sparse_operator import SparseOperator
from kernelbook.spmv.product.transposing import transposed_matrix
from kernelbook.spmv.stages import Stages
from kernelbook.spmv.tuning.heuristics import choose
from kernelbook.spmv.update.updater import PreparedUpdate, Updater

_STATES: weakref.WeakValueDictionary[int, "PlanState"] = weakref.WeakValueDictionary()


class PlanState:
    """Products share its lock. An update, and the building of the transpose, take the lock alone.

    Attributes:
        shape: That of the matrix, and not of its transpose.
        key: The number by which torch's graphs refer to it, since they cannot hold an object.
    """

    def __init__(self, operator: SparseOperator) -> None:
        matrix = operator.matrix
        self.shape, self.dtype, self.device = matrix.shape, matrix.dtype, matrix.device
        self.key = secrets.randbits(62)  # so that a program exported by torch never finds another's plan
        self._operators = [operator]  # and then that of the transpose, so that `transposed` is an index
        self._version = 0
        self._updater: Updater | None = None
        self._pending: tuple[PreparedUpdate, int] | None = None  # a half-written update, and its version
        self._lock, self._launch_cache = ReadersWriterLock.create(), LaunchCache()
        _STATES[self.key] = self

    def operator(self, transposed: bool) -> SparseOperator:
        """That of the transpose is built on first use. An update may replace either: see `reading`."""
        if self._pending:
            self._recover()
        if transposed and len(self._operators) == 1:
            self._add_transpose()
        return self._operators[transposed]

    def version(self) -> int:
        """The number of updates so far, by which autograd tells that the values have changed."""
        if self._pending:
            self._recover()
        return self._version

    @contextlib.contextmanager
    def reading(self, transposed: bool) -> Iterator[SparseOperator]:
        """Gives the operator, and holds off updates until the block ends."""
        while True:
            self.operator(transposed)
            with self._lock.shared:
                if not self._pending and len(self._operators) > transposed:
                    yield self._operators[transposed]
                    return

    def launch_cached(self, option: Any, x: Any, out: Any, alpha: float, beta: float) -> Any:
        """The product if the launch cache has an entry for such arrays, and otherwise None.

        `option` is `transposed`, or a pair of that and the dtype for a product in another than the plan's.
        """
        with self._lock.shared:
            return None if self._pending else self._launch_cache.launch(option, (x,), out, (alpha, beta))

    @graph_break
    def multiply(
        self,
        transposed: bool,
        x: Any,
        out: Any = None,
        *,
        alpha: float = 1.0,
        beta: float = 0.0,
        dtype: np.dtype | None = None,
    ) -> Any:
        """Check the arrays, launch the product, and add it to the launch cache.

        `dtype` is that of x, the result and the arithmetic, if it is not the plan's.
        """
        option = transposed if dtype is None else (transposed, dtype)
        shape = self.shape[::-1] if transposed else self.shape
        given, result = validation.checked_views(
            x, out, shape=shape, dtype=self.dtype if dtype is None else dtype, device=self.device
        )
        with self.reading(transposed) as operator:
            if (uses_spmm := operator.uses_spmm(given)) and result.size and operator.spmm is None:
                self._prepare_spmm(result.stream())
            nbytes = operator.matrix.nbytes if uses_spmm else operator.nbytes
            matrix_bytes = SimpleNamespace(shape=(nbytes,), dtype=np.dtype(np.uint8))
            profiler_range = profiler_hook.range_maker("spmv", "SpMV", inputs=1, stored=[matrix_bytes])
            with profiler_range(given, result):
                if given.device != self.device:
                    self._multiply_host_arrays(operator, given, result, alpha=alpha, beta=beta)
                    return result.array
                launches = operator.multiply(given, result, alpha, beta)
            call = CheckedCall(
                views=(given, result),
                allocates=out is None,
                specs=launches.specs,
                profiler_range=profiler_range,
                keep_alive=launches.keep_alive,
                scratch=launches.scratch,
            )
            self._launch_cache.add(option, call)
        return result.array

    def multiply_in_float64(self, transposed: bool, x: Any, out: Any = None) -> Any:
        """The product of a float32 matrix with a float64 x, which loses none of the precision of x."""
        y = self.launch_cached((transposed, float64), x, out, 1.0, 0.0) if may_use_launch_cache() else None
        return self.multiply(transposed, x, out, dtype=float64) if y is None else y

    def update(self, transposed: bool, A: Any) -> None:
        refuse_capture(self.device, "an update cannot be captured: call it between the graph's replays")
        self.operator(transposed)
        self._lock.run_exclusively(functools.partial(self._update, transposed, A))

    def own_values(self) -> None:
        """Copy the matrix and its values, if they are still shared with a `Builder`."""

        def copy() -> None:
            if not self._operators[0].owns_values:
                self._replace_operators([self._operators[0].with_own_values()])

        if not self.operator(transposed=False).owns_values:
            self._lock.run_exclusively(copy)

    def replace_launches(self, transposed: bool, launches: tuple[MatrixLaunch, ...]) -> None:
        self.operator(transposed).launches, self._launch_cache = launches, LaunchCache()

    def _replace_operators(self, operators: list[SparseOperator]) -> None:
        if operators != self._operators:
            self._launch_cache = LaunchCache()  # its entries hold the addresses of the old ones' arrays
            self._operators = operators

    @graph_break
    def _add_transpose(self) -> None:
        def build() -> None:
            self._finish_interrupted_update()
            if len(self._operators) == 1:  # or another thread has just built it
                with device_scope(self.device):
                    transpose = _transposed_operator(self._operators[0])
                if self._operators[0].spmm:
                    transpose.prepare_spmm()
                self._operators = [*self._operators, transpose]

        refuse_capture(self.device, "the transpose cannot be built during a capture: use plan.T first")
        self._lock.run_exclusively(build)

    def _prepare_spmm(self, stream: int) -> None:
        """For both operators, so that after one product with a 2-D x any other can be captured."""
        complaint = "the first product with a 2-D x cannot be captured: run one before the capture"
        refuse_capture(self.device, complaint, stream)
        for operator in self._operators:
            operator.prepare_spmm()

    def _multiply_host_arrays(
        self, operator: SparseOperator, x: View, y: View, *, alpha: float, beta: float
    ) -> None:
        """Copy x to the plan's GPU, multiply there, and copy the result back."""
        import cupy

        def on_gpu(given: View) -> Any:
            return cupy.asarray(np.ascontiguousarray(given.numpy()))

        refuse_capture(self.device, "a product with a host array cannot be captured: move x to the GPU first")
        with device_scope(self.device):
            result = on_gpu(y) if beta else cupy.empty(y.shape, y.dtype)
            operator.multiply(view(on_gpu(x)), view(result), alpha, beta)
            y.numpy()[...] = result.get()

    def _update(self, transposed: bool, A: Any) -> None:
        self._finish_interrupted_update()
        with device_scope(self.device):
            # Synchronising the device invalidates any other thread's capture, so it is the last resort. But
            # nothing tells which stream is writing an A that is on the GPU, or is replaying a graph.
            if not (_is_on_host(A) and all(each.wait_for_products() for each in self._operators)):
                self._synchronize_device()
            try:
                updater = self._updater = self._updater or Updater(self._operators[0])
                repeated = updater.prepare_like_the_last(self._operators, transposed, A)
                if not (repeated and self._commit(repeated)):
                    self._commit(updater.prepare(self._operators, transposed, A))
            except BaseException:
                wait_for_current_stream(self.device)  # a queued check must not set the next update's flag
                raise

    def _commit(self, update: PreparedUpdate) -> bool:
        """Write the values everywhere or nowhere. False if the checks that were queued for them failed.

        The writes cannot be undone, but they can be repeated. So after an exception, such as Ctrl-C, the
        update is finished before the exception goes on. If that fails too, the plan's next use finishes it.
        """
        try:
            self._pending = update, self._version + 1
            return self._write_pending()
        except BaseException:
            self._write_pending()
            raise

    def _write_pending(self) -> bool:
        if not (self._pending and self._updater):
            return False
        update, version = self._pending
        if written := self._updater.write(update):
            self._replace_operators(update.operators)
            self._version = version
        self._pending = None
        return written

    def _recover(self) -> None:
        refuse_capture(
            self.device, "an interrupted update has to be finished: use the plan before the capture"
        )
        self._lock.run_exclusively(self._finish_interrupted_update)

    def _finish_interrupted_update(self) -> None:
        if self._pending:
            with device_scope(self.device):
                self._synchronize_device()  # its first launches may be on another thread's stream
                self._write_pending()

    def _synchronize_device(self) -> None:
        if self.device != HOST:
            gpu.synchronize()


def state_with_key(key: int) -> PlanState:
    if (state := _STATES.get(key)) is None:
        raise RuntimeError("the plan that this program was traced with is gone: keep it, or trace again")
    return state


def _is_on_host(A: Any) -> bool:
    if isinstance(A, Matrix):
        return A.device == HOST
    return scipy.sparse.issparse(A) or isinstance(A, str | os.PathLike) or getattr(A, "is_cpu", False)


def _transposed_operator(operator: SparseOperator) -> SparseOperator:
    """A symmetric matrix shares its arrays with its transpose, and a symmetric pattern shares its design."""
    matrix = operator.matrix
    transpose = transposed_matrix(matrix)
    if not (
        matrix.shape == transpose.shape
        and _equal(matrix.starts, transpose.starts)
        and _equal(matrix.columns, transpose.columns)
    ):
        design, formats = choose(transpose, operator.deterministic)
    elif _equal(bits(matrix.values), bits(transpose.values)):
        return operator.alias()
    else:
        design, formats = Stages(transpose, remember=0).resolved(operator.design)
    built = SparseOperator(transpose, design, formats, owns_values=True)
    built.make_ready()
    return built


def _equal(one: ragged.Array, other: ragged.Array) -> bool:
    return not ragged.some(one != other)
