"""Iterating until the card says stop, without leaving it idle while the host finds out."""

from collections.abc import Callable
from typing import Any

from kernelbook.spmv.cg.iteration import Iteration, Status

#: A batch has about this many rows times iterations. A long one costs more to capture, and runs on for
#: longer after the stop. A short one has more gaps between graphs.
BATCH_ROWS, SHORTEST_BATCH, LONGEST_BATCH = 2**24, 2, 8


def one_by_one(iteration: Iteration, after_each: Callable[[], object]) -> None:
    while True:
        iteration.step()
        iteration.wait()
        if iteration.status is not Status.RUNNING:
            return
        after_each()


def in_batches(iteration: Iteration) -> None:
    """The graph is made anew each time, as a plan's launches may change between solves."""
    import cupy

    def batch() -> None:
        for _ in range(min(max(BATCH_ROWS // iteration.size, SHORTEST_BATCH), LONGEST_BATCH)):
            if iteration.status is Status.RUNNING:
                iteration.step()

    batch()  # this keeps the card busy during the capture, and may be all that it takes
    if iteration.status is Status.RUNNING:
        graph = _captured(batch)
        ends = [cupy.cuda.Event(disable_timing=True) for _ in range(2)]
        ends[1].record()
        while iteration.status is Status.RUNNING:  # the next batch is queued before the last is waited for
            graph.launch()
            ends[0].record()
            ends[1].synchronize()
            ends.reverse()
    iteration.wait()


def _captured(work: Callable[[], None]) -> Any:
    """On a stream of its own, since the caller's may be the default one, which cannot be captured."""
    import cupy

    with cupy.cuda.Stream(non_blocking=True) as stream:
        stream.begin_capture()  # relaxed, so that other threads may go on allocating
        try:
            work()
        finally:
            graph = stream.end_capture()
    return graph
