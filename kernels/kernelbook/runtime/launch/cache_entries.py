"""The entries of the launch cache. Each tests a call's arguments with its guards, and launches if they pass.

`launch` is on the path of every call, and a Python call costs a tenth of a small launch, so it makes few.
"""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

from kernelbook.runtime import gpu, profiler_hook
from kernelbook.runtime.arrays import operands
from kernelbook.runtime.arrays.views import CACHE_LINE_BYTES, View, byte_range
from kernelbook.runtime.compile.binary import KernelParameter
from kernelbook.runtime.launch import arguments
from kernelbook.runtime.launch.guards import Strides, guard_for
from kernelbook.runtime.launch.launch_spec import LaunchSpec, PackedLaunch
from kernelbook.runtime.launch.lifetimes import KeepAlive, keep_if_captured

#: A kernel, its blocks, the threads in a block, and all its arguments as 64-bit words. It is a plain tuple,
#: since a named one takes several times as long to make.
Geometry = tuple[Any, int, int, list[Any]]


class Planner(Protocol):
    """Chooses an elementwise function's launch for arrays that are known to be valid. The output is last."""

    def plan_contiguous(self, size: int, pointers: Sequence[int]) -> Geometry: ...

    def plan_strided(
        self, shape: tuple[int, ...], strides: Sequence[Strides], pointers: Sequence[int]
    ) -> Geometry | None:
        """None if one launch will not do."""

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

    @property
    def given(self) -> Sequence[View]:
        """The arrays that the caller passed."""
        return self.views[:-1] if self.allocates else self.views


class SameLayoutEntry:
    """Makes a call's launches again, for arrays with exactly its shapes, strides and alignment."""

    def __init__(self, call: CheckedCall) -> None:
        *inputs, result = call.views
        self._device = result.device
        self._context, self._current_context = gpu.primary_context(result.device), gpu.context_getter()
        self._guard = guard_for(call.given, same_layout=True)
        self._allocate, self._line_offset = self._guard.allocator(result), result.pointer % CACHE_LINE_BYTES
        self._allocate_scratch = call.scratch and self._guard.allocator(call.scratch)
        self._distances = [(i, *_allowed_distances(each, result)) for i, each in enumerate(inputs)]
        self._launches = [PackedLaunch(spec, result.device) for spec in call.specs]
        self._profiler_range, self._keep_alive = call.profiler_range, call.keep_alive

    def launch(self, inputs: Sequence[Any], out: Any, scalars: Sequence[float]) -> Any:
        guard = self._guard
        pointers = guard.addresses(inputs if out is None else (*inputs, out))
        if pointers is None or self._current_context() != self._context:
            return None
        if out is None:
            out = self._allocate()
            target = guard.address_of(out)
            if target % CACHE_LINE_BYTES != self._line_offset:
                return None
            pointers.append(target)
        else:
            for i, below, above, exactly in self._distances:
                distance = pointers[-1] - pointers[i]
                if (below < distance < above) if exactly is None else distance != exactly:
                    return None
            if guard.count_writes:
                guard.count_writes((out,))
        stream = guard.stream()
        if self._allocate_scratch:
            scratch = self._allocate_scratch()
            keep_if_captured(scratch, self._device, stream)
            pointers.append(guard.address_of(scratch))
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
        self._guard = guard_for(call.given, same_layout=False)
        self._planner, self._profiler_range = planner, call.profiler_range
        self._launches: dict[Any, PackedLaunch] = {}  # one for each kernel that the planner has chosen

    def accepts(self, call: CheckedCall) -> bool:
        return self._guard.addresses([each.array for each in call.given]) is not None

    def launch(self, inputs: Sequence[Any], out: Any, shape: tuple[int, ...]) -> Any:
        """`shape` is the first input's."""
        guard, allocates = self._guard, out is None
        arrays = inputs if allocates else (*inputs, out)
        pointers, size = guard.addresses(arrays), math.prod(shape)
        if pointers is None or not size or math.gcd(*pointers) % self._itemsize:
            return None
        contiguous = first_is_contiguous = guard.is_contiguous(arrays[0])
        for array in arrays[1:]:
            if array.shape != shape:
                return None
            contiguous = contiguous and guard.is_contiguous(array)
        if self._current_context() != self._context:
            return None
        if allocates:
            out = guard.empty_like(inputs[0], first_is_contiguous)
            pointers.append(guard.address_of(out))
        if contiguous:
            for pointer in () if allocates else pointers:
                if 0 < abs(pointers[-1] - pointer) < size * self._itemsize:
                    return None
            geometry: Geometry | None = self._planner.plan_contiguous(size, pointers)
        else:
            geometry = self._plan_strided(
                shape, list(map(guard.strides, (*inputs, out))), pointers, allocates
            )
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

    def _plan_strided(
        self, shape: tuple[int, ...], strides: Sequence[Strides], pointers: Sequence[int], allocates: bool
    ) -> Geometry | None:
        for each in strides:
            if math.gcd(*each) % self._itemsize:  # its elements are not aligned
                return None
        if allocates or self._can_write(shape, strides, pointers):
            return self._planner.plan_strided(shape, strides, pointers)
        return None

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
        self._guard = guard_for(list(views.values()), same_layout=False)
        device = next(iter(views.values())).device
        self._context, self._current_context = gpu.primary_context(device), gpu.context_getter()
        others = [i for i in range(len(args)) if i not in views]
        self._arrays_among, self._converters = (
            _picker(list(views)),
            [(i, arguments.word_converter(args[i], declared[i])) for i in others],
        )
        # The words are gathered with the arrays' addresses first, and then put in the kernel's order.
        self._in_order = _picker([[*views, *others].index(i) for i in range(len(args))])
        self._written_among = _picker([i for i in views if declared[i].passing == "w"])
        blank = {f"argument {i}": 0 for i in range(len(args))}
        self._packed = PackedLaunch(LaunchSpec(kernel, 1, 1, blank, shared_bytes), device)

    def launch(self, args: Sequence[Any], grid: Sequence[int], block: Sequence[int]) -> bool:
        guard = self._guard
        words = guard.addresses(self._arrays_among(args))
        if words is None or self._current_context() != self._context:
            return False
        for i, to_word in self._converters:
            word = to_word(args[i])
            if word is None:
                return False
            words.append(word)
        if guard.count_writes:
            guard.count_writes(tuple(self._written_among(args)))
        self._packed.launch_words(self._in_order(words), grid, block, guard.stream())
        return True


def _picker(positions: Sequence[int]) -> Callable[[Sequence[Any]], Sequence[Any]]:
    """`operator.itemgetter`, but giving a sequence for one position or none too."""
    if len(positions) > 1:
        return operator.itemgetter(*positions)
    return operator.itemgetter(slice(positions[0], positions[0] + 1) if positions else slice(0))
