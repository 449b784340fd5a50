import gc
import pickle
import weakref
from types import SimpleNamespace

import numpy as np
import pytest

import kernelbook as kb
from kernelbook.runtime import gpu
from kernelbook.runtime.arrays.transfer import to_device, to_host
from kernelbook.runtime.compile import nvrtc
from kernelbook.runtime.compile.sass import opcodes

MIXED = kb.Kernel(
    """
    #include <cuda_fp16.h>
    __global__ void mixed(double* y, int i, float f, __half h, unsigned char c, long long big, bool b) {
      y[0] = i, y[1] = f, y[2] = __half2float(h), y[3] = c, y[4] = big, y[5] = b;
    }
    """,
    "mixed",
)
GOOD = (-3, 0.5, 1.5, 200, 2**40, True)


def test_python_numbers_take_the_declared_types():
    y = to_device(np.zeros(6))
    MIXED(1, 1, (y, *GOOD))
    assert to_host(y).tolist() == [-3, 0.5, 1.5, 200, 2**40, 1]


@pytest.mark.parametrize(
    ("position", "value", "error", "message"),
    [
        (0, 1.5, TypeError, "argument 1 is a float, but the kernel takes an integer"),
        (0, 2**31, ValueError, "does not fit in int32"),
        (3, -1, ValueError, "does not fit in uint8"),
        (1, "x", TypeError, "takes a float"),
        (1, np.zeros(2), TypeError, "argument 2 is an array"),
        (4, np.zeros((), int), TypeError, "argument 5 is an array"),
    ],
)
def test_a_wrong_argument_is_refused_before_the_launch(position, value, error, message):
    y, args = np.zeros(6), list(GOOD)
    args[position] = value
    with pytest.raises(error, match=message):
        MIXED(1, 1, (y, *args))
    assert not y.any()


@pytest.mark.parametrize(
    ("grid", "block", "error"),
    [
        (0, 1, ValueError),
        (1, 1025, ValueError),
        (1, (32, 33), ValueError),
        (1.5, 1, TypeError),
        ((1,) * 4, 1, TypeError),
    ],
)
def test_a_wrong_launch_shape_is_refused(grid, block, error):
    with pytest.raises(error, match=r"grid|block"):
        MIXED(grid, block, (np.zeros(6), *GOOD))


def test_an_array_must_have_the_dtype_that_is_pointed_to():
    source = """
        #include <cuda_bf16.h>
        struct Two { short a, b; };
        extern "C" __global__ void k(const int* __restrict__ i, __nv_bfloat16* y, void* any, float* null,
                                     __nv_bfloat16 amount, Two two) {
          y[0] = float(amount) + i[0] + two.b + (null == nullptr);
        }
    """
    kernel, i, y = kb.Kernel(source, "k"), np.ones(1, np.int32), np.zeros(1, "bfloat16")
    rest = np.zeros(1), None, np.float16(4), np.array((0, 2), "i2,i2")[()]
    kernel(1, 1, (i, y, *rest))
    assert y[0] == 8
    for wrong in (i.astype(np.int64), y), (i, y.astype(np.float16)):
        with pytest.raises(TypeError, match="takes a pointer to"):
            kernel(1, 1, (*wrong, *rest))


@pytest.mark.parametrize(
    ("pointer", "accepted", "refused"),
    [
        ("unsigned*", "uint32 int32 float32", "int64 uint64 float16 uint8 >u4"),
        ("const unsigned long long*", "uint64 int64", "int32"),
        ("volatile float*", "float32 uint32", "float64 int32 >f4"),
        ("const float (*)[3]", "float32", "float64"),
        ("float* const*", "int64 uint64", "float32"),
        ("bool*", "bool uint8", "int64 float32"),
        ("unsigned char*", "float64 bool", ""),
        ("uint4*", "float16 int64", ""),
    ],
)
def test_a_typed_pointer_takes_only_elements_of_its_size(pointer, accepted, refused):
    kernel = kb.Kernel(f"__global__ void k({pointer}) {{}}", "k", ["-std=c++11"])
    for dtype in accepted.split():
        kernel.bind(1, 1, (np.zeros(4, dtype),))
    for dtype in refused.split():
        with pytest.raises(TypeError, match="takes a pointer to"):
            kernel.bind(1, 1, (np.zeros(4, dtype),))


