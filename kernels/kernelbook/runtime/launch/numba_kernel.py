"""A Numba-CUDA kernel behind the same calls as `Kernel`: on a GPU, or on the emulator."""

import contextlib
import dataclasses
import functools
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from kernelbook.runtime import emulator, gpu
from kernelbook.runtime.arrays.views import HOST, TORCH, View, library_of, view
from kernelbook.runtime.compile import ptx
from kernelbook.runtime.compile.sass import LISTING_ARCH, disassemble
from kernelbook.runtime.launch import arguments, streams
from kernelbook.runtime.launch.arguments import Dim, Shape
from kernelbook.runtime.launch.observer import OBSERVER, Launch
from kernelbook.runtime.numba import numba_compile
from kernelbook.runtime.numba.emulated_kernel import emulated
from kernelbook.runtime.numba.numba_compile import Signature
from kernelbook.runtime.numba_cuda import (
    CUDADispatcher,
    NumbaError,
    NumbaPerformanceWarning,
    cuda,
    driver,
    typeof,
    types,
)

_NUMBERS = (int, float, complex, np.bool_, np.integer, np.float16, np.float32, np.complex64)


class NumbaKernel:
    """A `@cuda.jit` kernel, and `example` arguments that type its listings.

    Given GPU arrays, Numba launches it. Given host arrays, its PTX runs on the emulator.
    """

    def __init__(self, kernel: Any, example: Sequence[Any] = ()) -> None:
        if not isinstance(kernel, CUDADispatcher) or kernel.targetoptions["device"]:
            raise TypeError(f"{kernel!r} is not a kernel: decorate it with @cuda.jit, without device=True")
        self.dispatcher = kernel
        self.function: Callable[..., None] = kernel.py_func
        self.name = self.function.__name__
        self.example = tuple(example)

    def __repr__(self) -> str:
        return f"<NumbaKernel {self.name}>"

    def __call__(self, grid: Shape, block: Shape, args: Sequence[Any], shared_mem: int = 0) -> None:
        """Run `grid` blocks of `block` threads, each block with `shared_mem` bytes of dynamic shared memory.

        An argument is an array, a number or a tuple of those. As in Numba, a Python float is a float64.
        """
        self.bind(grid, block, args, shared_mem)()

    def bind(self, grid: Shape, block: Shape, args: Sequence[Any], shared_mem: int = 0) -> Callable[[], Any]:
        """The launch with its checks already made, to be called many times."""
        shape, (given, views) = arguments.launch_shape(grid, block), self._checked(args)
        if views[0].device == HOST:
            return self._on_emulator(*shape, given, views, shared_mem)
        queue = self._on_gpu(*shape, given, views, shared_mem)

        def launch() -> None:
            if observer := OBSERVER.get():
                observer(Launch(self, *shape, args, shared_mem))
            queue()

        return launch

    def trace(
        self, grid: Shape, block: Shape, args: Sequence[Any], shared_mem: int = 0, arrays: Sequence[Any] = ()
    ) -> np.ndarray:
        """Run on the emulator and list each access to an array, as `Kernel.trace` does."""
        shape, (given, views) = arguments.launch_shape(grid, block), self._checked(args)
        return self._on_emulator(*shape, given, arguments.in_reach(arrays, views), shared_mem)(True)

    @property
    def ptx(self) -> str:
        """The PTX for sm_90 and the example's types. It needs no GPU."""
        return self.compile_ptx(LISTING_ARCH)

    @functools.cached_property
    def sass(self) -> str:
        """The machine code for sm_90 and the example's types. It needs no GPU."""
        return disassemble(*self.compile_cubin(LISTING_ARCH))

    def compile_cubin(self, arch: int) -> tuple[bytes, str]:
        """The cubin for an architecture, and the kernel's symbol in it."""
        with self._typing():
            return numba_compile.cubin(self.dispatcher, self._example_signature, arch)

    def compile_ptx(self, arch: int) -> str:
        """The PTX for an architecture, such as 75 for sm_75."""
        with self._typing():
            return numba_compile.ptx(self.dispatcher, self._example_signature, arch)

    @property
    def _example_signature(self) -> Signature:
        if not self.example and not self.dispatcher._can_compile:
            return self.dispatcher.signatures[0]
        return self._signature(_with_arrays(self._described(self.example), _typed_like))

    def _described(self, args: Sequence[Any]) -> tuple[Any, ...]:
        """The arguments, with a View for each array."""
        if not isinstance(args, tuple | list):
            raise TypeError(f"args is a {type(args).__name__}: pass a tuple, such as (x,)")
        if len(args) != (count := self.function.__code__.co_argcount):
            raise TypeError(f"{self.name} takes {count} arguments, but {len(args)} were given")
        return tuple(_describe(arg, f"argument {i}") for i, arg in enumerate(args))

    def _checked(self, args: Sequence[Any]) -> tuple[tuple[Any, ...], list[View]]:
        given = self._described(args)
        views = [leaf for leaf in _leaves(given) if isinstance(leaf, View)]
        if not views:
            raise TypeError("no argument is an array, and the arrays decide where a kernel runs: pass one")
        if len({each.device for each in views}) > 1:
            places = " and ".join(dict.fromkeys(each.place for each in views))
            raise ValueError(f"the arrays are on {places}: move them to one device")
        return given, views

    def _signature(self, args: tuple[Any, ...]) -> Signature:
        """The arguments' types or, if the kernel declares signatures, the one that they fit."""
        found = tuple(typeof(arg) for arg in args)
        if self.dispatcher._can_compile:
            return found
        declared = self.dispatcher.nopython_signatures
        if fitting := self.dispatcher.typingctx.resolve_overload(self.function, declared, found, {}):
            return fitting.args
        raise TypeError(f"{self.name} is declared for {self.dispatcher.signatures}, but was given {found}")

    @contextlib.contextmanager
    def _typing(self) -> Iterator[None]:
        try:
            yield
        except NumbaError as error:
            raise TypeError(f"Numba cannot compile {self.name} for these arguments. {error}") from None

    def _written(self, signature: Signature, words: list[Any]) -> list[View]:
        """The tensors that the kernel may write. Counting a write to the others would upset autograd."""
        tensors = {
            i: word for i, word in enumerate(words) if isinstance(word, View) and word.library is TORCH
        }
        return [each for i, each in tensors.items() if i in _written_parameters(self.dispatcher, signature)]

    def _on_emulator(
        self, grid: Dim, block: Dim, given: tuple[Any, ...], views: list[View], shared_mem: int
    ) -> Callable[..., np.ndarray]:
        signature = self._signature(_with_arrays(given, _typed_like))
        words = list(_words(signature, given))
        with self._typing():
            compiled = emulated(self.dispatcher, signature)
        written = self._written(signature, words)
        values = [word.pointer if isinstance(word, View) else int(word) for word in words]

        def launch(trace: bool = False) -> np.ndarray:
            try:
                accesses = emulator.run(compiled, grid, block, values, views, shared_mem, trace)
            except emulator.KernelFault as fault:
                raise compiled.explain(fault) from None
            _mark(written)
            return accesses

        return launch

    def _on_gpu(
        self, grid: Dim, block: Dim, given: tuple[Any, ...], views: list[View], shared_mem: int
    ) -> Callable[[], None]:
        import cupy

        device = views[0].device  # Numba launches on whichever GPU is current
        with cupy.cuda.Device(device), self._typing():
            converted = _with_arrays(given, _device_array)
            signature = self._signature(converted)
            words = list(_words(signature, given))
            _allow_shared(self.dispatcher.compile(signature), shared_mem, device)
        written = self._written(signature, words)

        @functools.cache
        def configured(handle: int) -> Any:
            # Numba warns of every small grid, and lessons and tests use them on purpose.
            with warnings.catch_warnings(action="ignore", category=NumbaPerformanceWarning):
                return self.dispatcher[grid, block, cuda.external_stream(handle) if handle else 0, shared_mem]

        def launch() -> None:
            with cupy.cuda.Device(device):
                streams.queue(views, lambda handle: configured(handle)(*converted))
            _mark(written)

        return launch


