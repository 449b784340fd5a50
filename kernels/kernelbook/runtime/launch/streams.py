"""Ordering a launch among several streams. Numba has no current stream: each array carries its own."""

from collections.abc import Callable, Collection, Sequence

from kernelbook.runtime.arrays.views import NUMBA, View


def queue(views: Sequence[View], launch: Callable[[int], object]) -> None:
    """Call `launch` with the stream of `views[0]`, on a GPU.

    The work waits for the stream of every Numba array among the views, and those streams then wait for it.
    """
    stream = views[0].stream()
    others = {each.stream() for each in views if each.library is NUMBA} - {stream}
    if not (others and (others := _joinable(stream, others))):
        launch(stream)
        return
    import cupy

    with cupy.cuda.Device(views[0].device):
        for other in others:
            _wait([stream], other)
        launch(stream)
        _wait(others, stream)


def _joinable(stream: int, others: set[int]) -> set[int]:
    """Which of the other streams the launch can wait for. During a capture, only those captured with it."""
    from cupy.cuda import runtime

    captured = {each for each in (stream, *others) if each and runtime.streamIsCapturing(each)}
    if captured and stream not in captured:
        raise ValueError("only some of the arrays are on a stream that is being captured: bind all to it")
    return others & captured if captured else others


def _wait(waiting: Collection[int], awaited: int) -> None:
    import cupy

    event = cupy.cuda.Event(disable_timing=True)
    cupy.cuda.runtime.eventRecord(event.ptr, awaited)
    for stream in waiting:
        cupy.cuda.runtime.streamWaitEvent(stream, event.ptr)
