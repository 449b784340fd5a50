"""What only a GPU can show: the stream that a kernel goes on, indices past 2^31, and its speed.

All of it runs in the worker.
"""

import contextlib
import functools
import math
import sys
import time
from collections.abc import Sequence
from typing import Any

import numpy as np

from kernelbook.checks.inputs.cases import Case
from kernelbook.checks.inputs.signature import Shape
from kernelbook.checks.subject import REFUSED, Subject
from kernelbook.checks.trial import Failure, Function, laid_out, scramble
from kernelbook.measure.data import random_on_gpu
from kernelbook.measure.roof import IMPOSSIBLE_SHARE, against_roof
from kernelbook.measure.timer import GATE, SHARED, Contender, Row, card_is_shared
from kernelbook.runtime import gpu
from kernelbook.runtime.arrays.dtypes import bits
from kernelbook.runtime.arrays.transfer import to_device, to_host

_GATE_NS = 60_000_000
_REHEARSAL_SHARE = 128
_SLOWEST_SECONDS = 4
_FREE_SHARE = 0.8


def on_side_stream(subject: Subject, case: Case, blank: np.ndarray) -> list[np.ndarray]:
    """The output, as the next work on the caller's stream would see it.

    That stream is held shut, with the true inputs queued behind the gate. Work on another stream runs too
    early, or, on the default stream, which is held for longer, too late.
    """
    import cupy

    *inputs, out = operands = laid_out(case, blank, to_device)
    arrays = subject.given([each.array for each in operands])
    restorers = [each.restorer() for each in operands]
    gate, side = GATE.load(cupy.cuda.runtime.getDevice()), cupy.cuda.Stream(non_blocking=True)
    # The first round loads code and takes memory, either of which may wait for the whole card.
    for nanoseconds in 0, _GATE_NS:
        scramble(inputs)
        gpu.synchronize()
        gate.launch((1,), (1,), (2 * nanoseconds,), 0)
        gate.launch((1,), (1,), (nanoseconds,), side.ptr)
        with side:
            for restore in restorers:
                restore()
        with contextlib.nullcontext() if subject.takes_torch else side, _torch_on(side.ptr):
            subject.kernel(*arrays)
        with side:
            seen = out.snapshot()
        gpu.synchronize()
        result = seen()
        del seen  # its memory serves the second round
    return [result]


def _torch_on(stream: int) -> contextlib.AbstractContextManager[Any]:
    torch = sys.modules.get("torch")
    if not (torch and torch.cuda.is_initialized()):
        return contextlib.nullcontext()
    return torch.cuda.stream(torch.cuda.ExternalStream(stream))


def repeated(
    axes: Sequence[int | None], copies: int, subject: Subject, case: Case, blank: np.ndarray
) -> list[np.ndarray] | Failure:
    """The output's first, middle and last parts, when each array is `copies` of the case's along its axis.

    What stops the check from being made comes back as a refusal.
    """
    blocks = [*case.inputs, blank]
    counts = [1 if axis is None else copies for axis in axes]
    needed, free = sum(each.nbytes * count for each, count in zip(blocks, counts, strict=True)), _free_bytes()
    if needed > _FREE_SHARE * free:
        return _not_made(case, f"it needs {needed / _FREE_SHARE / 2**30:.0f} GiB of free GPU memory")
    try:
        seconds = min(_tiled_run(subject, blocks, axes, copies // _REHEARSAL_SHARE + 1)[1] for _ in range(2))
        if seconds * _REHEARSAL_SHARE > _SLOWEST_SECONDS:
            return _not_made(case, f"the kernel would take over {_SLOWEST_SECONDS} s")
        return _tiled_run(subject, blocks, axes, copies)[0]
    except Exception as error:  # it is loud, so it is no silent overflow
        gpu.synchronize()  # raises if the context is dead
        return _not_made(case, f"{type(error).__name__}: {error}")


def _not_made(case: Case, reason: str) -> Failure:
    return Failure(case.check, REFUSED, str(case), reason)


def _free_bytes() -> int:
    """After this process has given back what it holds idle."""
    import cupy

    cupy.get_default_memory_pool().free_all_blocks()
    if torch := sys.modules.get("torch"):
        torch.cuda.empty_cache()
    return cupy.cuda.runtime.memGetInfo()[0]


def _tiled_run(
    subject: Subject, blocks: list[np.ndarray], axes: Sequence[int | None], copies: int
) -> tuple[list[np.ndarray], float]:
    stacks, arrays = [], []
    for block, axis in zip(blocks, axes, strict=True):
        small = bits(to_device(block)).reshape(math.prod(block.shape[: axis or 0]), 1, -1)
        stacks.append(small if axis is None else _stacked(small, copies))
        shape = tuple(extent * (copies if i == axis else 1) for i, extent in enumerate(block.shape))
        arrays.append(stacks[-1].reshape(shape).view(block.dtype))
    gpu.synchronize()
    start = time.perf_counter()
    subject(*arrays)
    gpu.synchronize()
    seconds, out = time.perf_counter() - start, blocks[-1]
    parts = (to_host(stacks[-1][:, copy].copy()) for copy in (0, copies // 2, copies - 1))
    return [part.reshape(out.shape).view(out.dtype) for part in parts], seconds


def _stacked(small: Any, copies: int) -> Any:
    stack = type(small)((small.shape[0], copies, small.shape[2]), small.dtype)
    stack[...] = small
    return stack


def timings(
    subject: Subject, inputs: Sequence[Shape | np.ndarray], out: Shape, dtypes: Sequence[np.dtype]
) -> list[Row]:
    """The kernel and its rival against the roof. An input that is only a shape is filled at random.

    `dtypes` is the inputs' and the output's.
    """
    import cupy

    def contender(fn: Function) -> Contender:
        return lambda *arrays: functools.partial(fn, *subject.given(arrays))

    def operands() -> list[Any]:
        made = [
            random_on_gpu(dtypes[0], math.prod(each), seed).reshape(each)
            if isinstance(each, tuple)
            else to_device(each)
            for seed, each in enumerate(inputs)
        ]
        return [*made, cupy.empty(out, dtypes[1])]

    if card_is_shared():
        raise RuntimeError(f"the kernel {SHARED}")
    _free_bytes()
    sizes = [(each.size, each.nbytes) for each in operands()]
    contenders = {
        name: contender(fn) for name, fn in [("kernel", subject.kernel), ("rival", subject.rival)] if fn
    }
    traffic, elements = sum(nbytes for _, nbytes in sizes), max(size for size, _ in sizes)
    rows = against_roof(contenders, operands, max(traffic, 32), dtype=dtypes[0].name, elements=elements)
    # The reader's own inputs may be a table of which little is read.
    for row in rows if isinstance(inputs[0], tuple) else ():
        if row["roof_share"] > IMPOSSIBLE_SHARE:
            raise RuntimeError(
                f"the {row['contender']} beats a copy, so its work is not on the current stream"
            )
    return rows
