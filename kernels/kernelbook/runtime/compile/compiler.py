"""Compiling one kernel: choosing between NVRTC and nvcc, using the disk cache, and explaining a wrong name.

NVRTC always has the first try, since it is several times as quick and needs no g++.
"""

import json
import os
import re
from collections.abc import Callable
from typing import NamedTuple

from kernelbook.runtime import disk_cache
from kernelbook.runtime.compile import declarations, nvcc, nvrtc, toolkit
from kernelbook.runtime.compile.binary import SIGNATURE_HEADER, Binary, CompileError
from kernelbook.runtime.compile.headers import Snapshot

#: What NVRTC says of a string that nvcc may take: it has host code, or uses the C or C++ library.
_NEEDS_NVCC = re.compile(
    r'not allowed in JIT mode|cannot open source file|"std" has no member|NVRTC\b.*support'
)
_ERROR_PLACE = re.compile(r"^(.*?)\(\d+\): (?:catastrophic |fatal )?error", re.MULTILINE)
_HEADER_PATH_VARIABLES = (
    "CPATH",
    "CPLUS_INCLUDE_PATH",
    "NVCC_PREPEND_FLAGS",
    "NVCC_APPEND_FLAGS",
    "NVCC_CCBIN",
)
_OTHER_SPELLINGS = {
    "--gpu-architecture": ("-arch", "-gencode", "--generate-code"),
    "--std": ("-std",),
    "--generate-line-info": ("-lineinfo",),
}
_FAILURE = b"!"  # begins a cache entry that holds an error's text


class Toolchain(NamedTuple):
    """How to compile. The defaults are `kb.Kernel`'s, and a `cupy.RawKernel` is compiled as CuPy would."""

    use_nvrtc: bool = True
    use_nvcc: bool = True  # if NVRTC is not used, or cannot compile the source
    c_headers: bool = True  # whether NVRTC gets stand-ins for <stdint.h> and the like
    nvrtc_flags: tuple[str, ...] = ()
    include_folders: tuple[
        str, ...
    ] = ()  # of an installed package: searched after the user's, and not copied
    version: str = ""  # of that package, for the cache's keys


def compile_kernel(
    snapshot: Snapshot, name: str, arch: int, toolchain: Toolchain, line_info: bool = False
) -> Binary:
    """Compile the kernel `name`, which may be a template instance such as `scale<float>`, for sm_`arch`."""
    flags = [f"--gpu-architecture=sm_{arch}", "--std=c++17", *["--generate-line-info"] * line_info]
    flags = [flag for flag in flags if not _is_overridden(flag, snapshot.options)]
    flags += [f"-I{folder}" for folder in toolchain.include_folders]
    try:
        return _compile(snapshot, name, flags, toolchain)
    except CompileError as error:
        if not _only_the_name_is_wrong(error):
            raise
        full_name = _full_name(snapshot, name, error)
    return compile_kernel(snapshot, full_name, arch, toolchain, line_info)


def _is_overridden(flag: str, options: tuple[str, ...]) -> bool:
    """Whether the user's options decide the same thing. nvcc and NVRTC 12 refuse to be told twice."""
    name = flag.partition("=")[0]
    return any(option.strip().startswith((name, *_OTHER_SPELLINGS[name])) for option in options)


def _compile(snapshot: Snapshot, name: str, flags: list[str], toolchain: Toolchain) -> Binary:
    refusal = f"{name} is to be compiled by nvcc"
    if toolchain.use_nvrtc:
        try:
            return _with_nvrtc(snapshot, name, flags, toolchain)
        except CompileError as error:
            # Host code fails in too many ways to list, so for a file any error will do.
            may_help = snapshot.is_file or _NEEDS_NVCC.search(str(error))
            is_final = _only_the_name_is_wrong(error) or "includes itself" in str(error)
            if is_final or not (toolchain.use_nvcc and may_help):
                raise
            refusal = f"{error}\nHost code and the C and C++ libraries need nvcc"
    if obstacle := nvcc.obstacle():
        raise CompileError(f"{refusal}, which cannot run here: {obstacle}")
    return _with_nvcc(snapshot, name, flags, toolchain)


