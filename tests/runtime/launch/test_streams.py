"""Numba arrays on different streams."""

import numpy as np
import pytest

import kernelbook as kb
from kernelbook.runtime.arrays.transfer import to_host

COPY = kb.Kernel(
    "__global__ void copy(float* y, const float* x) { y[threadIdx.x] = x[threadIdx.x]; }", "copy"
)
CALLS = {
    "hardshrink": lambda x, out: kb.hardshrink(x, out=out),
    "add_n": lambda x, out: kb.add_n([x], out=out),
    "kernel": lambda x, out: COPY(1, 32, (out, x)),
}
every_call = pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)


def pair(driver):
    return (driver.numba(np.zeros(32, np.float32), driver.stream()) for _ in range(2))


@every_call
def test_a_launch_waits_for_the_stream_of_its_input(driver, call):
    x, out = pair(driver)
    with x.stream.held():
        x.stream.add(lambda: x.values.fill(3))
        call(x, out)
    assert out.values.tolist() == [3] * 32


@every_call
def test_the_stream_of_an_input_waits_for_the_launch(driver, call):
    x, out = pair(driver)
    x.values.fill(3)
    with out.stream.held():
        call(x, out)
        x.stream.add(lambda: x.values.fill(5))
    assert (out.values[0], x.values[0]) == (3, 5)


def test_a_graph_waits_for_nothing_outside_it(driver):
    x, out = pair(driver)
    with out.stream.capture() as graph:
        COPY(1, 32, (out, x))
    assert (len(graph.work), len(x.stream.work)) == (1, 0)
    with x.stream.capture(), pytest.raises(ValueError, match="being captured"):
        COPY(1, 32, (out, x))


@pytest.mark.gpu
@every_call
def test_on_a_card_a_launch_waits_for_the_stream_of_its_input(call):
    from kernelbook.runtime.numba_cuda import cuda

    source = """__global__ void late(float* x, float value) {
        for (auto t = clock64(); clock64() - t < 200000000;);
        x[threadIdx.x] = value;
    }"""
    late = kb.Kernel(source, "late")
    x, out = (cuda.device_array(32, np.float32, stream=cuda.stream()) for _ in range(2))
    for value in 2, 3:  # the first use of a kernel loads it, which waits
        late(1, 32, (x, value))
        call(x, out)
        cuda.synchronize()
        assert to_host(out).tolist() == [value] * 32
