"""Many threads may queue products at once, but none while another changes the values."""

import contextlib
import threading
import weakref
from collections.abc import Iterator
from typing import Any


class Turns(threading.local):
    """A thread holds `mine` while it queues a product. Nobody else wants that lock but `everyone`."""

    def __init__(self, door: Any, locks: weakref.WeakSet[Any]) -> None:
        """Python runs this in each thread that uses it, with the arguments of the first."""
        self.mine, self._door, self._locks = threading.RLock(), door, locks
        with door:
            locks.add(self.mine)

    @contextlib.contextmanager
    def everyone(self) -> Iterator[None]:
        """Never ask for this while holding `mine`."""
        with self._door, contextlib.ExitStack() as held:
            for lock in list(self._locks):
                held.enter_context(lock)
            yield


def turns() -> Turns:
    return Turns(threading.RLock(), weakref.WeakSet())
