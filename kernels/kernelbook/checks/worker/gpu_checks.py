"""Runs in the worker: the harnesses that need a GPU, for a launch's stream, indices past 2^31, and timing."""

import contextlib
import functools
import math
import sys
import time
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from kernelbook.checks.failure import REFUSED, Failure
from kernelbook.checks.harness import Function, Runs, guarded_arguments, scramble_inputs
from kernelbook.checks.inputs.cases import Case
from kernelbook.checks.worker import host_memory
from kernelbook.checks.worker.kernel_under_test import KernelUnderTest
from kernelbook.measure.inputs import random_on_gpu
from kernelbook.measure.roof import IMPOSSIBLE_SHARE, against_roof
from kernelbook.measure.timer import SHARED, Contender, Gate, Row, card_is_shared
from kernelbook.runtime import gpu
from kernelbook.runtime.arrays.dtypes import bits
from kernelbook.runtime.arrays.transfer import to_device, to_host

_GATE_MICROSECONDS = 60_000
_USABLE_MEMORY_SHARE = 0.8
_REHEARSAL_FRACTION = 128


class Tiled(NamedTuple):
    """`copies` of a small array, joined along `axis`. With no axis, just the small array."""

    block: np.ndarray
    axis: int | None = None
    copies: int = 1

    @property
    def nbytes(self) -> int:
        return self.block.nbytes * (1 if self.axis is None else self.copies)

    def on_gpu(self) -> Any:
        if self.axis is None:
            return to_device(self.block)
        shape = self.block.shape
        small = bits(to_device(self.block)).reshape(math.prod(shape[: self.axis]), 1, -1)
        stack = type(small)((small.shape[0], self.copies, small.shape[2]), small.dtype)
        stack[...] = small
        joined = (*shape[: self.axis], self.copies * shape[self.axis], *shape[self.axis + 1 :])
        return stack.reshape(joined).view(self.block.dtype)

    def read_copy(self, array: Any, index: int) -> np.ndarray:
        """One of the copies in an array that `on_gpu` made."""
        stack = bits(array).reshape(math.prod(self.block.shape[: self.axis]), self.copies, -1)
        return to_host(stack[:, index].copy()).reshape(self.block.shape).view(self.block.dtype)


class RandomArray(NamedTuple):
    """An array that is filled on the GPU: with normally distributed values, or not at all for an output."""

    shape: tuple[int, ...]
    dtype: np.dtype
    is_output: bool = False

    def on_gpu(self, seed: int) -> Any:
        import cupy

        if self.is_output:
            return cupy.empty(self.shape, self.dtype)
        return random_on_gpu(self.dtype, math.prod(self.shape), seed).reshape(self.shape)


def on_side_stream(kernel: KernelUnderTest, case: Case, outputs: Sequence[np.ndarray]) -> Runs:
    """The results, as the next work on the caller's stream would see them.

    A kernel that only waits, the gate, blocks that stream, and the true inputs are queued behind it. Work
    on another stream runs too early, or, on the default stream, which is blocked for longer, too late.
    """
    import cupy

    arguments = guarded_arguments(case, outputs, to_device)
    arrays = kernel.converted([each.array for each in arguments])
    restorers = [each.restorer() for each in arguments]
    gate, side = Gate(), cupy.cuda.Stream(non_blocking=True)
    # The first round loads code and takes memory, either of which may wait for the whole card.
    for microseconds in 0, _GATE_MICROSECONDS:
        scramble_inputs(case, arguments)
        gpu.synchronize()
        gate.hold(2 * microseconds, 0)
        gate.hold(microseconds, side.ptr)
        with side:
            for restore in restorers:
                restore()
        _call_on(side, kernel, arrays)
        with side:
            snapshots = [arguments[position].snapshot() for position in case.result_positions]
        gpu.synchronize()
        results = [read() for read in snapshots]
        del snapshots  # their memory serves the second round
    return [results]


def _call_on(stream: Any, kernel: KernelUnderTest, arrays: Sequence[Any]) -> None:
    """Call the kernel with a CuPy stream as the current one: torch's, and CuPy's unless it takes tensors."""
    with contextlib.ExitStack() as stack:
        if not kernel.takes_torch:
            stack.enter_context(stream)
        if (torch := sys.modules.get("torch")) and torch.cuda.is_initialized():
            stack.enter_context(torch.cuda.stream(torch.cuda.ExternalStream(stream.ptr)))
        kernel.fn(*arrays)


def launches_in_one_call(kernel: KernelUnderTest, case: Case, outputs: Sequence[np.ndarray]) -> int:
    """Counts any library's launches, by capturing a call in a CUDA graph. It raises if that fails."""
    import cupy
    from cuda.bindings import driver

    arrays = kernel.converted([each.array for each in guarded_arguments(case, outputs, to_device)])
    side = cupy.cuda.Stream(non_blocking=True)
    gpu.synchronize()
    _call_on(side, kernel, arrays)  # libraries set up their memory for a stream on its first use
    gpu.synchronize()
    side.begin_capture()
    try:
        _call_on(side, kernel, arrays)
    finally:
        graph = side.end_capture()
    count = driver.cuGraphGetNodes(graph.graph)[-1]
    nodes = driver.cuGraphGetNodes(graph.graph, count)[1] if count else []
    is_kernel = driver.CUgraphNodeType.CU_GRAPH_NODE_TYPE_KERNEL
    return sum(driver.cuGraphNodeGetType(node)[1] == is_kernel for node in nodes)


