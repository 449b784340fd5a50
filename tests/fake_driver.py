"""A stand-in for the CUDA driver, through which the library's GPU paths run on a CPU.

Its memory is the host's. A launch runs on the emulator, with the bytes that were passed, when its stream
reaches it, and faults if it touches an array that has been freed by then. What would spoil a capture on a
card raises here.
"""

import collections
import contextlib
import ctypes
import functools
import gc
import itertools
import threading
import weakref
from types import SimpleNamespace

import numpy as np
import pytest

from kernelbook.runtime import emulator, gpu
from kernelbook.runtime.arrays import views
from kernelbook.runtime.arrays.transfer import aligned_copy
from kernelbook.runtime.arrays.views import HOST, NUMPY, TORCH, View
from kernelbook.runtime.launch import lifetimes
from kernelbook.runtime.launch.arguments import launch_shape
from kernelbook.runtime.launch.kernel import Kernel
from kernelbook.runtime.launch.launch_cache import LaunchCache, insert
from kernelbook.runtime.torch import torch_private


class Stream:
    """Runs its work at once, unless it is `held()`. `with stream:` makes it current in CuPy and torch."""

    def __init__(self, driver, handle, external=False):
        self.driver, self.external = driver, external
        self.ptr = self.cuda_stream = handle
        self.device_id, self.stream_id = (-1, handle) if external else (0, handle + 1)
        self.work, self.paused, self.graph = collections.deque(), False, None

    def __enter__(self):
        self.driver.current.append(self)
        return self

    def __exit__(self, *_):
        self.driver.current.pop()

    @contextlib.contextmanager
    def held(self):
        """As if a long kernel were running."""
        self.paused = True
        yield self
        self.paused = False
        self.driver.advance()

    @contextlib.contextmanager
    def capture(self):
        """Gives the graph, which has `replay()`. The stream is current meanwhile."""
        self.graph = Graph(next(self.driver.numbers))
        with self:
            yield self.graph
        self.graph = None

    def destroy(self):
        """Its work goes on, but its handle may not be used again."""
        self.driver.destroyed.add(self.ptr)

    def synchronize(self):
        assert not self.work, "this waited for the GPU"

    def add(self, step):
        """`step()` does some work, or returns False to be asked again."""
        (self.graph.work if self.graph else self.work).append(step)
        self.driver.advance()


class Graph:
    def __init__(self, number):
        self.number, self.work = number, []

    def replay(self):
        for step in self.work:
            step()


class NumbaArray:
    __cuda_ndarray__ = True

    def __init__(self, values, stream):
        self.values, self.stream = values, stream
        self.shape, self.strides, self.dtype = values.shape, values.strides, values.dtype
        self.nbytes, self.is_c_contiguous = values.nbytes, lambda: values.flags.c_contiguous
        self.__cuda_array_interface__ = {"data": (values.ctypes.data, False), "stream": stream.ptr or None}


