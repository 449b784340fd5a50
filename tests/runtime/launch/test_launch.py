import cupy
import numpy as np
import pytest
from numba import cuda

import kernelbook as kb
from kernelbook.runtime.arrays.transfer import aligned_copy, to_device, to_host

BODY = "__global__ void scale(float* x, float by) { x[threadIdx.x] *= by; }"
RAW = cupy.RawKernel(f'extern "C" {BODY}', "scale")


@cuda.jit
def scale(x, by):
    x[cuda.threadIdx.x] *= by


KERNELS = pytest.mark.parametrize(
    "kernel", [RAW, scale, kb.Kernel(BODY, "scale")], ids=["cupy", "numba", "own"]
)


@pytest.fixture(params=[aligned_copy, pytest.param(to_device, marks=pytest.mark.gpu)])
def place(request):
    return request.param


@KERNELS
@pytest.mark.parametrize("by", [0.5, np.float32(0.5)])
def test_each_kind_of_kernel_runs(place, kernel, by):
    x = place(np.arange(4, dtype=np.float32))
    kb.launch(kernel, 1, (3,), (x, by))
    assert to_host(x).tolist() == [0, 0.5, 1, 3]


@KERNELS
def test_only_cupy_flushes_subnormals(place, kernel):
    x = place(np.array([1e-40], np.float32))
    kb.launch(kernel, 1, 1, (x, np.float32(2)))
    assert (to_host(x)[0] == 0) == (kernel is RAW)


def test_dynamic_shared_memory_past_48_kib(place):
    source = """extern "C" __global__ void turn(int* x) {
      extern __shared__ int held[];
      held[15000 + threadIdx.x] = x[threadIdx.x];
      __syncthreads();
      x[threadIdx.x] = held[15003 - threadIdx.x];
    }"""
    x = place(np.arange(4, dtype=np.int32))
    kb.launch(cupy.RawKernel(source, "turn"), 1, 4, (x,), shared_mem=61_000)
    assert to_host(x).tolist() == [3, 2, 1, 0]


@KERNELS
@pytest.mark.parametrize(("count", "block", "error"), [(1, 4, TypeError), (2, 2000, ValueError)])
def test_a_wrong_launch_writes_nothing(kernel, count, block, error):
    x = np.ones(4, np.float32)
    with pytest.raises(error):
        kb.launch(kernel, 1, block, (x, np.float32(2))[:count])
    assert (x == 1).all()


def test_what_cupy_would_misread_or_not_find_is_refused_with_no_gpu_too():
    with pytest.raises(TypeError, match="float64"):
        kb.launch(RAW, 1, 4, (np.ones(4), 2.0))
    with pytest.raises(ValueError, match='extern "C"'):
        kb.launch(cupy.RawKernel(BODY, "scale"), 1, 4, (np.ones(4, np.float32), 2.0))
    with pytest.raises(TypeError, match="kernel is a function"):
        kb.launch(scale.py_func, 1, 4, (np.ones(4, np.float32), 2.0))


@pytest.mark.gpu
def test_an_instance_of_a_template_from_a_module(place):
    source = "template <class T> __global__ void twice(T* x) { x[threadIdx.x] *= 2; }"
    module = cupy.RawModule(code=source, name_expressions=["twice<float>", "twice<int>"])
    x = place(np.arange(3, dtype=np.int32))
    kb.launch(module.get_function("twice<int>"), 1, 3, (x,))
    assert to_host(x).tolist() == [0, 2, 4]


@pytest.mark.gpu
@KERNELS
def test_it_is_captured_on_cupys_stream_and_on_torchs(kernel):
    import torch

    x = cupy.ones(4, np.float32)
    kb.launch(kernel, 1, 4, (x, np.float32(1)))
    with cupy.cuda.Stream() as stream:
        stream.begin_capture()
        kb.launch(kernel, 1, 4, (x, np.float32(2)))
        graph = stream.end_capture()
        graph.launch(), graph.launch()
        assert x.tolist() == [4] * 4
    tensor, graph = torch.ones(4, device="cuda"), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        kb.launch(kernel, 1, 4, (tensor, np.float32(2)))
    graph.replay(), graph.replay()
    assert tensor.tolist() == [4] * 4
