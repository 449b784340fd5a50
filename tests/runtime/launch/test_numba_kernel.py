import dataclasses
import re
import subprocess
import sys

import numpy as np
import pytest

import kernelbook as kb
from kernelbook.lessons.kit.intrinsics import load_pack, store_pack
from kernelbook.runtime.arrays.dtypes import bfloat16
from kernelbook.runtime.arrays.transfer import aligned_copy, to_device, to_host
from kernelbook.runtime.arrays.views import view
from kernelbook.runtime.launch.numba_kernel import NumbaKernel
from kernelbook.runtime.numba.emulated_kernel import emulated
from kernelbook.runtime.numba_cuda import cuda, types

from ..inline_ptx import instruction


@cuda.jit(device=True)
def mirror(i):
    return cuda.blockDim.x - 1 - i


@cuda.jit
def reverse(x, wait):
    staged = cuda.shared.array(32, np.float32)
    staged[cuda.threadIdx.x] = x[cuda.threadIdx.x]
    if wait:
        cuda.syncthreads()
    x[cuda.threadIdx.x] = staged[mirror(cuda.threadIdx.x)]


@cuda.jit
def copy_packs(x, y):
    store_pack(y, cuda.grid(1), load_pack(x, cuda.grid(1)))


@cuda.jit
def add_to(x, y):
    y[cuda.grid(1)] += x[cuda.grid(1)]


def floats(n):
    return aligned_copy(np.arange(n, dtype=np.float32))


def test_one_process_can_both_run_and_compile():
    kernel, x = NumbaKernel(reverse, [floats(1), True]), to_device(floats(8))
    kernel(1, 8, (x, True))
    assert to_host(x).tolist() == [7, 6, 5, 4, 3, 2, 1, 0]
    assert "BAR.SYNC" in kernel.sass
    assert ".target sm_75" in kernel.compile_ptx(75)


def test_wrapping_a_kernel_again_compiles_nothing():
    NumbaKernel(reverse)(1, 8, (floats(8), True))
    before = emulated.cache_info().misses
    NumbaKernel(reverse)(1, 4, (floats(4), True))
    assert emulated.cache_info().misses == before


@pytest.mark.parametrize(
    ("threads", "size", "wait", "message"),
    [
        (8, 7, True, "out of bounds: reads 4 bytes at byte 28 of x, which has 28"),
        (33, 33, True, "out of bounds: writes 4 bytes at byte 128 of __shared__"),
        (8, 8, False, rf"race: .* at reverse:{reverse.py_func.__code__.co_firstlineno + 3}\b"),
    ],
)
def test_a_fault_leaves_the_arrays_alone(threads, size, wait, message):
    x = floats(size)
    with pytest.raises(kb.KernelFault, match=message):
        NumbaKernel(reverse)(1, threads, (x, wait))
    assert (x == floats(size)).all()


def test_a_pack_is_one_access_and_must_be_aligned():
    x, y = floats(9), aligned_copy(np.zeros(8, np.float32))
    trace = NumbaKernel(copy_packs).trace(1, 2, (x, y))
    assert trace.tolist() == [(0, t, array, 16 * t, 16, array) for t in (0, 1) for array in (0, 1)]
    assert (y == x[:8]).all()
    with pytest.raises(kb.KernelFault, match=r"misaligned address: copy_packs:\d+ needs a multiple of 16"):
        NumbaKernel(copy_packs)(1, 2, (x[1:], y))


def test_an_update_is_traced_as_a_read_and_a_write():
    trace = NumbaKernel(add_to).trace(1, 1, (floats(1), floats(1)))
    assert sorted(trace[["array", "write"]].tolist()) == [(0, 0), (1, 0), (1, 1)]


