"""Runs a CUDA C++ kernel on the CPU, for correctness only.

g++ compiles the source against `cuda_on_cpu.h`, with a call to `scheduler.cpp` before every
memory access. The result runs as a process of its own, so no fault of the kernel's can reach the caller.
"""

import ctypes
import io
import math
import signal
import struct
import subprocess
import sys
from collections.abc import Sequence
from contextvars import ContextVar
from typing import Any, Protocol

import numpy as np

from kernelbook.runtime.arrays.views import HOST, View
from kernelbook.runtime.emulator import program
from kernelbook.runtime.launch.arguments import Dim
from kernelbook.runtime.text import printable

MAX_THREADS = 2**22
MAX_BYTES = 2**28
MAX_SHARED_BYTES = 227 * 1024  # an H100's
TIMEOUT_SECONDS = 120

#: One access to memory: `array` counts the arrays among the arguments, and `offset` and `size` are in bytes.
#: An update such as `x[i] += 1` may appear as its read alone.
ACCESS = np.dtype([(field, np.int64) for field in ("block", "thread", "array", "offset", "size", "write")])

#: Set while calls are being timed: the emulator's time says nothing about a kernel.
TIMING = ContextVar("timing", default=False)

_ADDRESS_TAKEN = 75  # the scheduler's exit status when its own memory is where an array has to go

Span = tuple[int, int]


class KernelFault(RuntimeError):
    """The kernel did what a GPU forbids. On the emulator, its arrays are left as they were."""


class Source(Protocol):
    source: str
    name: str
    options: tuple[str, ...]


def run(
    kernel: Source,
    grid: Dim,
    block: Dim,
    values: Sequence[Any],
    views: Sequence[View],
    shared_mem: int,
    trace: bool = False,
) -> np.ndarray:
    """Run a kernel over host arrays. With `trace`, return its accesses to them."""
    if TIMING.get():
        raise ValueError(f"{kernel.name} was given host arrays, and the emulator is never timed: use a GPU's")
    spans = [each.span for each in views]
    if any(each.device != HOST for each in views):
        raise ValueError("the emulator takes host arrays: copy them with to_host")
    if math.prod(grid + block) > MAX_THREADS or sum(high - low for low, high in spans) > MAX_BYTES:
        raise ValueError(
            f"the emulator runs at most {MAX_THREADS:,} threads over {MAX_BYTES >> 20} MiB of arrays: "
            "use a smaller input, or GPU arrays"
        )
    if not 0 <= shared_mem <= MAX_SHARED_BYTES:
        raise ValueError(f"shared_mem is {shared_mem}: it must be from 0 to {MAX_SHARED_BYTES} bytes")

    job = [struct.pack("10q", *grid, *block, shared_mem, trace, len(values), len(views))]
    for value in values:
        raw = struct.pack("q", value) if isinstance(value, int) else value.tobytes()
        job += [struct.pack("q", len(raw)), raw]
    memories = _snapshots(spans)
    for each, (low, high) in zip(views, spans, strict=True):
        job += [struct.pack("3q", low, high, each.pointer), memories[low, high]]

    reply = io.BytesIO(_execute(kernel, b"".join(job)))
    after = [np.frombuffer(reply.read(high - low), np.uint8) for low, high in spans]
    changed = [content != memories[span] for content, span in zip(after, spans, strict=True)]
    writable = [span for each, span in zip(views, spans, strict=True) if each.writable]
    for i, each in enumerate(views):
        if not each.writable and not _within(spans[i][0] + np.flatnonzero(changed[i]), writable):
            raise KernelFault(f"{kernel.name} wrote to array {i}, which is read-only")
    # Other threads may be writing the bytes in between, as when each has a column of one matrix.
    for span, content, where in zip(spans, after, changed, strict=True):
        if where.any():
            np.copyto(_memory(*span), content, where=where)
    return np.frombuffer(bytearray(reply.read()), ACCESS)


def _memory(low: int, high: int) -> np.ndarray:
    return np.frombuffer(memoryview((ctypes.c_char * (high - low)).from_address(low or 1)), np.uint8)


def _snapshots(spans: Sequence[Span]) -> dict[Span, Any]:
    """A copy of each span's bytes. Spans that overlap share one, so that they cannot disagree."""
    regions: list[list[Span]] = []
    end = 0
    for low, high in sorted(spans):
        if low >= end:
            regions.append([])
        regions[-1].append((low, high))
        end = max(end, high)
    copies: dict[Span, np.ndarray] = {}
    for region in regions:
        start = region[0][0]
        copy = _memory(start, max(high for _, high in region)).copy()
        copies |= {(low, high): copy[low - start : high - start] for low, high in region}
    return copies


def _within(addresses: np.ndarray, spans: Sequence[Span]) -> bool:
    for low, high in spans:
        addresses = addresses[(addresses < low) | (addresses >= high)]
    return not addresses.size


def _execute(kernel: Source, job: bytes) -> bytes:
    with program.executable(kernel.source, kernel.name, tuple(kernel.options)) as path:
        try:
            for _ in range(5):  # each start lays the process out anew
                done = subprocess.run(
                    [kernel.name], executable=path, input=job, capture_output=True, timeout=TIMEOUT_SECONDS
                )
                if done.returncode != _ADDRESS_TAKEN:
                    break
        except subprocess.TimeoutExpired:
            raise KernelFault(f"{kernel.name} was still running after {TIMEOUT_SECONDS} s") from None
        printed = done.stderr.decode(errors="replace")
        if done.returncode < 0:
            reason = signal.strsignal(-done.returncode)
            raise KernelFault(printable(f"{kernel.name} crashed ({reason}) {printed}".strip()))
        if done.returncode:
            raise KernelFault(printable(program.with_lines(printed.strip(), path)))
    sys.stdout.write(printed)
    return done.stdout
