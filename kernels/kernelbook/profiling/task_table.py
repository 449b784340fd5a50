"""The table that `kb.profiling.read` returns: a row for each task, and the columns that all readers fill."""

import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from kernelbook.profiling.tensors import UNKNOWN, Tensors, bytes_of

#: No task runs for a day. A longer duration is a timestamp, or a negative number that wrapped round.
LONGEST_TASK_NS = 24 * 3600 * 10**9
#: Profilers write 0 for a start that they failed to record. A real 0 is followed by another start this soon.
ZERO_START_GAP_NS = 60 * 10**9

_UNITS = {"mac": "matrix unit", "vec": "vector unit", "scalar": "scalar unit", "mte1": "on-chip moves"}
_UNITS |= {"mte2": "loads", "mte3": "stores", "fixpipe": "stores"}
#: Ascend's columns for the share of a core's cycles in which a pipe was busy, and what each pipe does.
PIPES = {f"{core}{pipe}_ratio": unit for core in ("aic_", "aiv_", "") for pipe, unit in _UNITS.items()}


class Task(NamedTuple):
    """One row: a kernel, copy or fill on a device, or an op on the host. profiles.md explains each column."""

    name: str
    op_type: str | None = None
    core: str | None = None
    duration_us: float | None = None
    start_ns: int | None = None
    inputs: Tensors = UNKNOWN
    outputs: Tensors = UNKNOWN
    blocks: int | None = None
    device: int | None = None
    stream: int | None = None
    kernel: str | None = None
    call_ns: int | None = None
    replayed: bool | None = None
    end_ns: int | None = None
    step: int | None = None
    flops: float | None = None
    at_least_bytes: int | None = None
    lost: bool | None = None


def to_table(tasks: Sequence[Task]) -> pd.DataFrame:
    """The tasks as a DataFrame, with dtypes in which any value can be missing."""
    columns: dict[str, list[Any]] = {
        name: list(map(operator.itemgetter(i), tasks)) for i, name in enumerate(Task._fields)
    }
    table = {name: pd.Series(columns[name], dtype="string") for name in ("name", "op_type", "core")}
    table["duration_us"] = pd.Series(columns["duration_us"], dtype="float64")
    for role in "input", "output":
        for i, field in enumerate(("shapes", "dtypes", "formats")):
            table[f"{role}_{field}"] = pd.Series([each[i] for each in columns[f"{role}s"]], dtype=object)
    columns["bytes"] = [bytes_of(task.inputs.bits, task.outputs.bits) for task in tasks]
    for name in "bytes", "start_ns", "call_ns", "blocks", "device", "stream":
        table[name] = integer_column(columns[name])
    table["kernel"] = pd.Series(columns["kernel"], dtype="string")
    table["replayed"] = pd.Series(columns["replayed"], dtype="boolean")
    columns["input_bytes"] = [bytes_of(task.inputs.bits or None, 0) for task in tasks]
    for name in "end_ns", "step", "input_bytes":
        table[name] = integer_column(columns[name])
    table["flops"] = pd.Series(columns["flops"], dtype="float64")
    table["limit"] = pd.Series([None] * len(tasks), dtype="string")
    table["at_least_bytes"] = integer_column(columns["at_least_bytes"])
    table["lost"] = pd.Series(columns["lost"], dtype="boolean")
    return pd.DataFrame(table, copy=False)


def busiest_pipe(ratios: pd.DataFrame) -> dict[str, pd.Series]:
    """The columns `limit` and `limit_ratio`, from a table whose columns are some of `PIPES`.

    A row of zeros has no limit: msprof writes that for a core that did not run.
    """
    values = np.nan_to_num(np.column_stack([np.zeros(len(ratios)), ratios.to_numpy()]), copy=False)
    units = pd.array([None, *(PIPES[name] for name in ratios)], dtype="string")
    limit = pd.Series(units.take(values.argmax(axis=1)), ratios.index)
    return {
        "limit": limit,
        "limit_ratio": pd.Series(values.max(axis=1), ratios.index, float).where(limit.notna()),
    }


def integer_column(values: list[int | None]) -> pd.Series:
    """Built from values and a mask, since a detour through float64 would round a timestamp."""
    known = np.array([value or 0 for value in values], np.int64)
    return pd.Series(pd.arrays.IntegerArray(known, np.array([value is None for value in values], bool)))
