"""`kernelbook profile FILE [AFTER]`."""

import sys
import warnings

import pandas as pd

from kernelbook.cli.csv_output import as_csv
from kernelbook.profiling.readers.reading import read
from kernelbook.profiling.summary.comparison import compare
from kernelbook.profiling.summary.summarising import readable, summarise
from kernelbook.profiling.summary.tables import as_text
from kernelbook.runtime.text import printable


def run(
    file: str,
    after: str | None = None,
    csv: bool = False,
    table: str | None = None,
    roof_gb_per_s: float | None = None,
    roof_tflops: float | None = None,
) -> None:
    """Print a summary or a comparison. Raises ValueError or OSError, naming a file that cannot be read."""
    if after is not None:
        if table or roof_gb_per_s is not None or roof_tflops is not None:
            raise ValueError("--table and the roofs are for one profile: leave them out of a comparison")
        rows = compare(_tasks(file), _tasks(after))
    else:
        summary = summarise(_tasks(file), roof_gb_per_s=roof_gb_per_s, roof_tflops=roof_tflops)
        if not (csv or table):
            return print(summary)
        rows = getattr(summary, table or "by_op")
        rows = readable(rows) if "input_shapes" in rows else rows
    print(as_csv(rows) if csv else as_text(rows), end="" if csv else "\n")


def _tasks(path: str) -> pd.DataFrame:
    with warnings.catch_warnings(record=True, action="always", category=UserWarning) as remarks:
        tasks = read(path)
    for remark in remarks:
        print(printable(f"{path}: {remark.message}"), file=sys.stderr)
    if tasks.empty:
        raise ValueError(f"{path} holds no tasks: check that the work ran while the profiler was recording")
    return tasks
