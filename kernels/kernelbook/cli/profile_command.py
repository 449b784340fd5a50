"""`kernelbook profile FILE [AFTER]`: print the summary of one profile, or what changed between two."""

import contextlib
import sys
import warnings
from collections.abc import Iterator

import pandas as pd

from kernelbook.cli.csv_output import as_csv
from kernelbook.profiling.reading import read
from kernelbook.profiling.summary.comparison import compare
from kernelbook.profiling.summary.formatting import as_text, readable
from kernelbook.profiling.summary.summarising import summarise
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
        sides = _tasks(file), _tasks(after)
        with _warnings_to_stderr(f"{file} and {after}"):
            rows = compare(*sides)
    else:
        summary = summarise(_tasks(file), roof_gb_per_s=roof_gb_per_s, roof_tflops=roof_tflops)
        if not (csv or table):
            return print(summary)
        rows = getattr(summary, table or "by_op")
        rows = readable(rows) if "input_shapes" in rows else rows
    print(as_csv(rows) if csv else as_text(rows), end="" if csv else "\n")


def _tasks(path: str) -> pd.DataFrame:
    with _warnings_to_stderr(path):
        tasks = read(path)
        # A table or a CSV has no room for the summary's own line about this.
        if untimed := tasks.duration_us.isna().sum():
            message = f"no duration for {untimed:,} of {len(tasks):,} tasks: their ops' times are incomplete"
            warnings.warn(message, stacklevel=1)
    if tasks.empty:
        raise ValueError(f"{path} holds no tasks: check that the work ran while the profiler was recording")
    return tasks


@contextlib.contextmanager
def _warnings_to_stderr(about: str) -> Iterator[None]:
    """Print each warning as one plain line, without Python's source location."""
    with warnings.catch_warnings(record=True, action="always", category=UserWarning) as caught:
        yield
    for warning in caught:
        print(printable(f"{about}: {warning.message}"), file=sys.stderr)
