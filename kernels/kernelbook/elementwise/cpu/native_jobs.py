"""Calls a Numba kernel on contiguous arrays from OpenMP's threads, with no Python in between.

OpenMP passes a thread one integer. So a kernel takes the address of a job: a few 64-bit words that hold the
arrays' addresses and size, the kernel's options, and the functions that tell a thread which share is its own.
"""

import array
import ctypes
import functools
from typing import Any

import numba
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from kernelbook.elementwise.cpu import threads

#: False under NUMBA_DISABLE_JIT. The kernels spell out LLVM's instructions, so Python cannot run them.
COMPILES = not numba.config.DISABLE_JIT

_THREAD_NUMBER, _THREAD_COUNT, _SIZE, _X, _OUT, _FIRST_OPTION = range(6)


def run(kernel: Any, options: tuple[int, ...], *, x: int, out: int, size: int, thread_count: int = 1) -> None:
    """Run a kernel over `size` elements at the addresses `x` and `out`."""
    queries = _thread_queries() if thread_count > 1 else (0, 0)
    words = array.array("q", (*queries, size, x, out, *options))
    job = words.buffer_info()[0]
    if thread_count > 1:
        threads.on_each_thread(_as_c_function(kernel), job, thread_count)
    else:
        kernel(job)


@functools.cache
def _thread_queries() -> tuple[int, ...]:
    """The addresses of OpenMP's functions for this thread's number, and for how many threads there are."""
    library: Any = threads.openmp()
    functions = library.omp_get_thread_num, library.omp_get_num_threads
    return tuple(ctypes.cast(function, ctypes.c_void_p).value or 0 for function in functions)


@functools.cache
def _as_c_function(kernel: Any) -> Any:
    kernel.compile((types.int64,))
    compiled = kernel.overloads[types.int64,]
    return threads.ThreadFunction(
        compiled.library.get_pointer_to_function(compiled.fndesc.llvm_cfunc_wrapper_name)
    )


@intrinsic
def pointer(typing_context: Any, address: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.inttoptr(args[0], cgutils.voidptr_t)

    return types.voidptr(types.int64), generate


@intrinsic
def use_widest_vectors(typing_context: Any) -> Any:
    """For the loops of the calling function. On Intel's cores, LLVM would stop at 256 bits of the 512."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.function.attributes.update(['"prefer-vector-width"="512"'])  # `add` knows no such attribute

    return types.void(), generate


@intrinsic
def _call_for_int(typing_context: Any, address: Any) -> Any:
    """Call the C function `int f(void)` at an address."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.call(builder.inttoptr(args[0], ir.FunctionType(ir.IntType(32), []).as_pointer()), [])

    return types.int32(types.int64), generate


@numba.njit(inline="always")
def option(job: int, number: int) -> int:
    return numba.carray(pointer(job), _FIRST_OPTION + number + 1, numba.int64)[-1]


@numba.njit(inline="always")
def share(job: int, dtype: Any) -> tuple[Any, Any]:
    """This thread's part of the input and of the output.

    It is the same part that torch gives the same thread, whose cache may hold it from the op before.
    """
    words = numba.carray(pointer(job), _FIRST_OPTION, numba.int64)
    x = numba.carray(pointer(words[_X]), words[_SIZE], dtype)
    out = numba.carray(pointer(words[_OUT]), words[_SIZE], dtype)
    if not words[_THREAD_COUNT]:
        return x, out
    length = -(-x.size // _call_for_int(words[_THREAD_COUNT]))
    start = length * _call_for_int(words[_THREAD_NUMBER])
    return x[start : start + length], out[start : start + length]
