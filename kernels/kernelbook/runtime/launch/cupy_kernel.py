"""`kb.launch` for a `cupy.RawKernel`. On a GPU, what runs is what CuPy compiled.

The source is compiled here too, as CuPy would compile it, for its signature, its listings and the emulator.
"""

import ctypes
import functools
import re
from pathlib import Path
from typing import Any, NamedTuple

from kernelbook.runtime import gpu
from kernelbook.runtime.compile.compiler import Toolchain
from kernelbook.runtime.launch.arguments import Dim
from kernelbook.runtime.launch.kernel import Kernel
from kernelbook.runtime.launch.loading import cupy_stream

_CUCOMPLEX_INCLUDE = re.compile(r"^([ \t]*#[ \t]*include[ \t]*<)\s*cuComplex\.h\s*>", re.MULTILINE)
#: What CuPy puts before a source that has `translate_cucomplex`.
_CUCOMPLEX_HEADERS = ("complex.cuh", "carray.cuh", "atomics.cuh", "math_constants.h", "cuComplex_bridge.h")
#: A `__device__` or `__constant__` variable in PTX. Strings and the signature's marker are not the user's.
_MODULE_VARIABLE = re.compile(
    r"^(?:\.\w+ )?\.(?:global|const) (?!.*(?:\$str|__kernelbook|_INTERNAL_))", re.MULTILINE
)


class CuPyKernel(Kernel):
    """A `RawKernel` with the methods of `Kernel`."""

    def __init__(self, raw: Any) -> None:
        if not raw.code:
            raise ValueError(f"{raw.name} was loaded without its source, so it cannot be checked: call it")
        settings = raw.__getstate__()
        source, self._toolchain = _source(settings), _toolchain(settings)
        # CuPy finds a kernel by its symbol, and the compiler by its name in C++.
        for name in (*(settings["name_expressions"] or ()), _demangled(raw.name)):
            super().__init__(source, name, [*raw.options, "--ftz=true"])
            if self.symbol == raw.name:
                break
        else:
            raise ValueError(
                f'CuPy would not find {raw.name}, as C++ changes its name: declare it extern "C". A template '
                'needs a RawModule with name_expressions, or an extern "C" kernel that calls it'
            )
        self._raw = self._keyed_by_headers(raw)

    def _keyed_by_headers(self, raw: Any) -> Any:
        """CuPy's caches ignore the user's headers, and would serve old code after one is edited.

        So a copy runs, whose options differ when a header does. A kernel with variables in its module is not
        copied, since its owner may have set them.
        """
        if len(self._snapshot.texts) == 1 or _MODULE_VARIABLE.search(self.ptx_with_lines()):
            return raw
        settings = raw.__getstate__()
        options = (*raw.options, f"-DKERNELBOOK_HEADERS_{self._snapshot.digest[:16]}")
        copy = type(raw)(raw.code, raw.name)
        copy.__setstate__(settings | {"options": options})
        return copy

    def _can_cache_launches(self) -> bool:
        """A cooperative launch is another call of the driver's, which only CuPy makes."""
        return not self._raw.__getstate__()["enable_cooperative_groups"] and super()._can_cache_launches()

    def load(self, device: int) -> Any:
        return _LoadedRawKernel(self._raw, device)


class _LoadedRawKernel(NamedTuple):
    """What `LoadedKernel` is to a `Kernel`. CuPy does the loading."""

    raw: Any
    device: int

    @property
    def handle(self) -> int:
        with gpu.on_device(self.device):
            return self.raw.kernel.ptr

    @property
    def launch_packed(self) -> Any:
        import cupy

        return cupy.cuda.driver.launchKernel

    def launch(self, grid: Dim, block: Dim, values: tuple[Any, ...], stream: int, shared_mem: int) -> None:
        with gpu.on_device(self.device), cupy_stream(stream):
            if shared_mem and shared_mem > self.raw.max_dynamic_shared_size_bytes:
                self.raw.max_dynamic_shared_size_bytes = shared_mem
            self.raw(grid, block, values, shared_mem=shared_mem)


def _source(settings: dict[str, Any]) -> str:
    """The text that CuPy gives its compiler."""
    source, headers = settings["code"], ["cuda_workaround.h"] * _uses_jitify(settings)
    if settings["translate_cucomplex"]:
        source = _CUCOMPLEX_INCLUDE.sub(r"\1cupy/cuComplex_bridge.h>", source)
        headers += _CUCOMPLEX_HEADERS
    return "".join(f"#include <cupy/{header}>\n" for header in headers) + "#line 1\n" * bool(headers) + source


def _toolchain(settings: dict[str, Any]) -> Toolchain:
    """What CuPy would refuse must not pass on a CPU, so NVRTC gets no help that CuPy does not give it.

    Jitify has stand-ins for much of the C and C++ libraries. Where ours fall short, nvcc has the originals.
    """
    import cupy

    bundled = Path(cupy.__file__).parent / "_core" / "include"
    folders = [*(bundled / "cupy" / "_cccl" / part for part in ("cub", "thrust", "libcudacxx")), bundled]
    by_nvcc, jitify = settings["backend"] == "nvcc", _uses_jitify(settings)
    return Toolchain(
        use_nvrtc=not by_nvcc,
        use_nvcc=by_nvcc or jitify,
        c_headers=jitify,
        nvrtc_flags=("--device-as-default-execution-space", *["-DCUPY_USE_JITIFY"] * jitify),
        include_folders=tuple(map(str, folders)),
        version=cupy.__version__,
    )


def _uses_jitify(settings: dict[str, Any]) -> bool:
    return bool(settings["jitify"]) or "-DCUPY_USE_JITIFY" in settings["options"]


def _demangled(symbol: str) -> str:
    """`twice<float>(float*)` for `_Z5twiceIfEvPT_`. The name of an extern "C" kernel is its symbol."""
    if not symbol.startswith("_Z"):
        return symbol
    demangle = ctypes.CDLL("libstdc++.so.6")["__cxa_demangle"]
    demangle.restype = ctypes.c_char_p  # a few bytes that are never freed, once for each kernel
    name = (demangle(symbol.encode(), None, None, None) or symbol.encode()).decode()
    return name.removeprefix("void ").replace("(anonymous namespace)::", "")


@functools.lru_cache(maxsize=1024)
def wrapped(raw: Any) -> CuPyKernel:
    return CuPyKernel(raw)
