"""Compiled CPU work on contiguous arrays, for one thread or for all of torch's.

A kernel is a Numba function of one integer, as OpenMP wants it: the address of the job's words.
"""

import array
import ctypes
import functools
from collections.abc import Callable
from typing import Any

import numba
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from kernelbook.runtime.torch.torch_private import OpenMP

_THREAD_NUMBER, _TEAM_SIZE, _SIZE, _X, _OUT, _FIRST_OPTION = range(6)


def run(
    kernel: Any, options: tuple[int, ...], x: int, out: int, size: int, team: OpenMP | None = None
) -> None:
    questions = (team.thread_number, team.team_size) if team else (0, 0)
    words = array.array("q", (*questions, size, x, out, *options))
    job = words.buffer_info()[0]
    if team:
        team.run(_address(kernel), job)
    else:
        kernel(job)


@functools.cache
def _address(kernel: Any) -> Callable[[int], None]:
    kernel.compile((types.int64,))
    compiled = kernel.overloads[types.int64,]
    address = compiled.library.get_pointer_to_function(compiled.fndesc.llvm_cfunc_wrapper_name)
    return ctypes.CFUNCTYPE(None, ctypes.c_int64)(address)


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
def _ask(typing_context: Any, address: Any) -> Any:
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

    It is the part that torch gives the same thread, whose cache may hold it from the op before.
    """
    words = numba.carray(pointer(job), _FIRST_OPTION, numba.int64)
    x = numba.carray(pointer(words[_X]), words[_SIZE], dtype)
    out = numba.carray(pointer(words[_OUT]), words[_SIZE], dtype)
    if not words[_TEAM_SIZE]:
        return x, out
    length = -(-x.size // _ask(words[_TEAM_SIZE]))
    start = length * _ask(words[_THREAD_NUMBER])
    return x[start : start + length], out[start : start + length]
