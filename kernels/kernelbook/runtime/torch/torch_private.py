"""Every private name of torch's that the library uses, each because the public way is slow or missing.

Call these only once torch is imported. tests/runtime/test_torch_private.py finds any that stand elsewhere.
"""

import contextlib
import ctypes
import functools
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any


def stream_getter() -> Callable[[int], int]:
    """From a device to its stream's handle, as Triton does it: the public call costs as much as a launch."""
    return sys.modules["torch"]._C._cuda_getCurrentRawStream


def allocator() -> Callable[[Sequence[int], Sequence[int], Any], Any]:
    """From shape, strides and dtype to a tensor on the current GPU, as Inductor does it, with no dispatch."""
    return sys.modules["torch"]._C._dynamo.guards._empty_strided_cuda


def guard(tensor: Any, same_layout: bool) -> Callable[[Any], bool]:
    """Whether a value is like this tensor, by torch.compile's own test, which is one call in place of ten.

    It compares the type, dtype, device, rank, `requires_grad` and the dispatch keys. Those tell of a sparse
    layout or a pending negation, and of any mode, transform or tracer that this thread has entered.
    Never give it a nested tensor, on which it aborts the process.
    """
    free = None if same_layout else [[None] * tensor.ndim]
    guards = sys.modules["torch"]._C._dynamo.guards
    return guards.TensorGuards(tensor, dynamic_dims_sizes=free, dynamic_dims_strides=free).check


def write_counter() -> Callable[[tuple[Any, ...]], None]:
    """`increment_version` for a tuple of tensors, without its wrapper."""
    return sys.modules["torch"]._C._increment_version


def undisturbed() -> bool:
    """Whether a remembered launch may be tried. Its guard sees any other way in which torch is watching."""
    torch = sys.modules.get("torch")
    if torch is None:
        return True
    return not torch.compiler.is_compiling() and torch.autograd.forward_ad._current_level < 0


class OpenMP:
    """torch's own threads. `thread_number` and `team_size` are addresses of C functions for them to call."""

    def __init__(self, library: ctypes.CDLL) -> None:
        self._parallel = library.GOMP_parallel
        self._parallel.argtypes = [ctypes.c_void_p, ctypes.c_void_p, ctypes.c_uint, ctypes.c_uint]
        self.thread_number, self.team_size = (
            ctypes.cast(function, ctypes.c_void_p).value or 0
            for function in (library.omp_get_thread_num, library.omp_get_num_threads)
        )

    def run(self, function: Any, argument: int) -> None:
        """On all of them: for a smaller team OpenMP ends the rest, and torch's next op starts them again."""
        self._parallel(function, argument, sys.modules["torch"].get_num_threads(), 0)


@functools.cache
def openmp() -> OpenMP | None:
    library = ctypes.CDLL(sys.modules["torch"]._C.__file__)
    return OpenMP(library) if hasattr(library, "GOMP_parallel") else None


def in_forward_mode(torch: Any) -> bool:
    return torch.autograd.forward_ad._current_level >= 0


def is_watching(torch: Any) -> bool:
    """Whether torch.compile, vmap or its like, a dispatch mode or `torch.jit.trace` is at work."""
    if torch.compiler.is_compiling():  # first, because it cannot trace the others
        return True
    core = torch._C
    return (
        core._are_functorch_transforms_active() or core._len_torch_dispatch_stack() > 0 or core._is_tracing()
    )


def is_profiling() -> bool:
    """Whether torch.profiler is recording. This one needs no torch, and is cheap enough for every call."""
    profiler = sys.modules.get("torch.autograd.profiler")
    return profiler is not None and profiler._is_profiler_enabled


def profiled_range(name: str, inputs: Sequence[Any], facts: dict[str, Any]) -> Any:
    """The range that Inductor puts round its kernels. The public record_function keeps nothing but a name."""
    return sys.modules["torch"]._C._profiler._RecordFunctionFast(name, inputs, facts)


@contextlib.contextmanager
def unprofiled() -> Iterator[None]:
    enable = sys.modules["torch"].autograd._enable_record_function
    enable(False)
    try:
        yield
    finally:
        enable(True)
