"""The interpreter as a shared library: built by g++ once, kept in the disk cache, called through ctypes."""

import ctypes
import functools
import hashlib
import os
import shutil
import subprocess
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from ctypes import POINTER, c_bool, c_char_p, c_uint64, c_void_p
from pathlib import Path

from kernelbook.runtime import disk_cache

_SOURCES = Path(__file__).with_name("interpreter")
# Results must not depend on the host, so g++ may not fuse or reorder floating-point arithmetic.
_FLAGS = ("-std=c++17", "-march=native", "-ffp-contract=off", "-fno-math-errno", "-fno-trapping-math")
_LIBRARY_FLAGS = ("-w", "-fPIC", "-fvisibility=hidden", "-fno-strict-aliasing", "-pipe")
# Files that are compiled as one read the standard headers once, and can inline each other's functions.
_UNITS = {
    ("memory", "races", "scheduler", "control", "collectives"): ("-O2", "-ftree-vectorize"),
    ("fast_arithmetic", "arithmetic"): ("-O2", "-ftree-vectorize"),
    ("barriers", "matrices", "system_calls", "program"): ("-O1",),
}
_building = threading.RLock()  # a debugger can skip a release, which must not hang the thread


class Request(ctypes.Structure):
    """A launch, as `interpreter/machine.h` declares it."""

    _fields_ = (
        ("grid", c_uint64 * 3),
        ("block", c_uint64 * 3),
        ("shared_bytes", c_uint64),
        ("tracing", c_uint64),
        ("step_limit", c_uint64),
        ("returns_early", c_uint64),
        ("arguments", c_char_p),
        ("array_count", c_uint64),
        ("arrays", c_char_p),  # four words each: its lowest address, its end, its first element, writable
    )


class Outcome(ctypes.Structure):
    """How a launch ended, as `interpreter/scheduler.cpp` declares it."""

    _fields_ = (
        ("stop_kind", c_char_p),
        ("stop_message", c_char_p),
        ("printed", c_void_p),
        ("printed_bytes", c_uint64),
        ("steps", c_uint64),
        ("trace", c_void_p),
        ("trace_words", c_uint64),
    )


def interpreter() -> ctypes.CDLL:
    with _building:
        return _load()


@functools.cache
def _load() -> ctypes.CDLL:
    if shutil.which("g++") is None:
        raise FileNotFoundError("Running a kernel on host arrays needs g++: install it, or pass GPU arrays")
    # Its macros name the compiler's version and this CPU's instruction sets.
    target = _gxx(*_FLAGS, "-dM", "-E", "-xc++", "-")
    sources = b"".join(path.read_bytes() for path in (*sorted(_SOURCES.iterdir()), Path(__file__)))
    path, content = disk_cache.cached(("interpreter", hashlib.sha256(target + sources).hexdigest()), _build)
    if path and os.access(path, os.X_OK):
        library = ctypes.CDLL(str(path))
    else:  # the cache's folder is read-only, or forbids programs
        with tempfile.NamedTemporaryFile(suffix=".so") as copy:
            Path(copy.name).write_bytes(content)
            library = ctypes.CDLL(copy.name)
    library.read_program.restype, library.read_program.argtypes = c_void_p, [c_char_p]
    library.free_program.restype, library.free_program.argtypes = None, [c_void_p]
    library.start_launch.restype, library.start_launch.argtypes = c_void_p, [c_void_p, POINTER(Request)]
    library.advance_launch.restype, library.advance_launch.argtypes = c_bool, [c_void_p, POINTER(Outcome)]
    library.end_launch.restype, library.end_launch.argtypes = None, [c_void_p]
    return library


def _build() -> bytes:
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor() as pool:

        def compile_unit(names: tuple[str, ...]) -> str:
            target = str(Path(scratch, f"{names[0]}.o"))
            includes = [flag for name in names for flag in ("-include", str(_SOURCES / f"{name}.cpp"))]
            _gxx(*_FLAGS, *_LIBRARY_FLAGS, *_UNITS[names], *includes, "-c", "-xc++", "-", "-o", target)
            return target

        library = Path(scratch, "interpreter.so")
        _gxx("-shared", *pool.map(compile_unit, _UNITS), "-o", str(library))
        return library.read_bytes()


def _gxx(*arguments: str) -> bytes:
    done = subprocess.run(["g++", *arguments], input=b"", capture_output=True)
    if done.returncode:
        raise RuntimeError(f"g++ cannot build the emulator:\n{done.stderr.decode(errors='replace')[:4000]}")
    return done.stdout