def _mark(written: list[View]) -> None:
    for each in written:
        each.library.mark_written(each.array)


def _allow_shared(compiled: Any, shared_mem: int, device: int) -> None:
    """A block that has over 48 KiB of shared memory must ask for it, and Numba does not."""
    function = compiled.library.get_cufunc()
    limit = gpu.card(device).shared_bytes - function.attrs.shared
    if not 0 <= shared_mem <= limit:
        raise ValueError(f"shared_mem is {shared_mem}: it must be from 0 to {limit} bytes")
    if shared_mem + function.attrs.shared > 48 * 1024:
        attribute = driver.binding.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
        driver.driver.cuKernelSetAttribute(attribute, limit, function.handle, device)


def _describe(arg: Any, name: str) -> Any:
    if isinstance(arg, tuple):
        return _rebuilt(arg, [_describe(each, f"an item of {name}") for each in arg])
    if library_of(type(arg)):  # type: ignore[arg-type]
        return view(arg, name)
    if not isinstance(arg, _NUMBERS):
        raise TypeError(f"{name} is a {type(arg).__name__}: pass an array, a number or a tuple of those")
    return arg


def _rebuilt(like: tuple[Any, ...], items: list[Any]) -> tuple[Any, ...]:
    return getattr(like, "_make", tuple)(items)  # a named tuple keeps its names


