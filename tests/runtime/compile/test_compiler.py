"""Which compiler takes a source, what each can do, and what is said of a wrong name."""

import os
from pathlib import Path

import numpy as np
import pytest

import kernelbook as kb
from kernelbook.runtime.arrays.transfer import to_host
from kernelbook.runtime.compile import nvcc, nvrtc, toolkit

KERNELS = """
static __global__ void hidden(float* x, int n) { x[0] = n; }
namespace { __global__ void unnamed(const short* x, short* y) { *y = *x; } }
namespace outer::inner {
template <class T, int N> __global__ void __launch_bounds__(32) filled(T* __restrict__ out) { out[0] = N; }
}
__global__ void scale(float* x, float by) { *x *= by; }
__global__ void scale(double* x, double by) { *x *= by; }
namespace a { __global__ void twin(int* x) {} }
namespace b { __global__ void twin(int* x) {} }
"""
HOST_CODE = """
#include <stdio.h>
#include <vector>
int main() {
  std::vector<float> x(4);
  hidden<<<1, 1>>>(x.data(), 1);
  printf("%s", cudaGetErrorString(cudaDeviceSynchronize()));
}
"""


@pytest.fixture(autouse=True)
def _in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def saved(text):
    Path("program.cu").write_text(text)
    return Path("program.cu")


@pytest.fixture(params=["", HOST_CODE], ids=["NVRTC", "nvcc"])
def file(request):
    return saved(KERNELS + request.param)


@pytest.mark.parametrize(
    ("name", "signature", "names"),
    [
        ("hidden", "wf4 vi4", "x n"),
        ("unnamed", "ri2 wi2", "x y"),
        ("outer::inner::filled<unsigned, 3>", "wu4", "out"),
        ("filled<double, 3>", "wf8", "out"),
        ("scale(double*, double)", "wf8 vf8", "x by"),
    ],
)
def test_every_kind_of_kernel_is_found_with_its_signature(file, name, signature, names):
    kernel = kb.Kernel(file, name)
    assert [f"{passing}{kind}{size}" for passing, kind, size in kernel.parameters] == signature.split()
    assert list(kernel.parameter_names()) == names.split()
    assert f".entry {kernel.symbol}(" in kernel.ptx_with_lines()


def test_a_kernel_of_a_whole_program_runs(place):
    kernel, x = kb.Kernel(saved(KERNELS + HOST_CODE), "hidden"), place(np.zeros(1, np.float32))
    kernel(1, 1, (x, 7))
    assert to_host(x)[0] == 7
    assert "STG" in kernel.sass
    with pytest.raises(TypeError, match="takes a pointer to float32"):
        kernel(1, 1, (place(np.zeros(1)), 7))


@pytest.mark.parametrize(
    ("name", "message"),
    [
        (
            "scal",
            "^no kernel named scal; found hidden, unnamed, outer::inner::filled, scale, a::twin, b::twin$",
        ),
        ("scale", r"^scale is overloaded: name one of scale\(float\*, float\), scale\(double\*, double\)$"),
        ("filled", "filled is a template: name an instance"),
        ("twin", "several kernels are named twin: use a::twin or b::twin"),
        ("outer::inner::filled<1, 2, 3>", "cannot compile"),
    ],
)
def test_a_wrong_name_is_explained(name, message):
    with pytest.raises(kb.CompileError, match=message):
        kb.Kernel(KERNELS, name).compile()


@pytest.mark.parametrize("name", ["scal", "helper"])
def test_a_wrong_name_in_a_whole_program_is_explained_too(name):
    file = saved(KERNELS + HOST_CODE + "__device__ void helper(float* x) { *x = 1; }")
    with pytest.raises(kb.CompileError, match=f"^no kernel named {name}; found hidden"):
        kb.Kernel(file, name).compile()


def test_a_kernel_that_a_macro_declares_is_not_said_to_be_missing():
    source = "#define DECLARE(name) template <class T> __global__ void name(T*) {}\nDECLARE(k)"
    with pytest.raises(kb.CompileError, match="function template"):
        kb.Kernel(source, "k").compile()


def test_lines_lead_to_the_users_files(file):
    Path("twice.h").write_text("\n__device__ inline void twice(float* x) {\n  *x *= 2;\n}")
    text = f'{file.read_text()}#include "twice.h"\n#line 500 "generated.cu"\n'
    text += "__global__ void k(float* x) { twice(x); }"
    kernel = kb.Kernel(saved(text), "k")
    assert all(f'"{name}"' in kernel.ptx_with_lines() for name in ("twice.h", "generated.cu"))
    assert kernel.source_line("twice.h", 3) == "*x *= 2;"
    assert kernel.source_line("generated.cu", 500).startswith("__global__ void k(")
    assert kernel.source_line("/usr/include/twice.h", 3) is None


def test_names_of_parameters_are_not_guessed():
    source = """#define BOTH float* a, float* b
    template <class A, class B> struct Pair { A a; B b; };
    __global__ void k(Pair<int, Pair<int, int>>, const unsigned long, float (*)[4], int);
    __global__ void k(Pair<int, Pair<int, int>> pair, const unsigned long, float (*rows)[4], int n = 1) {}
    __global__ void by_macro(BOTH) {}"""
    assert kb.Kernel(source, "k").parameter_names() == ("pair", None, "rows", "n")
    assert kb.Kernel(source, "by_macro").parameter_names() == (None, None)


