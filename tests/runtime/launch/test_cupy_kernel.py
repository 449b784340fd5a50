"""A RawKernel that CuPy compiles can go to kb.launch, and one that it refuses is refused with no GPU too."""

import cupy
import numpy as np
import pytest

import kernelbook as kb
from kernelbook.runtime.arrays.transfer import to_host

pytestmark = pytest.mark.filterwarnings("ignore:.*jitify:DeprecationWarning")

SQUARE = 'extern "C" __global__ void k(%s* x) { x[0] = %s; }'
THRICE = SQUARE % ("float", "thrice(x[0])")


@pytest.mark.parametrize(
    ("source", "settings"),
    [
        ("#include <cupy/complex.cuh>\n" + SQUARE % ("complex<float>", "x[0] * x[0]"), {}),
        ("#include <cuComplex.h>\n" + SQUARE % ("cuFloatComplex", "cuCmulf(x[0], x[0])"), {}),
        (
            "#include <cuComplex.h>\n" + SQUARE % ("cuFloatComplex", "x[0] * x[0]"),
            {"translate_cucomplex": True},
        ),
    ],
)
def test_complex_numbers(place, source, settings):
    x = place(np.array([1 + 2j], np.complex64))
    kb.launch(cupy.RawKernel(source, "k", **settings), 1, 1, (x,))
    assert to_host(x)[0] == -3 + 4j


def test_a_pointer_to_complex_is_checked():
    raw = cupy.RawKernel("#include <cupy/complex.cuh>\n" + SQUARE % ("complex<float>", "x[0] * x[0]"), "k")
    with pytest.raises(TypeError, match="takes a pointer to complex64"):
        kb.launch(raw, 1, 1, (np.ones(1, np.complex128),))


@pytest.mark.parametrize(
    ("start", "settings"),
    [
        ("float thrice(float x) { return 3 * x; }", {}),  # CuPy makes it a device function
        ("#include <cupy/carray.cuh>\n#define thrice(x) x * CArray<float, 3>::ndim", {}),
        ("#include <vector>\n#define thrice(x) 3 * x\nint main() {}", {"backend": "nvcc"}),
    ],
)
def test_cupys_dialects(place, start, settings):
    x = place(np.ones(1, np.float32))
    kb.launch(cupy.RawKernel(f"{start}\n{THRICE}", "k", **settings), 1, 1, (x,))
    assert to_host(x)[0] == 3


def test_jitify_has_the_c_and_cpp_libraries():
    """On the emulator only: on a card, CuPy takes over a minute to set Jitify up."""
    start = "#include <stdint.h>\n#define thrice(x) x * (2 + std::is_signed<int32_t>::value)"
    x = np.ones(1, np.float32)
    kb.launch(cupy.RawKernel(f"{start}\n{THRICE}", "k", jitify=True), 1, 1, (x,))
    assert x[0] == 3


def test_a_header_from_an_option_is_never_stale(place, tmp_path):
    for factor in 3, 4:
        (tmp_path / "thrice.h").write_text(f"#define thrice(x) {factor} * x")
        x = place(np.ones(1, np.float32))
        kb.launch(cupy.RawKernel(f"#include <thrice.h>\n{THRICE}", "k", (f"-I{tmp_path}",)), 1, 1, (x,))
        assert to_host(x)[0] == factor


@pytest.mark.gpu
def test_a_modules_constants_reach_a_kernel_that_has_headers(tmp_path):
    (tmp_path / "thrice.h").write_text("__constant__ float factor;\n#define thrice(x) factor * x")
    module = cupy.RawModule(code=f"#include <thrice.h>\n{THRICE}", options=(f"-I{tmp_path}",))
    cupy.ndarray(1, np.float32, module.get_global("factor")).fill(3)
    x = cupy.ones(1, np.float32)
    kb.launch(module.get_function("k"), 1, 1, (x,))
    assert x[0] == 3


@pytest.mark.parametrize(
    ("source", "symbol"),
    [
        ("__global__ void set(float* x) { *x = 3; } __global__ void set(int* x) {}", "_Z3setPf"),
        ('namespace space { extern "C" __global__ void set(float* x) { *x = 3; } }', "set"),
    ],
)
def test_a_kernel_is_found_by_its_symbol(place, source, symbol):
    x = place(np.ones(1, np.float32))
    kb.launch(cupy.RawKernel(source, symbol), 1, 1, (x,))
    assert to_host(x)[0] == 3


def test_a_wrong_name_lists_the_kernels():
    raw = cupy.RawKernel('extern "C" __global__ void scale(float* x) {}', "scal")
    with pytest.raises(kb.CompileError, match=r"^no kernel named scal; found scale$"):
        kb.launch(raw, 1, 1, (np.ones(1, np.float32),))


def test_cupy_has_no_c_library():
    raw = cupy.RawKernel("#include <float.h>\n" + SQUARE % ("float", "FLT_MAX"), "k")
    with pytest.raises(kb.CompileError, match=r'cannot open source file "float\.h"'):
        kb.launch(raw, 1, 1, (np.ones(1, np.float32),))


def test_a_kernel_without_its_source_is_refused():
    with pytest.raises(ValueError, match="without its source"):
        kb.launch(cupy.RawKernel("", "k"), 1, 1, (np.ones(1, np.float32),))
