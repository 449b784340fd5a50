"""What the chapter on measuring measures: one copy, timed in each of the usual wrong ways and properly."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from kernelbook.lessons.kit.experiment import Experiment
from kernelbook.lessons.kit.inspection import bound
from kernelbook.measure import roof
from kernelbook.measure.benchmark import benchmark
from kernelbook.measure.inputs import fitting, random_pair
from kernelbook.measure.roof import COPY, ROOF, against_roof, score
from kernelbook.measure.timer import EVICT, GATE, Call, Contender, Row, interleave, time_device, time_python
from kernelbook.runtime import gpu
from kernelbook.runtime.arrays.dtypes import float32
from kernelbook.runtime.arrays.transfer import as_torch

Copy = Callable[[Any, Any], None]
Clock = Callable[..., float]

_LARGE = 2**28
_SIZES = tuple(2**power for power in range(10, 29))


def _large() -> int:
    return fitting(_LARGE, 32)


def _sizes() -> list[int]:
    return [count for count in _SIZES if count <= _large()]


def _clocks(copy: Copy, stopwatch_us: Clock, event_us: Clock) -> Iterator[Row]:
    count = _large()
    call = bound(copy, *random_pair(float32, count))
    clocks = {
        "stopwatch, no synchronise": functools.partial(stopwatch_us, call, wait=False),
        "stopwatch, synchronised": functools.partial(stopwatch_us, call, wait=True),
        "events": functools.partial(event_us, call),
    }
    for name, timing in interleave(clocks).items():
        yield {"contender": name, "tb_per_s": 8 * count / timing.median_us / 1e6, **vars(timing)}


def _cache(copy: Copy) -> Iterator[Row]:
    contenders = {ROOF: functools.partial(bound, copy)}
    for count in _sizes():
        for cache in "warm", "cold":
            timings = time_device(contenders, functools.partial(random_pair, float32, count), cache)
            yield from score(timings, 8 * count, cache=cache, l2_bytes=gpu.card().l2_bytes)


def _launches(copy: Copy, stopwatch_us: Clock, event_us: Clock) -> Iterator[Row]:
    for count in _sizes()[::2]:
        call = bound(copy, *random_pair(float32, count))
        clocks = {
            "from a Python loop": functools.partial(stopwatch_us, call, wait=True),
            "behind the gate": functools.partial(event_us, call),
        }
        for name, timing in interleave(clocks).items():
            yield {"contender": name, "elements": count, **vars(timing)}


def _timers() -> Iterator[Row]:
    """`kb.benchmark` beside Triton's `do_bench` and, for the copies, a cold run that rotates its arrays."""
    import torch
    from triton.testing import do_bench

    def both(name: str, call: Call) -> Row:
        entry = benchmark({name: call})[name]
        sides = {"cold_us": entry.cold, "warm_us": entry.warm, "python_us": entry.python}
        ours = {column: timing and timing.median_us for column, timing in sides.items()}
        return {"contender": name, **ours, "do_bench_us": 1000 * do_bench(call, return_mode="median")}

    for count in _large(), 2**22, 2**10:
        operands = functools.partial(random_pair, float32, count)
        rotated = time_device({ROOF: roof.copy}, operands)[ROOF]
        name = f"copy of {count:,} fp32 values"
        yield both(name, roof.copy(*operands())) | {"rotated_us": rotated.median_us}
    a, b = torch.randn(2, 2048, 2048, dtype=torch.float16, device="cuda")
    yield both("fp16 matmul of 2,048", lambda: a @ b)
    small = torch.randn(1024, device="cuda")
    yield both("40 tiny ops", lambda: [small.neg_() for _ in range(40)])


def _torch_contenders() -> dict[str, Contender]:
    import torch

    def direct(x: Any, y: Any) -> Call:
        return functools.partial(torch.neg, as_torch(x), out=as_torch(y))

    def copied(x: Any, y: Any) -> Call:
        source, target = as_torch(x), as_torch(y)
        return lambda: target.copy_(torch.neg(source))

    return {"y.copy_(torch.neg(x))": copied, "torch.neg(x, out=y)": direct}


def _rivals() -> Iterator[Row]:
    operands = functools.partial(random_pair, float32, _large())
    yield from against_roof(_torch_contenders(), operands, 8 * _large(), dtype="float32")


def _host_cache() -> Iterator[Row]:
    for power in range(12, 26):
        x = np.random.default_rng(power).random(2**power, np.float32)
        call = functools.partial(np.negative, x, out=np.empty_like(x))
        timing = time_python({"NumPy": call}, repeats=max(2**22 // x.size, 1), rounds=9)["NumPy"]
        traffic = 2 * x.nbytes
        yield {
            "contender": "NumPy",
            "bytes": traffic,
            "gb_per_s": traffic / timing.median_us / 1e3,
            **vars(timing),
        }


def _subject() -> list[Any]:
    return [COPY, _LARGE, _SIZES]


_CLOCKED = "copy", "stopwatch_us", "event_us"
CLOCKS = Experiment("measuring", "measuring_clocks", _clocks, _subject, takes=_CLOCKED)
CACHE = Experiment("measuring", "measuring_cache", _cache, _subject, takes=("copy",))
HOST_CACHE = Experiment("measuring", "measuring_host_cache", _host_cache, list, runs="cpu")
LAUNCHES = Experiment("measuring", "measuring_launches", _launches, _subject, takes=_CLOCKED)
RIVALS = Experiment("measuring", "measuring_rivals", _rivals, _subject)
TIMERS = Experiment("measuring", "measuring_timers", _timers, lambda: [*_subject(), GATE, EVICT])
