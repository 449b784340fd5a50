"""The sum on the CPU: cuts the result into a share for each thread, and runs `cpu_kernel` on each share."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from kernelbook.elementwise.add_n import cpu_kernel, terms
from kernelbook.elementwise.add_n.activations import Activation
from kernelbook.elementwise.add_n.terms import EXTENTS, FIRST_AXIS, OUT, Term
from kernelbook.elementwise.cpu.native_jobs import COMPILES
from kernelbook.elementwise.cpu.threads import blocks, in_threads, thread_count
from kernelbook.runtime.arrays.views import TORCH, View

_BYTES_TO_STREAM = 2**23  # a smaller result may still be in cache when it is next read


def run(inputs: Sequence[Term], out: View, then: Activation | None, threads: int | None = None) -> None:
    """Add checked, non-empty arrays. By default, large ones get up to NUMBA_NUM_THREADS threads."""
    if not COMPILES:
        return _run_in_numpy(inputs, out, then)
    size, itemsize = out.size, out.dtype.itemsize
    lines = terms.table(inputs, out)
    table, stand_in = np.array(lines), cpu_kernel.STAND_INS[out.dtype]
    direct = not then and lines[OUT][FIRST_AXIS:] == (itemsize,)
    addresses = [term.values.pointer for term in inputs]
    stream = direct and _should_stream(out.pointer, size * itemsize, itemsize, addresses)

    def add(start: int, stop: int, address: int) -> None:
        cpu_kernel.sum_range(table, terms.zero(inputs), start, stop, address, stand_in, stream)

    def share(start: int, stop: int) -> None:
        if direct:
            return add(start, stop, out.pointer + start * itemsize)
        walked = replace(out, shape=lines[EXTENTS][FIRST_AXIS:], strides=lines[OUT][FIRST_AXIS:]).numpy().T
        # In small blocks, so that `then` finds each in cache.
        for first, block in blocks([walked], start, stop, "C", grow=False):
            add(first, first + block.size, block.ctypes.data)
            if then:
                then.function.on_block(block, block, then.option)

    in_threads(
        share,
        size,
        threads or thread_count((len(inputs) + 1) * size * itemsize, on_tensors=out.library is TORCH),
    )


def plain_sum(xs: Sequence[Any], out: Any, threads: int | None = None) -> np.ndarray | None:
    """A short cut for plain NumPy arrays in C order, which returns None for anything else.

    A large sum pushes Python's own code out of the CPU's cache, so the full checks would add a tenth to it.
    """
    first = xs[0]
    shape, dtype, nbytes = first.shape, first.dtype, first.nbytes
    for x in xs if out is None else (*xs, out):
        if type(x) is not np.ndarray or x.shape != shape or x.dtype != dtype or not x.flags.c_contiguous:
            return None
    if (
        not (COMPILES and nbytes)
        or dtype not in cpu_kernel.STAND_INS
        or not (out is None or out.flags.writeable)
    ):
        return None
    out = np.empty(shape, dtype) if out is None else out
    target, itemsize, addresses = out.ctypes.data, dtype.itemsize, [x.ctypes.data for x in xs]
    if any(0 < abs(address - target) < nbytes for address in addresses):
        return None
    table = np.array(terms.dense_table(addresses, target, first.size, itemsize))
    stand_in, stream = cpu_kernel.STAND_INS[dtype], _should_stream(target, nbytes, itemsize, addresses)

    def share(start: int, stop: int) -> None:
        cpu_kernel.sum_range(table, -0.0, start, stop, target + start * itemsize, stand_in, stream)

    in_threads(share, first.size, threads or thread_count((len(xs) + 1) * nbytes))
    return out


def _run_in_numpy(inputs: Sequence[Term], out: View, then: Activation | None) -> None:
    """The same bits with Numba's compiler turned off, at the cost of a temporary array for the totals."""
    total = np.full(out.shape, terms.zero(inputs), np.float32 if out.dtype.itemsize == 2 else out.dtype)
    with np.errstate(all="ignore"):
        for _, values, lookup in inputs:
            if lookup:
                rows, positions = lookup.numpy()
                np.add.at(total, rows, values.numpy()[positions].astype(total.dtype))
            else:
                total += values.numpy().astype(total.dtype, copy=False)
        rounded = total.astype(out.dtype).reshape(-1)
    if then:
        then.function.on_host(rounded, rounded, then.option)
    out.numpy()[...] = rounded.reshape(out.shape)


def _should_stream(target: int, nbytes: int, itemsize: int, addresses: Sequence[int]) -> bool:
    """A streaming store bypasses the cache, which saves reading the line that it overwrites."""
    return nbytes >= _BYTES_TO_STREAM and target % itemsize == 0 and target not in addresses
