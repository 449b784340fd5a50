"""Whole files in the styles of real projects, against NumPy. A card must also give the emulator's bits."""

import functools
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import kernelbook as kb
from kernelbook.runtime import gpu
from kernelbook.runtime.arrays.transfer import aligned_copy, to_device, to_host


@functools.cache
def kernel(file, name):
    return kb.Kernel(Path(__file__).with_name("programs") / file, name)


@pytest.fixture(params=["emulator", pytest.param("gpu", marks=pytest.mark.gpu)])
def launch(request):
    """Runs a kernel on copies of its arrays, and returns those."""
    if request.param == "gpu" and gpu.card().arch < 80:
        pytest.skip("needs sm_80")

    def run(place, kernel, grid, block, args, shared_mem):
        placed = [place(each) if isinstance(each, np.ndarray) else each for each in args]
        kernel(grid, block, placed, shared_mem)
        return [
            to_host(each) for each, given in zip(placed, args, strict=True) if isinstance(given, np.ndarray)
        ]

    def launch(kernel, grid, block, *args, shared_mem=0, ordered=None):
        """Only the first `ordered` arrays are compared, if the rest depend on the order of atomics."""
        emulated = run(aligned_copy, kernel, grid, block, args, shared_mem)
        if request.param == "emulator":
            return emulated
        real = run(to_device, kernel, grid, block, args, shared_mem)
        assert [each.tobytes() for each in real[:ordered]] == [each.tobytes() for each in emulated[:ordered]]
        return real

    return launch


def normal(*shape, dtype=np.float32):
    return np.random.default_rng(shape).normal(size=shape).astype(dtype)


def test_a_norm_with_cooperative_groups(launch):
    x = normal(7, 301)
    _, y = launch(kernel("training.cu", "normalise"), 2, 128, x, np.zeros_like(x), 7, 301)
    np.testing.assert_allclose(
        y, (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + 1e-5), atol=1e-5
    )


def test_the_last_block_adds_up_the_others(launch):
    x, y, scratch = normal(11, 264, dtype=ml_dtypes.bfloat16), np.zeros(264, "f"), np.zeros(32 + 4 * 264, "f")
    _, y, _ = launch(
        kernel("training.cu", "bias_gradient"), 4, 128, x, y, 11, 264, scratch, shared_mem=4 * 264
    )
    np.testing.assert_allclose(y, x.astype(float).sum(0), atol=1e-5)


def test_groups_of_every_size(launch):
    x = np.random.default_rng(0).integers(0, 1000, 128, np.int32)
    _, y, kept = launch(
        kernel("training.cu", "groups"), 1, 128, x, np.zeros((3, 128), "i"), np.zeros(129, "i"), ordered=2
    )
    labels = x.reshape(4, 32) % 3
    assert y[0].tolist() == x.reshape(-1, 8).cumsum(1).ravel().tolist()
    assert y[1].tolist() == x.reshape(2, 64).max(1).repeat(64).tolist()
    assert y[2].tolist() == (labels[:, :, None] == labels[:, None]).sum(2).ravel().tolist()
    assert sorted(kept[1 : 1 + kept[0]]) == sorted(x[x % 2 == 1])


def test_quantising_to_fp8_with_cub(launch):
    x = normal(3, 200, dtype=np.float16)
    outputs = np.zeros(x.shape, np.uint8), np.zeros(3, "f")
    _, y, scales = launch(kernel("serving.cu", "serving::quantise<__half>"), 3, 80, x, *outputs, 200)
    assert (scales == abs(x).max(1).astype("f") / 448).all()
    assert (y == (x / scales[:, None]).astype(ml_dtypes.float8_e4m3fn).view(np.uint8)).all()


def test_cub_sorts_and_scans_a_tile_that_is_not_full(launch):
    x = np.random.default_rng(0).integers(-1000, 1000, 301, np.int32)
    _, y = launch(kernel("serving.cu", "serving::sort_and_scan"), 1, 96, x, np.zeros((2, 301), "i"), 301)
    assert y.tolist() == [x.cumsum().tolist(), sorted(x)]


@pytest.mark.parametrize(
    ("name", "grid", "block"), [("wmma_product", (2, 2), (32, 2)), ("mma_product", (4, 2), 32)]
)
def test_tensor_cores(launch, name, grid, block):
    a, b = (np.round(8 * normal(*shape, dtype=np.float16)) for shape in ((32, 48), (48, 64)))
    *_, c = launch(kernel("samples.cu", name), grid, block, a, b, np.zeros((32, 64), "f"), 64, 48)
    assert (c == a.astype(float) @ b.astype(float)).all()


def test_copies_behind_a_barrier(launch):
    x = np.arange(256, dtype=np.int32).reshape(4, 64)
    _, y = launch(kernel("samples.cu", "staged_reverse"), 1, 64, x, np.zeros_like(x), 4, True)
    assert (y == x[:, ::-1]).all()


def test_a_copy_behind_a_barrier_must_be_waited_for():
    x = aligned_copy(np.arange(256, dtype=np.int32))
    with pytest.raises(
        kb.KernelFault, match=r"__shared__ staged at samples.cu:\d+, but the asynchronous copy"
    ):
        kernel("samples.cu", "staged_reverse")(1, 64, (x, x.copy(), 4, False))


def test_calls_variables_and_printf(launch, capsys):
    span = np.array((10, 0.25, (1, 2, 3)), np.dtype("i2, f8, 3i4", align=True))[()]
    (y,) = launch(kernel("samples.cu", "calls"), 1, 8, np.zeros(8), span)
    t = np.arange(8)
    called = np.where(t // 2 % 2, [0, 1, 1, 2, 3, 5, 8, 13], 2 * t)
    assert (y == t * t / (1 + t % 2) + called + np.where(t % 2, -4, 0.5) + (11 + t % 3) / 4).all()
    assert capsys.readouterr().out == "weights w| 5.25|-3  |10000000000|  3|%\n"
