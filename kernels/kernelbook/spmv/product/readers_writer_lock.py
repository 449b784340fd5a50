"""A readers-writer lock. A plan's products share it, and whatever changes the plan takes it alone."""

import threading
import weakref
from collections.abc import Callable
from operator import methodcaller
from typing import Any, TypeVar

Returned = TypeVar("Returned")
_ACQUIRE, _RELEASE = methodcaller("acquire"), methodcaller("release")


class ReadersWriterLock(threading.local):
    """Each thread reads under a lock of its own, which costs almost nothing. A writer takes all of them.

    Attributes:
        shared: The calling thread's lock. Use it in a `with` block to read.
    """

    def __init__(self, registry_lock: Any, thread_locks: weakref.WeakSet[Any]) -> None:
        """`threading.local` runs this again, with the same arguments, in each thread that uses the object."""
        self.shared, self._registry_lock, self._thread_locks = threading.RLock(), registry_lock, thread_locks
        with registry_lock:
            thread_locks.add(self.shared)

    @classmethod
    def create(cls) -> "ReadersWriterLock":
        return cls(threading.RLock(), weakref.WeakSet())

    def run_exclusively(self, write: Callable[[], Returned]) -> Returned:
        """Call `write` while no other thread reads or writes. The caller must not hold `shared`.

        The locks are taken and released by `filter` and `map`, which are loops in C. In a Python loop, Ctrl-C
        could land between two statements and leave another thread's lock held for good.
        """
        held: list[Any] = []
        releases = map(_RELEASE, held)  # an iterator, so each lock is released only once
        try:
            held.extend(filter(_ACQUIRE, [self._registry_lock]))
            held.extend(filter(_ACQUIRE, list(self._thread_locks)))
            result = write()
            list(releases)  # here too, so that no single exception can skip it
            return result
        finally:
            list(releases)