def test_autograd_notices_a_kernels_write():
    import torch

    weight, saved = torch.ones(6, requires_grad=True), torch.ones(6, dtype=torch.float64)
    loss = (weight * saved).sum()
    MIXED(1, 1, (saved, *GOOD))
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_arguments_are_counted():
    with pytest.raises(TypeError, match="takes 7 arguments, but 1 were given"):
        MIXED(1, 1, (np.zeros(6),))
    with pytest.raises(TypeError, match="pass a tuple"):
        MIXED(1, 1, np.zeros(6))


@pytest.mark.gpu
def test_a_gpu_array_never_falls_back_to_the_emulator():
    copy = kb.Kernel("__global__ void copy(float* x, float* y) { y[0] = x[0]; }", "copy")
    with pytest.raises(ValueError, match="one device"):
        copy(1, 1, (to_device(np.ones(1, np.float32)), np.ones(1, np.float32)))


def test_listings_need_no_gpu_and_flush_only_on_request():
    source = (
        'extern "C" __global__ void add(float* x) { x[0] += x[1]; } __global__ void other(int* x) { *x = 1; }'
    )
    kernel = kb.Kernel(source, "add")
    assert ".target sm_90" in kernel.ptx
    assert opcodes(kernel.sass, "FADD", "STG") == {"FADD": 1, "STG.E": 1}
    assert opcodes(kb.Kernel(source, "add", ["--ftz=true"]).sass, "FADD") == {"FADD.FTZ": 1}


def test_a_kernel_can_be_pickled():
    y = np.zeros(6)
    pickle.loads(pickle.dumps(MIXED))(1, 1, (y, *GOOD))
    assert y[0] == -3


def test_a_second_compile_comes_from_the_disk(monkeypatch):
    first = MIXED.compile()
    monkeypatch.setattr(nvrtc, "_run", None)
    assert kb.Kernel(MIXED.source, "mixed").compile() == first


def test_a_cache_that_cannot_be_written_stops_nothing(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("KERNELBOOK_CACHE", str(tmp_path / "file" / "cache"))
    x = to_device(np.zeros(1, np.int32))
    with pytest.warns(UserWarning, match="set KERNELBOOK_CACHE"):
        kb.Kernel("__global__ void k(int* x) { *x = 7; }", "k")(1, 1, (x,))
    assert to_host(x)[0] == 7


def test_a_module_outlives_its_kernel_and_serves_its_equals(monkeypatch):
    monkeypatch.setattr(gpu, "card", lambda device: SimpleNamespace(arch=90))
    monkeypatch.setattr("kernelbook.runtime.launch.loading._LOADED", {})
    monkeypatch.setattr("kernelbook.runtime.launch.loading.LoadedKernel.__init__", lambda *_: None)
    module = weakref.ref(kb.Kernel(MIXED.source, "mixed").load(0))
    gc.collect()
    assert module() is kb.Kernel(MIXED.source, "mixed").load(0)
    assert module() is not kb.Kernel(MIXED.source, "mixed").load(1)


@pytest.mark.gpu
def test_a_graph_replays_a_kernel_that_was_dropped():
    import cupy

    x, stream = cupy.zeros(1, cupy.int32), cupy.cuda.Stream(non_blocking=True)
    kernel = kb.Kernel("__global__ void count(int* x) { *x += 3; }", "count")
    kernel(1, 1, (x,))
    gpu.synchronize()
    with stream:
        stream.begin_capture()
        kernel(1, 1, (x,))
        graph = stream.end_capture()
    del kernel
    gc.collect()
    graph.launch(stream)
    stream.synchronize()
    assert x.get()[0] == 6