def _leaves(given: Any) -> list[Any]:
    return [leaf for each in given for leaf in _leaves(each)] if isinstance(given, tuple) else [given]


def _with_arrays(given: Any, convert: Callable[[View], Any]) -> Any:
    if isinstance(given, tuple):
        return _rebuilt(given, [_with_arrays(each, convert) for each in given])
    return convert(given) if isinstance(given, View) else given


def _typed_like(array: View) -> np.ndarray:
    """A NumPy array that Numba types as it would this one on a GPU, where none is read-only."""
    return dataclasses.replace(array, writable=True).numpy()


def _device_array(array: View) -> Any:
    # No stream is named, so Numba does not synchronise. A type string could not say bfloat16.
    interface = {
        "version": 3,
        "data": (array.pointer, False),
        "shape": array.shape,
        "strides": array.strides,
        "typestr": array.dtype,
    }
    return cuda.from_cuda_array_interface(interface, owner=array.array)


def _words(kinds: Any, given: tuple[Any, ...]) -> Iterator[Any]:
    """The bits of each PTX parameter, in Numba's order, with an array's View in place of its address."""
    for kind, arg in zip(kinds, given, strict=True):
        if isinstance(kind, types.Array):
            yield from (0, 0, arg.size, arg.dtype.itemsize, arg, *arg.shape, *arg.strides)
        elif isinstance(kind, types.BaseTuple):
            yield from _words(kind, arg)
        elif isinstance(kind, types.Complex):
            yield from _words([kind.underlying_float] * 2, (arg.real, arg.imag))
        elif isinstance(kind, types.Integer):
            if not isinstance(arg, int | np.integer | np.bool_):
                raise TypeError(f"the kernel is declared to take an {kind} where it was given {arg!r}")
            if not kind.minval <= int(arg) <= kind.maxval:
                raise ValueError(f"{arg} does not fit in the {kind} that the kernel takes")
            yield int(arg)
        else:
            yield int.from_bytes(np.dtype(kind.name).type(arg).tobytes(), "little")


@functools.lru_cache(maxsize=256)
def _written_parameters(kernel: Any, signature: Signature) -> set[int]:
    return ptx.written_parameters(numba_compile.ptx(kernel, signature, LISTING_ARCH))
