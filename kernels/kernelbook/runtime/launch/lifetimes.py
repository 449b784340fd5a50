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

from kernelbook.runtime import gpu
from kernelbook.runtime.arrays.views import HOST, TORCH, library_of

_PER_THREAD_STREAM = 2  # one handle, which names another stream in each thread
_MOST_STREAMS = 64  # that one KeepAlive tracks, before it hands them all over to be polled
_POLLED_AT_ONCE = 8  # so that many long-lived graphs do not slow every call
_GRAPH_SECONDS = 0.25  # CUDA says that a graph is gone from a thread of its own, a moment afterwards


class KeepAlive:
    """Keeps `arrays` allocated while it lives, and afterwards until all the GPU work that uses them is done.

    It does for any library's arrays what torch's `record_stream` does, and covers CUDA graphs too. It never
    waits, and is legal during a capture. The arrays, or objects that hold arrays, must not refer back to it.
    """

    def __init__(self, *arrays: Any) -> None:
        self.arrays = arrays
        self._streams: dict[Hashable, _StreamWork] = {}
        self._capture: int | None = None  # the id of the last stream capture that used the arrays
        self._graphs: list[weakref.ref[_GraphWork]] = []
        self._tracks_every_stream = True
        weakref.finalize(self, _retire, arrays, self._streams).atexit = False

    def __reduce__(self) -> tuple[Any, ...]:
        return KeepAlive, self.arrays

    def record_use(self, array: Any, device: int, stream: int) -> None:
        """Note that work which uses the arrays has been queued on `stream`, the current stream of `array`."""
        if stream in self._streams and not (stream and _is_capturing()(stream)):
            return
        if device == HOST:
            return
        if stream and _is_capturing()(stream):
            return self._give_to_graph(device, stream)
        if len(self._streams) >= _MOST_STREAMS:
            self._tracks_every_stream = False
            _retire(self.arrays, self._streams)
        borrowed = stream, threading.get_ident()
        queue = self._streams.get(borrowed) or _StreamWork(device, stream, array)
        if not queue.outlives_call:  # the stream's owner may destroy it, so record the event now
            with _capture_safe_driver(device):
                queue.mark_end()
        self._streams[stream if queue.outlives_call else borrowed] = queue

    def wait(self) -> bool:
        """Wait for the work that uses the arrays, stream by stream, which spoils no other thread's capture.

        Returns:
            False if some of it can be waited for only by synchronising the device, as a graph's replays can.
        """
        _release_finished(len(_pending) if self._graphs else 0)  # forgets the graphs that are gone
        if self._graphs or not self._tracks_every_stream:
            return False
        return all(work.wait() for work in list(self._streams.values()))

    def in_a_graph(self) -> bool:
        """Whether a CUDA graph that needs the arrays can still be replayed.

        A yes takes a quarter of a second.
        """

        def any_left() -> bool:
            _release_finished(len(_pending))
            return any(graph() for graph in self._graphs)

        if not (self._graphs and any_left()):
            return False
        gc.collect()
        deadline = time.monotonic() + _GRAPH_SECONDS
        while (left := any_left()) and time.monotonic() < deadline:
            time.sleep(0.001)
        return left

    def _give_to_graph(self, device: int, stream: int) -> None:
        with _capture_safe_driver(device) as driver:
            _, capture, graph, *_ = _checked(driver.cuStreamGetCaptureInfo(stream))
            if int(capture) != self._capture:
                holder = _GraphWork(driver, device, graph)
                _pending.append((self.arrays, holder))
                self._graphs.append(weakref.ref(holder, self._graphs.remove))
                self._capture = int(capture)
                _release_at_each_collection()


def keep_if_captured(scratch: Any, device: int, stream: int) -> None:
    """For a temporary array that is dropped once its work is queued.

    A graph that captures the work keeps it.
    """
    if stream and _is_capturing()(stream) and not _in_torch_graph_pool(scratch):
        KeepAlive(scratch).record_use(scratch, device, stream)


def _in_torch_graph_pool(array: Any) -> bool:
    """Whether torch is capturing, and so has allocated the array from a pool that it keeps for the graph.

    Holding such a tensor is needless, and `torch.compile(mode="reduce-overhead")` reports it as a leak.
    """
    if library_of(type(array)) is not TORCH:  # type: ignore[arg-type]
        return False
    cuda = sys.modules["torch"].cuda
    if not cuda.is_initialized() or cuda.get_allocator_backend() != "native":
        return False
    return any(
        any(segment["segment_pool_id"]) and 0 <= array.data_ptr() - segment["address"] < segment["total_size"]
        for segment in cuda.memory_snapshot()
    )


