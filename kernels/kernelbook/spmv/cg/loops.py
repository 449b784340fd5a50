"""The loops that repeat an iteration until its kernels report that the solve has stopped."""

from collections.abc import Callable

from kernelbook.runtime.arrays.views import View, view
from kernelbook.spmv.cg.iteration import Iteration
from kernelbook.spmv.cg.kernel_graph import KernelGraph
from kernelbook.spmv.product.sparse_operator import SparseOperator

#: A batch has about this many rows times iterations. A long one makes a graph that costs more to build, and
#: runs on for longer after the stop. A short one has more gaps between graphs.
BATCH_ROWS, SHORTEST_BATCH, LONGEST_BATCH = 2**24, 2, 8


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
    launches are known, a batch is one CUDA graph. Any other A is called from Python in every iteration.
    """

    def __init__(self, iteration: Iteration, operator: SparseOperator | None) -> None:
        self._iteration, self._operator = iteration, operator
        self._length = min(max(BATCH_ROWS // iteration.size, SHORTEST_BATCH), LONGEST_BATCH)
        self._graph: KernelGraph | None = None
        self._scratch: View | None = None  # the graph holds only its address

    def run(self) -> None:
        import cupy

        iteration, stream = self._iteration, cupy.cuda.get_current_stream()
        self._launch_from_python()  # this keeps the GPU busy while the graph is built, and may be enough
        if iteration.running and self._operator and not self._graph:
            self._graph = self._build_graph(self._operator)
        newer, older = (cupy.cuda.Event(disable_timing=True) for _ in range(2))
        older.record(stream)
        while iteration.running:
            if self._graph:
                self._graph.launch(stream.ptr)
            else:
                self._launch_from_python()
            newer.record(stream)
            older.synchronize()
            newer, older = older, newer
        iteration.wait()

    def _launch_from_python(self) -> None:
        for _ in range(self._length):
            if self._iteration.running:
                self._iteration.step()

    def _build_graph(self, operator: SparseOperator) -> KernelGraph:
        p, q = view(self._iteration.p), view(self._iteration.q)
        product = operator.launches_for(p, q)
        self._scratch = product.scratch
        return KernelGraph(
            [*product.specs, *self._iteration.vector_specs],
            pointers=[each.pointer for each in (p, q, product.scratch) if each],
            repeats=self._length,
            device=self._iteration.device,
        )
