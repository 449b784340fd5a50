"""Each way to launch, as the first CUDA call of a new thread, which has no context yet."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import kernelbook as kb
from kernelbook.runtime.arrays.transfer import as_torch, to_device, to_host
from kernelbook.runtime.launch import dependent_launch

SOURCE = """
#include "runtime/launch/dependent_launch.cuh"
extern "C" __global__ void plain(float* x) { x[threadIdx.x] *= 2; }
extern "C" __global__ void dependent(float* x) { wait_for_earlier_kernels(); x[threadIdx.x] *= 2; }
"""


def in_a_new_thread(call):
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(call).result()


@pytest.mark.gpu
@pytest.mark.parametrize("shared_mem", [0, 50_000])
@pytest.mark.parametrize("name", ["plain", "dependent"])
def test_a_kernel(name, shared_mem):
    kernel, x = kb.Kernel(SOURCE, name), as_torch(to_device(np.ones(4, np.float32)))
    for _ in range(2):  # the second thread finds it loaded
        in_a_new_thread(lambda: [kernel(1, 4, (x,), shared_mem) for _ in range(2)])
    in_a_new_thread(kernel.bind(1, 4, (x,), shared_mem))
    assert to_host(x).tolist() == [32] * 4


@pytest.mark.gpu
@pytest.mark.parametrize("library", ["cupy", "torch", "numba"])
def test_the_other_toolkits_kernels_and_the_library(library):
    import cupy

    from kernelbook.runtime.numba_cuda import cuda

    @cuda.jit
    def twice(x):
        x[cuda.threadIdx.x] *= 2

    raw = cupy.RawKernel('extern "C" __global__ void twice(float* x) { x[threadIdx.x] *= 2; }', "twice")
    place = {"cupy": to_device, "torch": lambda x: as_torch(to_device(x)), "numba": cuda.to_device}[library]
    x = place(np.ones(4, np.float32))
    calls = (
        lambda: kb.launch(raw, 1, 4, (x,)),
        lambda: kb.launch(raw, 1, 4, (x,), 50_000),
        lambda: kb.launch(twice, 1, 4, (x,)),
        lambda: kb.add_n([x, x], out=x),
        lambda: kb.hardshrink(x, out=x),
    )
    for call in calls * 2:
        in_a_new_thread(call)
    assert in_a_new_thread(lambda: to_host(kb.add_n([x, x]))).tolist() == [512] * 4


@pytest.mark.gpu
def test_too_much_shared_memory_is_refused():
    x = to_device(np.ones(4, np.float32))
    with pytest.raises(ValueError, match="shared_mem is 1000000"):
        kb.Kernel(SOURCE, "plain")(1, 4, (x,), 10**6)


@pytest.mark.parametrize(("shared_mem", "error"), [(1.5, TypeError), ("8", TypeError), (-1, ValueError)])
def test_shared_memory_is_a_whole_number_of_bytes(shared_mem, error):
    kernel, x = kb.Kernel(SOURCE, "plain"), np.ones(4, np.float32)
    for call in kernel, kernel.bind, kernel.trace:
        with pytest.raises(error, match="shared_mem is"):
            call(1, 4, (x,), shared_mem)


def test_a_failed_dependent_launch_raises_the_drivers_error(monkeypatch):
    import cupy
    from cuda.bindings import driver

    monkeypatch.setattr(driver, "cuLaunchKernelEx", lambda *_: (driver.CUresult.CUDA_ERROR_INVALID_CONTEXT,))
    monkeypatch.setattr(
        cupy.cuda.driver, "CUDADriverError", OSError
    )  # the real one asks a driver for its text
    with pytest.raises(OSError, match="201"):
        dependent_launch.launch(0, 1, 1, 1, 1, 1, 1, 0, 0, 0, 0)