def refuse_capture(device: int, complaint: str, stream: int = 0) -> None:
    """Raise ValueError if CuPy's or torch's current stream, or `stream`, is being captured into a graph.

    Call it before waiting for the GPU, which would invalidate that capture.
    """
    if device == HOST:
        return
    streams = [stream, sys.modules["cupy"].cuda.get_current_stream(device).ptr]
    torch = sys.modules.get("torch")
    if torch and torch.cuda.is_initialized():
        streams.append(TORCH.current_stream(device))
    if any(each and _is_capturing()(each) for each in streams):
        raise ValueError(complaint)


class _StreamWork:
    """The work queued on one stream.

    An event marks its end, and is recorded late, since that slows a call.
    """

    def __init__(self, device: int, stream: int, array: Any) -> None:
        self.device, self._stream = device, stream
        library: Any = library_of(type(array))  # type: ignore[arg-type]
        self._owner = library.stream_owner(array, device) if stream else None
        self._end: Any = None
        self.outlives_call = not stream or (self._owner is not None and stream != _PER_THREAD_STREAM)
        gpu.primary_context(device)  # now, so that no import has to happen during a garbage collection

    def mark_end(self) -> None:
        import cupy

        self._end = self._end or cupy.cuda.Event(disable_timing=True)
        cupy.cuda.runtime.eventRecord(self._end.ptr, self._stream)

    def wait(self) -> bool:
        """False, with no wait, if the stream is being captured."""
        import cupy

        with _capture_safe_driver(self.device) as driver:
            if not self.outlives_call:
                cupy.cuda.runtime.eventSynchronize(self._end.ptr)
            elif any(driver.cuStreamIsCapturing(self._stream)):
                return False
            else:
                cupy.cuda.runtime.streamSynchronize(self._stream)
        return True

    def is_finished(self, driver: Any) -> bool:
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


class _GraphWork:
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

    def is_finished(self, driver: Any) -> bool:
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

# Arrays that wait to be freed, each with the work that still uses them. No lock guards this, because a
# garbage collection, which empties it, may interrupt code that holds the lock.
_pending: collections.deque[tuple[Any, _StreamWork | _GraphWork]] = collections.deque()


def _retire(arrays: Any, streams: dict[Hashable, _StreamWork]) -> None:
    """Let go of the arrays once the work now queued on these streams is done."""
    retired = [(arrays, queue) for key in list(streams) if (queue := streams.pop(key, None))]
    if retired:
        _pending.extendleft(retired)
        _release_at_each_collection()
        _release_finished(len(retired) + _POLLED_AT_ONCE)


def _release_finished(most: int) -> None:
    for _ in range(min(most, len(_pending))):
        try:
            arrays, work = _pending.popleft()
        except IndexError:  # another thread, or a garbage collection, took the last
            return
        with _capture_safe_driver(work.device) as driver:
            if not work.is_finished(driver):
                _pending.append((arrays, work))
            del arrays, work  # here, because to free them may call CUDA too


@functools.cache
def _release_at_each_collection() -> None:
    """Poll the pending work at each garbage collection.

    CuPy's pool asks for one before it runs out of memory.
    """

    def release(phase: str, facts: dict[str, int]) -> None:
        if phase == "stop":
            _release_finished(len(_pending) if facts["generation"] == 2 else _POLLED_AT_ONCE)

    gc.callbacks.append(release)


@contextlib.contextmanager
def _capture_safe_driver(device: int) -> Iterator[Any]:
    """The driver, with that GPU's context current and this thread in CUDA's relaxed capture mode.

    In the default mode, a query of an event or a stream invalidates any other thread's capture.
    """
    from cuda.bindings import driver

    relaxed = driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
    if driver.cuCtxPushCurrent(gpu.primary_context(device))[
        0
    ]:  # as in a forked child, where every query fails too
        yield driver
        return
    _, mode = driver.cuThreadExchangeStreamCaptureMode(relaxed)
    try:
        yield driver
    finally:
        driver.cuThreadExchangeStreamCaptureMode(mode)
        driver.cuCtxPopCurrent()


@functools.cache
def _is_capturing() -> Callable[[int], bool]:
    from cupy.cuda import runtime

    return runtime.streamIsCapturing


def _checked(answer: tuple[Any, ...]) -> tuple[Any, ...]:
    if answer[0]:
        raise RuntimeError(f"CUDA cannot tie memory to the graph that is being captured: {answer[0].name}")
    return answer[1:]
