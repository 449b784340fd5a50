"""The loops that repeat an iteration until its kernels report that the solve has stopped."""

import functools
import weakref
from collections.abc import Callable
from typing import Any

from kernelbook.runtime.arrays.views import View, view
from kernelbook.spmv.cg.iteration import Iteration, Workspace
from kernelbook.spmv.cg.kernel_graph import KernelGraph
from kernelbook.spmv.product.sparse_operator import SparseOperator

#: A batch has about this many rows times iterations. A long one makes a graph that costs more to build, and
#: runs on for longer after the stop. A short one has more gaps between graphs.
BATCH_ROWS, SHORTEST_BATCH, LONGEST_BATCH = 2**24, 2, 8
#: Up to this many rows, an A that is no plan is followed by one graph in place of two launches from Python.
HOST_BOUND_ROWS = 2**17

#: Each operator's last graph, and what its launches depend on. The next solve can often launch it again,
#: since CuPy's pools tend to hand out the same addresses. A graph keeps none of that memory allocated.
_LAST_GRAPHS: weakref.WeakKeyDictionary[SparseOperator, tuple[Any, KernelGraph]] = weakref.WeakKeyDictionary()


def one_by_one(iteration: Iteration, after_each: Callable[[], object]) -> None:
    """Wait for every iteration, as a callback and the emulator need."""
    while True:
        iteration.step()
        iteration.wait()
        if not iteration.running:
            return
        after_each()


class BatchedLoop:
    """Queues each batch of iterations before it waits for the one before, so that the GPU is never idle.

    A small system's kernels are over sooner than Python can launch them. So with a plan's `operator`, whose
    launches are known, a batch is one CUDA graph. Any other A is called from Python in every iteration,
    and only the two kernels that follow it can be a graph.
    """

    def __init__(self, iteration: Iteration, operator: SparseOperator | None) -> None:
        self._iteration, self._operator = iteration, operator
        self._length = min(max(BATCH_ROWS // iteration.size, SHORTEST_BATCH), LONGEST_BATCH)

    def run(self) -> None:
        import cupy

        iteration, stream = self._iteration, cupy.cuda.get_current_stream()
        graph, _scratch = self._graph_for(self._operator) if self._operator else (None, None)
        newer, older = (cupy.cuda.Event(disable_timing=True) for _ in range(2))
        older.record(stream)
        while iteration.running:
            if graph:
                graph.launch(stream.ptr)
            else:
                self._launch_from_python()
            newer.record(stream)
            older.synchronize()
            newer, older = older, newer
        iteration.wait()

    def _launch_from_python(self) -> None:
        iteration, step = self._iteration, self._iteration.step
        if not self._operator and iteration.size <= HOST_BOUND_ROWS:
            step = functools.partial(iteration.step, _vector_graph(iteration.workspace).launch)
        for _ in range(self._length):
            if iteration.running:
                step()

    def _graph_for(self, operator: SparseOperator) -> tuple[KernelGraph | None, View | None]:
        """A batch as a graph, and any scratch array that it needs. None if the solve has ended meanwhile."""
        iteration, workspace = self._iteration, self._iteration.workspace
        p, q = view(iteration.p), view(iteration.q)
        product = operator.launches_for(p, q)
        pointers = [each.pointer for each in (p, q, product.scratch) if each]
        key = workspace, pointers, self._length, [spec.kernel for spec in product.specs]
        last_key, graph = _LAST_GRAPHS.get(operator, (None, None))
        if key != last_key:
            self._launch_from_python()  # this keeps the GPU busy while the graph is built, and may be enough
            if not iteration.running:
                return None, None
            specs = [*product.specs, *workspace.vector_specs()]
            graph = KernelGraph(specs, pointers=pointers, repeats=self._length, device=workspace.device)
            _LAST_GRAPHS[operator] = key, graph
        return graph, product.scratch


@functools.lru_cache(maxsize=8)
def _vector_graph(workspace: Workspace) -> KernelGraph:
    return KernelGraph(workspace.vector_specs(), pointers=[], repeats=1, device=workspace.device)
