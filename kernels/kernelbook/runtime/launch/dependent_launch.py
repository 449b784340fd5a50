"""Launching a kernel that includes `early.cuh`. CuPy cannot give a launch the attribute that this takes."""

import functools
from typing import Any

_MARK = "kernelbook starts this early"
_FIRST_DRIVER = 12030  # that can capture such a launch in a graph


def wanted(ptx: str) -> bool:
    return _MARK in ptx and _driver().cuDriverGetVersion()[1] >= _FIRST_DRIVER


def wanted_by(binary: Any) -> bool:
    return wanted(binary.ptx)


def launch(function: int, *numbers: int) -> None:
    """It takes what CuPy's `launchKernel` does: the grid, block, shared bytes, stream, parameters and 0."""
    (status,) = _driver().cuLaunchKernelEx(_configuration(numbers[:-2]), function, numbers[-2], 0)
    if status:
        import cupy

        raise cupy.cuda.driver.CUDADriverError(int(status))


@functools.lru_cache(maxsize=1024)
def _configuration(numbers: tuple[int, ...]) -> Any:
    driver = _driver()
    made, attribute = driver.CUlaunchConfig(), driver.CUlaunchAttribute()
    attribute.id = driver.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION
    attribute.value.programmaticStreamSerializationAllowed = 1
    made.gridDimX, made.gridDimY, made.gridDimZ, made.blockDimX, made.blockDimY, made.blockDimZ = numbers[:6]
    made.sharedMemBytes, made.hStream = numbers[6:]
    made.attrs, made.numAttrs = [attribute], 1
    return made


@functools.cache
def _driver() -> Any:
    from cuda.bindings import driver

    return driver
