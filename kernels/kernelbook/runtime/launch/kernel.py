"""A CUDA C++ kernel: compiled by NVRTC, launched through CuPy or run on the emulator."""

import functools
import hashlib
import threading
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from kernelbook.runtime import emulator, gpu
from kernelbook.runtime.arrays.dtypes import C_NAMES
from kernelbook.runtime.arrays.views import HOST, View
from kernelbook.runtime.compile import nvrtc
from kernelbook.runtime.compile.program import Program
from kernelbook.runtime.launch import arguments, dependent_launch, guards, streams
from kernelbook.runtime.launch.arguments import Shape
from kernelbook.runtime.launch.launch_cache import Repeat, Repeats, repeatable
from kernelbook.runtime.launch.launch_spec import At, Step, lay_out
from kernelbook.runtime.launch.script import Script

# No module is ever unloaded, since a graph or queued work may hold its code. Equal kernels share one.
_LOADED: dict[tuple[bytes, str, int], "Loaded"] = {}


class Kernel(Program):
    """CUDA C++ that runs on a GPU or, given host arrays, on the CPU emulator.

    Args:
        source: The code, or the `Path` of a `.cu` file. Its headers are read now: quoted ones from beside
            the file that names them (from the working directory for a string).
        name: The `__global__` function, or an instance of a template such as `"scale<float>"`.
        options: Further NVRTC options. Subnormals are kept unless these say otherwise.

    >>> import numpy as np
    >>> import kernelbook as kb
    >>> scale = kb.Kernel("__global__ void scale(float* x, float by) { x[threadIdx.x] *= by; }", "scale")
    >>> x = np.arange(4, dtype=np.float32)
    >>> scale(1, 4, (x, 0.5))
    >>> x
    array([0. , 0.5, 1. , 1.5], dtype=float32)
    """

    def __init__(self, source: str | Path, name: str, options: Sequence[str] = ()) -> None:
        super().__init__(source, name, options)
        self._loaded: dict[int, Loaded] = {}
        self._repeats = Repeats()

    def __repr__(self) -> str:
        return f"<Kernel {self.name}>"

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_loaded": {}}  # another process has to load it again

    def __call__(self, grid: Shape, block: Shape, args: Sequence[Any], shared_mem: int = 0) -> None:
        """Run `grid` blocks of `block` threads, each block with `shared_mem` bytes of dynamic shared memory.

        GPU arrays queue the kernel on the first one's current stream, and host arrays run it on the emulator.
        An array passes only its first element's address: its dtype is checked, and its strides are the
        kernel's business. Python numbers take the declared types. A struct is passed as a NumPy scalar.
        """
        blocks, threads = arguments.launch_shape(grid, block)
        key = (len(args), shared_mem) if type(args) in (tuple, list) and type(shared_mem) is int else None
        for repeat in self._repeats.known.get(key, ()):
            if repeat(args, blocks + threads):
                return
        values, views = self._checked(args)
        self.run(blocks, threads, values, list(views.values()), shared_mem)
        if key and (fresh := self._repeat(args, views, shared_mem)):
            self._repeats.keep(key, fresh)

    def bind(self, grid: Shape, block: Shape, args: Sequence[Any], shared_mem: int = 0) -> Callable[[], None]:
        """The launch with its checks already made, to be called many times."""
        values, views = self._checked(args)
        shape = arguments.launch_shape(grid, block)
        return functools.partial(self.run, *shape, values, list(views.values()), shared_mem)

    def trace(
        self, grid: Shape, block: Shape, args: Sequence[Any], shared_mem: int = 0, arrays: Sequence[Any] = ()
    ) -> np.ndarray:
        """Run on the emulator and list each access to an array, as a structured array.

        Its fields are `block`, `thread`, `array`, `offset`, `size` and `write`. Offsets and sizes are bytes.
        `array` counts `arrays` and then the other arguments. Name there what the kernel reaches through a
        table of pointers.
        """
        values, given = self._checked(args)
        views = arguments.in_reach(arrays, list(given.values()))
        return emulator.run(self, *arguments.launch_shape(grid, block), values, views, shared_mem, trace=True)

    def run(
        self,
        grid: tuple[int, ...],
        block: tuple[int, ...],
        values: tuple[Any, ...],
        views: Sequence[View],
        shared_mem: int = 0,
    ) -> None:
        """The library's unchecked launch, on the device and stream of `views[0]`.

        Each value is a Python int (a pointer or a `long long`), a NumPy number of the declared type, or a
        one-element NumPy array that holds a struct. `views` is all the memory that the kernel may touch.
        """
        first = views[0]
        if first.device == HOST:
            self.compile()  # what NVRTC refuses must not pass on a CPU
            emulator.run(self, *arguments.launch_shape(grid, block), values, views, shared_mem)
        else:
            loaded = self.on(first.device)
            streams.queue(views, lambda stream: loaded.launch(grid, block, values, stream, shared_mem))

    def on(self, device: int) -> "Loaded":
        if device not in self._loaded:
            self._loaded[device] = _load(self.compile(gpu.card(device).arch), device)
        return self._loaded[device]

    def _checked(self, args: Sequence[Any]) -> tuple[tuple[Any, ...], dict[int, View]]:
        if not isinstance(args, tuple | list):
            raise TypeError(f"args is a {type(args).__name__}: pass a tuple, such as (x,)")
        views = arguments.array_views(args)
        if not views:
            raise TypeError("no argument is an array, and the arrays decide where a kernel runs: pass one")
        return arguments.convert(args, views, self.compile().parameters), views

    def _repeat(self, args: Sequence[Any], views: dict[int, View], shared_mem: int) -> Repeat | None:
        """For any arguments of these types. None if one does not fit in a word."""
        declared, arrays = self.compile().parameters, list(views.values())
        if not repeatable(arrays) or any(each.passing == "v" and each.size > 8 for each in declared):
            return None
        script = Script(len(args))
        for i, arg in enumerate(args):
            if i in views:
                guards.read(script, i, views[i], "any")
            else:
                script.unless("(w{i} := {read}(a{i})) is None", i, read=arguments.reader(arg, declared[i]))
        guards.require_device(script, arrays[0])
        for i in (i for i in views if declared[i].passing == "w"):
            guards.mark_written(script, i, views[i])
        guards.find_stream(script, arrays[0])
        step = Step(self, 1, 1, {f"argument {i}": At(i) for i in range(len(args))}, shared_mem)
        step.write(script, arrays[0].device, shaped=True)
        script.add("return True")
        return script.function()


