"""Keeping memory from reuse while queued work, or a captured CUDA graph, still needs it.

A launch holds only addresses. An allocator hands a dropped array's memory straight to the next array, which
is safe only for work that is queued on the stream of both, and never for a graph.
"""

import collections
import contextlib
import ctypes
import functools
import gc
import sys
import threading
import time
import weakref
from collections.abc import Callable, Hashable, Iterator
from typing import Any

from kernelbook.runtime.arrays.views import HOST, TORCH, kind_of

_PER_THREAD_STREAM = 2  # one handle, which names another stream in each thread
_MOST_STREAMS = 64  # that a keeper holds on to
_LOOKED_AT = 8  # by one sweep, so that many long-lived graphs do not slow every call
_GRAPH_SECONDS = 0.25  # CUDA says that a graph is gone from a thread of its own, a moment afterwards


class Keeper:
    """Holds `things` for as long as it lives, and then until the work that it was told of is over.

    Keeping never waits, and is legal during a capture. `things` must not refer to the keeper.
    """

    def __init__(self, *things: Any) -> None:
        self.things = things
        self._queues: dict[Hashable, _Queue] = {}
        self._capture: int | None = None  # the id of the last one that was seen
        self._graphs: list[weakref.ref[_Graph]] = []
        weakref.finalize(self, _retire, things, self._queues).atexit = False

    def __reduce__(self) -> tuple[Any, ...]:
        return Keeper, self.things

    def queued(self, array: Any, device: int, stream: int) -> None:
        """Call this after queueing work that needs the things. `stream` is the current one of `array`."""
        if stream in self._queues and not (stream and _is_capturing()(stream)):
            return
        if device == HOST:
            return
        if stream and _is_capturing()(stream):
            return self._give_to_graph(device, stream)
        if len(self._queues) >= _MOST_STREAMS:
            _retire(self.things, self._queues)
        borrowed = stream, threading.get_ident()
        queue = self._queues.get(borrowed) or _Queue(device, stream, array)
        if not queue.lasts:  # then it may be gone by the time that the keeper is
            with _unhindered(device):
                queue.mark_end()
        self._queues[stream if queue.lasts else borrowed] = queue

    def in_a_graph(self) -> bool:
        """Whether a CUDA graph that needs the things can still be replayed. It takes a moment to say yes."""

        def any_left() -> bool:
            _sweep(len(_leaving))
            return any(graph() for graph in self._graphs)

        if not (self._graphs and any_left()):
            return False
        gc.collect()
        deadline = time.monotonic() + _GRAPH_SECONDS
        while (left := any_left()) and time.monotonic() < deadline:
            time.sleep(0.001)
        return left

    def _give_to_graph(self, device: int, stream: int) -> None:
        with _unhindered(device) as driver:
            _, capture, graph, *_ = _checked(driver.cuStreamGetCaptureInfo(stream))
            if int(capture) != self._capture:
                holder = _Graph(driver, device, graph)
                _leaving.append((self.things, holder))
                self._graphs.append(weakref.ref(holder, self._graphs.remove))
                self._capture = int(capture)
                _begin_sweeping()


def lend(scratch: Any, device: int, stream: int) -> None:
    """Call this for an array that is dropped once its work is queued. If that is captured, it must stay."""
    if stream and _is_capturing()(stream):
        Keeper(scratch).queued(scratch, device, stream)


def refuse_capture(device: int, complaint: str, stream: int = 0) -> None:
    """Call this before waiting for the GPU, which would spoil a capture by CuPy, by torch or on `stream`."""
    if device == HOST:
        return
    streams, torch = (
        [stream, sys.modules["cupy"].cuda.get_current_stream(device).ptr],
        sys.modules.get("torch"),
    )
    if torch and torch.cuda.is_initialized():
        streams.append(TORCH.current_stream(device))
    if any(each and _is_capturing()(each) for each in streams):
        raise ValueError(complaint)


class _Queue:
    """The work on one stream. An event marks its end, as late as possible: that takes time from a call."""

    def __init__(self, device: int, stream: int, array: Any) -> None:
        self.device, self._stream = device, stream
        kind: Any = kind_of(type(array))  # type: ignore[arg-type]
        self._owner = kind.stream_owner(array, device) if stream else None
        self._end: Any = None
        self.lasts = not stream or (self._owner is not None and stream != _PER_THREAD_STREAM)
        _context(device)  # now, so that no import has to happen during a garbage collection

    def mark_end(self) -> None:
        import cupy

        self._end = self._end or cupy.cuda.Event(disable_timing=True)
        cupy.cuda.runtime.eventRecord(self._end.ptr, self._stream)

    def is_over(self, driver: Any) -> bool:
        busy = driver.CUresult.CUDA_ERROR_NOT_READY  # after any other error, nothing more will run
        if self._end:
            return driver.cuEventQuery(self._end.ptr)[0] != busy
        status, capturing = driver.cuStreamIsCapturing(self._stream)
        if capturing or status == driver.CUresult.CUDA_ERROR_STREAM_CAPTURE_IMPLICIT:
            return False  # to ask more would spoil the capture
        if driver.cuStreamQuery(self._stream)[0] != busy:
            return True
        self.mark_end()
        return False