class FakeDriver:
    """Every torch tensor is on GPU 0 unless `tensor` put it elsewhere. A NumPy array stays on the host.

    Attributes:
        launches: The kernel's name, the stream's handle and whether it was cached, for each launch.
    """

    def __init__(self):
        self.numbers = itertools.count(16, 16)
        self.streams = {0: Stream(self, 0)}
        self.current, self.destroyed, self.device = [self.streams[0]], set(), 0
        self.launches = []
        self._memory = weakref.WeakValueDictionary()  # NumPy arrays and torch storages, by id
        self._places = weakref.WeakKeyDictionary()
        self._marks, self._thread = {}, threading.local()

    def context(self):
        """A thread has none until it has set a device, as CuPy's launch does."""
        return 1 + self.device if getattr(self._thread, "has_context", False) else 0

    def stream(self, external=False):
        handle = next(self.numbers)
        return self.streams.setdefault(handle, Stream(self, handle, external))

    def tensor(self, values, device=0):
        import torch

        values = np.asarray(values)
        made = self._empty(values.shape, None, getattr(torch, values.dtype.name), device)
        self.read(made)[...] = values
        return made

    def cupy(self, values):
        """A real CuPy array, which can be sliced and viewed but not computed with."""
        import cupy

        values = self._noted(aligned_copy(np.asarray(values)))
        memory = cupy.cuda.UnownedMemory(values.ctypes.data, values.nbytes, values, self.device)
        return cupy.ndarray(values.shape, values.dtype, cupy.cuda.MemoryPointer(memory, 0))

    def numba(self, values, stream=None):
        return NumbaArray(self._noted(aligned_copy(np.asarray(values))), stream or self.streams[0])

    def plan(self, A, *args, **kwargs):
        """What `kb.spmv.build` gives, laid out by NumPy but taken to be on GPU 0."""
        from kernelbook.spmv import as_matrix, build

        plan = build(as_matrix(A, host=True), *args, **kwargs)
        plan._state.device = 0
        return plan

    def read(self, array):
        """A NumPy array over the same memory, as it is now."""
        return views.view(array).numpy()

    def advance(self):
        moved = True
        while moved:
            moved = False
            for stream in list(self.streams.values()):
                while stream.work and not stream.paused:
                    step = stream.work.popleft()
                    if step() is False:
                        stream.work.appendleft(step)
                        break
                    moved = True

    def install(self, patch):
        self._install_torch(patch)
        self._install_cupy(patch)
        self._install_bindings(patch)
        describe = NUMPY.describe
        patch.setitem(vars(NUMPY), "describe", lambda array, name: describe(self._noted(array), name))
        patch.setitem(vars(views.NUMBA), "empty", self._numba_empty)
        patch.setattr(Kernel, "load", lambda kernel, device: self._load(kernel, device))

    def _numba_empty(self, like, shape):
        return self.numba(np.zeros(like.shape if shape is None else shape, like.dtype), like.array.stream)

    def _noted(self, memory):
        whole = memory
        while isinstance(getattr(whole, "base", None), np.ndarray):
            whole = whole.base
        if not isinstance(whole, np.ndarray) or whole.flags.owndata:
            self._memory[id(whole)] = whole
        return memory

    def _live(self):
        for each in list(self._memory.values()):
            pointer, size = (
                (each.ctypes.data, each.nbytes)
                if isinstance(each, np.ndarray)
                else (each.data_ptr(), len(each))
            )
            if size:
                yield View(each, NUMPY, HOST, pointer, (size,), (1,), np.dtype(np.uint8))

    def _find(self, handle):
        assert handle not in self.destroyed, "this stream has been destroyed"
        return self.streams[handle]

    def _load(self, kernel, device):
        def launch(grid, block, values, stream, shared_mem=0):
            self._thread.has_context = True
            raw = [np.int64(each).tobytes() if isinstance(each, int) else each.tobytes() for each in values]
            self._launch(kernel, *launch_shape(grid, block), raw, shared_mem, stream, cached=False)

        return SimpleNamespace(
            handle=(kernel, device),
            launch=launch,
            launch_packed=lambda *arguments: self.launch_packed(*arguments),  # a test may replace it
        )

    def launch_packed(self, handle, *numbers):
        (kernel, device), (*shape, shared, stream, parameters, _) = handle, numbers
        assert self.context() == 1 + device, "this kernel's GPU has no current context"
        sizes = [each.size if each.passing == "v" else 8 for each in kernel.compile().parameters]
        addresses = (ctypes.c_int64 * len(sizes)).from_address(parameters)
        raw = [ctypes.string_at(*where) for where in zip(addresses, sizes, strict=True)]
        self._launch(kernel, tuple(shape[:3]), tuple(shape[3:]), raw, shared, stream, cached=True)

    def _launch(self, kernel, grid, block, raw, shared, stream, cached):
        self.launches.append(SimpleNamespace(name=kernel.name, stream=stream, cached=cached))
        self._find(stream).add(lambda: self.execute(kernel, grid, block, raw, shared))

    def execute(self, kernel, grid, block, raw, shared):
        emulator.run(kernel, grid, block, list(map(np.void, raw)), list(self._live()), shared)

    def _empty(self, shape, strides, dtype, device):
        import torch

        strides = torch.empty(shape, device="meta").stride() if strides is None else strides
        length = 1 + sum((extent - 1) * step for extent, step in zip(shape, strides, strict=True))
        raw = aligned_copy(np.full(max(length, 0) * dtype.itemsize, 0xFF, np.uint8))
        storage = torch.from_numpy(raw).untyped_storage()
        self._places[storage] = device
        return torch.empty(0, dtype=dtype).set_(storage, 0, tuple(shape), strides)

    def _install_torch(self, patch):
        import torch

        def place(x):
            return self._places.get(x.untyped_storage(), 0)

        def data_ptr(x, real=torch.Tensor.data_ptr):
            self._noted(x.untyped_storage())
            return real(x)

        def empty_like(x, real=torch.empty_like):
            return self._empty(x.shape, real(x).stride(), x.dtype, place(x))

        def guard(model, same_layout, real=torch_private.tensor_guard):
            alike, where = real(model, same_layout), place(model)
            return lambda x: alike(x) and x.is_cuda and place(x) == where

        patch.setattr(torch_private, "tensor_guard", guard)
        replaced = {
            "get_device": place,
            "is_cuda": property(lambda x: place(x) != HOST),
            "data_ptr": data_ptr,
            "new_empty": lambda x, shape, dtype=None: self._empty(shape, None, dtype or x.dtype, place(x)),
        }
        for name, value in replaced.items():
            patch.setattr(torch.Tensor, name, value)
        patch.setattr(torch, "empty_like", empty_like)
        patch.setattr(torch.cuda, "current_stream", lambda device=None: self.current[-1])
        guards = torch._C._dynamo.guards

        def empty_strided(*how):
            guards._empty_strided_cpu(*how)  # it is as strict about its arguments
            return self._empty(*how, self.device)

        patch.setattr(guards, "_empty_strided_cuda", empty_strided)
        patch.setitem(vars(TORCH), "current_stream", lambda device: self.current[-1].ptr)

    def _install_cupy(self, patch):
        import cupy

        @contextlib.contextmanager
        def on_device(device):
            before, self.device = self.device, device
            try:
                yield
            finally:
                self.device = before

        def empty(shape, dtype):
            return self.cupy(np.zeros(shape, dtype))

        def record(event, stream):
            self._marks[event] = mark = []
            self._find(stream).add(lambda: mark.append("reached"))

        def wait(stream, event):
            self._find(stream).add(functools.partial(bool, self._marks[event]))

        runtime = {
            "getDevice": lambda: self.device,
            "setDevice": lambda device: setattr(self._thread, "has_context", True),
            "pointerGetAttributes": lambda pointer: SimpleNamespace(device=0),
            "streamIsCapturing": lambda stream: self._find(stream).graph is not None,
            "streamSynchronize": lambda stream: self._find(stream).synchronize(),
            "eventRecord": record,
            "streamWaitEvent": wait,
        }
        for name, function in runtime.items():
            patch.setattr(cupy.cuda.runtime, name, function)
        patch.setattr(cupy.cuda.driver, "ctxGetCurrent", self.context)
        patch.setattr(cupy.cuda, "Device", on_device)
        patch.setattr(cupy.cuda, "Stream", Stream)
        patch.setattr(cupy.cuda, "Event", lambda disable_timing: SimpleNamespace(ptr=next(self.numbers)))
        patch.setattr(cupy.cuda, "get_current_stream", lambda device=-1: self.current[-1])
        patch.setattr(cupy, "empty", empty)
        patch.setattr(cupy, "empty_like", lambda like: empty(like.shape, like.dtype))

    def _install_bindings(self, patch):
        from cuda.bindings import driver

        fine, busy = driver.CUresult.CUDA_SUCCESS, driver.CUresult.CUDA_ERROR_NOT_READY
        modes, statuses = driver.CUstreamCaptureMode, driver.CUstreamCaptureStatus

        def exchange(mode):
            before = getattr(self._thread, "mode", modes.CU_STREAM_CAPTURE_MODE_GLOBAL)
            self._thread.mode = mode
            return fine, before

        def query(done):
            if any(stream.graph for stream in self.streams.values()):
                assert self._thread.mode == modes.CU_STREAM_CAPTURE_MODE_RELAXED, "this spoils a capture"
            return (fine if done else busy,)

        def query_stream(stream):
            assert not self._find(stream).graph, "this spoils the stream's capture"
            return query(not self._find(stream).work)

        def capture_info(stream):
            graph = self._find(stream).graph
            return fine, statuses(bool(graph)), graph and graph.number, graph, [], [], 0

        def retain(graph, token, count, flags):
            weakref.finalize(graph, ctypes.CFUNCTYPE(None, ctypes.c_void_p)(token[1]), token[0])
            return (fine,)

        functions = {
            "cuDevicePrimaryCtxRetain": lambda device: (fine, 1 + device),
            "cuCtxPushCurrent": lambda context: (fine,),
            "cuCtxPopCurrent": lambda: (fine, None),
            "cuThreadExchangeStreamCaptureMode": exchange,
            "cuStreamIsCapturing": lambda stream: capture_info(stream)[:2],
            "cuStreamGetCaptureInfo": capture_info,
            "cuStreamQuery": query_stream,
            "cuEventQuery": lambda event: query(self._marks[event]),
            "cuUserObjectCreate": lambda pointer, callback, count, flags: (fine, (pointer, callback)),
            "cuGraphRetainUserObject": retain,
        }
        for name, function in functions.items():
            patch.setattr(driver, name, function)


