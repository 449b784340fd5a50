"""The benchmarks and speed targets that every function of one array is held to."""

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from kernelbook.checks.compare import ulp_distance
from kernelbook.elementwise.gpu import geometry
from kernelbook.elementwise.unary import Unary
from kernelbook.lessons.kit.experiment import Experiment, Result
from kernelbook.lessons.kit.targets import Target, time_ratio
from kernelbook.measure.inputs import fitting, random_pair
from kernelbook.measure.roof import COPY, against_roof
from kernelbook.measure.timer import Call, Contender, Row, time_python
from kernelbook.runtime.arrays.dtypes import bfloat16, bits, float16, float32
from kernelbook.runtime.arrays.transfer import aligned_copy, as_torch, to_host
from kernelbook.runtime.arrays.views import view

DTYPES = (float16, bfloat16, float32)
LARGEST = 2**28
SIZES = tuple(2**power for power in range(12, 29, 2))
SMALL = 1024
OURS, TORCH = "kernelbook", "torch"

_CHECKED = 2**16  # elements at each end


def largest(dtype: np.dtype) -> int:
    """The largest size, on a card with room for it: two arrays for the contenders and two for the roof."""
    return fitting(LARGEST, 4 * dtype.itemsize)


def race(
    contenders: dict[str, Contender],
    reference: Callable[[np.ndarray], np.ndarray],
    dtype: np.dtype,
    count: int,
    offset: int = 0,
    max_ulp: int = 0,
    **labels: Any,
) -> list[Row]:
    """Check each contender's result at this very size, then time them all, cold, against the roof."""
    operands = functools.partial(random_pair, dtype, count, offset)
    _require_right(contenders, reference, max_ulp, *operands())
    traffic = 2 * count * dtype.itemsize
    return against_roof(contenders, operands, traffic, dtype=dtype.name, elements=count, **labels)


def _require_right(
    contenders: dict[str, Contender],
    reference: Callable[[np.ndarray], np.ndarray],
    max_ulp: int,
    x: Any,
    y: Any,
) -> None:
    ends = (slice(_CHECKED), slice(-_CHECKED, None))
    expected = [reference(to_host(x[end])) for end in ends]
    for name, contender in contenders.items():
        bits(y).fill(np.iinfo(bits(y).dtype).max)  # a NaN
        contender(x, y)()
        for end, wanted in zip(ends, expected, strict=True):
            if ulp_distance(to_host(y[end]), wanted).max() > max_ulp:
                raise AssertionError(
                    f"{name} is wrong on {x.size} {x.dtype} values, so its time means nothing"
                )


def torch_contender(name: str) -> Contender:
    """The function `torch.<name>`, writing straight into the output as ours does."""

    def bind(x: Any, y: Any) -> Call:
        import torch

        return functools.partial(getattr(torch, name), as_torch(x), out=as_torch(y))

    return bind


@dataclass(frozen=True)
class UnaryBenchmark:
    """`function` against torch's of the same name. `op` and `option` are what it launches by default."""

    function: Callable[..., Any]
    op: Unary
    option: Any
    reference: Callable[[np.ndarray], np.ndarray]
    max_ulp: int = 0

    def experiments(self) -> tuple[Experiment, Experiment, Experiment]:
        """The sweep of sizes, the view that starts one element in, and Python's time for a call."""
        runs = {"sizes": self._sizes, "offset": self._offset, "call": self._call}
        sizes, offset, call = (
            Experiment(self.op.name, f"{self.op.name}_{key}", run, self.subject) for key, run in runs.items()
        )
        return sizes, offset, call

    def contenders(self) -> dict[str, Contender]:
        return {
            OURS: lambda x, y: functools.partial(self.function, x, out=y),
            TORCH: torch_contender(self.op.name),
        }

    def subject(self) -> Iterator[Any]:
        yield from (COPY, geometry.THREADS, SIZES, SMALL)
        for dtype in DTYPES:
            x = aligned_copy(np.zeros(4097, dtype))
            for offset in 0, 1:
                yield self.op.launch_spec(view(x[offset:][:4096]), view(x[:4096]), self.option)

    def _race(self, dtype: np.dtype, count: int, offset: int = 0) -> list[Row]:
        return race(self.contenders(), self.reference, dtype, count, offset, self.max_ulp)

    def _sizes(self) -> Iterator[Row]:
        for dtype in DTYPES:
            for count in (count for count in SIZES if count <= largest(dtype)):
                yield from self._race(dtype, count)

    def _offset(self) -> Iterator[Row]:
        for dtype in DTYPES:
            yield from self._race(dtype, largest(dtype), offset=1)

    def _call(self) -> Iterator[Row]:
        import torch

        for dtype in DTYPES:
            x = as_torch(random_pair(dtype, SMALL)[0])
            calls = {OURS: self.function, TORCH: getattr(torch, self.op.name)}
            for name, timing in time_python(
                {name: functools.partial(f, x) for name, f in calls.items()}
            ).items():
                yield {"dtype": dtype.name, "contender": name, **vars(timing)}


def worst_share(rows: Any, contenders: list[str]) -> float:
    """The lowest share of the roof among these contenders, at each dtype's largest size."""
    at_largest = rows.elements == rows.groupby("dtype").elements.transform("max")
    return rows[at_largest & rows.contender.isin(contenders)].roof_share.min()


def library_targets(sizes: Result, offset: Result, call: Result) -> list[Target]:
    """Each is judged on the worst of fp16, bf16 and fp32."""

    def share(rows: Any) -> float:
        return worst_share(rows, [OURS])

    def against_torch(rows: Any) -> float:
        return time_ratio(rows[rows.elements >= 2**20], OURS, TORCH, ["dtype", "elements"]).max()

    def call_time(rows: Any) -> float:
        return time_ratio(rows, OURS, TORCH, ["dtype"]).max()

    return [
        Target("Share of the roof at the largest size", sizes, share, at_least=0.98, style="{:.1%}"),
        Target("Time over torch's, from 2^20 elements up", sizes, against_torch, at_most=1.03),
        Target("Share of the roof on `x[1:]`", offset, share, at_least=0.90, style="{:.1%}"),
        Target("Python time for a call, over torch's", call, call_time, at_most=1.5),
    ]
