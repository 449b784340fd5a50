"""Contexts for work on a matrix or a plan that allocates GPU memory or waits for it, from any thread.

By default, CUDA invalidates a graph capture in one thread when another calls `cudaMalloc` or synchronises a
stream. A thread that is in the relaxed capture mode may do both.
"""

import contextlib
from collections.abc import Iterator
from typing import Any

from kernelbook.runtime import gpu
from kernelbook.runtime.arrays.views import HOST


@contextlib.contextmanager
def relaxed_capture_mode(device: int) -> Iterator[None]:
    """Puts this thread in the relaxed capture mode, unless `device` is the host."""
    if device == HOST:
        yield
        return
    from cuda.bindings import driver

    exchange = driver.cuThreadExchangeStreamCaptureMode
    failed, previous = exchange(driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED)
    try:
        yield
    finally:
        if not failed:
            exchange(previous)


@contextlib.contextmanager
def device_scope(device: int) -> Iterator[None]:
    """Makes that GPU current, even in a thread that is new to CUDA, in the relaxed capture mode."""
    current: Any = contextlib.nullcontext() if device == HOST else gpu.on_device(device)
    with current, relaxed_capture_mode(device):
        yield


def wait_for_current_stream(device: int) -> None:
    """Wait for the work that CuPy has queued on that device, after which any stream may read its results."""
    if device != HOST:
        import cupy

        with relaxed_capture_mode(device):
            cupy.cuda.get_current_stream(device).synchronize()
