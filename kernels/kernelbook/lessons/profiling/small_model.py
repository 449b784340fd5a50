"""Profiling the chapter's model, once for each way to add its terms, beside the card's two roofs."""

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import torch

from kernelbook.elementwise.add_n import gpu_sum
from kernelbook.elementwise.add_n.terms import Term
from kernelbook.elementwise.hardshrink.operation import HARDSHRINK
from kernelbook.elementwise.tanh.operation import TANH
from kernelbook.lessons.profiling import capture
from kernelbook.measure.inputs import fitting
from kernelbook.measure.roof import COPY, ROOF, copy
from kernelbook.measure.timer import Row, time_python
from kernelbook.profiling import report, summarise
from kernelbook.profiling.reading import parse
from kernelbook.runtime.arrays.transfer import aligned_copy, as_cupy
from kernelbook.runtime.arrays.views import view

TABLES, VOCABULARY, WIDTH = 8, 2048, 1024
BATCHES = {"large": 2**16, "small": 2**8}  # positions
STEPS = 3
_PRODUCT = 8192  # the side of the matrices whose product is the roof for arithmetic

Sum = Callable[[Sequence[torch.Tensor]], torch.Tensor]


def inputs(positions: int, where: str) -> tuple[torch.Tensor, list[torch.Tensor], torch.Tensor]:
    """Random tokens, tables and a weight, the last two in fp16."""
    same: Any = {"generator": torch.Generator(where).manual_seed(0), "device": where}
    tokens = torch.randint(VOCABULARY, (TABLES, positions), **same)
    tables = torch.randn(TABLES, VOCABULARY, WIDTH, **same) / TABLES**0.5
    weight = torch.randn(WIDTH, WIDTH, **same) / WIDTH**0.5
    return tokens, list(tables.half()), weight.half()


def checked(add: Sum, terms: Sequence[torch.Tensor]) -> torch.Tensor:
    """The sum, if it is within the rounding that a chain of fp16 additions may gather."""
    total = add(terms)
    wide = sum((term.float() for term in terms[1:]), start=terms[0].float())
    torch.testing.assert_close(total.float(), wide, rtol=0, atol=len(terms) * 2**-9)
    return total


def tasks(rows: pd.DataFrame, run: str, batch: str = "large") -> pd.DataFrame:
    return parse(rows.trace[(rows.run == run) & (rows.batch == batch)].item())


def roofs(rows: pd.DataFrame) -> dict[str, float]:
    """The measured bandwidth of a copy and rate of a large product, as keyword arguments for `summarise`."""
    ops = summarise(parse(rows.trace[rows.run == "roofs"].item())).by_op
    return {"roof_gb_per_s": ops.nominal_gb_per_s.max(), "roof_tflops": ops.tflops.max()}


def measure(model: Callable[..., torch.Tensor], sums: Mapping[str, Sum]) -> Iterator[Row]:
    runs = []
    for batch, wanted in BATCHES.items():
        positions = fitting(wanted, 2 * WIDTH * (TABLES + 8))
        given = inputs(positions, "cuda")
        for add in sums.values():
            model(*given, functools.partial(checked, add))
        steps = {name: functools.partial(model, *given, add) for name, add in sums.items()}
        # All the timing comes first, since launches can stay slow after a profile.
        for name, timing in time_python(steps, repeats=10, wait=True).items():
            runs.append(({"run": name, "batch": batch, "positions": positions, **vars(timing)}, steps[name]))
    for row, step in runs:
        trace = capture.trace_of_steps(step, STEPS)
        capture.require_kernels(trace, STEPS)
        yield row | {"trace": trace}
    yield {"run": "roofs", "trace": _trace_of_roofs()}
    torch.cuda.empty_cache()


def _trace_of_roofs() -> bytes:
    source, target = torch.randn(2, fitting(2**27, 8), device="cuda")
    left, right = torch.randn(2, _PRODUCT, _PRODUCT, device="cuda", dtype=torch.float16)
    launch = copy(as_cupy(source), as_cupy(target))

    def both() -> None:
        with report(ROOF, [source], [target]):
            launch()
        left @ right

    trace = capture.trace_of_steps(both, STEPS)
    capture.require_kernels(trace, 2 * STEPS)
    return trace


def subject() -> Iterator[Any]:
    yield from (COPY, TABLES, VOCABULARY, WIDTH, BATCHES, STEPS, _PRODUCT)
    *xs, out = (view(aligned_copy(np.zeros(4096, np.float16))) for _ in range(TABLES + 1))
    yield gpu_sum.launch_spec([Term(x, x) for x in xs], out, None)
    yield TANH.launch_spec(xs[0], out, False)
    yield HARDSHRINK.launch_spec(xs[0], out, 0.5)