@pytest.mark.parametrize("place", [aligned_copy, pytest.param(to_device, marks=pytest.mark.gpu)])
def test_arguments_of_every_kind_arrive(place):
    @cuda.jit
    def gather(out, arrays, numbers, flag, half, z):
        i, j, k = cuda.grid(3)
        out[i, j, k] = arrays[0][i, j, k] * numbers[0] + arrays[1][k] * numbers[1] + numbers[2]
        if flag:
            out[i, j, k] += np.float32(half) + z.imag

    cube, line = np.arange(96.0).reshape(4, 6, 4), np.arange(4, dtype=np.int16)
    out, arrays = place(np.zeros((4, 3, 4))), (place(cube).T[:, ::2], place(line))
    numbers = (-3, np.float32(0.5), np.uint8(200))
    NumbaKernel(gather)((2, 3, 1), (2, 1, 4), (out, arrays, numbers, True, np.float16(1.5), 2j))
    assert (to_host(out) == cube.T[:, ::2] * -3 + line * 0.5 + 203.5).all()


def test_negative_strides_arrive():
    x, y = floats(8), floats(4)
    NumbaKernel(add_to)(1, 4, (x[::-2], y))
    assert y.tolist() == [7, 6, 5, 4]


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ((floats(1),), "takes 2 arguments, but 1"),
        (floats(2), "pass a tuple"),
        ((floats(1), [1.0]), "argument 1 is a list"),
        ((floats(1), 1.0), "cannot compile add_to for these arguments"),
        ((1.0, 1.0), "no argument is an array"),
    ],
)
def test_wrong_arguments_are_type_errors(args, message):
    with pytest.raises(TypeError, match=message):
        NumbaKernel(add_to)(1, 1, args)


def test_a_declared_signature_decides_the_types():
    @cuda.jit("void(float32[:], float32, int32)", fastmath=True)
    def scale(x, by, n):
        if cuda.grid(1) < n:
            x[cuda.grid(1)] *= by

    kernel, x = NumbaKernel(scale), to_device(np.array([3, 0, 3], np.float32))
    kernel(1, 3, (x, 0.3, 2))
    assert to_host(x).tolist() == [np.float32(3) * np.float32(0.3), 0, 3]
    assert ".f64" not in kernel.ptx
    for args in (np.zeros(3), 0.3, 2), (x, 0.3, 2.5):
        with pytest.raises(TypeError, match="declared"):
            kernel(1, 3, args)
    with pytest.raises(ValueError, match="does not fit"):
        kernel(1, 3, (x, 0.3, 2**31))


def test_what_a_thread_raises_reaches_the_caller():
    @cuda.jit(debug=True, opt=False)
    def divide(x, n):
        if n < 0:
            raise NotImplementedError("write me")
        x[0] //= n

    with pytest.raises(NotImplementedError, match="write me"):
        NumbaKernel(divide)(1, 1, (np.ones(1, int), -1))
    with pytest.raises(ZeroDivisionError):
        NumbaKernel(divide)(1, 1, (np.ones(1, int), 0))


def test_an_instruction_that_the_emulator_lacks_is_named():
    rank = instruction("mov.u32 $0, %cluster_ctarank;", types.uint32, "=r,f,f")

    @cuda.jit
    def ranked(x):
        x[0] = rank(x[0], x[0])

    with pytest.raises(kb.NoGPUError, match=r"lacks clusters \(%cluster_ctarank\).*only on GPU arrays"):
        NumbaKernel(ranked)(1, 1, (floats(1),))


@pytest.mark.parametrize(
    ("row", "column", "fault"), [(0, 3, "3 .* axis 1, which has 3"), (-3, 0, "-1 .* axis 0")]
)
def test_an_index_must_stay_within_its_axis(row, column, fault):
    @cuda.jit
    def pick(a, r, c):
        a[-1, -1] = a[r, c]

    a = floats(6).reshape(2, 3)
    with pytest.raises(kb.KernelFault, match=f"out of bounds: uses index {fault}"):
        NumbaKernel(pick)(1, 1, (a, row, column))
    NumbaKernel(pick)(1, 1, (a, -2, 2))
    assert a[1, 2] == 2


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_only_a_tensor_that_is_written_gets_a_new_version(device):
    torch = pytest.importorskip("torch")
    x, y = (torch.full((4,), 1.5, dtype=torch.bfloat16, device=device) for _ in range(2))
    launch = NumbaKernel(add_to).bind(1, 4, (x, y))
    launch()
    launch()
    assert (x._version, y._version) == (0, 2)
    assert y.tolist() == [4.5] * 4


