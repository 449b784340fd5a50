"""The roof, or peak memory bandwidth: a plain copy kernel, timed in the same run as the kernels it judges."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict
from typing import Any

from kernelbook.measure.inputs import random_pair
from kernelbook.measure.timer import INSTRUMENTS, Cache, Call, Contender, Row, Timing, time_device
from kernelbook.runtime.arrays.dtypes import float32
from kernelbook.runtime.launch.kernel import Kernel

#: The copy's name among the contenders.
ROOF = "copy kernel"
COPY = Kernel(INSTRUMENTS, "copy")
#: A kernel that seems to reach this multiple of a copy's bandwidth was not timed properly.
IMPOSSIBLE_SHARE = 1.25

_THREADS = 256


def copy(source: Any, target: Any) -> Call:
    """A call that copies between two aligned, contiguous arrays, in whole packs of 16 bytes only."""
    packs = min(source.nbytes, target.nbytes) // 16
    return COPY.bind(max(math.ceil(packs / _THREADS), 1), _THREADS, (source, target, packs))


def against_roof(
    contenders: Mapping[str, Contender],
    operands: Callable[[], Sequence[Any]],
    traffic: int,
    cache: Cache = "cold",
    replay: bool = False,
    **labels: Any,
) -> list[Row]:
    """Time contenders that must each move `traffic` bytes, beside a copy that moves as many.

    The copy has arrays of its own, so that it is aligned whatever the contenders were given.
    """

    def with_copy_arrays() -> Sequence[Any]:
        return *operands(), *random_pair(float32, traffic // 8)

    def without_copy_arrays(contender: Contender) -> Contender:
        return lambda *arrays: contender(*arrays[:-2])

    everyone = {name: without_copy_arrays(contender) for name, contender in contenders.items()}
    everyone[ROOF] = lambda *arrays: copy(*arrays[-2:])
    timings = time_device(everyone, with_copy_arrays, cache, footprint=traffic, replay=replay)
    return score(timings, traffic, cache=cache, **labels)


def score(timings: Mapping[str, Timing], traffic: int, **labels: Any) -> list[Row]:
    """A row for each contender, with its bandwidth (1 TB is 10^12 bytes) and its share of the roof's."""
    return [
        {
            **labels,
            "contender": name,
            **asdict(timing),
            "bytes": traffic,
            "tb_per_s": traffic / timing.median_us / 1e6,
            "roof_share": timings[ROOF].median_us / timing.median_us,
        }
        for name, timing in timings.items()
    ]
