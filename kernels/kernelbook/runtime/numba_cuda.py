"""The one import of Numba-CUDA, which it fits to NumPy 2.5 and to machines with no driver."""

import importlib.util
from types import SimpleNamespace
from typing import Any

import numpy as np

from kernelbook.runtime.compile import toolkit
from kernelbook.runtime.compile.sass import LISTING_ARCH
from kernelbook.runtime.gpu import INSTALL_HINT, NoGPUError

# numba-cuda 0.30 looks this alias up when it first compiles, and NumPy 2.5 removed it.
vars(np).setdefault("row_stack", lambda arrays: np.vstack(arrays))
toolkit.preload_nvrtc()  # or Numba takes whichever one torch has loaded, which may not fit the headers

from numba import cuda

# Numba has an older CUDA target of its own, which numba-cuda displaces as Python starts.
if getattr(cuda, "implementation", None) != "NVIDIA":
    if importlib.util.find_spec("numba_cuda"):
        raise ImportError("numba-cuda is installed, but Numba's own target was loaded: restart Python")
    raise ImportError(f"A Numba kernel needs numba-cuda, from a CUDA extra: {INSTALL_HINT}")

from numba.core.errors import NumbaError
from numba.cuda import cgutils, compiler, dispatcher, types
from numba.cuda.codegen import CUDACodeLibrary
from numba.cuda.core.errors import NumbaDebugInfoWarning, NumbaPerformanceWarning
from numba.cuda.core.sigutils import normalize_signature
from numba.cuda.cudadrv import driver, nvvm
from numba.cuda.dispatcher import CUDADispatcher
from numba.cuda.extending import intrinsic
from numba.cuda.np import arrayobj
from numba.cuda.typing.typeof import typeof

__all__ = [
    "CUDADispatcher",
    "NumbaDebugInfoWarning",
    "NumbaError",
    "NumbaPerformanceWarning",
    "arrayobj",
    "cgutils",
    "compiler",
    "cuda",
    "dispatcher",
    "driver",
    "intrinsic",
    "nvvm",
    "typeof",
    "types",
]

_compile_and_load = CUDADispatcher.compile
_modules = CUDACodeLibrary.llvm_strs.fget
_FLAG = '!"Debug Info Version"'


def _current_device() -> Any:
    """A device function asks which GPU it is for, though the kernel that calls it decides."""
    if cuda.is_available():
        return cuda.get_current_device()
    return SimpleNamespace(compute_capability=divmod(LISTING_ARCH, 10))


def _compile(kernel: Any, sig: Any) -> Any:
    """`@cuda.jit(signature)` loads the kernel onto a GPU at once. With none, only note the signature."""
    if cuda.is_available():
        return _compile_and_load(kernel, sig)
    arguments, _ = normalize_signature(sig)
    noted = SimpleNamespace(
        signature=types.void(*arguments), objectmode=False, entry_point=None, launch=_refuse
    )
    return kernel.overloads.setdefault(arguments, noted)


def _refuse(*launch: Any) -> None:
    raise NoGPUError("Numba's own launch needs a GPU: use kb.launch")


def _linkable_modules(library: Any) -> list[str]:
    """With line numbers, Numba's code links with NVRTC's only if they agree on how to merge this flag.

    Helpers that were compiled for the emulator keep theirs, and a launch on a GPU uses them again.
    """
    return [text.replace(f"i32 2, {_FLAG}", f"i32 1, {_FLAG}") for text in _modules(library)]


CUDACodeLibrary.llvm_strs = property(_linkable_modules)
dispatcher.get_current_device = _current_device
CUDADispatcher.compile = _compile
