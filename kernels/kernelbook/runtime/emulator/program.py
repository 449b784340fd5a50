"""Building a kernel and the scheduler into a program, with g++."""

import contextlib
import functools
import hashlib
import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

from kernelbook.runtime import disk_cache
from kernelbook.runtime.compile import nvrtc
from kernelbook.runtime.emulator import flushing, rewriting
from kernelbook.runtime.emulator.options import parse
from kernelbook.runtime.text import printable

_HERE = Path(__file__).parent
_PRELUDE = '#include "cuda_on_cpu.h"\n#define KERNELBOOK_EMULATOR 1\n'
_COMMON_FLAGS = ("-w", "-fPIE", "-fno-strict-aliasing", "-fno-exceptions", "-fno-threadsafe-statics")
# Unoptimised, so that each access keeps the width that the source gave it. These sanitisers only insert
# calls: the scheduler answers them, and no runtime library is linked.
_KERNEL_FLAGS = (
    *_COMMON_FLAGS,
    "-O0",
    "-gdwarf-4",  # addr2line misreads the file names of version 5
    "-g1",
    "-ffunction-sections",
    "-fdata-sections",
    "-ffp-contract=off",
    "-fsigned-char",
    "-fno-builtin-copysignf",
    "-fsanitize=kernel-address,alignment,bounds",
    "--param=asan-instrumentation-with-call-threshold=0",
    "--param=asan-stack=0",
    "--param=asan-globals=0",
)
_SCHEDULER_FLAGS = (*_COMMON_FLAGS, "-std=c++17", "-O2", "-fno-optimize-sibling-calls", "-U_FORTIFY_SOURCE")
_MISSING = re.compile(
    r"'(\w+)' (?:was not declared|has not been declared|is not a namespace-name)"
    r"|no arguments to '(\w+)'|undefined reference to `(.+)'"
)
# A cached program may have been built by another installation, so these are not known by their full paths.
_HEADERS = re.compile(r"_on_cpu\.h$|/include/")
_SITE = re.compile(r"\{at ([0-9a-f ]+)\}")


@contextlib.contextmanager
def executable(source: str, name: str, options: tuple[str, ...]) -> Iterator[Path]:
    """The program that runs this kernel."""
    key = "emulator", _toolchain(), nvrtc.toolkit(), source, name, options
    path, content = disk_cache.cached(key, lambda: _build(source, name, options))
    if path and os.access(path, os.X_OK):
        yield path
        return
    with tempfile.TemporaryDirectory() as scratch:  # the cache's folder is read-only, or forbids programs
        disk_cache.write_atomically(Path(scratch, "kernel"), content, mode=0o700)
        yield Path(scratch, "kernel")


def with_lines(message: str, program: Path) -> str:
    """The scheduler's message, with each list of addresses turned into a line of the kernel."""

    def line(site: re.Match[str]) -> str:
        command = ["addr2line", "--inlines", "-e", str(program), *site[1].split()]
        places = re.findall(r"(?m)^(.+):([1-9]\d*)", subprocess.check_output(command, text=True))
        own = (each for each in places if not _HEADERS.search(each[0]))
        return next((f" at {Path(path).name}:{number}" for path, number in own), "")

    return _SITE.sub(line, message)


@functools.lru_cache(maxsize=16)  # for when the cache cannot be written
def _build(source: str, name: str, given: tuple[str, ...]) -> bytes:
    options = parse(given)
    # <assert.h> is read again because an option may have defined NDEBUG.
    text = f'{options.directives}#include <assert.h>\n#line 1 "kernel.cu"\n{source}\n\n__EMULATE({name})\n'
    text = _PRELUDE + rewriting.for_preprocessor(text, options.predefined)
    flags = [*_KERNEL_FLAGS, f"-std={options.dialect}", *(flushing.flags() if options.flushes else ())]
    folders = [f"-I{folder}" for folder in (_HERE, *nvrtc.include_folders())]
    link = "-Wl,--gc-sections,--wrap=memcpy,--wrap=memset" + (",--wrap=tanhf" if options.fast_math else "")
    statements: list[str] = []
    try:
        text, statements = rewriting.for_compiler(_gxx([*flags, *folders, "-E", "-xc++", "-"], text).decode())
        assembly = _gxx([*flags, "-S", "-xc++-cpp-output", "-"], text).decode()
        if options.flushes:  # a card's fp16 and bf16 instructions never do
            assembly = flushing.flushed(assembly, [str(_HERE / "halves_on_cpu.h"), *nvrtc.include_folders()])
        with tempfile.NamedTemporaryFile(suffix=".o") as scheduler:
            scheduler.write(disk_cache.cached(("scheduler", _toolchain()), _build_scheduler)[1])
            scheduler.flush()
            return _gxx(["-pie", link, scheduler.name, "-xassembler", "-"], assembly)
    except subprocess.CalledProcessError as error:
        raise nvrtc.CompileError(printable(_explain(name, error.stderr.decode(), statements))) from None


def _explain(name: str, log: str, statements: list[str]) -> str:
    def spell(symbol: str) -> str:
        if ptx := re.search(r"inline_ptx<(\d+)>", symbol):
            return f"inline PTX ({statements[int(ptx[1])]})"
        return "tanh.approx.f32 (tanhf under --use_fast_math)" if symbol == "__wrap_tanhf" else symbol

    if missing := dict.fromkeys(spell("".join(groups)) for groups in _MISSING.findall(log)):
        return f"the emulator lacks {', '.join(list(missing)[:5])}, so {name} runs only on a GPU"
    errors = "\n".join([line for line in log.splitlines() if "error" in line.lower()][:5])
    return f"g++ cannot compile {name} for the emulator, so it runs only on a GPU:\n{errors or log[:4000]}"


@functools.cache
def _build_scheduler() -> bytes:
    return _gxx([*_SCHEDULER_FLAGS, "-c", str(_HERE / "scheduler.cpp")])


@functools.cache
def _toolchain() -> str:
    if shutil.which("g++") is None:
        raise FileNotFoundError("Running CUDA C++ on host arrays needs g++: install it, or pass GPU arrays")
    compiler = subprocess.run(["g++", "-v"], capture_output=True, text=True, check=True).stderr
    files = (path for path in sorted(_HERE.iterdir()) if path.suffix in (".h", ".cpp", ".py"))
    return hashlib.sha256(compiler.encode() + b"".join(map(Path.read_bytes, files))).hexdigest()


def _gxx(flags: list[str], text: str = "") -> bytes:
    with tempfile.TemporaryDirectory() as scratch:  # and no header of the working directory is found there
        subprocess.run(
            ["g++", *flags, "-o", "product"],
            input=text.encode(),
            capture_output=True,
            check=True,
            cwd=scratch,
            env=os.environ | {"LC_ALL": "C"},
        )
        return Path(scratch, "product").read_bytes()
