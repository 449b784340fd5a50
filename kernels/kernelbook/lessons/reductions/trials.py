"""Inputs for a kernel `run(x, w, y)` over rows, and a check that tries the emulator before the card."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from kernelbook.checks.compare import ulp_distance
from kernelbook.runtime import gpu
from kernelbook.runtime.arrays.dtypes import bfloat16
from kernelbook.runtime.arrays.transfer import aligned_copy, to_device, to_host
from kernelbook.runtime.emulator import KernelFault

Run = Callable[[Any, Any, Any], object]
Reference = Callable[[np.ndarray, np.ndarray], np.ndarray]
#: How many elements into their allocations x, w and y start.
Offsets = tuple[int, int, int]

ALIGNED: Offsets = (0, 0, 0)


def arrays(
    width: int, count: int = 3, offsets: Offsets = ALIGNED, place: Callable[..., Any] = aligned_copy
) -> list[Any]:
    """Random x and w, and a y of NaN. The rows differ in scale, so none can borrow another's sum."""
    random = np.random.default_rng(width)
    x = random.normal(size=(count, width)) * np.logspace(-4, 3, count)[:, None]
    values = x, random.normal(size=width), np.full(x.shape, np.nan)
    return [
        place(np.append(np.zeros(offset), each).astype(bfloat16))[offset:].reshape(each.shape)
        for each, offset in zip(values, offsets, strict=True)
    ]


def check(
    run: Run, reference: Reference, widths: Iterable[int], offsets: Offsets = ALIGNED, count: int = 9
) -> str | None:
    """The first thing that is wrong. A result may be one ULP off, since sums differ with their order."""
    widths = list(widths)
    for place in [aligned_copy, to_device] if gpu.available() else [aligned_copy]:
        for width in widths:
            x, w, y = arrays(width, count, offsets, place)
            try:
                run(x, w, y)
            except KernelFault as fault:
                return f"at width {width:,}: {fault}"
            got, wanted = to_host(y), reference(to_host(x), to_host(w))
            for row, column in np.argwhere(ulp_distance(got, wanted) > 1)[:1]:
                values = f"{got[row, column]}, and should be {wanted[row, column]}"
                return f"at width {width:,}: y[{row}, {column}] is {values}"
    return None
