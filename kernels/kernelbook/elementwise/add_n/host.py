"""The sum on the CPU: the result is cut into shares, a thread to each."""

import contextlib
import functools
import itertools
import os
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from typing import Any

import numba
import numpy as np

from kernelbook.elementwise.add_n import host_kernel, terms
from kernelbook.elementwise.add_n.activations import Activation
from kernelbook.elementwise.add_n.terms import EXTENTS, FIRST_AXIS, OUT, Term
from kernelbook.runtime.arrays import View

_BLOCK = 2**15  # elements at a time, so that the activation finds them in cache
_BYTES_TO_STREAM = 2**23  # a smaller result may still be in cache when it is next read
_BYTES_A_THREAD = 2**22  # with less to move, waking a thread costs what it saves
_WALK_FLAGS: Any = ["external_loop", "buffered", "ranged", "delay_bufalloc"]
_WALK_MODES: Any = [["writeonly", "contig", "aligned"]]


def run(inputs: Sequence[Term], out: View, then: Activation | None, threads: int | None = None) -> None:
    """Add checked, non-empty arrays. By default, large ones get up to NUMBA_NUM_THREADS threads."""
    size, itemsize = out.size, out.dtype.itemsize
    lines = terms.table(inputs, out)
    table, stand_in = np.array(lines), host_kernel.STAND_INS[out.dtype]
    direct = not then and lines[OUT][FIRST_AXIS:] == (itemsize,)
    addresses = [term.values.pointer for term in inputs]
    stream = direct and _should_stream(out.pointer, size * itemsize, itemsize, addresses)

    def add(start: int, stop: int, address: int) -> None:
        host_kernel.sum_range(table, terms.zero(inputs), start, stop, address, stand_in, stream)

    def share(start: int, stop: int) -> None:
        if direct:
            return add(start, stop, out.pointer + start * itemsize)
        walked = replace(out, shape=lines[EXTENTS][FIRST_AXIS:], strides=lines[OUT][FIRST_AXIS:]).numpy().T
        # NumPy hands out the result's own memory where that is contiguous, and a buffer where it is not.
        walk: Any = np.nditer([walked], _WALK_FLAGS, _WALK_MODES, order="C", buffersize=_BLOCK)
        with walk:
            walk.iterrange = start, stop
            for block in walk:
                add(walk.iterindex, walk.iterindex + block.size, block.ctypes.data)
                if then:
                    then.op.on_host(block, block, then.option)

    _share_out(share, size, (len(inputs) + 1) * size * itemsize, threads)


def plain_sum(xs: Sequence[Any], out: Any, threads: int | None = None) -> np.ndarray | None:
    """The sum, if all are plain NumPy arrays in C order, or else None.

    A large sum leaves Python's own code out of the cache, and the full checks then take a tenth of the time.
    """
    first = xs[0]
    shape, dtype, nbytes = first.shape, first.dtype, first.nbytes
    for x in xs if out is None else (*xs, out):
        if type(x) is not np.ndarray or x.shape != shape or x.dtype != dtype or not x.flags.c_contiguous:
            return None
    if not nbytes or dtype not in host_kernel.STAND_INS or not (out is None or out.flags.writeable):
        return None
    out = np.empty(shape, dtype) if out is None else out
    target, itemsize, addresses = out.ctypes.data, dtype.itemsize, [x.ctypes.data for x in xs]
    if any(0 < abs(address - target) < nbytes for address in addresses):
        return None
    table = np.array(terms.dense_table(addresses, target, first.size, itemsize))
    stand_in, stream = host_kernel.STAND_INS[dtype], _should_stream(target, nbytes, itemsize, addresses)

    def share(start: int, stop: int) -> None:
        host_kernel.sum_range(table, -0.0, start, stop, target + start * itemsize, stand_in, stream)

    _share_out(share, first.size, (len(xs) + 1) * nbytes, threads)
    return out


def _should_stream(target: int, nbytes: int, itemsize: int, addresses: Sequence[int]) -> bool:
    """A streaming store bypasses the cache, which saves reading the line that it overwrites."""
    return nbytes >= _BYTES_TO_STREAM and target % itemsize == 0 and target not in addresses


def _share_out(work: Callable[[int, int], None], size: int, traffic: int, threads: int | None) -> None:
    threads = threads or min(traffic // _BYTES_A_THREAD, numba.config.NUMBA_NUM_THREADS)
    if threads > 1:
        in_threads(work, size, threads)
    else:
        work(0, size)


def in_threads(work: Callable[[int, int], None], size: int, threads: int) -> None:
    """Call `work(start, stop)` on equal shares of `range(size)`.

    The caller takes the first share, and then any that the pool has not begun, so it never queues behind
    another caller. Numba's `prange` is not used: without TBB, it aborts after a fork or under two callers.
    """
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
    return ThreadPoolExecutor(max(numba.config.NUMBA_NUM_THREADS - 1, 1), "kernelbook")
