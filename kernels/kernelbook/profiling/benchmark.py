"""Times this subpackage itself. Run it as `python -m kernelbook.profiling.benchmark`.

It measures what `report` adds to a kernel's launch, and how long a profile of a million tasks takes to read.
"""

import contextlib
import resource
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from kernelbook.measure.timer import Row, time_python
from kernelbook.profiling import read, report, summarise
from kernelbook.profiling.task_table import PIPES

_ROWS, _COUNTERS, _RATIOS = 1_000_000, 32, 9


def _write_synthetic(path: Path, shapes: int) -> None:
    """As wide as a level 1 kernel_details.csv, with a different time on every row."""
    first = "Task ID,Stream ID,Name,Type,Accelerator Core,Start Time(us),Duration(us),Block Dim"
    sides = ",".join(f"{role} Shapes,{role} Data Types,{role} Formats" for role in ("Input", "Output"))
    counters = ",".join([*list(PIPES)[:_RATIOS], *(f"counter_{i}" for i in range(_RATIOS, _COUNTERS))])
    with path.open("w") as file:
        print(f"{first},{sides},{counters}", file=file)
        for row in range(_ROWS):
            op, shape = row % 50, f"32,{1 + row % shapes},224"
            print(
                f"{row},2,aclnnOp_OpAiCore_Op{op},Op{op},AI_VECTOR_CORE,"
                f"{1736408883704643 + 97 * row}.{row % 1000:03}\t,{1 + row / 1000:.3f},48,"
                f'"""{shape};{shape}""",FLOAT;FLOAT,ND;ND,"""{shape}""",FLOAT,ND{",12.345" * _COUNTERS}',
                file=file,
            )


def _time_reading(shapes: int) -> None:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "kernel_details.csv")
        _write_synthetic(path, shapes)
        start = time.perf_counter()
        tasks = read(path)
        middle = time.perf_counter()
        summarise(tasks)
        print(
            f"{len(tasks):,} synthetic rows, {shapes:,} shapes, {path.stat().st_size / 1e6:.0f} MB: "
            f"read in {middle - start:.1f} s, summarised in {time.perf_counter() - middle:.1f} s, "
            f"peak memory {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9:.2f} GB"
        )


def time_report() -> Iterator[Row]:
    """Python's time for an empty `report` block, with and without a profiler, beside two other blocks."""
    import torch

    a, b, c = np.ones((3, 1024), np.float32)

    def empty() -> None:
        with contextlib.nullcontext():
            pass

    def named() -> None:
        with torch.profiler.record_function("vector_add"):
            pass

    def reported() -> None:
        with report("vector_add", inputs=[a, b], outputs=[c], op_type="VectorAdd", blocks=1):
            pass

    calls = {"an empty with block": empty, "report": reported, "torch's record_function": named}
    timed = time_python(calls)
    with torch.profiler.profile(record_shapes=True):
        timed |= time_python({"report, under the profiler": reported}, repeats=20)
    for name, timing in timed.items():
        yield {"contender": name, **vars(timing)}


def main() -> None:
    for shapes in 5000, _ROWS:  # the peak is the process's, so the leaner file goes first
        _time_reading(shapes)
    print(pd.DataFrame(time_report()).round(2).to_string(index=False))  # last, as torch would swell the peak


if __name__ == "__main__":
    main()
