import numpy as np
import pytest

import kernelbook as kb
from kernelbook.runtime.compile.source import PACKAGE
from kernelbook.runtime.launch import dependent_launch

SHIFT = kb.Kernel(
    f'#include "{PACKAGE}/runtime/launch/dependent_launch.cuh"\n'
    """
__global__ void shift(const int* from, int* to) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x, size = gridDim.x * blockDim.x;
  wait_for_earlier_kernels();
  to[i] = from[size - 1 - i] + 1;
}""",
    "shift",
)


def test_only_cards_that_can_start_a_kernel_early_are_told_to_wait():
    assert ["griddepcontrol.wait" in SHIFT.compile(arch).ptx for arch in (75, 89, 90)] == [False, False, True]


NEIGHBOURS = """
#include "runtime/launch/dependent_launch.cuh"
__device__ __noinline__ int inner(int* x) { wait_for_earlier_kernels(); return *x; }
__device__ __noinline__ void outer(int* x) { if (inner(x) > 0) { --*x; outer(x); ++*x; } }
__device__ __noinline__ int innocent(int* x) { return *x + 1; }
__global__ void before(int* x) { *x = 1; }
__global__ void itself(int* x) { wait_for_earlier_kernels(); *x = 1; }
__global__ void through_calls(int* x) { outer(x); }
__global__ void after(int* x) { *x = innocent(x); }
"""


@pytest.mark.parametrize(
    ("name", "waits"), [("before", False), ("itself", True), ("through_calls", True), ("after", False)]
)
def test_of_the_kernels_in_one_source_only_those_that_wait_start_early(name, waits):
    assert dependent_launch.waits(kb.Kernel(NEIGHBOURS, name).compile()) == waits


@pytest.mark.gpu
@pytest.mark.parametrize("blocks", [3, 5000])
def test_each_kernel_of_a_chain_sees_all_that_the_one_before_wrote(blocks):
    import cupy

    first, second = cupy.arange(256 * blocks, dtype=np.int32), cupy.empty(256 * blocks, np.int32)
    with cupy.cuda.Stream() as stream:
        SHIFT(blocks, 256, (first, second))
        stream.begin_capture()
        for _ in range(200):
            SHIFT(blocks, 256, (first, second))
            SHIFT(blocks, 256, (second, first))
        stream.end_capture().launch(stream)
        assert np.array_equal(first.get(), np.arange(first.size) + 400)