def _with_nvrtc(snapshot: Snapshot, name: str, flags: list[str], toolchain: Toolchain) -> Binary:
    def build() -> bytes:
        try:
            all_flags = [*flags, *toolchain.nvrtc_flags]
            return nvrtc.compile_kernel(snapshot, name, all_flags, toolchain.c_headers).to_bytes()
        except CompileError as error:
            if not _ERROR_PLACE.search(str(error)):  # it may be the machine's fault, and pass
                raise
            return _FAILURE + str(error).encode()  # kept, so that a file for nvcc is not tried every time

    entry = _cached(snapshot, ("nvrtc", toolkit.stamp(), nvrtc.C_HEADERS, name, flags, toolchain), build)
    if entry.startswith(_FAILURE):
        raise CompileError(entry.removeprefix(_FAILURE).decode())
    return Binary.from_bytes(entry)


def _with_nvcc(snapshot: Snapshot, name: str, flags: list[str], toolchain: Toolchain) -> Binary:
    """An entry's first line dates nvcc and the system's headers that it read, and it holds while they do."""
    program = str(toolkit.nvcc_path())

    def build() -> bytes:
        compiled, headers = nvcc.compile_kernel(snapshot, name, flags)
        dates = {path: _modified(path) for path in (program, *headers)}
        return json.dumps(dates).encode() + b"\n" + compiled.to_bytes()

    def is_current(entry: bytes) -> bool:
        return all(_modified(path) == date for path, date in json.loads(entry.partition(b"\n")[0]).items())

    key = "nvcc", program, [os.environ.get(each) for each in _HEADER_PATH_VARIABLES], name, flags, toolchain
    return Binary.from_bytes(_cached(snapshot, key, build, is_current).partition(b"\n")[2])


def _cached(
    snapshot: Snapshot,
    key: tuple[object, ...],
    build: Callable[[], bytes],
    is_current: Callable[[bytes], bool] | None = None,
) -> bytes:
    if snapshot.includes_by_macro:  # it may read a header that the snapshot lacks, which no key can cover
        return build()
    return disk_cache.cached((*key, SIGNATURE_HEADER, snapshot.digest), build, is_current)[1]


def _modified(path: str) -> int | None:
    return os.stat(path).st_mtime_ns if os.path.exists(path) else None  # noqa: PTH110, PTH116


def _only_the_name_is_wrong(error: CompileError) -> bool:
    return set(_ERROR_PLACE.findall(str(error))) == {nvcc.NAME_LOOKUP}


def _full_name(snapshot: Snapshot, name: str, error: CompileError) -> str:
    """The name with the namespace that it lacked. For any other trouble, an error says what it is."""
    declared = declarations.kernels_in(snapshot.texts.values())
    meant, bare = declarations.matching(declared, name), declarations.bare_name(name)
    if not meant and re.search("function template|overloaded function", str(error)):
        raise error  # it exists, so a macro declares it
    if not meant:
        found = ", ".join(dict.fromkeys(each.name for each in declared)) or "no __global__ function"
        raise CompileError(f"no kernel named {bare}; found {found}") from None
    full_names = list(dict.fromkeys(each.name for each in meant))
    if bare not in full_names:
        if len(full_names) > 1:
            raise CompileError(f"several kernels are named {bare}: use {' or '.join(full_names)}") from None
        return full_names[0].removesuffix(bare) + name.strip().removeprefix("::")
    meant = [each for each in meant if each.name == bare]
    if name.strip() == bare and all(each.is_template for each in meant):
        raise CompileError(f"{bare} is a template: name an instance, such as {bare}<float>") from None
    overloads = list(dict.fromkeys(each.with_types.replace(bare, name, 1) for each in meant))
    if len(overloads) > 1 and not name.endswith(")"):
        raise CompileError(f"{name} is overloaded: name one of {', '.join(overloads)}") from None
    raise error
