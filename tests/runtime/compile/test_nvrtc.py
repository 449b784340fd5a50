"""A compilation with -G makes NVRTC optimise less for the rest of its process."""

import subprocess
import sys

import pytest

import kernelbook as kb
from kernelbook.runtime.compile import nvrtc
from kernelbook.runtime.compile.binary import CompileError

SOURCE = """
    struct Table { int* rows[8]; };
    __global__ void k(const __grid_constant__ Table table) { table.rows[blockIdx.x][threadIdx.x] = 1; }"""


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("KERNELBOOK_CACHE", str(tmp_path))


def test_a_debug_build_leaves_later_kernels_as_they_would_be():
    assert "cvta.param" in kb.Kernel(SOURCE, "k", ["-G"]).ptx
    assert nvrtc.optimises_fully()
    assert "cvta.param" not in kb.Kernel(SOURCE, "k").ptx


def test_a_debug_build_reports_its_errors():
    with pytest.raises(
        CompileError, match=r'^NVRTC cannot compile k:\nkernel.cu\(1\).*"missing" is undefined'
    ):
        kb.Kernel("__global__ void k(int* y) { *y = missing; }", "k", ["-G"]).compile()


def test_another_librarys_debug_build_does_not_reach_the_cache():
    script = f"""
import kernelbook as kb
from kernelbook.runtime.compile import toolkit
bindings = toolkit.nvrtc_bindings()
_, program = bindings.nvrtcCreateProgram({SOURCE.encode()!r}, b"theirs.cu", 0, [], [])
bindings.nvrtcCompileProgram(program, 2, [b"-G", b"--gpu-architecture=compute_75"])
print(kb.Kernel({SOURCE!r}, "k").ptx)"""
    ptx = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert "st.global" in ptx
    assert "cvta.param" not in ptx
