"""Building the interpreter, and how a launch ends when the fault is not the kernel's."""

import subprocess
import sys

import numpy as np
import pytest

import kernelbook as kb
from kernelbook.runtime import disk_cache, emulator
from kernelbook.runtime.arrays.views import view
from kernelbook.runtime.emulator import library

COUNT = kb.Kernel("__global__ void k(volatile int* y, int n) { for (int i = 0; i < n; ++i) ++*y; }", "k")


def test_it_says_when_there_is_no_compiler(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(FileNotFoundError, match=r"needs g\+\+"):
        library._load.__wrapped__()


def test_a_failed_build_shows_the_compilers_words(monkeypatch, tmp_path):
    monkeypatch.setattr(library, "_SOURCES", tmp_path)
    with pytest.raises(RuntimeError, match=r"cannot build the emulator:\n.*memory.cpp"):
        library._build()


def test_it_loads_when_the_cache_has_no_file(monkeypatch):
    cached = disk_cache.cached
    monkeypatch.setattr(disk_cache, "cached", lambda key, build: (None, cached(key, build)[1]))
    loaded = library._load.__wrapped__()
    assert loaded.read_program.restype is library.interpreter().read_program.restype
    assert not loaded._name.startswith(str(disk_cache.folder()))


def test_an_interrupted_launch_leaves_its_arrays_alone(monkeypatch):
    y, interpreter, seen = np.zeros(1, np.int32), library.interpreter(), []
    advance = interpreter.advance_launch

    def interrupted(*arguments):
        while not y[0]:
            advance(*arguments)
        seen.append(int(y[0]))
        raise KeyboardInterrupt

    monkeypatch.setattr(interpreter, "advance_launch", interrupted)
    with pytest.raises(KeyboardInterrupt):
        COUNT(1, 1, (y, 2**30))
    assert 0 < seen[0] < 2**30
    assert y[0] == 0


def test_a_launch_that_finds_no_memory_says_so(monkeypatch):
    monkeypatch.setattr(library.interpreter(), "start_launch", lambda *_: None)
    with pytest.raises(MemoryError, match="variables of k"):
        COUNT(1, 1, (np.zeros(1, np.int32), 1))


def test_values_must_fit_the_parameters_and_be_on_the_host():
    y = view(np.zeros(1, np.int32), "y")
    with pytest.raises(TypeError, match="takes 2 arguments, but 1"):
        emulator.run(COUNT, (1, 1, 1), (1, 1, 1), [y.pointer], [y], 0)
    with pytest.raises(TypeError, match="argument 1 has 2 bytes, but the kernel takes 4"):
        emulator.run(COUNT, (1, 1, 1), (1, 1, 1), [y.pointer, np.int16(1)], [y], 0)
    y.device = 0
    with pytest.raises(ValueError, match="takes host arrays"):
        emulator.run(COUNT, (1, 1, 1), (1, 1, 1), [y.pointer, 1], [y], 0)


def test_a_copy_of_float32_takes_about_three_times_its_output_in_memory():
    script = """
import re, numpy as np, kernelbook as kb
source = "__global__ void k(float* x, float* y) { int i = blockIdx.x * 256 + threadIdx.x; y[i] = x[i]; }"
kernel, x, y = kb.Kernel(source, "k"), np.ones(2**22, "f"), np.full(2**22, 2, "f")
def status(field): return int(re.search(field + r":\\s+(\\d+)", open("/proc/self/status").read())[1]) * 1024
kernel(1, 256, (x, y))
before = status("VmRSS")
kernel(2**14, 256, (x, y))
print((status("VmHWM") - before) / y.nbytes)
"""
    assert 2 < float(subprocess.check_output([sys.executable, "-c", script])) < 3.5