@functools.cache
def instance(source: Path, template: str, *parameters: Any) -> Kernel:
    """The library's one kernel for a template and its parameters. A dtype stands for its C++ type."""

    def spelled(parameter: Any) -> str:
        if isinstance(parameter, np.dtype):
            return C_NAMES[parameter]
        return str(parameter).lower() if isinstance(parameter, bool) else str(parameter)

    return Kernel(source, f"{template}<{', '.join(map(spelled, parameters))}>" if parameters else template)


def _load(binary: nvrtc.Binary, device: int) -> "Loaded":
    key = hashlib.sha256(binary.cubin).digest(), binary.symbol, device
    # Of two threads that race here, both use the first one's module, and the other's never runs.
    return _LOADED.get(key) or _LOADED.setdefault(key, Loaded(binary, device))


class Loaded:
    """A kernel on one GPU. `launch` is on the path of every call, so it does as little as it can."""

    def __init__(self, binary: nvrtc.Binary, device: int) -> None:
        import cupy

        self._cuda = cupy.cuda
        self._current_device = cupy.cuda.runtime.getDevice
        self._device = device
        self._shared_limit = 0  # a large amount of dynamic shared memory has to be asked for
        self._raising_limit = threading.Lock()
        with cupy.cuda.Device(device):
            module = cupy.cuda.Module()
            module.load(binary.cubin)
            self._function = module.get_function(binary.symbol)
        self.handle: int = self._function.ptr
        self._early = dependent_launch.wanted(binary.ptx)
        #: The driver's launch, for arguments that are already laid out in memory.
        self.launch_laid_out = dependent_launch.launch if self._early else cupy.cuda.driver.launchKernel

    def launch(
        self,
        grid: tuple[int, ...],
        block: tuple[int, ...],
        values: tuple[Any, ...],
        stream: int,
        shared_mem: int = 0,
    ) -> None:
        if self._current_device() != self._device:
            with self._cuda.Device(self._device):
                return self.launch(grid, block, values, stream, shared_mem)
        if shared_mem > self._shared_limit:
            self._allow_shared(shared_mem)
        if self._early:
            _words, addresses = lay_out(values)
            shape = (*grid, 1, 1)[:3] + (*block, 1, 1)[:3]
            dependent_launch.launch(self.handle, *shape, shared_mem, stream, addresses.ctypes.data, 0)
        else:
            self._function(grid, block, values, shared_mem, cupy_stream(stream))

    def _allow_shared(self, size: int) -> None:
        driver = self._cuda.driver
        with self._raising_limit:  # or a thread that needs less could lower it under another's launch
            if size > self._shared_limit:
                attribute = driver.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
                driver.funcSetAttribute(self.handle, attribute, size)
                self._shared_limit = size


@functools.lru_cache(maxsize=256)
def cupy_stream(handle: int) -> Any:
    """A CuPy stream for another library's handle. Passing it is far cheaper than making it current."""
    import cupy

    return cupy.cuda.Stream.from_external(_Handle(handle))


class _Handle:
    def __init__(self, handle: int) -> None:
        self._handle = handle

    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, self._handle
