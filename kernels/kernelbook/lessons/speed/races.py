"""The calls that the speed page times: each public function, on each kind of array, and its rival."""

import functools
import itertools
import math
import operator
from collections.abc import Callable, Iterator
from typing import Any, Literal, NamedTuple

import cupy
import numba
import numpy as np
import torch

import kernelbook as kb
from kernelbook.checks.inputs.values import random_values
from kernelbook.measure.inputs import fitting, random_on_gpu
from kernelbook.measure.timer import Call
from kernelbook.runtime.arrays.dtypes import bfloat16, float16, float32, float64
from kernelbook.runtime.arrays.transfer import as_torch
from kernelbook.runtime.numba_cuda import cuda
from kernelbook.spmv.matrix.families import generate

LARGE, SMALL, ON_HOST = 2**27, 1024, 2**24
_SCALE = """
extern "C" __global__ void scale(const float* x, float* y, float by) { y[threadIdx.x] = by * x[threadIdx.x]; }
"""


class Race(NamedTuple):
    """Both calls return their result. `clock` is the GPU's time, Python's, or the wall's to the end."""

    case: str
    rival: str
    ours: Call
    theirs: Call
    clock: Literal["device", "Python", "wall"]
    bar: float | None = None
    compiled: Call | None = None  # a second rival: the same work under `torch.compile`


def tensor(*shape: int, dtype: np.dtype = float16, seed: int = 0) -> torch.Tensor:
    return as_torch(random_on_gpu(dtype, math.prod(shape), seed)).view(shape)


def _rows(width: int) -> int:
    """Enough for a large array of that width, with room on the card for a dozen more."""
    return fitting(LARGE, 64) // width


def _unary(case: str, name: str, x: Any, clock: Any, bar: float | None = None, out: bool = False) -> Race:
    library = torch if isinstance(x, torch.Tensor) else cupy if isinstance(x, cupy.ndarray) else np
    ours, theirs = (
        functools.partial(getattr(each, name), x, **{"out": x.new_empty(x.shape)} if out else {})
        for each in (kb, library)
    )
    return Race(case, library.__name__, ours, theirs, clock, bar)


def _of_view(case: str, name: str, x: torch.Tensor, bar: float | None = None) -> Race:
    """Into a contiguous result, against eager torch and a kernel that torch compiles for this view."""
    torch.compiler.reset()  # or it would stop compiling after eight views
    function, out = getattr(torch, name), x.new_empty(x.shape)
    compiled = torch.compile(lambda x, out: out.copy_(function(x)), dynamic=False, fullgraph=True)
    return _unary(case, name, x, "device", bar, out=True)._replace(compiled=lambda: compiled(x, out))


def _chain(xs: list[Any]) -> Any:
    return functools.reduce(operator.add, xs)


def _sum(case: str, xs: list[Any], clock: Any, bar: float | None = None) -> Race:
    if clock != "device" or not isinstance(xs[0], torch.Tensor):
        return Race(case, "`a + b + ...`", lambda: kb.add_n(xs), lambda: _chain(xs), clock, bar)
    compiled = torch.compile(lambda xs: sum(xs[1:], xs[0]), dynamic=False)
    return Race(case, "`torch.compile`", lambda: kb.add_n(xs), lambda: compiled(xs), clock, bar)


#: Large fp16 views, each with its bar.
CUTS: dict[str, tuple[Callable[[], torch.Tensor], float]] = {
    "half of each row": (lambda: tensor(_rows(4096), 8192)[:, :4096], 2),
    "rows less one element": (lambda: tensor(_rows(4096), 4096)[:, :-1], 2),
    "one head of a qkv tensor": (lambda: tensor(_rows(512), 3, 4, 128)[:, 0, 1], 2),
    "a broadcast row": (lambda: tensor(4096).expand(_rows(4096), -1), 2),
    "every other element": (lambda: tensor(2 * _rows(1))[::2], 1.3),
    "a transposed matrix": (lambda: tensor(8192, _rows(8192)).T, 4),
}