def tiled(
    kernel: KernelUnderTest,
    case: Case,
    outputs: Sequence[np.ndarray],
    *,
    axes: Sequence[int | None],
    copies: int,
    patience: float,
) -> Runs | Failure:
    """Run on `copies` of the case's arrays along `axes`, and return the first, middle and last copies.

    Only the results that have such an axis come back. What stops the check comes back as a refusal: too
    little memory, an exception, or a kernel so slow that it would need more than `patience` seconds.
    """
    tiles = [Tiled(block, axis, copies) for block, axis in zip([*case.inputs, *outputs], axes, strict=True)]
    if refusal := _lack_of_memory(case, tiles):
        return refusal
    try:
        rehearsal = [each._replace(copies=copies // _REHEARSAL_FRACTION + 1) for each in tiles]
        if min(_timed_call(kernel, rehearsal)[1] for _ in range(2)) * _REHEARSAL_FRACTION > patience:
            return Failure(case.check, REFUSED, str(case), f"the kernel would take over {patience:g} s")
        arrays = _timed_call(kernel, tiles)[0]
    except Exception as error:  # an exception is no silent overflow
        gpu.synchronize()  # raises if the context is dead
        return Failure(case.check, REFUSED, str(case), f"{type(error).__name__}: {error}")
    compared = [position for position in case.result_positions if axes[position] is not None]
    return [
        [tiles[i].read_copy(arrays[i], index) for i in compared] for index in (0, copies // 2, copies - 1)
    ]


def with_tiled_tables(
    kernel: KernelUnderTest,
    case: Case,
    outputs: Sequence[np.ndarray],
    *,
    axes: Sequence[int | None],
    copies: int,
) -> Runs | Failure:
    """Run on `copies` of each table. The indices point into the last copy, so only that is read back."""
    tiles = [Tiled(block, axis, copies) for block, axis in zip([*case.inputs, *outputs], axes, strict=True)]
    if refusal := _lack_of_memory(case, tiles):
        return refusal
    try:
        arrays = _timed_call(kernel, tiles)[0]
    except MemoryError as error:
        return Failure(case.check, REFUSED, str(case), f"MemoryError: {error}")
    return [
        [
            to_host(arrays[i]) if axes[i] is None else tiles[i].read_copy(arrays[i], copies - 1)
            for i in case.result_positions
        ]
    ]


def _lack_of_memory(case: Case, tiles: Sequence[Tiled]) -> Failure | None:
    needed = sum(each.nbytes for each in tiles) / _USABLE_MEMORY_SHARE
    if needed <= _free_bytes():
        return None
    return Failure(case.check, REFUSED, str(case), f"it needs {needed / 2**30:.0f} GiB of free GPU memory")


def _timed_call(kernel: KernelUnderTest, tiles: Sequence[Tiled]) -> tuple[list[Any], float]:
    """Call the kernel with its host memory limited, and return its arrays and the seconds that it took."""
    arrays = [each.on_gpu() for each in tiles]
    gpu.synchronize()
    start = time.perf_counter()
    with host_memory.limited():
        kernel(*arrays)
    gpu.synchronize()
    return arrays, time.perf_counter() - start


def _free_bytes() -> int:
    """The GPU's free memory, after this process has emptied its own pools."""
    import cupy

    cupy.get_default_memory_pool().free_all_blocks()
    if torch := sys.modules.get("torch"):
        torch.cuda.empty_cache()
    return cupy.cuda.runtime.memGetInfo()[0]


def timings(
    kernel: KernelUnderTest,
    arguments: Sequence[RandomArray | Tiled],
    in_place: Sequence[int],
    dtype: np.dtype,
) -> list[Row]:
    """Time the kernel and its rival against the roof. `dtype` is the one under test."""

    def contender(fn: Function) -> Contender:
        return lambda *arrays: functools.partial(fn, *kernel.converted(arrays))

    def operands() -> list[Any]:
        return [
            each.on_gpu() if isinstance(each, Tiled) else each.on_gpu(seed)
            for seed, each in enumerate(arguments)
        ]

    if card_is_shared():
        raise RuntimeError(f"the kernel {SHARED}")
    _free_bytes()
    sizes, nbytes = zip(*((each.size, each.nbytes) for each in operands()), strict=True)
    traffic = sum(nbytes) + sum(nbytes[position] for position in in_place)  # those are read and written
    contenders = {name: contender(fn) for name, fn in [("kernel", kernel.fn), ("rival", kernel.rival)] if fn}
    rows = against_roof(contenders, operands, max(traffic, 32), dtype=dtype.name, elements=max(sizes))
    # The reader's own inputs may be a table of which little is read, and that can rightly beat a copy.
    if all(isinstance(each, RandomArray) for each in arguments):
        for row in rows:
            if row["roof_share"] > IMPOSSIBLE_SHARE:
                raise RuntimeError(
                    f"the {row['contender']} beats a copy, so its work is not on the current stream"
                )
    return rows