def test_a_users_own_kernel_compiles_to_the_same_text_without_the_alias_that_numpy_2_5_removed():
    source = "@cuda.jit(device=True)\ndef twice(x): return 2 * x\n@cuda.jit\ndef k(x): x[0] = twice(x[0])"
    script = f"""
import numpy
vars(numpy).pop("row_stack", None)
from numba import cuda
exec({source!r})
from kernelbook.runtime.numba.emulated_kernel import emulated
print(emulated(k, (cuda.types.float32[::1],)).ptx_with_lines(), end="")
"""
    exec(source, made := {"cuda": cuda})
    here = emulated(made["k"], (types.float32[::1],)).ptx_with_lines()
    there = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert re.sub(r"_ZN\w+", "k", there) == re.sub(r"_ZN\w+", "k", here)  # a symbol has a serial number


@pytest.mark.gpu
def test_a_bound_launch_is_captured_on_the_stream_that_is_current_when_it_is_called():
    import cupy

    x, y = cupy.ones(4, bfloat16), cupy.zeros(4, bfloat16)
    launch = NumbaKernel(add_to).bind(1, 4, (x, y))
    cupy.cuda.runtime.deviceSynchronize()
    with cupy.cuda.Stream(non_blocking=True) as stream:
        stream.begin_capture()
        launch()
        graph = stream.end_capture()
        graph.launch()
        graph.launch()
        stream.synchronize()
    assert to_host(y).tolist() == [2] * 4


@pytest.mark.parametrize("place", [aligned_copy, pytest.param(to_device, marks=pytest.mark.gpu)])
def test_dynamic_shared_memory_may_pass_48_kib(place):
    @cuda.jit
    def measure(size):
        staged = cuda.shared.array(0, np.int32)
        staged[staged.size - 1] = staged.size
        cuda.syncthreads()
        size[0] = staged[staged.size - 1]

    size = place(np.zeros(1, np.int32))
    NumbaKernel(measure)(1, 1, (size,), shared_mem=60_000)
    assert to_host(size)[0] == 15_000


def test_an_exception_in_a_device_function_is_a_fault():
    @cuda.jit(device=True)
    def checked(n):
        if n < 0:
            raise ValueError("negative")
        return n

    @cuda.jit
    def store(x, n):
        x[0] = checked(n)

    with pytest.raises(kb.KernelFault, match="thread 0 of block 0: a device function raised an exception"):
        NumbaKernel(store)(1, 1, (floats(1), -1))


def test_a_device_function_is_not_a_kernel():
    with pytest.raises(TypeError, match="is not a kernel"):
        NumbaKernel(mirror)


def test_a_race_between_blocks_names_the_array():
    @cuda.jit
    def total(arrays):
        arrays[1][0] += arrays[0][cuda.grid(1)]

    with pytest.raises(kb.KernelFault, match=r"global-memory race: reads byte 0 of arrays\[1\] at total:\d+"):
        NumbaKernel(total)(2, 1, ((floats(3)[1:], floats(1)),))


def test_threads_may_return_before_a_barrier_but_not_skip_it():
    @cuda.jit
    def returns(x):
        if cuda.grid(1) >= x.size:
            return
        cuda.syncthreads()
        x[cuda.grid(1)] = 1

    @cuda.jit
    def skips(x):
        if cuda.grid(1) < x.size:
            cuda.syncthreads()
            x[cuda.grid(1)] = 1

    NumbaKernel(returns)(1, 64, (x := floats(40),))
    assert (x == 1).all()
    with pytest.raises(kb.KernelFault, match="thread 40 skipped that barrier"):
        NumbaKernel(skips)(1, 64, (x,))


def test_checking_indices_adds_no_loads():
    @cuda.jit
    def square(a, i):
        a[0, 0] = a[1, i] * a[1, i]

    assert NumbaKernel(square).trace(1, 1, (floats(4).reshape(2, 2), 1))["write"].tolist() == [0, 1]


def test_arrays_on_two_devices_are_refused():
    views = [view(floats(1), "x"), dataclasses.replace(view(floats(1), "y"), device=0)]
    kernel = NumbaKernel(add_to)
    kernel._described = lambda args: tuple(views)
    with pytest.raises(ValueError, match="on the host and GPU 0: move them to one device"):
        kernel(1, 1, ())