def views() -> Iterator[Race]:
    for case, (cut, bar) in CUTS.items():
        yield _of_view(f"fp16 tanh of {case}", "tanh", cut(), bar)
    others = {
        "bf16 hardshrink of rows of 127 in 128": lambda: tensor(_rows(128), 128, dtype=bfloat16)[:, 1:],
        "bf16 hardshrink of 3 columns in 4": lambda: tensor(_rows(4), 4, dtype=bfloat16)[:, :3],
        "fp32 hardshrink of half of each row": lambda: tensor(_rows(1000), 2000, dtype=float32)[:, 1000:],
        "fp32 hardshrink of a transpose, odd sides": lambda: tensor(7001, _rows(7001), dtype=float32).T,
        "fp16 hardshrink of NHWC as NCHW": lambda: tensor(_rows(56 * 56 * 96), 56, 56, 96).permute(
            0, 3, 1, 2
        ),
    }
    yield from (_of_view(case, "hardshrink", cut()) for case, cut in others.items())
    half = random_on_gpu(float16, 2 * _rows(1)).reshape(-1, 8192)[:, :4096]
    yield _unary("fp16 tanh of half of each row, CuPy", "tanh", half, "device")
    yield _sum("`add_n` of four column slices", list(tensor(_rows(2048), 4096).chunk(4, 1)), "device", 1)


@cuda.jit
def _numba_tanh(x: Any, y: Any) -> None:
    i = cuda.grid(1)
    if i < x.size:
        y[i] = math.tanh(x[i])


