"""Whether there is a GPU, what card it is, and making its CUDA context current."""

import contextlib
import ctypes
import functools
import importlib.util
from collections.abc import Callable, Iterator
from dataclasses import dataclass

# An error cannot say what to install, since that depends on what is installed already.
INSTALL_HINT = "`kernelbook doctor` says what this machine lacks"


class NoGPUError(RuntimeError):
    """The work needs a GPU and this machine has none that CuPy can use."""


@dataclass(frozen=True)
class Card:
    name: str
    arch: int  # compute capability: 90 is sm_90
    multiprocessors: int
    memory_bytes: int
    l2_bytes: int
    shared_bytes: int  # the most that a block can ask for


@functools.cache
def available() -> bool:
    try:
        ctypes.CDLL("libcuda.so.1")  # first, since CuPy takes half a second to import
    except OSError:
        return False
    if importlib.util.find_spec("cupy") is None:
        return False
    import cupy

    return bool(cupy.cuda.is_available())


def require(purpose: str) -> None:
    if not available():
        raise NoGPUError(f"{purpose} needs an NVIDIA GPU, and {_obstacle()}")


def _obstacle() -> str:
    from kernelbook.runtime import environment  # slow to import

    driver, found = environment.ask_driver()
    if driver is None:
        return "this machine has no driver for one"
    if found is None:
        return "the driver sees none: check nvidia-smi and CUDA_VISIBLE_DEVICES"
    return f"a CuPy that can use the {found[0]}: {INSTALL_HINT}"


def synchronize() -> None:
    """Wait for all work on the current GPU, if there is one."""
    if available():
        import cupy

        cupy.cuda.runtime.deviceSynchronize()


@functools.cache
def primary_context(device: int) -> int:
    """The handle of the CUDA context that CuPy, torch and Numba share on a GPU."""
    from cuda.bindings import driver

    return int(driver.cuDevicePrimaryCtxRetain(device)[1])


def context_getter() -> Callable[[], int]:
    """A function that gives the calling thread's current context.

    That is 0 in a thread that is new to CUDA.
    """
    import cupy

    return cupy.cuda.driver.ctxGetCurrent


@contextlib.contextmanager
def on_device(device: int) -> Iterator[None]:
    """Makes a GPU's context current for the driver's calls, even in a thread that is new to CUDA."""
    import cupy

    with cupy.cuda.Device(device):
        cupy.cuda.runtime.setDevice(device)  # a new thread counts as being on GPU 0, but has no context
        yield


def card(device: int | None = None) -> Card:
    """The card with that index; by default the current one."""
    require("Describing a card")
    import cupy

    return _card(cupy.cuda.runtime.getDevice() if device is None else device)


@functools.cache
def _card(device: int) -> Card:
    import cupy

    properties = cupy.cuda.runtime.getDeviceProperties(device)
    return Card(
        name=properties["name"].decode(),
        arch=10 * properties["major"] + properties["minor"],
        multiprocessors=properties["multiProcessorCount"],
        memory_bytes=properties["totalGlobalMem"],
        l2_bytes=properties["l2CacheSize"],
        shared_bytes=properties["sharedMemPerBlockOptin"],
    )
