"""OpenMP's threads: forks, a machine without the library, and Numba's compiler turned off."""

import os
import subprocess
import sys

import numpy as np
import pytest

import kernelbook as kb
from kernelbook.checks.compare import same_bits
from kernelbook.checks.inputs.values import random_values
from kernelbook.elementwise.add_n import cpu_sum
from kernelbook.elementwise.cpu import threads
from kernelbook.runtime.arrays.dtypes import bfloat16, float16, float64, int32

IN_A_CHILD = """
import ctypes, os, signal, threading
def openmp_threads():
    seen = set()
    note = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(lambda _: seen.add(threading.get_native_id()))
    ctypes.CDLL("libgomp.so.1").GOMP_parallel(note, None, 2, 0)
    return len(seen)
def large_call():
    import numpy, kernelbook
    return kernelbook.tanh(numpy.full(2**20, 50.0)).min()
{parent}
if not os.fork():
    signal.alarm(60)
    print({child}, flush=True)
    os._exit(0)
os.wait()
"""


def printed(script, **variables):
    variables = os.environ | {"NUMBA_NUM_THREADS": "2"} | variables
    return subprocess.check_output([sys.executable, "-c", script], env=variables, text=True)


def test_our_threads_do_not_hang_another_librarys_in_a_child():
    script = IN_A_CHILD.format(parent="large_call()", child="openmp_threads(), large_call()")
    assert printed(script) == "2 1.0\n"


def test_another_librarys_threads_do_not_hang_a_child_that_imports_us():
    assert printed(IN_A_CHILD.format(parent="openmp_threads()", child="large_call()")) == "1.0\n"


def test_without_openmp_one_thread_does_all(monkeypatch):
    monkeypatch.setattr(threads, "_LIBRARY", "libabsent.so.1")
    monkeypatch.setattr(threads, "openmp", threads.openmp.__wrapped__)
    shares = []
    threads.in_threads(lambda *share: shares.append(share), 9, 3)
    assert shares == [(0, 3), (3, 6), (6, 9)]
    assert threads.thread_count(2**30) == 1


def test_large_calls_work_with_numbas_compiler_turned_off():
    script = """
import numpy as np, kernelbook as kb
for dtype in np.float16, np.float32:
    x = np.full(2**21, 50, dtype)
    print(kb.tanh(x).min(), kb.hardshrink(x, 60).max(), kb.add_n([x, x]).min(), kb.add_n([x],
    then="tanh").min())
"""
    assert printed(script, NUMBA_DISABLE_JIT="1") == "1.0 0.0 100.0 1.0\n" * 2


@pytest.mark.parametrize("dtype", [float16, bfloat16, float64, int32], ids=str)
def test_the_sum_without_the_compiler_has_the_same_bits(dtype, monkeypatch):
    def sums():
        a, b = ((99 * random_values(float64, (9, 6), seed)).astype(dtype) for seed in range(2))
        rows = kb.Rows(np.array([7, 0, 7, 7]), b[:4], 9)
        then = None if dtype == int32 else "hardshrink"
        return kb.add_n([a, b[::-1], rows, a], then=then), kb.add_n([rows]), kb.add_n([b, a, b], out=b)

    compiled = sums()
    monkeypatch.setattr(cpu_sum, "COMPILES", False)
    assert all(map(same_bits, sums(), compiled))
