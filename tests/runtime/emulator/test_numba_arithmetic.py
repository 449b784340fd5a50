"""The translation of PTX, held to NumPy. Each test also runs on a card, which holds NumPy to the card."""

import math

import numpy as np
import pytest
from numba.cuda import libdevice

import kernelbook as kb
from kernelbook.runtime.arrays.dtypes import bfloat16, bits
from kernelbook.runtime.arrays.transfer import aligned_copy, to_device, to_host
from kernelbook.runtime.numba_cuda import cuda, types

from ..inline_ptx import instruction

WEIGHTS = np.array([3, 1, 4, 1], np.int32)
round_pair = instruction("cvt.rn.f16x2.f32 $0, $2, $1;", types.uint32, "=r,f,f")


@pytest.fixture(params=[aligned_copy, pytest.param(to_device, marks=pytest.mark.gpu)])
def place(request):
    return request.param


def results(place, function, count, dtype, *inputs):
    """The `count` values that a device function gives for each pair of inputs."""
    device_function = cuda.jit(device=True)(function)

    @cuda.jit
    def each(a, b, out):
        i = cuda.grid(1)
        if i < a.size:
            device_function(a[i], b[i], out[:, i])

    out = place(np.zeros((count, inputs[0].size), dtype))
    kb.launch(each, -(-inputs[0].size // 128), 128, (*map(place, inputs), out))
    return to_host(out)


def any_bits(dtype, n=4096):
    return np.frombuffer(np.random.default_rng(0).bytes(2 * n * np.dtype(dtype).itemsize), dtype).reshape(
        2, n
    )


def assert_same(got, wanted):
    with np.errstate(all="ignore"):
        wanted = np.array(wanted, got.dtype)
        assert ((bits(got) == bits(wanted)) | (np.isnan(got) & np.isnan(wanted))).all()


@pytest.mark.parametrize("dtype", [np.int32, np.int64, np.uint64])
def test_integers(place, dtype):
    def operations(a, b, out):
        out[0], out[1], out[2], out[3] = a * b, a // b, a % b, a // dtype(7)
        out[4], out[5], out[6] = a >> (b & dtype(31)), min(a, b), cuda.popc(a)

    a, b = any_bits(dtype)
    b = b >> np.arange(b.size).astype(dtype) % dtype(8 * b.itemsize - 1) | dtype(1)
    ones = np.bitwise_count(bits(a)).astype(dtype)
    wanted = [a * b, a // b, a % b, a // 7, a >> (b & 31), np.minimum(a, b), ones]
    assert_same(results(place, operations, 7, dtype, a, b), wanted)


@pytest.mark.parametrize("dtype", [np.float16, bfloat16, np.float32])
def test_floats_of_any_bits(place, dtype):
    def operations(a, b, out):
        out[0], out[1], out[2], out[3] = a + b, a * b, -a, np.float32(a) / np.float32(b)

    a, b = any_bits(dtype)
    with np.errstate(all="ignore"):
        wanted = [a + b, a * b, -a, a.astype(np.float32) / b.astype(np.float32)]
    assert_same(results(place, operations, 4, dtype, a, b), wanted)


def test_rounding_and_conversions(place):
    def operations(a, b, out):
        out[0], out[1] = libdevice.fmul_rd(a, b), libdevice.fmul_ru(a, b)
        out[2], out[3] = cuda.fma(a, b, -libdevice.fmul_rn(a, b)), libdevice.float2int_rz(a * np.float32(1e9))
        out[4], out[5] = round_pair(a, b), a * 0.3

    a, b = np.random.default_rng(0).normal(0, 3, (2, 1000)).astype(np.float32)
    exact, nearest = a.astype(float) * b, a * b
    down, up = (
        np.where(s * nearest < s * exact, np.nextafter(nearest, s * np.inf), nearest) for s in (-1, 1)
    )
    clipped = np.trunc((a * np.float32(1e9)).astype(float)).clip(-(2**31), 2**31 - 1)
    pairs = np.stack([a, b], 1).astype(np.float16).view(np.uint32)[:, 0]
    wanted = [down, up, exact - nearest, clipped, pairs, a.astype(float) * 0.3]
    assert_same(results(place, operations, 6, np.float64, a, b), wanted)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_libdevice(place, dtype):
    def operations(a, b, out):
        out[0], out[1], out[2], out[3] = math.exp(a), math.log(b), math.tanh(a), math.sqrt(b)
        out[4], out[5], out[6] = math.sin(b), math.atan2(a, b), math.pow(b, a / dtype(16))

    random = np.random.default_rng(0)
    a, b = random.normal(0, 3, 1000).astype(dtype), (10 ** random.uniform(-20, 20, 1000)).astype(dtype)
    x, y = a.astype(np.longdouble), b.astype(np.longdouble)
    wanted = [np.exp(x), np.log(y), np.tanh(x), np.sqrt(y), np.sin(y), np.arctan2(x, y), y ** (x / 16)]
    np.testing.assert_array_max_ulp(results(place, operations, 7, dtype, a, b), np.array(wanted, dtype), 4)


def test_warps_and_blocks_work_together(place):
    @cuda.jit
    def together(x, out, bins, largest):
        i, value = cuda.grid(1), x[cuda.grid(1)]
        counts, history = cuda.shared.array(4, np.int32), cuda.local.array(4, np.int32)
        if cuda.threadIdx.x < 4:
            counts[cuda.threadIdx.x] = 0
        out[0, i] = cuda.syncthreads_count(np.int32(value & 1))
        cuda.atomic.add(counts, value % 4, 1)
        cuda.atomic.max(largest, 0, np.float32(value))
        out[1, i], out[2, i] = cuda.shfl_up_sync(-1, value, 3), cuda.shfl_down_sync(-1, value, 3)
        out[3, i], out[4, i] = cuda.shfl_xor_sync(-1, value, 5), cuda.ballot_sync(-1, value > 50)
        for k in range(4):
            history[k] = k * value
        out[5, i] = history[value % 4] + cuda.const.array_like(WEIGHTS)[value % 4]
        cuda.syncthreads()
        if cuda.threadIdx.x < 4:
            cuda.atomic.add(bins, cuda.threadIdx.x, counts[cuda.threadIdx.x])

    x = np.random.default_rng(0).integers(0, 100, 128, np.int32)
    out, bins, largest = (
        place(np.zeros((6, 128), np.uint32)),
        place(np.zeros(4)),
        place(np.zeros(1, np.float32)),
    )
    kb.launch(together, 2, 64, (place(x), out, bins, largest))
    i, lane = np.arange(128), np.arange(128) % 32
    wanted = [
        (x & 1).reshape(2, 64).sum(1).repeat(64),
        x[i - 3 * (lane >= 3)],
        x[i + 3 * (lane < 29)],
        x[i ^ 5],
        ((x > 50) << lane).reshape(4, 32).sum(1).repeat(32),
        x % 4 * x + WEIGHTS[x % 4],
    ]
    assert (to_host(out) == wanted).all()
    assert (to_host(bins) == np.bincount(x % 4)).all()
    assert to_host(largest)[0] == x.max()


def test_print(capsys):
    @cuda.jit
    def speak(x):
        print("thread", cuda.grid(1), x[cuda.grid(1)])

    kb.launch(speak, 1, 2, (np.array([0.5, -2], np.float32),))
    assert capsys.readouterr().out == "thread 0 0.500000\nthread 1 -2.000000\n"
