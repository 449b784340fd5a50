"""The sum on the CPU: the result is cut into shares, a thread to each."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from kernelbook.elementwise.add_n import host_kernel, terms
from kernelbook.elementwise.add_n.activations import Activation
from kernelbook.elementwise.add_n.terms import EXTENTS, FIRST_AXIS, OUT, Term
from kernelbook.elementwise.cpu.threads import blocks, in_threads, team
from kernelbook.runtime.arrays.views import View

_BYTES_TO_STREAM = 2**23  # a smaller result may still be in cache when it is next read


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
        # In small blocks, so that `then` finds each in cache.
        for first, block in blocks([walked], start, stop, "C", grow=False):
            add(first, first + block.size, block.ctypes.data)
            if then:
                then.op.on_block(block, block, then.option)

    in_threads(share, size, threads or team((len(inputs) + 1) * size * itemsize))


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

    in_threads(share, first.size, threads or team((len(xs) + 1) * nbytes))
    return out


def _should_stream(target: int, nbytes: int, itemsize: int, addresses: Sequence[int]) -> bool:
    """A streaming store bypasses the cache, which saves reading the line that it overwrites."""
    return nbytes >= _BYTES_TO_STREAM and target % itemsize == 0 and target not in addresses
