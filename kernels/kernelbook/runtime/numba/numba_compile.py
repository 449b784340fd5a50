"""Compiling a `@cuda.jit` kernel with no driver, by the steps that Numba takes before a launch.

`cuda.compile_ptx` stops before the link, which is where float16 and bfloat16 arithmetic comes in.
"""

import functools
import warnings
from pathlib import Path
from typing import Any

from kernelbook.runtime.numba_cuda import NumbaDebugInfoWarning, compiler, dispatcher, driver, nvvm, types

Signature = tuple[Any, ...]


@functools.lru_cache(maxsize=256)
def ptx(kernel: Any, signature: Signature, arch: int) -> str:
    return linked_ptx(kernel, lower(kernel, signature, arch), arch)


def cubin(kernel: Any, signature: Signature, arch: int) -> tuple[bytes, str]:
    """The machine code, and the kernel's symbol in it."""
    lowered = lower(kernel, signature, arch)
    return bytes(_linker(kernel, lowered, arch).complete().code), lowered.fndesc.llvm_func_name


def lower(kernel: Any, signature: Signature, arch: int, lineinfo: bool = False) -> Any:
    """Numba's result of compiling the function to LLVM IR, in which it still returns a status."""
    options = kernel.targetoptions
    # It warns that a function made by exec has no source to go with its line numbers.
    with (
        compiler.global_compiler_lock,
        warnings.catch_warnings(action="ignore", category=NumbaDebugInfoWarning),
    ):
        return compiler.compile_cuda(
            kernel.py_func,
            types.void,
            signature,
            debug=options["debug"],
            lineinfo=lineinfo,
            fastmath=options["fastmath"],
            nvvm_options={"fastmath": options["fastmath"], "opt": 3 if options["opt"] else 0},
            cc=divmod(arch, 10),
            max_registers=options.get("max_registers"),
            lto=True,
        )


def linked_ptx(kernel: Any, lowered: Any, arch: int, lineinfo: bool = False) -> str:
    return _linker(kernel, lowered, arch, lineinfo).get_linked_ptx().decode().rstrip("\0")


def _linker(kernel: Any, lowered: Any, arch: int, lineinfo: bool = False) -> Any:
    """Make the lowered function a kernel, and give a linker everything that it calls."""
    library, capability, options = lowered.library, divmod(arch, 10), kernel.targetoptions
    function = library.get_function(lowered.fndesc.llvm_func_name)
    compiler.kernel_fixup(function, debug=False)
    nvvm.set_launch_bounds(function, options["launch_bounds"])
    for file in options["link"]:
        library.add_linking_file(file)
    if any(name in text for name in dispatcher.reshape_funcs for text in library.llvm_strs):
        library.add_linking_file(str(Path(dispatcher.__file__).with_name("reshape_funcs.cu")))
    linker = driver._Linker(library._max_registers, lineinfo, capability, lto=True)
    library._link_all(linker, capability)
    return linker
