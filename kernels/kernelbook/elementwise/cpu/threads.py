"""Sharing an elementwise job among the CPU's threads, and cutting a share into contiguous blocks."""

import contextlib
import functools
import itertools
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import numpy as np

from kernelbook.runtime.torch import torch_private

_BYTES_A_THREAD = 2**22  # with less to move, waking a thread costs what it saves
_BYTES_FOR_TORCHS = 2**19  # its threads are awake, and start within microseconds
BLOCK = 2**15  # elements, few enough to stay in cache

_FIRST_PROCESS = os.getpid()


def blocks(
    arrays: Sequence[np.ndarray], start: int, stop: int, order: Any, grow: bool = True
) -> Iterator[Any]:
    """Each block's first index and its part of the arrays, the last of which is written.

    NumPy hands out their own memory where that is contiguous, in one piece with `grow`, and else a buffer.
    """
    flags: Any = ["external_loop", "buffered", "ranged", "delay_bufalloc", *["grow_inner"] * grow]
    modes: Any = [[mode, "contig", "aligned"] for mode in ["readonly"] * (len(arrays) - 1) + ["writeonly"]]
    walk: Any = np.nditer(arrays, flags, modes, order=order, buffersize=BLOCK)
    with walk:
        walk.iterrange = start, stop
        for block in walk:
            yield walk.iterindex, block


def team(traffic: int, torchs: bool = False) -> int:
    """As many threads as so many bytes are worth: up to torch's number, or else NUMBA_NUM_THREADS."""
    if traffic < 2 * _BYTES_A_THREAD:
        return 1
    return min(
        traffic // _BYTES_A_THREAD, sys.modules["torch"].get_num_threads() if torchs else _most_threads()
    )


def torchs_team(traffic: int) -> torch_private.OpenMP | None:
    """If so many bytes are worth it. In a fork it would wait for threads that were left behind."""
    return torch_private.openmp() if traffic >= _BYTES_FOR_TORCHS and os.getpid() == _FIRST_PROCESS else None


def in_threads(work: Callable[[int, int], None], size: int, threads: int) -> None:
    """Call `work(start, stop)` on equal shares of `range(size)`.

    The caller takes the first share, and then any that the pool has not begun, so it never queues behind
    another caller. Numba's `prange` is not used: without TBB, it aborts after a fork or under two callers.
    """
    if threads <= 1:
        return work(0, size)
    mine, *others = itertools.pairwise(size * share // threads for share in range(threads + 1))
    offers: list[Future[None]] = []
    try:
        with contextlib.suppress(RuntimeError):  # the pool takes no work once the main thread has ended
            offers.extend(_pool(os.getpid()).submit(work, *share) for share in others)
        work(*mine)
        for share, offer in itertools.zip_longest(others, offers):
            if offer is None or offer.cancel():
                work(*share)
    finally:
        failures = [offer.exception() for offer in offers if not offer.cancel()]
    for failure in filter(None, failures):
        raise failure


@functools.lru_cache(maxsize=1)
def _pool(process: int) -> ThreadPoolExecutor:
    """One for each process, because a forked child inherits none of the threads."""
    return ThreadPoolExecutor(max(_most_threads() - 1, 1), "kernelbook")


def _most_threads() -> int:
    import numba

    return numba.config.NUMBA_NUM_THREADS
