"""The entries of the launch cache. Each tests a call's arguments with its guards, and launches if they pass.

`launch` is on the path of every call, and a Python call costs a tenth of a small launch, so it makes few.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

from kernelbook.runtime import gpu, profiler_hook
from kernelbook.runtime.arrays import operands
from kernelbook.runtime.arrays.views import CACHE_LINE_BYTES, View, byte_range, contiguous_strides
from kernelbook.runtime.compile.binary import KernelParameter
from kernelbook.runtime.launch import arguments
from kernelbook.runtime.launch.guards import guard_for
from kernelbook.runtime.launch.launch_spec import LaunchSpec, PackedLaunch
from kernelbook.runtime.launch.lifetimes import KeepAlive, keep_if_captured

Strides = tuple[int, ...]
#: A kernel, its blocks, the threads in a block, and all its arguments as 64-bit words. It is a plain tuple,
#: since a named one takes several times as long to make.
Geometry = tuple[Any, int, int, list[Any]]


class Planner(Protocol):
    """Chooses an elementwise function's launch for arrays that are known to be valid."""

    def plan(
        self, shape: tuple[int, ...], strides: Sequence[Strides] | None, pointers: Sequence[int]
    ) -> Geometry | None:
        """The output comes last.

        `strides` is None if all are contiguous. Gives None if one launch won't do.
        """

    def spec(self, geometry: Geometry) -> LaunchSpec:
        """The same launch, with its words grouped into the kernel's arguments."""


class CheckedCall(NamedTuple):
    """A call of a library function that has passed the full checks, and what it launched."""

    views: Sequence[View]  # the inputs, and then the result
    allocates: bool  # whether the result is a new array, and not the caller's `out`
    specs: Sequence[LaunchSpec]
    profiler_range: profiler_hook.RangeMaker
    keep_alive: KeepAlive | None = None  # the library's own arrays that the launches read
    scratch: View | None = None  # each call allocates one like this, which `Pointer`s count after the result


class SameLayoutEntry:
    """Makes a call's launches again, for arrays with exactly its shapes, strides and alignment."""

    def __init__(self, call: CheckedCall) -> None:
        *inputs, result = call.views
        self._device = result.device
        self._context, self._current_context = gpu.primary_context(result.device), gpu.context_getter()
        self._input_guards = list(enumerate(guard_for(each, same_layout=True) for each in inputs))
        self._result_guard = guard_for(result, same_layout=True)
        self._scratch_guard = call.scratch and guard_for(call.scratch, same_layout=True)
        self._distances = [(i, *_allowed_distances(each, result)) for i, each in enumerate(inputs)]
        self._launches = [PackedLaunch(spec, result.device) for spec in call.specs]
        self._profiler_range, self._keep_alive = call.profiler_range, call.keep_alive

    def launch(self, inputs: Sequence[Any], out: Any, scalars: Sequence[float]) -> Any:
        pointers: list[int] = []
        for i, guard in self._input_guards:
            pointer = guard.address(inputs[i])
            if pointer is None:
                return None
            pointers.append(pointer)
        if self._current_context() != self._context:
            return None
        guard = self._result_guard
        if out is None:
            out, target = guard.allocate(inputs[0])
            if target % CACHE_LINE_BYTES != guard.line_offset:
                return None
        else:
            address = guard.address(out)
            if address is None:
                return None
            target = address
            for i, below, above, exactly in self._distances:
                distance = target - pointers[i]
                if (below < distance < above) if exactly is None else distance != exactly:
                    return None
            if guard.count_writes:
                guard.count_writes((out,))
        pointers.append(target)
        stream = guard.stream()
        if self._scratch_guard:
            scratch, pointer = self._scratch_guard.allocate(out)
            keep_if_captured(scratch, self._device, stream)
            pointers.append(pointer)
        if profiler_hook.is_profiling():
            with self._profiler_range(*inputs, out):
                for packed in self._launches:
                    packed.launch(pointers, scalars, stream)
        else:  # even an empty `with` block would add a tenth to the call
            for packed in self._launches:
                packed.launch(pointers, scalars, stream)
        if self._keep_alive:
            self._keep_alive.record_use(out, self._device, stream)
        return out


def _allowed_distances(given: View, result: View) -> tuple[int, int, int | None]:
    """Where a result may start, in bytes from an input: up to the first number, or from the second on.

    If the checked call's arrays lay closer than that, as they do in place, its launch may rely on it. Then
    the third number is their distance, and no other is allowed.
    """
    given_low, given_high = byte_range(given.shape, given.strides, given.dtype.itemsize)
    result_low, result_high = byte_range(result.shape, result.strides, result.dtype.itemsize)
    below, above, distance = given_low - result_high, given_high - result_low, result.pointer - given.pointer
    return below, above, distance if below < distance < above else None