def _in_numba(count: int, clock: Any) -> Race:
    x, y, z = (cuda.to_device(np.resize(random_values(float32, 10_007), count)) for _ in range(3))
    launch = _numba_tanh[max(count // 256, 512), 256]
    return Race(
        "fp32 tanh, Numba", "a plain kernel", lambda: kb.tanh(x, out=y), lambda: launch(x, z) or z, clock
    )


def _both_ways(name: str, x: torch.Tensor, bar: float | None, of: str = "") -> Race:
    x, grad = x.requires_grad_(), tensor(*x.shape, seed=1)

    def through(library: Any) -> Call:
        return lambda: torch.autograd.grad(getattr(library, name)(x), x, grad)[0]

    return Race(f"fp16 {name}{of}, forward and backward", "torch", through(kb), through(torch), "wall", bar)


def _rows_in_place(dtype: np.dtype) -> Race:
    index = torch.from_numpy(np.random.default_rng(0).integers(50_000, size=16_384)).cuda()
    values, mine, theirs = (tensor(rows, 1024, dtype=dtype) for rows in (16_384, 50_000, 50_000))
    return Race(
        f"{dtype} `Rows`, 16,384 new ones added in place to 50,000",
        "`index_add_`",
        lambda: kb.add_n([mine, kb.Rows(index, values, 50_000)], out=mine),
        lambda: theirs.index_add_(0, index, values),
        "wall",
        0.6,
    )


def large() -> Iterator[Race]:
    count = _rows(1)
    for name in "hardshrink", "tanh":
        yield _unary(f"fp16 {name}", name, tensor(count), "device")
        yield _both_ways(name, tensor(count), 0.97)
    yield _both_ways("hardshrink", tensor(_rows(4096), 8192)[:, :4096], None, " of half of each row")
    yield _unary("fp16 tanh, CuPy", "tanh", random_on_gpu(float16, count), "device")
    yield _in_numba(count, "device")
    yield _sum("`add_n` of four", [tensor(count // 2, seed=seed) for seed in range(4)], "device")
    yield _sum("`add_n` of four, CuPy", [random_on_gpu(float16, count // 2, i) for i in range(4)], "device")
    yield from (_rows_in_place(float32), _rows_in_place(float16))


def _kernel_calls() -> Iterator[Race]:
    x, y, z = (random_on_gpu(float32, SMALL, seed) for seed in range(3))
    kernel, raw, by = kb.Kernel(_SCALE, "scale"), cupy.RawKernel(_SCALE, "scale"), np.float32(2)

    def theirs() -> Any:
        return raw((1,), (SMALL,), (x, z, by)) or z

    def ours(launch: Any) -> Call:
        return lambda: launch((1,), (SMALL,), (x, y, by)) or y

    yield Race("a `kb.Kernel`", "`RawKernel`", ours(kernel), theirs, "Python", 0.66)
    yield Race("`kb.launch`", "`RawKernel`", ours(functools.partial(kb.launch, raw)), theirs, "Python")


def _product() -> Race:
    import cupyx.scipy.sparse

    A = generate("stencil_5", 5 * SMALL)
    plan, on_card, x = (
        kb.spmv.build(A, "one_slice"),
        cupyx.scipy.sparse.csr_matrix(A),
        random_on_gpu(float32, A.shape[1]),
    )
    return Race("an SpMV plan, CuPy", "`A @ x`", lambda: plan @ x, lambda: on_card @ x, "Python")


def _ever_new(case: str, whole: torch.Tensor, bar: float | None = None) -> Race:
    """Each call has another shape, and there are far more of them than the launch cache holds."""
    cuts = [whole[..., :length] for length in range(SMALL, whole.shape[-1])]
    mine, theirs = itertools.cycle(cuts), itertools.cycle(cuts)
    return Race(case, "torch", lambda: kb.tanh(next(mine)), lambda: torch.tanh(next(theirs)), "Python", bar)


def small() -> Iterator[Race]:
    for name in "hardshrink", "tanh":
        yield _unary(f"fp16 {name}", name, tensor(SMALL), "Python")
        yield _unary(f"fp16 {name} with `out=`", name, tensor(SMALL), "Python", 0.66, out=True)
        yield _both_ways(name, tensor(SMALL), 0.6)
    yield _unary("fp16 tanh of half of each row", "tanh", tensor(32, 64)[:, :32], "Python")
    yield _ever_new("fp16 tanh of a new length each time", tensor(8 * SMALL), 0.4)
    yield _ever_new("fp16 tanh of two rows, cut to a new width each time", tensor(2, 8 * SMALL), 0.3)
    yield _unary("fp16 tanh, CuPy", "tanh", random_on_gpu(float16, SMALL), "Python", 0.66)
    yield _in_numba(SMALL, "Python")
    yield _sum("`add_n` of two", [tensor(SMALL, seed=seed) for seed in range(2)], "Python", 0.66)
    yield _sum("`add_n` of four, CuPy", [random_on_gpu(float16, SMALL, i) for i in range(4)], "Python", 1.5)
    yield from _kernel_calls()
    yield _product()


def on_host() -> Iterator[Race]:
    torch.set_num_threads(numba.config.NUMBA_NUM_THREADS)
    bars: dict[str, dict[np.dtype, float | None]] = {
        "hardshrink": {float16: 1, float32: 1},
        "tanh": {float16: 1, bfloat16: 1, float32: 0.5, float64: None},
    }
    for name in bars:
        for dtype, bar in bars[name].items():
            x = as_torch(np.resize(random_values(dtype, 100_003), ON_HOST))
            yield _unary(f"{dtype} {name}", name, x, "wall", bar)
            yield _unary(f"{dtype} {name} with `out=`", name, x, "wall", bar, out=True)
    xs = [np.resize(random_values(float32, 100_003, seed), ON_HOST) for seed in range(4)]
    yield _sum("float32 `add_n` of four", list(map(as_torch, xs)), "wall")
    yield _sum("float32 `add_n` of four, NumPy", xs, "wall")
    middling = as_torch(xs[0][: ON_HOST // 16])
    yield _unary("float32 hardshrink of 2^20 with `out=`", "hardshrink", middling, "wall", out=True)
    yield _unary("float16 tanh of 2^20 with `out=`", "tanh", middling.half(), "wall", out=True)
    yield _unary("float32 tanh of 1,024, NumPy", "tanh", xs[0][:SMALL], "Python")
    yield _sum("float32 `add_n` of four of 1,024, NumPy", [x[:SMALL] for x in xs], "Python")