def _forget():
    """Nothing that one driver gave may reach the next."""
    lifetimes._pending.clear()
    lifetimes._is_capturing.cache_clear()
    gpu.primary_context.cache_clear()


@pytest.fixture
def driver():
    """A `FakeDriver`, in the place of the real one."""
    if gpu.available():
        pytest.skip("a fake driver cannot share a process with a real one")
    from torch._dynamo import trace_rules  # it tabulates torch's functions, and must not keep the fake ones

    fake, keepers = FakeDriver(), weakref.WeakSet()
    with pytest.MonkeyPatch.context() as patch:
        fake.install(patch)
        make = lifetimes.KeepAlive.__init__
        patch.setattr(
            lifetimes.KeepAlive, "__init__", lambda self, *things: keepers.add(self) or make(self, *things)
        )
        add, used = LaunchCache.add, weakref.WeakSet()
        patch.setattr(LaunchCache, "add", lambda self, *call: used.add(self) or add(self, *call))
        filled = []
        patch.setattr(
            "kernelbook.runtime.launch.kernel.insert",
            lambda entries, *entry: filled.append(entries) or insert(entries, *entry),
        )
        _forget()
        gc.freeze()  # a collection then looks only at what the test makes, and is quick
        yield fake
        gc.unfreeze()
        for cache in used:
            cache.__init__()
        for entries in filled:
            entries.clear()
        for keeper in keepers:
            keeper._streams.clear()
        _forget()
    trace_rules.clear_lru_cache()