class AnyShapeEntry:
    """Serves an elementwise call on arrays of any shape and strides. It skips the checks but plans afresh."""

    def __init__(self, call: CheckedCall, planner: Planner) -> None:
        result = call.views[-1]
        self._device, self._itemsize = result.device, result.dtype.itemsize
        self._context, self._current_context = gpu.primary_context(result.device), gpu.context_getter()
        self._guards = [guard_for(each, same_layout=False) for each in call.views]
        self._planner, self._profiler_range = planner, call.profiler_range
        self._launches: dict[Any, PackedLaunch] = {}  # one for each kernel that the planner has chosen

    def accepts(self, call: CheckedCall) -> bool:
        pairs = zip(self._guards, call.views, strict=True)
        return all(guard.address(each.array) is not None for guard, each in pairs)

    def launch(self, inputs: Sequence[Any], out: Any, shape: tuple[int, ...]) -> Any:
        """`shape` is the first input's."""
        itemsize, guards = self._itemsize, self._guards
        pointers: list[int] = []
        strides: list[Any] = []
        for array in inputs if out is None else (*inputs, out):
            guard = guards[len(pointers)]
            pointer = guard.address(array)
            if pointer is None or pointer % itemsize or (pointers and array.shape != shape):
                return None
            pointers.append(pointer)
            strides.append(guard.strides(array))
        if 0 in shape or self._current_context() != self._context:
            return None
        guard, allocates = guards[-1], out is None
        if allocates:
            out, target = guard.allocate_like(inputs[0], strides[0] is None)
            pointers.append(target)
            strides.append(strides[0] and guard.strides(out))
        if any(strides):
            for i, each in enumerate(strides):
                if each is None:
                    strides[i] = contiguous_strides(shape, itemsize)
                elif math.gcd(*each) % itemsize:  # its elements are not aligned
                    return None
            if not (allocates or self._can_write(shape, strides, pointers)):
                return None
            geometry = self._planner.plan(shape, strides, pointers)
        else:
            if not allocates:
                target, nbytes = pointers[-1], math.prod(shape) * itemsize
                for pointer in pointers:
                    if 0 < abs(target - pointer) < nbytes:
                        return None
            geometry = self._planner.plan(shape, None, pointers)
        if geometry is None:
            return None
        kernel, blocks, threads, words = geometry
        if (packed := self._launches.get(kernel)) is None:
            packed = self._launches[kernel] = PackedLaunch(self._planner.spec(geometry), self._device)
        if guard.count_writes and not allocates:
            guard.count_writes((out,))
        if profiler_hook.is_profiling():
            with self._profiler_range(*inputs, out):
                packed.launch_words(words, (blocks, 1, 1), (threads, 1, 1), guard.stream())
        else:
            packed.launch_words(words, (blocks, 1, 1), (threads, 1, 1), guard.stream())
        return out

    def _can_write(self, shape: tuple[int, ...], strides: Sequence[Strides], pointers: Sequence[int]) -> bool:
        """Whether the output, which is the last array, lies clear of each input or else is that input."""
        itemsize = self._itemsize
        if operands.overlaps_itself(shape, strides[-1], itemsize):
            return False
        target, (target_low, target_high) = pointers[-1], byte_range(shape, strides[-1], itemsize)
        for pointer, each in zip(pointers, strides, strict=True):
            if (pointer, each) != (target, strides[-1]):
                low, high = byte_range(shape, each, itemsize)
                if low - target_high < target - pointer < high - target_low:
                    return False
        return True


class KernelEntry:
    """Launches a user's kernel again, on any grid, with arguments of the same types as a checked call's."""

    def __init__(
        self,
        kernel: Any,
        args: Sequence[Any],
        views: dict[int, View],
        declared: Sequence[KernelParameter],
        shared_bytes: int,
    ) -> None:
        guards = {i: guard_for(each, same_layout=False) for i, each in views.items()}
        first = min(views)
        device, self._stream = views[first].device, guards[first].stream
        self._context, self._current_context = gpu.primary_context(device), gpu.context_getter()
        self._to_words = [
            guards[i].address if i in guards else arguments.word_converter(arg, declared[i])
            for i, arg in enumerate(args)
        ]
        self._written = [
            (i, guard.count_writes)
            for i, guard in guards.items()
            if guard.count_writes and declared[i].passing == "w"
        ]
        blank = {f"argument {i}": 0 for i in range(len(args))}
        self._packed = PackedLaunch(LaunchSpec(kernel, 1, 1, blank, shared_bytes), device)

    def launch(self, args: Sequence[Any], grid: Sequence[int], block: Sequence[int]) -> bool:
        words: list[int] = []
        for to_word in self._to_words:
            word = to_word(args[len(words)])
            if word is None:
                return False
            words.append(word)
        if self._current_context() != self._context:
            return False
        for i, count_writes in self._written:
            count_writes((args[i],))
        self._packed.launch_words(words, grid, block, self._stream())
        return True
