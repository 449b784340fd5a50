"""Finding NVIDIA's compilers and headers, all of one version of CUDA.

Two versions can be installed side by side. Colab has CUDA 12's wheels beside CUDA 13's, and there torch loads
NVRTC 12, which cannot compile CUDA 13's headers.
"""

import contextlib
import ctypes
import functools
import hashlib
import importlib.util
import re
import shutil
from pathlib import Path
from typing import Any

from kernelbook.runtime.gpu import INSTALL_HINT


@functools.cache
def preload_nvrtc() -> None:
    """Load the NVRTC that cuda-bindings was built for, so that CuPy, Numba and this library all take it.

    Each of them uses an NVRTC that the process has already loaded, and the newer if there are two.
    """
    with contextlib.suppress(ImportError):
        from cuda.bindings import __version__

        major = __version__.partition(".")[0]
        for library in _in_wheels(f"*/lib/libnvrtc.so.{major}")[:1]:
            for each in (*library.parent.glob(f"libnvrtc-builtins.so.{major}.*"), library):
                ctypes.CDLL(str(each))


def nvrtc_bindings() -> Any:
    try:
        preload_nvrtc()
        from cuda.bindings import nvrtc

        nvrtc.nvrtcVersion()  # the bindings can be there without the library
    except (ImportError, OSError, RuntimeError) as error:
        raise ImportError(f"Compiling CUDA C++ needs NVRTC, from a CUDA extra: {INSTALL_HINT}") from error
    return nvrtc


def nvrtc_version() -> tuple[int, int]:
    _, major, minor = nvrtc_bindings().nvrtcVersion()
    return major, minor


def nvrtc_path() -> str:
    """The file of the NVRTC that is in use."""
    nvrtc_bindings()
    from cuda.pathfinder import load_nvidia_dynamic_lib

    return str(load_nvidia_dynamic_lib("nvrtc").abs_path)


@functools.cache
def include_folders() -> tuple[str, ...]:
    """Where the headers of the loaded NVRTC's version are. CUDA 12's wheels use three folders."""
    major, _ = nvrtc_version()
    from cuda.pathfinder import find_nvidia_header_directory

    found = [Path(each) for each in map(find_nvidia_header_directory, ("cudart", "cccl", "nvcc")) if each]
    if found and _cuda_major_of(found[0]) != major:
        parts = ("cuda_runtime", "cuda_cccl", "cuda_nvcc") if major == 12 else (f"cu{major}",)
        matching = [each for part in parts for each in _in_wheels(f"{part}/include")]
        if not matching or _cuda_major_of(matching[0]) != major:
            raise ImportError(
                f"NVRTC {major} was loaded from {nvrtc_path()}, but the headers in {found[0]} are of CUDA "
                f"{_cuda_major_of(found[0])}: {INSTALL_HINT}"
            )
        found = matching + [each / "cccl" for each in matching if (each / "cccl").is_dir()]
    # mma.h includes crt/mma.h. Without the wheel that holds it, an installed toolkit has it.
    if not any((folder / "crt").is_dir() for folder in found) and (nvcc := nvcc_path()):
        beside_nvcc = nvcc.resolve().parents[1] / "include"
        found += [beside_nvcc] if _cuda_major_of(beside_nvcc) == major else []
    return tuple(dict.fromkeys(map(str, found)))


def nvcc_path() -> Path | None:
    """The wheel's nvcc, or else a toolkit's. CUDA 12 has no wheel of it, and CUDA 13's may be a stray."""
    nvrtc_major, _ = nvrtc_version()
    from cuda.pathfinder import find_nvidia_binary_utility

    found = [
        *_in_wheels(f"cu{nvrtc_major}/bin/nvcc"),
        shutil.which("nvcc"),
        find_nvidia_binary_utility("nvcc"),
    ]
    return next((Path(each) for each in found if each), None)


@functools.cache
def stamp() -> str:
    """For the cache's keys: NVRTC's version, and the dates of the headers, which a patch release changes."""
    entries = (entry for folder in include_folders() for entry in sorted(Path(folder).glob("*")))
    dates = [(str(entry), entry.lstat().st_mtime_ns) for entry in entries]
    return hashlib.sha256(repr((nvrtc_version(), dates)).encode()).hexdigest()


def _in_wheels(pattern: str) -> list[Path]:
    """The matching paths under `nvidia/`, the folder that all of NVIDIA's wheels install into."""
    package = importlib.util.find_spec("nvidia")
    folders = (package and package.submodule_search_locations) or []
    return [path for folder in folders for path in sorted(Path(folder).glob(pattern))]


def _cuda_major_of(include_folder: Path) -> int | None:
    header = include_folder / "cuda_runtime_api.h"
    version = header.is_file() and re.search(rb"#define\s+CUDART_VERSION\s+(\d+)", header.read_bytes())
    return int(version[1]) // 1000 if version else None
