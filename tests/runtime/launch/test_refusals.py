"""Error paths that no other test reaches, most of which need a GPU's arrays and so use the fake driver."""

import numpy as np
import pytest
import torch
from numpy.lib.stride_tricks import as_strided

import kernelbook as kb
from kernelbook.runtime import gpu
from kernelbook.runtime.arrays import operands
from kernelbook.runtime.arrays.transfer import as_torch
from kernelbook.runtime.arrays.views import view
from kernelbook.runtime.launch import lifetimes

FILL = """#include <cuda_fp16.h>
#include <cuda/std/complex>
__global__ void fill(__half* x, __half value) { x[threadIdx.x] = value; }
__global__ void turn(cuda::std::complex<float>* z, cuda::std::complex<float> by) { z[0] *= by; }
"""


def test_arrays_on_two_gpus(driver):
    with pytest.raises(ValueError, match="out is on GPU 1 and x on GPU 0"):
        kb.tanh(driver.tensor(np.ones(4), 0), out=driver.tensor(np.ones(4), 1))


@pytest.mark.parametrize(("start", "stride"), [(1, 4), (0, 6)])
def test_elements_that_are_not_aligned_are_refused_after_a_like_call(driver, start, stride):
    import cupy

    x = driver.cupy(np.ones(16, np.float32))
    kb.hardshrink(x)
    with pytest.raises(ValueError, match="not aligned"):
        kb.hardshrink(cupy.ndarray((4,), np.float32, x.data + start, (stride,)))


def test_a_cached_launch_leaves_other_gpus_and_streams_to_the_checks(driver):
    kernel, ones = kb.Kernel(FILL, "fill"), np.ones(4, np.float16)
    first, numba = driver.cupy(ones), driver.numba(ones)
    for x in first, numba, driver.numba(ones, driver.stream()):
        kernel(1, 4, (x, 2.0))
    driver.device = 1
    for x in first, driver.cupy(ones):
        kernel(1, 4, (x, 3.0))
        assert driver.read(x).tolist() == [3] * 4
    assert not any(each.cached for each in driver.launches)


def test_a_cached_launch_leaves_a_wrong_value_to_the_checks(driver):
    kernel, x = kb.Kernel(FILL, "fill"), driver.cupy(np.ones(4, np.float16))
    kernel(1, 4, (x, 2.0))
    with pytest.raises(TypeError, match="argument 1 is a str"):
        kernel(1, 4, (x, "2"))


def test_a_complex_argument():
    kernel, z = kb.Kernel(FILL, "turn"), np.array([1 + 2j], np.complex64)
    kernel(1, 1, (z, 1j))
    kernel(1, 1, (z.view(np.float32), 2))
    assert z.tolist() == [-4 + 2j]
    with pytest.raises(TypeError, match="takes a complex number"):
        kernel(1, 1, (z, None))


def test_a_launch_needs_a_tuple_with_an_array():
    kernel = kb.Kernel(FILL, "fill")
    with pytest.raises(TypeError, match="pass a tuple"):
        kb.launch(kernel, 1, 1, np.ones(1))
    with pytest.raises(TypeError, match="no argument is an array"):
        kernel(1, 1, (None, 1.0))


def test_an_overlap_that_is_too_hard_to_decide_counts_as_one(monkeypatch):
    memory = np.zeros(2**16, np.uint8)
    one, other = as_strided(memory, (9, 9, 9), (1009, 317, 53)), as_strided(memory[7:], (9, 9), (997, 331))
    monkeypatch.setattr(operands, "_OVERLAP_EFFORT", 1)
    with pytest.raises(np.exceptions.TooHardError):
        np.shares_memory(one, other, max_work=1)
    assert operands.overlap(view(one), view(other))


def test_what_one_library_has_and_another_lacks():
    with pytest.raises(ValueError, match="no negative strides"):
        as_torch(np.ones(4)[::-1])
    with pytest.raises(TypeError, match="NumPy cannot describe"):
        kb.tanh(torch.empty(4, dtype=torch.bits16))


@pytest.mark.parametrize(
    ("out", "error", "text"),
    [
        (np.ones(4, np.float32), TypeError, "use one library"),
        (torch.ones(4).double(), TypeError, "out has dtype"),
        (torch.ones(5), ValueError, "shape and device"),
    ],
)
def test_a_wrong_out_while_torch_intercepts(out, error, text):
    with pytest.raises(error, match=text):
        torch.vmap(lambda x: kb.tanh(x, out=out))(torch.ones(2, 4))


def test_vmap_over_the_index_of_rows():
    with pytest.raises(ValueError, match="cannot batch the index"):
        torch.vmap(lambda index: kb.add_n([kb.Rows(index, torch.ones(2, 3), 4)]))(torch.ones(5, 2).long())


def test_a_gradient_that_the_kernel_cannot_read_goes_to_torchs_formula(driver):
    x = driver.tensor(np.array([0.25, 2], np.float32)).requires_grad_()
    negated = torch._neg_view(driver.tensor(np.ones(2, np.float32)))
    assert torch.autograd.grad(kb.hardshrink(x), x, negated)[0].tolist() == [0, -1]


def test_a_capture_that_cannot_hold_memory_is_an_error(driver, monkeypatch):
    from cuda.bindings import driver as cuda

    x = driver.cupy(np.ones(4))
    monkeypatch.setattr(cuda, "cuUserObjectCreate", lambda *_: (cuda.CUresult.CUDA_ERROR_NOT_SUPPORTED, None))
    side = driver.stream()
    with side.capture():
        with pytest.raises(RuntimeError, match=r"cannot tie memory.*NOT_SUPPORTED"):
            lifetimes.keep_if_captured(x, 0, side.ptr)
        with pytest.raises(ValueError, match="no waiting"):
            lifetimes.refuse_capture(0, "no waiting")


@pytest.mark.parametrize(
    ("found", "text"),
    [
        ((None, None), "has no driver"),
        ((13, None), "sees none"),
        ((13, ("T4", 75)), "CuPy that can use the T4"),
    ],
)
def test_a_missing_gpu_is_explained(monkeypatch, found, text):
    monkeypatch.setattr(gpu, "available", lambda: False)
    monkeypatch.setattr("kernelbook.runtime.environment.ask_driver", lambda: found)
    with pytest.raises(kb.NoGPUError, match=text):
        gpu.card()
