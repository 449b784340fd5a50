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

_MOST_KEYS, _MOST_ENTRIES_FOR_A_KEY = 1024, 16
#: An entry for one shape is quicker than one for any shape, and is made once the shape has come this often.
_CALLS_TO_EARN_AN_ENTRY = 16
#: With more keys than this, shapes may never come again, and making an entry would double each call's time.
_FEW_KEYS = 64


class LaunchCache(threading.local):
    """The entries of one function. Each thread has its own, as an entry rewrites its argument buffer."""

    def __init__(self) -> None:
        self.entries: dict[Hashable, list[Any]] = {}
        self._misses: dict[Hashable, int] = {}  # for each shape, the calls that found no entry of its own

    def __reduce__(self) -> tuple[Any, ...]:
        return LaunchCache, ()  # entries hold addresses, so a copy starts empty

    def launch(self, option: Hashable, inputs: Sequence[Any], out: Any, scalars: Sequence[float] = ()) -> Any:
        """Make the call from the cache and return its result, or return None for a miss.

        Args:
            option: Whatever decides the launches, besides the arrays.
            inputs: The arrays that the call reads, not yet checked.
            out: The array that it writes, or None for a new one.
            scalars: This call's values for the `Scalar` arguments.
        """
        try:
            key = option, len(inputs), out is None, inputs[0].shape
            candidates = self.entries.get(key, ())
        except (AttributeError, TypeError, RuntimeError):  # not an array, which the full checks will say
            return None
        for entry in candidates:
            if (result := entry.launch(inputs, out, scalars)) is not None:
                return result
        misses = self._misses
        if len(misses) >= _MOST_KEYS:
            misses.clear()
        misses[key] = count = misses.get(key, 0) + 1
        if count % _CALLS_TO_EARN_AN_ENTRY:
            for entry in self.entries.get(key[:3], ()):
                if (result := entry.launch(inputs, out, key[3])) is not None:
                    return result
        return None

    def add(self, option: Hashable, call: CheckedCall, planner: Planner | None = None) -> None:
        """Cache a call that has just been checked and launched.

        With a `planner`, it serves other shapes too.
        """
        if not can_be_cached(call.views) or needs_torch_op(*(each.array for each in call.views)):
            return
        key = option, len(call.views) - 1, call.allocates, call.views[0].shape
        if self._misses.get(key, 1) > 1 or len(self.entries) < _FEW_KEYS:
            self.insert(key, SameLayoutEntry(call))
        if planner and not any(entry.accepts(call) for entry in self.entries.get(key[:3], ())):
            self.insert(key[:3], AnyShapeEntry(call, planner))

    def insert(self, key: Hashable, entry: Any) -> None:
        """The newest entry is tried first, and the oldest is dropped."""
        if len(self.entries) >= _MOST_KEYS:
            self.entries.clear()
        self.entries[key] = [entry, *self.entries.get(key, ())][:_MOST_ENTRIES_FOR_A_KEY]


def can_be_cached(views: Sequence[View]) -> bool:
    """Whether the arrays are of one library, on a GPU and on one stream."""
    first = views[0]
    return first.device != HOST and all(
        each.library is first.library and (each.library is not NUMBA or each.stream() == first.stream())
        for each in views
    )
