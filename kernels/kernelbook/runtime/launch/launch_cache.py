"""The launch cache, which lets a call like an earlier one skip the checks and the choice of kernel.

Those cost ten times as much as launching a small kernel. After a call has gone through them, it adds an entry
to the cache: its launches, and a guard for each array. A later call whose arrays pass the guards launches at
once. Any other call is a miss, and is checked in full, so the cache never has to explain an error.
"""

import threading
from collections.abc import Hashable, Sequence
from typing import Any

from kernelbook.runtime.arrays.views import HOST, NUMBA, View
from kernelbook.runtime.launch.cache_entries import AnyShapeEntry, CheckedCall, Planner, SameLayoutEntry
from kernelbook.runtime.torch.modes import needs_torch_op

_MOST_VARIANTS, _MOST_KEYS, _MOST_ENTRIES_FOR_A_KEY = 256, 1024, 16
#: An entry for one shape is quicker than one for any shape, and is made once the shape has come this often.
_CALLS_TO_EARN_AN_ENTRY = 16
#: With more shapes than this, they may never come again, and making an entry would double each call's time.
_FEW_SHAPES = 64


class _Variant:
    """The entries for calls that have one option and one number of inputs, and all have or all lack `out`."""

    def __init__(self) -> None:
        self.by_shape: dict[Hashable, list[SameLayoutEntry]] = {}
        self.any_shape: list[AnyShapeEntry] = []
        self.misses: dict[Hashable, int] = {}  # for each shape, the calls that found no entry of its own


class LaunchCache:
    """The entries of one library function."""

    def __init__(self) -> None:
        self._thread = PerThread()

    def launch(self, option: Hashable, inputs: Sequence[Any], out: Any, scalars: Sequence[float] = ()) -> Any:
        """Make the call from the cache and return its result, or return None for a miss.

        Args:
            option: Whatever decides the launches, besides the arrays.
            inputs: The arrays that the call reads, not yet checked.
            out: The array that it writes, or None for a new one.
            scalars: This call's values for the `Scalar` arguments.
        """
        variant = self._thread.entries.get((option, len(inputs), out is None))
        if variant is None:
            return None
        try:
            shape = inputs[0].shape
            candidates = variant.by_shape.get(shape, ())
        except (AttributeError, TypeError, RuntimeError):  # not an array, which the full checks will say
            return None
        for entry in candidates:
            if (result := entry.launch(inputs, out, scalars)) is not None:
                return result
        misses = variant.misses
        misses[shape] = count = misses.get(shape, 0) + 1
        if len(misses) > _MOST_KEYS:
            misses.clear()
        if count % _CALLS_TO_EARN_AN_ENTRY:
            for entry in variant.any_shape:
                if (result := entry.launch(inputs, out, shape)) is not None:
                    return result
        return None

    def add(self, option: Hashable, call: CheckedCall, planner: Planner | None = None) -> None:
        """Cache a call that has just been checked and launched.

        With a `planner`, it serves other shapes too.
        """
        if not can_be_cached(call.views) or needs_torch_op(*(each.array for each in call.views)):
            return
        variants, shape = self._thread.entries, call.views[0].shape
        if len(variants) >= _MOST_VARIANTS:
            variants.clear()
        variant = variants.setdefault((option, len(call.views) - 1, call.allocates), _Variant())
        if variant.misses.get(shape, 1) > 1 or len(variant.by_shape) < _FEW_SHAPES:
            insert(variant.by_shape, shape, SameLayoutEntry(call))
        if planner and not any(entry.accepts(call) for entry in variant.any_shape):
            variant.any_shape = [AnyShapeEntry(call, planner), *variant.any_shape][:_MOST_ENTRIES_FOR_A_KEY]


class PerThread(threading.local):
    """Each thread has entries of its own, since an entry rewrites its argument buffer at every launch."""

    def __init__(self) -> None:
        self.entries: dict[Hashable, Any] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return PerThread, ()  # entries hold addresses, so a copy starts empty


def insert(entries: dict[Hashable, list[Any]], key: Hashable, entry: Any) -> None:
    """Put an entry first among those with its key. The oldest are dropped, so that the cache stays small."""
    if len(entries) >= _MOST_KEYS:
        entries.clear()
    entries[key] = [entry, *entries.get(key, ())][:_MOST_ENTRIES_FOR_A_KEY]


def can_be_cached(views: Sequence[View]) -> bool:
    """Whether the arrays are of one library, on a GPU and on one stream."""
    first = views[0]
    return first.device != HOST and all(
        each.library is first.library and (each.library is not NUMBA or each.stream() == first.stream())
        for each in views
    )
