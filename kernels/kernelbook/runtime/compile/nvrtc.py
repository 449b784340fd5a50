"""CUDA C++ to PTX and cubin. NVRTC needs no driver, so this works on any machine.

CuPy's own compiler adds -ftz=true to every kernel, which flushes subnormals to zero: hence this module.
"""

import base64
import functools
import hashlib
import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from kernelbook.runtime import disk_cache, gpu

_SIGNATURE = '#line 1 "signature.cuh"\n' + Path(__file__).with_name("signature.cuh").read_text("utf-8")
_QUOTING = "#define __quoted(...) #__VA_ARGS__\n#define __expanded(...) __quoted(__VA_ARGS__)\n"
_STOP = "#include <kernelbook stops here>\n"


class CompileError(ValueError):
    """The source does not compile. The message holds the compiler's log."""


class Parameter(NamedTuple):
    """The kind and size of a pointer are those of what it points to."""

    passing: str  # v for a value, r for a pointer to const, w for any other pointer
    kind: str  # NumPy's letters f, i, u and b, B for bfloat16, and V for anything else
    size: int


@dataclass(frozen=True)
class Binary:
    symbol: str  # the kernel's name as the linker knows it
    ptx: str
    cubin: bytes
    parameters: tuple[Parameter, ...]


def compile_source(source: str, name: str, arch: int, options: tuple[str, ...] = ()) -> Binary:
    """Compile the kernel `name`, which may be a template instance such as `scale<float>`, for sm_`arch`."""
    flags, source = _flags(arch, options), f"{source}\n\n{_SIGNATURE}"
    _, payload = disk_cache.cached(
        ("nvrtc", toolkit(), source, name, flags), lambda: _run(source, name, flags)
    )
    entry = json.loads(payload)
    codes = map(int, re.findall(r"Lx(\d+)E", entry["signature"]))
    parameters = tuple(Parameter(chr(code & 255), chr(code >> 8 & 255), code >> 16) for code in codes)
    return Binary(entry["symbol"], entry["ptx"], base64.b64decode(entry["cubin"]), parameters)


def question(number: int, macros: str) -> str:
    """Lines at which the compiler says what `macros` expand to, and stops."""
    return f"#pragma message(__expanded(kernelbook question {number}: {macros}))\n{_STOP}"


def first_question(source: str, arch: int, options: tuple[str, ...]) -> tuple[int, str] | None:
    """The number of the first `question` that the compiler reaches, and its answer."""
    flags, source = _flags(arch, options), f"{_QUOTING}{source}\n\n{_STOP}"

    def log() -> bytes:
        try:
            return _run(source, "", flags)
        except CompileError as error:
            return str(error).encode()

    printed = disk_cache.cached(("question", toolkit(), source, flags), log)[1].decode()
    found = re.search(r'message: "kernelbook question (\d+): ?(.*)"$', printed, re.MULTILINE)
    return found and (int(found[1]), found[2].replace('\\"', '"'))


def version() -> tuple[int, int]:
    _, major, minor = _bindings().nvrtcVersion()
    return major, minor


@functools.cache
def include_folders() -> tuple[str, ...]:
    """Where NVIDIA's headers are. CUDA 12's wheels spread them over three folders."""
    _bindings()
    from cuda.pathfinder import find_nvidia_header_directory

    found = (find_nvidia_header_directory(part) for part in ("cudart", "cccl", "nvcc"))
    return tuple(dict.fromkeys(folder for folder in found if folder))


@functools.cache
def toolkit() -> str:
    """A stamp of the compiler and of NVIDIA's headers, which an upgrade may change without the version."""
    entries = (entry for folder in include_folders() for entry in sorted(Path(folder).glob("*")))
    stamps = [(str(entry), entry.lstat().st_mtime_ns) for entry in entries]
    return hashlib.sha256(repr((version(), stamps)).encode()).hexdigest()


def _flags(arch: int, options: tuple[str, ...]) -> list[str]:
    flags = [f"--gpu-architecture=sm_{arch}", "--std=c++17", *options]
    flags += [f"-I{folder}" for folder in include_folders()]
    if version() >= (12, 9):  # NVRTC's own cache can answer with code that was compiled without --ftz
        flags.append("--no-cache")
    return flags


def _bindings() -> Any:
    try:
        from cuda.bindings import nvrtc

        nvrtc.nvrtcVersion()  # the bindings can be there without the library
    except (ImportError, RuntimeError) as error:
        raise ImportError(f"Compiling CUDA C++ needs NVRTC, from a CUDA extra: {gpu.INSTALL_HINT}") from error
    return nvrtc


def _run(source: str, name: str, flags: list[str]) -> bytes:
    nvrtc = _bindings()
    _, program = nvrtc.nvrtcCreateProgram(source.encode(), b"kernel.cu", 0, [], [])

    described = f"&__kernelbook::__signature<__kernelbook::_Describe<decltype(&{name})>::_Codes>"
    names = {"symbol": name, "signature": described}

    def fetch(what: str) -> bytes:
        _, size = getattr(nvrtc, f"nvrtcGet{what}Size")(program)
        buffer = bytearray(size)
        getattr(nvrtc, f"nvrtcGet{what}")(program, buffer)
        return bytes(buffer)

    try:
        for expression in names.values():
            nvrtc.nvrtcAddNameExpression(program, expression.encode())
        (status,) = nvrtc.nvrtcCompileProgram(program, len(flags), [flag.encode() for flag in flags])
        if status != nvrtc.nvrtcResult.NVRTC_SUCCESS:
            log = fetch("ProgramLog").rstrip(b"\0").decode(errors="replace")
            raise CompileError(f"NVRTC cannot compile {name}:\n{log.strip()}")
        entry = {
            **{
                key: nvrtc.nvrtcGetLoweredName(program, each.encode())[1].decode()
                for key, each in names.items()
            },
            "ptx": fetch("PTX").rstrip(b"\0").decode(),
            "cubin": base64.b64encode(fetch("CUBIN")).decode(),
        }
        return json.dumps(entry).encode()
    finally:
        nvrtc.nvrtcDestroyProgram(program)