@pytest.mark.parametrize(
    "headers",
    ["", "stdint.h float.h limits.h math.h stdio.h assert.h stddef.h", "cstdint cfloat climits cmath"],
)
def test_a_string_has_the_c_librarys_types_and_constants_without_nvcc(headers, monkeypatch):
    monkeypatch.setattr(toolkit, "nvcc_path", lambda: None)
    source = "".join(f"#include <{header}>\n" for header in headers.split())
    source += """__global__ void k(double* x, int64_t n, uint8_t) {
      constexpr float lowest = -INFINITY;
      const double values[] = {lowest, NAN, FLT_MAX, FLT_MIN, FLT_EPSILON, DBL_MAX, DBL_MIN, INT_MAX, M_PI};
      assert(n == 9);
      for (int i = 0; i < n; ++i) x[i] = values[i];
    }"""
    x, single, double = np.zeros(9), np.finfo(np.float32), np.finfo(np.float64)
    kb.Kernel(source, "k")(1, 1, (x, 9, 0))
    limits = [single.max, single.tiny, single.eps, double.max, double.tiny]
    np.testing.assert_array_equal(x, np.array([-np.inf, np.nan, *limits, 2**31 - 1, np.pi], np.float64))


def test_a_string_may_define_such_names_itself():
    source = "typedef long int64_t; __global__ void k(float* x, int64_t n) { *x = INFINITY; }"
    assert "2139095040" in kb.Kernel(source, "k").ptx


def test_the_stand_ins_agree_with_nvidias_libraries(monkeypatch):
    monkeypatch.setattr(toolkit, "nvcc_path", lambda: None)
    headers = "cstdint", "cmath", "cfloat", "cub/warp/warp_reduce.cuh", "cooperative_groups.h"
    source = "".join(f"#include <{header}>\n" for header in headers)
    source += "__global__ void k(std::uint64_t* x) { *x = std::sqrt(FLT_MAX) < INFINITY; }"
    assert kb.Kernel(source, "k").parameters == (("w", "u", 8),)


def test_a_string_that_needs_the_cpp_library_goes_to_nvcc():
    source = "#include <type_traits>\n__global__ void k(std::make_unsigned_t<int>* x) { *x = 1; }"
    assert kb.Kernel(source, "k").parameters == (("w", "u", 4),)


def test_options_from_a_makefile_reach_nvcc():
    options = [
        "-O3",
        "-c",
        "--use_fast_math",
        "-std=c++20",
        "-arch sm_80",
        "-DBY=3",
        "--expt-relaxed-constexpr",
    ]
    file = saved("consteval int by() { return BY; }\n__global__ void k(float* x) { *x = __sinf(*x) * by(); }")
    ptx = kb.Kernel(file, "k", [*options, "-Xcompiler", "-Wall"]).ptx
    assert ".target sm_80" in ptx
    assert "mul.ftz.f32" in ptx


def test_the_users_options_replace_the_defaults():
    source = "__global__ void k(long* x) { *x = __cplusplus; }"
    ptx = kb.Kernel(source, "k", ["-std=c++14", "-arch=sm_80", "-lineinfo"]).ptx_with_lines()
    assert all(text in ptx for text in ("201402", ".target sm_80", ".loc"))


def test_a_second_compile_of_a_whole_program_runs_neither_compiler(monkeypatch):
    file = saved(KERNELS + HOST_CODE)
    first = kb.Kernel(file, "hidden").compile()
    monkeypatch.setattr(nvrtc, "compile_kernel", None)
    monkeypatch.setattr(nvcc, "compile_kernel", None)
    assert kb.Kernel(file, "hidden").compile() == first


def test_a_header_that_only_nvcc_finds_is_not_served_stale(monkeypatch, tmp_path):
    Path("system").mkdir()
    monkeypatch.setenv("CPATH", str(tmp_path / "system"))
    file = saved("#include <number.h>\n__global__ void k(int* x) { *x = VALUE; }")
    for value in 1234, 5678:
        Path("system/number.h").write_text(f"#define VALUE {value}")
        os.utime("system/number.h", (value, value))
        assert f"{value};" in kb.Kernel(file, "k").ptx


@pytest.mark.parametrize("missing", ["nvcc", "g++"])
def test_a_missing_tool_is_named(missing, monkeypatch):
    nvcc_path = None if missing == "nvcc" else toolkit.nvcc_path()
    monkeypatch.setattr(toolkit, "nvcc_path", lambda: nvcc_path)
    monkeypatch.setenv("PATH", "")
    reason = "it is in the cuda13 extra" if missing == "nvcc" else r"it needs g\+\+"
    with pytest.raises(kb.CompileError, match=f"(?s)vector.*need nvcc, which cannot run here: {reason}"):
        kb.Kernel(saved(KERNELS + HOST_CODE), "hidden").compile()
    assert kb.Kernel(saved(KERNELS), "hidden").compile().cubin


def test_what_ptxas_refuses_is_an_error_for_the_emulator_too(file):
    large = "__global__ void k(int* x) { __shared__ int s[20000]; s[*x] = 1; *x = s[x[1]]; }"
    with pytest.raises(kb.CompileError, match="too much shared data"):
        kb.Kernel(saved(file.read_text() + large), "k").ptx_with_lines()


@pytest.mark.parametrize("arguments", [(b"", "k"), ("", 1), ("", "k", "-w"), ("", "k", [Path("include")])])
def test_arguments_of_the_wrong_type_are_refused(arguments):
    with pytest.raises(TypeError, match="list of options"):
        kb.Kernel(*arguments)
