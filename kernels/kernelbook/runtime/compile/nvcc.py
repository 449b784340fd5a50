"""Compiling with nvcc, which takes whole programs: host code, `main` and the C and C++ libraries' headers.

Only the device code is kept. nvcc preprocesses with g++, so it needs one, though no host code is generated.
"""

import re
import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path

from kernelbook.runtime.compile import binary, toolkit
from kernelbook.runtime.compile.binary import Binary, CompileError
from kernelbook.runtime.compile.headers import Snapshot
from kernelbook.runtime.gpu import INSTALL_HINT

#: What an error in the kernel's name gives as its file. NVRTC uses this name, so nvcc is made to as well.
NAME_LOOKUP = "__nv_name_map"

# Storing an address instantiates a template and keeps a static kernel, and the PTX then shows the symbol.
_ADDRESSES = f"""
#line 1 "{NAME_LOOKUP}"
__device__ void* __kernelbook_kernel = (void*){{kernel}};
__device__ void* __kernelbook_signature = (void*){{signature}};
"""
_STORED_ADDRESS = re.compile(
    r"^.*\b__kernelbook_(kernel|signature) = (?:generic\()?([\w$]+)\)?;\n", re.MULTILINE
)
#: What a Makefile says of the output, which is for this module to decide.
_PHASES = {"-c", "--compile", "-ptx", "--ptx", "-cubin", "--cubin"}


def obstacle() -> str | None:
    """Why nvcc cannot be used here, if it cannot."""
    if toolkit.nvcc_path() is None:
        return f"it is in the cuda13 extra, and for CUDA 12 must be on the PATH. {INSTALL_HINT}"
    return None if shutil.which("g++") else "it needs g++, which is not installed"


def compile_kernel(snapshot: Snapshot, name: str, flags: Sequence[str]) -> tuple[Binary, list[str]]:
    """The kernel `name`, and the headers outside the snapshot that nvcc reports having read."""
    with snapshot.copied() as copy:
        addresses = _ADDRESSES.format(
            kernel=binary.kernel_address(name), signature=binary.signature_address(name)
        )
        (copy.scratch / "program.cu").write_text(copy.includes + binary.SIGNATURE_HEADER + addresses, "utf-8")
        given = [word for option in copy.options for word in _words(option) if word not in _PHASES]
        options = [*given, *flags]

        def run(*arguments: str) -> None:
            command = [str(toolkit.nvcc_path()), *options, *arguments]
            done = subprocess.run(command, cwd=copy.scratch, capture_output=True, text=True, errors="replace")
            if done.returncode:
                log = _as_nvrtc_words_it((done.stdout + done.stderr).replace(str(copy.root), ""))
                raise CompileError(f"nvcc cannot compile {name}:\n{log.strip()}")

        # Left to go on after an error, g++ never finishes a header that includes itself twice.
        run(
            "--ptx", "-Xcompiler=-Wfatal-errors", "-MD", "-MF", "program.d", "-o", "program.ptx", "program.cu"
        )
        ptx = (copy.scratch / "program.ptx").read_text("utf-8", errors="replace")
        symbols = dict(_STORED_ADDRESS.findall(ptx))
        if f".entry {symbols.get('kernel')}(" not in ptx:  # it is a __device__ function or a variable
            raise CompileError(f"{NAME_LOOKUP}(1): error: {name} is not a __global__ function")
        ptx = _STORED_ADDRESS.sub("", ptx).replace(f'"{copy.scratch}/', '"')
        (copy.scratch / "program.ptx").write_text(ptx, "utf-8")
        # A file may hold dozens of kernels, and only this one needs machine code.
        run("--cubin", f"--ptxas-options=--entry={symbols['kernel']}", "-o", "program.cubin", "program.ptx")
        cubin = (copy.scratch / "program.cubin").read_bytes()
        compiled = Binary(symbols["kernel"], ptx, cubin, binary.decode_parameters(symbols["signature"]))
        return compiled, _headers_outside(
            copy.scratch, (copy.scratch / "program.d").read_text(errors="replace")
        )


def _as_nvrtc_words_it(log: str) -> str:
    """The preprocessor's errors are g++'s, which has another form for them, and lists every includer."""
    log = re.sub(r"(?m)^(?:In file included| +) from .*\n| due to -Wfatal-errors", "", log)
    log = re.sub(r"(?m)^(\S+?):(\d+)(?::\d+)?: (?=(?:fatal )?error)", r"\1(\2): ", log)
    return re.sub(r"(\S+): No such file or directory", r'cannot open source file "\1"', log)


def _words(option: str) -> list[str]:
    """NVRTC takes `-std c++20` as one option, and nvcc as two."""
    return option.split(maxsplit=1) if re.match(r"\s*-[\w-]+\s", option) and option[:2] != "-D" else [option]


def _headers_outside(root: Path, make_rule: str) -> list[str]:
    paths = (line.removesuffix("\\").strip().replace("\\ ", " ") for line in make_rule.splitlines()[1:])
    return [path for path in paths if path.startswith("/") and not path.startswith(str(root))]
