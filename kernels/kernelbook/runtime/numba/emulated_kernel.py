"""A Numba kernel compiled for the emulator: the PTX that a card would get, with its lines and two checks.

Each check is an instruction that only the emulator knows. `raise` reports an exception, where on a card the
thread would just stop. `check_index` is Numba's own bounds check, which its CUDA target leaves out.
"""

import contextlib
import functools
import inspect
import linecache
import re
from collections.abc import Iterator
from typing import Any

from llvmlite import ir

from kernelbook.runtime.compile.sass import LISTING_ARCH
from kernelbook.runtime.emulator import KernelFault
from kernelbook.runtime.numba import numba_compile
from kernelbook.runtime.numba.numba_compile import Signature
from kernelbook.runtime.numba_cuda import arrayobj, cgutils, compiler, types


class EmulatedKernel:
    """What `emulator.run` takes, for one signature of a `@cuda.jit` kernel."""

    options: tuple[str, ...] = ()

    def __init__(self, kernel: Any, signature: Signature) -> None:
        function = kernel.py_func
        with compiler.global_compiler_lock, _checking_indices(function):
            lowered = numba_compile.lower(kernel, signature, LISTING_ARCH, lineinfo=True)
        _report_exceptions(lowered.library.get_function(lowered.fndesc.llvm_func_name))
        self._ptx = numba_compile.linked_ptx(kernel, lowered, LISTING_ARCH, lineinfo=True)
        self._exceptions = lowered.call_helper.exceptions
        self.name: str = function.__name__
        self.symbol: str = lowered.fndesc.llvm_func_name
        given = zip(inspect.signature(function).parameters, signature, strict=True)
        self._names = tuple(each for name, kind in given for each in _word_names(name, kind))
        # Numba passes off the lines of an inline="always" function from another file as the kernel's own.
        places = [each.loc for block in lowered.type_annotation.blocks.values() for each in block.body]
        foreign = {place.line for place in places if place.filename != function.__code__.co_filename}
        self._lines = {place.line for place in places} - foreign
        self._file = function.__code__.co_filename

    def ptx_with_lines(self) -> str:
        """Its file goes by the kernel's name, since a notebook's cell has a new file name in every run."""
        own = re.escape(self._file.rpartition("/")[2])
        return re.sub(
            rf'(\.file\s+\d+\s+")(?:[^"]*/)?{own}"', lambda found: f'{found[1]}{self.name}"', self._ptx
        )

    def source_line(self, file: str, number: int) -> str | None:
        return linecache.getline(self._file, number) if file == self.name and number in self._lines else None

    def parameter_names(self) -> tuple[str | None, ...]:
        return self._names

    def explain(self, fault: KernelFault) -> Exception:
        """The exception that a thread raised, if that is what stopped the kernel."""
        raised = re.fullmatch(r"(thread \d+ of block \d+): raised exception (\d+)", str(fault))
        if raised is None:
            return fault
        if int(raised[2]) not in self._exceptions:
            return KernelFault(f"{raised[1]}: a device function raised an exception", fault.kind)
        kind, arguments, _ = self._exceptions[int(raised[2])]
        error = kind(*arguments or ())
        error.add_note(f"Raised by {raised[1]}. On a GPU the thread just stops, unless debug=True.")
        return error


@functools.lru_cache(maxsize=256)
def emulated(kernel: Any, signature: Signature) -> EmulatedKernel:
    return EmulatedKernel(kernel, signature)


def _word_names(name: str, kind: Any) -> Iterator[str | None]:
    """A name for each PTX parameter of one argument. Only an array's address has one."""
    if isinstance(kind, types.Array):
        yield from (None, None, None, None, name, *[None] * 2 * kind.ndim)
    elif isinstance(kind, types.BaseTuple):
        for index, item in enumerate(kind):
            yield from _word_names(f"{name}[{index}]", item)
    else:
        yield from [None] * (2 if isinstance(kind, types.Complex) else 1)


@contextlib.contextmanager
def _checking_indices(function: Any) -> Iterator[None]:
    """Check each index that `function` makes into an array of several axes. Hold Numba's compiler lock.

    An index past the end of a row lands in the next row, where a check of addresses cannot see it. Device
    functions get no checks, because Numba keeps their code and a launch on a card would use it again.
    """
    index, check = arrayobj.basic_indexing, cgutils.do_boundscheck

    def checked_indexing(context: Any, builder: Any, kind: Any, *rest: Any, boundscheck: Any = None) -> Any:
        own = getattr(context.fndesc, "qualname", None) == function.__qualname__
        return index(context, builder, kind, *rest, boundscheck=own and kind.ndim > 1)

    def emit_check(context: Any, builder: ir.IRBuilder, position: Any, extent: Any, axis: int) -> None:
        shape = ir.FunctionType(ir.VoidType(), [position.type, extent.type])
        call = builder.asm(shape, f"check_index $0, $1, {axis};", "l,l", [position, extent], True)
        # Without this attribute, which llvmlite does not know, the compiler would repeat loads after a check.
        set.add(call.attributes, "inaccessiblememonly")

    arrayobj.basic_indexing, cgutils.do_boundscheck = checked_indexing, emit_check
    try:
        yield
    finally:
        arrayobj.basic_indexing, cgutils.do_boundscheck = index, check


def _report_exceptions(function: ir.Function) -> None:
    """Hand each status that the kernel returns to `raise status, number`.

    A positive status is an exception's number. One that is not a constant comes from a device function,
    which numbers its exceptions in a table of its own, and is reported as 0.
    """
    word = ir.IntType(32)
    for block in function.blocks:
        if isinstance(block.terminator, ir.Ret):
            status = block.terminator.return_value
            own = isinstance(status, ir.Constant)
            if not own or status.constant > 0:
                builder = ir.IRBuilder(block)
                builder.position_before(block.terminator)
                shape = ir.FunctionType(ir.VoidType(), [word, word])
                builder.asm(shape, "raise $0, $1;", "r,r", [status, status if own else word(0)], True)
