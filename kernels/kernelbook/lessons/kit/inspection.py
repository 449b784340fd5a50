"""Shows a chapter the kernels that a function launches, with their memory accesses and their SASS."""

from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np

from kernelbook.runtime.compile import sass
from kernelbook.runtime.launch.observer import RECEIVER, Launch


def launches(function: Callable[..., object], *args: Any) -> list[Launch]:
    """What `function(*args)` would launch. None of it is run."""
    asked: list[Launch] = []
    token = RECEIVER.set(asked.append)
    try:
        function(*args)
    finally:
        RECEIVER.reset(token)
    if not asked:
        raise ValueError(f"{getattr(function, '__name__', function)} does not call kb.launch")
    return asked


def bound(function: Callable[..., object], *args: Any) -> Callable[[], None]:
    """The function's launches with their checks already made, and none of its other work."""
    calls = [launch.bind() for launch in launches(function, *args)]

    def run() -> None:
        for call in calls:
            call()

    return run


def accesses(function: Callable[..., object], *args: Any) -> np.ndarray:
    """Run the function's launches on the emulator, and list each access as `Kernel.trace` does."""
    return np.concatenate([kernel.trace(*rest) for kernel, *rest in launches(function, *args)])


def loads(function: Callable[..., object], *args: Any) -> np.ndarray:
    listed = accesses(function, *args)
    return listed[listed["write"] == 0]


def compiled(function: Callable[..., object], *args: Any) -> Any:
    """The kernel of the function's last launch, which has a `ptx` and a `sass`."""
    return launches(function, *args)[-1].kernel


def opcodes(kernel: Any, *prefixes: str) -> Counter[str]:
    """How often each opcode stands in a kernel's sm_90 code; with prefixes, only those that match."""
    return sass.opcodes(kernel.sass, *prefixes)