class _Graph:
    """A graph, with every copy, instance and launch of it. CUDA calls back when the last of them is gone.

    It calls from a thread that must not wait for the GIL, so the callback is C: it releases a lock.
    """

    def __init__(self, driver: Any, device: int, graph: Any) -> None:
        self.device, self._lock = device, _allocate_lock()
        _acquire_lock(self._lock, 0)
        unwaited = driver.CUuserObject_flags.CU_USER_OBJECT_NO_DESTRUCTOR_SYNC
        (token,) = _checked(driver.cuUserObjectCreate(self._lock, _RELEASE_LOCK, 1, unwaited))
        moved = driver.CUuserObjectRetain_flags.CU_GRAPH_USER_OBJECT_MOVE
        _checked(driver.cuGraphRetainUserObject(graph, token, 1, moved))

    def is_over(self, driver: Any) -> bool:
        if not _acquire_lock(self._lock, 0):
            return False
        _free_lock(self._lock)
        return True


def _python_function(name: str, *types: Any) -> Any:
    return ctypes.PYFUNCTYPE(*types)((name, ctypes.pythonapi))


_allocate_lock = _python_function("PyThread_allocate_lock", ctypes.c_void_p)
_acquire_lock = _python_function("PyThread_acquire_lock", ctypes.c_int, ctypes.c_void_p, ctypes.c_int)
_free_lock = _python_function("PyThread_free_lock", None, ctypes.c_void_p)
_RELEASE_LOCK = ctypes.cast(ctypes.pythonapi.PyThread_release_lock, ctypes.c_void_p).value

# Things, and work that needs them. No lock guards it, because a garbage collection may interrupt anything.
_leaving: collections.deque[tuple[Any, _Queue | _Graph]] = collections.deque()


def _retire(things: Any, queues: dict[Hashable, _Queue]) -> None:
    retired = [(things, queue) for key in list(queues) if (queue := queues.pop(key, None))]
    if retired:
        _leaving.extendleft(retired)
        _begin_sweeping()
        _sweep(len(retired) + _LOOKED_AT)


def _sweep(most: int) -> None:
    for _ in range(min(most, len(_leaving))):
        try:
            things, work = _leaving.popleft()
        except IndexError:  # another sweep took the last
            return
        with _unhindered(work.device) as driver:
            if not work.is_over(driver):
                _leaving.append((things, work))
            del things, work  # here, because to free them may call CUDA too


@functools.cache
def _begin_sweeping() -> None:
    """With each garbage collection. CuPy's pool asks for a full one before it runs out of memory."""

    def sweep(phase: str, facts: dict[str, int]) -> None:
        if phase == "stop":
            _sweep(len(_leaving) if facts["generation"] == 2 else _LOOKED_AT)

    gc.callbacks.append(sweep)


@contextlib.contextmanager
def _unhindered(device: int) -> Iterator[Any]:
    """The driver, on that device in any thread. Unless a thread is relaxed, a query spoils any capture."""
    from cuda.bindings import driver

    relaxed = driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
    if driver.cuCtxPushCurrent(_context(device))[0]:  # as in a forked child, where every query fails too
        yield driver
        return
    _, mode = driver.cuThreadExchangeStreamCaptureMode(relaxed)
    try:
        yield driver
    finally:
        driver.cuThreadExchangeStreamCaptureMode(mode)
        driver.cuCtxPopCurrent()


@functools.cache
def _context(device: int) -> Any:
    from cuda.bindings import driver

    return driver.cuDevicePrimaryCtxRetain(device)[1]


@functools.cache
def _is_capturing() -> Callable[[int], bool]:
    from cupy.cuda import runtime

    return runtime.streamIsCapturing


def _checked(answer: tuple[Any, ...]) -> tuple[Any, ...]:
    if answer[0]:
        raise RuntimeError(f"CUDA cannot tie memory to the graph that is being captured: {answer[0].name}")
    return answer[1:]
