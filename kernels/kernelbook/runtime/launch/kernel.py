"""`kb.Kernel`: a CUDA C++ kernel that is launched on a GPU, or run on the emulator."""

import functools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from kernelbook.runtime import emulator, gpu
from kernelbook.runtime.arrays.dtypes import C_NAMES
from kernelbook.runtime.arrays.views import HOST, View
from kernelbook.runtime.compile.program import Program
from kernelbook.runtime.launch import arguments, streams
from kernelbook.runtime.launch.arguments import Shape
from kernelbook.runtime.launch.cache_entries import KernelEntry
from kernelbook.runtime.launch.launch_cache import PerThread, can_be_cached, insert
from kernelbook.runtime.launch.loading import LoadedKernel, load
from kernelbook.runtime.launch.observer import OBSERVER, Launch
from kernelbook.runtime.torch.modes import graph_break
from kernelbook.runtime.torch.torch_private import may_use_launch_cache


class Kernel(Program):
    """CUDA C++ that runs on a GPU or, given host arrays, on the CPU emulator.

    Args:
        source: The code, or the `Path` of a `.cu` file, which may be a whole program with host code. It and
            its headers are read now. A quoted header is looked for beside the file that names it (in the
            working directory for a string), and then in the folders of `-I`.
        name: The `__global__` function. It may be static or in a namespace, an instance of a template such as
            `"scale<float>"`, or one overload such as `"scale(float*, int)"`.
        options: Further options for the compiler, such as `"-Iinclude"` or `"-DTILE=32"`. Subnormals are kept
            unless these say otherwise.

    Device code is compiled by NVRTC, with stand-ins for `<stdint.h>`, `<float.h>`, `<limits.h>`, `<math.h>`,
    `<stdio.h>` and `<assert.h>`. Host code, or any other header of the C or C++ library, sends the source to
    `nvcc`, which needs `g++`. Compiled code is kept on disk, unless a macro names a header, as in
    `#include HEADER`.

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
        self._loaded: dict[int, LoadedKernel] = {}
        self._cache = PerThread()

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
        cacheable = type(args) in (tuple, list) and type(shared_mem) is int
        if cacheable and may_use_launch_cache() and not OBSERVER.get():
            blocks, threads = arguments.launch_shape(grid, block)
            for entry in self._cache.entries.get((len(args), shared_mem), ()):
                if entry.launch(args, blocks, threads):
                    return
        self._check_and_launch(grid, block, args, shared_mem)

    @graph_break
    def bind(self, grid: Shape, block: Shape, args: Sequence[Any], shared_mem: int = 0) -> Callable[[], None]:
        """The launch with its checks already made, to be called many times."""
        shape, shared_mem = arguments.launch_shape(grid, block), arguments.shared_bytes(shared_mem)
        values, views = self._checked(args)
        return functools.partial(
            _run_outside_graph, self, *shape, values, list(views.values()), shared_mem, args=args
        )

    def trace(
        self, grid: Shape, block: Shape, args: Sequence[Any], shared_mem: int = 0, arrays: Sequence[Any] = ()
    ) -> np.ndarray:
        """Run on the emulator and list each access to an array, as a structured array.

        Its fields are `block`, `thread`, `array`, `offset`, `size` and `write`. Offsets and sizes are bytes.
        `array` counts `arrays` and then the other arguments. Name there what the kernel reaches through a
        table of pointers.
        """
        shape, shared_mem = arguments.launch_shape(grid, block), arguments.shared_bytes(shared_mem)
        values, given = self._checked(args)
        views = arguments.in_reach(arrays, list(given.values()))
        return emulator.run(self, *shape, values, views, shared_mem, trace=True)

    def run(
        self,
        grid: tuple[int, ...],
        block: tuple[int, ...],
        values: tuple[Any, ...],
        views: Sequence[View],
        shared_mem: int = 0,
        *,
        args: Sequence[Any] | None = None,
    ) -> None:
        """The library's unchecked launch, on the device and stream of `views[0]`.

        Each value is a Python int (a pointer or a `long long`), a NumPy number of the declared type, or a
        one-element NumPy array that holds a struct. `views` is all the memory that the kernel may touch.
        `args`, for an observer, are the caller's arguments that the values were made from.
        """
        first = views[0]
        if first.device == HOST:
            emulator.run(self, *arguments.launch_shape(grid, block), values, views, shared_mem)
        else:
            if observer := OBSERVER.get():
                observer(Launch(self, grid, block, args, shared_mem))
            loaded = self.load(first.device)
            streams.queue(views, lambda stream: loaded.launch(grid, block, values, stream, shared_mem))

    def load(self, device: int) -> LoadedKernel:
        """The kernel as that GPU runs it, compiled and loaded on first use."""
        if device not in self._loaded:
            self._loaded[device] = load(self.compile(gpu.card(device).arch), device)
        return self._loaded[device]

    @graph_break
    def _check_and_launch(self, grid: Shape, block: Shape, args: Sequence[Any], shared_mem: int) -> None:
        shape, shared_mem = arguments.launch_shape(grid, block), arguments.shared_bytes(shared_mem)
        values, views = self._checked(args)
        self.run(*shape, values, list(views.values()), shared_mem, args=args)
        if not OBSERVER.get() and self._can_cache_launches() and can_be_cached(list(views.values())):
            entry = KernelEntry(self, args, views, self.parameters, shared_mem)
            insert(self._cache.entries, (len(args), shared_mem), entry)

    def _checked(self, args: Sequence[Any]) -> tuple[tuple[Any, ...], dict[int, View]]:
        if not isinstance(args, tuple | list):
            raise TypeError(f"args is a {type(args).__name__}: pass a tuple, such as (x,)")
        views = arguments.array_views(args)
        if not views:
            raise TypeError("no argument is an array, and the arrays decide where a kernel runs: pass one")
        if (device := next(iter(views.values())).device) != HOST:
            self.load(device)  # first, so that the signature comes from this compilation and needs no other
        return arguments.convert(args, views, self.parameters), views

    def _can_cache_launches(self) -> bool:
        """A cached launch passes each argument as one 64-bit word, which a large struct does not fit."""
        return all(each.passing != "v" or each.size <= 8 for each in self.parameters)


_run_outside_graph = graph_break(Kernel.run)


@functools.cache
def instance(source: Path, template: str, *parameters: Any) -> Kernel:
    """The library's one kernel for a template and its parameters. A dtype stands for its C++ type."""

    def spelled(parameter: Any) -> str:
        if isinstance(parameter, np.dtype):
            return C_NAMES[parameter]
        return str(parameter).lower() if isinstance(parameter, bool) else str(parameter)

    return Kernel(source, f"{template}<{', '.join(map(spelled, parameters))}>" if parameters else template)
