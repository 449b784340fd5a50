"""Compiling a `@cuda.jit` kernel with no driver, by the steps that Numba takes before a launch.

`cuda.compile_ptx` stops before the link, which is where float16 and bfloat16 arithmetic comes in.
"""

import functools
import re
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from llvmlite import ir

from kernelbook.runtime.compile.sass import LISTING_ARCH
from kernelbook.runtime.emulator import KernelFault
from kernelbook.runtime.emulator.from_ptx import Translation, translate
from kernelbook.runtime.numba_cuda import NumbaDebugInfoWarning, compiler, dispatcher, driver, nvvm, types

Signature = tuple[Any, ...]


@dataclass(frozen=True)
class Emulated:
    """A kernel as the emulator takes it, and the exceptions that it can raise, by number."""

    translation: Translation
    exceptions: dict[int, Any]

    def explain(self, fault: KernelFault) -> Exception:
        """The exception that a thread raised, if that is what stopped the kernel."""
        raised = re.search(r"(thread \d+ of block \d+): raised exception (\d+)$", str(fault))
        if raised is None:
            return fault
        if int(raised[2]) not in self.exceptions:
            return KernelFault(f"{raised[1]}: a device function raised an exception")
        kind, arguments, _ = self.exceptions[int(raised[2])]
        error = kind(*arguments or ())
        error.add_note(f"Raised by {raised[1]}. On a GPU the thread just stops, unless debug=True.")
        return error


@functools.lru_cache(maxsize=256)
def ptx(kernel: Any, signature: Signature, arch: int) -> str:
    return _linker(_lowered(kernel, signature, arch), arch).get_linked_ptx().decode().rstrip("\0")


def cubin(kernel: Any, signature: Signature, arch: int) -> tuple[bytes, str]:
    """The machine code, and the kernel's symbol in it."""
    lowered = _lowered(kernel, signature, arch)
    return bytes(_linker(lowered, arch).complete().code), lowered.fndesc.llvm_func_name


@functools.lru_cache(maxsize=256)
def emulated(kernel: Any, signature: Signature) -> Emulated:
    lowered = _lowered(kernel, signature, LISTING_ARCH, for_emulator=True)
    text = _linker(lowered, LISTING_ARCH, lineinfo=True).get_linked_ptx().decode()
    # Numba passes off the lines of an inline="always" function from another file as the kernel's own.
    places = [each.loc for block in lowered.type_annotation.blocks.values() for each in block.body]
    foreign = {place.line for place in places if place.filename != kernel.py_func.__code__.co_filename}
    lines = {place.line for place in places} - foreign
    return Emulated(translate(text, kernel.__name__, lines), lowered.call_helper.exceptions)


def _lowered(kernel: Any, signature: Signature, arch: int, for_emulator: bool = False) -> Any:
    options = kernel.targetoptions
    # It warns that a function made by exec has no source to go with its line numbers.
    with (
        compiler.global_compiler_lock,
        warnings.catch_warnings(action="ignore", category=NumbaDebugInfoWarning),
    ):
        lowered = compiler.compile_cuda(
            kernel.py_func,
            types.void,
            signature,
            debug=options["debug"],
            lineinfo=for_emulator,
            fastmath=options["fastmath"],
            nvvm_options={"fastmath": options["fastmath"], "opt": 3 if options["opt"] else 0},
            cc=divmod(arch, 10),
            max_registers=options.get("max_registers"),
            lto=True,
        )
    library = lowered.library
    function = library.get_function(lowered.fndesc.llvm_func_name)
    if for_emulator:
        _report_exceptions(function)
    compiler.kernel_fixup(function, debug=False)
    nvvm.set_launch_bounds(function, options["launch_bounds"])
    for file in options["link"]:
        library.add_linking_file(file)
    if any(name in text for name in dispatcher.reshape_funcs for text in library.llvm_strs):
        library.add_linking_file(str(Path(dispatcher.__file__).with_name("reshape_funcs.cu")))
    return lowered


def _linker(lowered: Any, arch: int, lineinfo: bool = False) -> Any:
    library, capability = lowered.library, divmod(arch, 10)
    linker = driver._Linker(library._max_registers, lineinfo, capability, lto=True)
    library._link_all(linker, capability)
    return linker


def _report_exceptions(function: ir.Function) -> None:
    """Hand each status that the kernel returns to `raise status, number`, which only the emulator knows.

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
