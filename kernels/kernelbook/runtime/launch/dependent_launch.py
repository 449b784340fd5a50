"""Programmatic dependent launch: starting a kernel's blocks while the kernel before it is still finishing.

It is safe only for a kernel that calls `wait_for_earlier_kernels()`, from dependent_launch.cuh. CuPy cannot
give a launch the attribute that this takes, so the driver is called directly.
"""

import functools
import re
from typing import Any

from kernelbook.runtime.compile.binary import Binary

_MARK = "kernelbook starts this early"  # the comment that the wait leaves in PTX
_FIRST_DRIVER = 12030  # CUDA 12.3, the first that can capture such a launch in a graph
_FUNCTION = re.compile(r"^(?:\.\w+\s+)?\.(?:entry|func)\s+(?:\([^)]*\)\s*)?([\w$]+)", re.MULTILINE)
_CALL = re.compile(r"\bcall(?:\.uni)?\s+(?:\([^)]*\)\s*,\s*)?([\w$]+)")


def wanted_by(binary: Binary) -> bool:
    return waits(binary) and _driver().cuDriverGetVersion()[1] >= _FIRST_DRIVER


def waits(binary: Binary) -> bool:
    """Whether this kernel, or a function that it calls, has the wait. The PTX may hold other kernels too."""
    if _MARK not in binary.ptx:
        return False
    pieces = _FUNCTION.split(binary.ptx)
    bodies = dict(zip(pieces[1::2], pieces[2::2], strict=True))  # a definition replaces its declaration
    to_visit = [binary.symbol]
    while to_visit:
        body = bodies.pop(to_visit.pop(), "")
        if _MARK in body:
            return True
        to_visit += _CALL.findall(body)
    return False


def launch(function: int, *numbers: int) -> None:
    """It takes what CuPy's `launchKernel` does: the grid, block, shared bytes, stream, parameters and 0."""
    (status,) = _driver().cuLaunchKernelEx(_configuration(numbers[:-2]), function, numbers[-2], 0)
    if status:
        import cupy

        raise cupy.cuda.driver.CUDADriverError(int(status))


@functools.lru_cache(maxsize=1024)
def _configuration(numbers: tuple[int, ...]) -> Any:
    driver = _driver()
    configuration, attribute = driver.CUlaunchConfig(), driver.CUlaunchAttribute()
    attribute.id = driver.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION
    attribute.value.programmaticStreamSerializationAllowed = 1
    configuration.gridDimX, configuration.gridDimY, configuration.gridDimZ = numbers[:3]
    configuration.blockDimX, configuration.blockDimY, configuration.blockDimZ = numbers[3:6]
    configuration.sharedMemBytes, configuration.hStream = numbers[6:]
    configuration.attrs, configuration.numAttrs = [attribute], 1
    return configuration


@functools.cache
def _driver() -> Any:
    from cuda.bindings import driver

    return driver
