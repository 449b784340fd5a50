"""Runs elementwise work on the CPU's threads, through GNU OpenMP.

torch uses the same library, so a call on tensors gets torch's own threads, which are awake after its last op.
A second pool would compete with them for the cores. Without `libgomp`, which comes with g++ and with torch,
everything runs on the calling thread.
"""

import contextlib
import ctypes
import functools
import itertools
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

BLOCK = 2**15  # elements, few enough to stay in cache

# The least traffic, in bytes, that is worth several threads.
_LEAST_TO_WAKE_THREADS = 2**23
_LEAST_FOR_AWAKE_THREADS = 2**19

_LIBRARY = "libgomp.so.1"
_PAUSE_SOFT = 1  # omp_pause_soft
_FORKED_WITHOUT_EXEC = 0x40  # PF_FORKNOEXEC, among a process's flags

#: What OpenMP calls on each thread, with the one argument that it was given.
ThreadFunction = ctypes.CFUNCTYPE(None, ctypes.c_int64)


def thread_count(traffic: int, *, on_tensors: bool = False, compiled: bool = False) -> int:
    """How many threads to use for so many bytes: one or all, since OpenMP ends those that a call leaves out.

    Only `compiled` code on tensors starts quickly enough to share out a small job. Python code has to take
    turns at the GIL.
    """
    if traffic < (_LEAST_FOR_AWAKE_THREADS if on_tensors and compiled else _LEAST_TO_WAKE_THREADS):
        return 1
    import numba

    most = numba.config.NUMBA_NUM_THREADS if openmp() else 1
    return min(most, sys.modules["torch"].get_num_threads()) if on_tensors else most


@functools.cache
def openmp() -> ctypes.CDLL | None:
    """The OpenMP library, or None if it is missing or would hang."""
    if _MAY_HOLD_PARENTS_THREADS:
        return None
    try:
        library = ctypes.CDLL(_LIBRARY)
    except OSError:
        return None
    library.GOMP_parallel.argtypes = [ThreadFunction, ctypes.c_int64, ctypes.c_uint, ctypes.c_uint]
    return library


def on_each_thread(function: Any, argument: int, threads: int) -> None:
    """Call a `ThreadFunction` on up to `threads` threads, the caller's among them, and wait for them all."""
    if threads > 1 and (library := openmp()):
        library.GOMP_parallel(function, argument, threads, 0)
    else:
        function(argument)


def in_threads(work: Callable[[int, int], None], size: int, threads: int) -> None:
    """Call `work(start, stop)` on equal shares of `range(size)`. It should release the GIL."""
    if threads <= 1 or sys.is_finalizing():  # other threads cannot take the GIL once Python is shutting down
        return work(0, size)
    shares = iter([*itertools.pairwise(size * share // threads for share in range(threads + 1))])
    failures: list[BaseException] = []

    def take_shares(_: int) -> None:
        try:
            for start, stop in shares:
                work(start, stop)
        except BaseException as failure:  # it cannot pass through OpenMP's C
            failures.append(failure)

    on_each_thread(ThreadFunction(take_shares), 0, threads)
    if failures:
        raise failures[0]


def blocks(
    arrays: Sequence[np.ndarray], start: int, stop: int, order: Any, grow: bool = True
) -> Iterator[Any]:
    """Cuts a share of strided arrays into contiguous blocks, and yields each one's first index and its parts.

    The last array is the one that is written. NumPy hands out an array's own memory where that is contiguous,
    in one piece with `grow`, and otherwise a buffer of `BLOCK` elements.
    """
    flags: Any = ["external_loop", "buffered", "ranged", "delay_bufalloc", *["grow_inner"] * grow]
    modes: Any = [[mode, "contig", "aligned"] for mode in ["readonly"] * (len(arrays) - 1) + ["writeonly"]]
    walk: Any = np.nditer(arrays, flags, modes, order=order, buffersize=BLOCK)
    with walk:
        walk.iterrange = start, stop
        for block in walk:
            yield walk.iterindex, block


def _loaded_openmp() -> ctypes.CDLL | None:
    with contextlib.suppress(OSError):
        return ctypes.CDLL(_LIBRARY, os.RTLD_NOLOAD)
    return None


def _end_threads_before_fork() -> None:
    """A child inherits no threads, and OpenMP would wait there for its parent's.

    Both start new ones instead.
    """
    if pause := getattr(_loaded_openmp(), "omp_pause_resource_all", None):
        pause(_PAUSE_SOFT)


def _is_forked_child() -> bool:
    flags = Path("/proc/self/stat").read_text().rpartition(")")[2].split()[6]
    return bool(int(flags) & _FORKED_WITHOUT_EXEC)


os.register_at_fork(before=_end_threads_before_fork)
#: True if this module was first imported after a fork, which the hook above was then too late for.
_MAY_HOLD_PARENTS_THREADS = _loaded_openmp() is not None and _is_forked_child()
