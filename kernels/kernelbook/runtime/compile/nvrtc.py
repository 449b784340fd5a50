"""Compiling with NVRTC, which is quick and needs neither a driver nor g++, but takes only device code.

CuPy's own use of NVRTC adds -ftz=true to every kernel, which flushes subnormals to zero: hence this module.
"""

import contextlib
import os
import pickle
import re
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from kernelbook.runtime.compile import binary, toolkit
from kernelbook.runtime.compile.binary import Binary, CompileError
from kernelbook.runtime.compile.headers import Snapshot

#: NVRTC has no C library. These stand in for the headers that device code uses, by their names in C.
C_HEADERS = {
    path.name: path.read_text("utf-8") for path in sorted(Path(__file__).parent.glob("c_headers/*.h"))
}
C_HEADERS |= dict.fromkeys(("assert.h", "stdio.h"), "")  # assert and printf are built in

#: Once NVRTC has compiled with one of these, it optimises less for the rest of the process, whatever the
#: options.
_UNOPTIMISED = ("-G", "--device-debug", "-Ofc", "--Ofast-compile")
#: An NVRTC in that state makes this kernel read its parameter through a generic address, with `cvta.param`.
_CANARY = b"""
    struct Arrays { float* each[4]; };
    __global__ void k(const __grid_constant__ Arrays arrays) { *arrays.each[threadIdx.x & 3] = 0; }"""


def compile_kernel(snapshot: Snapshot, name: str, flags: Sequence[str], c_headers: bool) -> Binary:
    """Compile the kernel `name`. The folders of `-I` in `flags` are searched after the user's.

    With `c_headers`, the source may include the stand-ins, or use `INFINITY` and the like with no include, as
    under nvcc. They are only added then, since a source is free to define such a name itself.
    """
    try:
        return _compile(snapshot, name, flags, c_headers, implied=[])
    except CompileError as error:
        undefined = set(re.findall(r'identifier "(\w+)" is undefined', str(error)))
        implied = [header for header, text in C_HEADERS.items() if undefined & _names_defined_by(text)]
        if not (c_headers and implied):
            raise
    return _compile(snapshot, name, flags, c_headers, implied)


def _names_defined_by(header: str) -> set[str]:
    return set(re.findall(r"(?:#define |using ::)(\w+)", header))


def _compile(
    snapshot: Snapshot, name: str, flags: Sequence[str], c_headers: bool, implied: list[str]
) -> Binary:
    with snapshot.copied() as copy:
        stand_ins = copy.scratch / "c-library"
        stand_ins.mkdir()
        for header, text in C_HEADERS.items():
            for spelling in (header, f"c{header.removesuffix('.h')}"):
                named = spelling in snapshot.system_headers or snapshot.includes_by_macro
                if c_headers and (named or spelling in implied):
                    (stand_ins / spelling).write_text(f'#line 1 "{spelling}"\n{text}')
        includes = "".join(f'#include "{stand_ins / header}"\n' for header in implied) + copy.includes
        folders = [flag for flag in flags if flag.startswith("-I")]
        folders += [f"-I{folder}" for folder in (*toolkit.include_folders(), stand_ins)]
        options = [*(flag for flag in flags if flag not in folders), *copy.options, *folders]
        is_unoptimised = any(option.strip().startswith(_UNOPTIMISED) for option in options)
        run = _run if not is_unoptimised and optimises_fully() else _run_in_new_process
        return run(includes + binary.SIGNATURE_HEADER, name, options + _no_cache(), copy.root)


def _no_cache() -> list[str]:
    """The option that turns off NVRTC's own cache, which can answer with code compiled without --ftz."""
    return ["--no-cache"] * (toolkit.nvrtc_version() >= (12, 9))


def optimises_fully() -> bool:
    """False if another library, such as CuPy, has compiled with -G in this process.

    A kernel that was compiled after that would be slow, and the disk cache would keep it so.
    """
    nvrtc = toolkit.nvrtc_bindings()
    options = [each.encode() for each in ("--gpu-architecture=compute_75", "--minimal", *_no_cache())]
    _, program = nvrtc.nvrtcCreateProgram(_CANARY, b"canary.cu", 0, [], [])
    try:
        nvrtc.nvrtcCompileProgram(program, len(options), options)
        return b"cvta.param" not in _fetch(program, "PTX")
    finally:
        nvrtc.nvrtcDestroyProgram(program)


def _run_in_new_process(*arguments: object) -> Binary:
    """What `_run` does, with an NVRTC that has compiled nothing yet."""
    done = subprocess.run(
        [sys.executable, "-P", "-c", f"import {__name__} as nvrtc; nvrtc._serve()"],
        input=pickle.dumps(arguments),
        capture_output=True,
        env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
        check=False,
    )
    if done.returncode:
        raise CompileError(done.stderr.decode(errors="replace").strip())
    return Binary.from_bytes(done.stdout)


def _serve() -> None:
    """The child of `_run_in_new_process`: it reads `_run`'s arguments from stdin, and writes the binary."""
    try:
        sys.stdout.buffer.write(_run(*pickle.load(sys.stdin.buffer)).to_bytes())
    except CompileError as error:
        sys.exit(str(error))


def _fetch(program: object, what: str) -> bytes:
    nvrtc = toolkit.nvrtc_bindings()
    _, size = getattr(nvrtc, f"nvrtcGet{what}Size")(program)
    buffer = bytearray(size)
    getattr(nvrtc, f"nvrtcGet{what}")(program, buffer)
    return bytes(buffer)


def _run(source: str, name: str, options: list[str], root: Path) -> Binary:
    nvrtc = toolkit.nvrtc_bindings()
    _, program = nvrtc.nvrtcCreateProgram(source.encode(), b"__kernelbook.cu", 0, [], [])
    addresses = binary.kernel_address(name).encode(), binary.signature_address(name).encode()
    try:
        for address in addresses:
            nvrtc.nvrtcAddNameExpression(program, address)
        (status,) = nvrtc.nvrtcCompileProgram(program, len(options), [each.encode() for each in options])
        if status != nvrtc.nvrtcResult.NVRTC_SUCCESS:
            log = _fetch(program, "ProgramLog").rstrip(b"\0").decode(errors="replace").replace(str(root), "")
            raise CompileError(f"NVRTC cannot compile {name}:\n{log.strip()}")
        symbol, signature = (nvrtc.nvrtcGetLoweredName(program, each)[1].decode() for each in addresses)
        ptx = _fetch(program, "PTX").rstrip(b"\0").decode(errors="replace")
        with contextlib.suppress(FileNotFoundError):  # NVRTC puts the working directory before a file's name
            ptx = re.sub(rf'(\.file\s+\d+ "){re.escape(str(Path.cwd()).rstrip("/"))}/+', r"\1", ptx)
        return Binary(symbol, ptx, _fetch(program, "CUBIN"), binary.decode_parameters(signature))
    finally:
        nvrtc.nvrtcDestroyProgram(program)
