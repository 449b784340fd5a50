"""Where the time between the first task and the last went: to computing, communicating, both or neither."""

from typing import Any

import numpy as np
import pandas as pd

#: The cores of Ascend's communication tasks.
COMMUNICATION = ("HCCL", "COMMUNICATION")
#: The span, and four parts that add up to it.
PARTS = ["span_us", "compute_us", "communication_us", "overlap_us", "idle_us"]

_INTERVAL = ("start_ns", "end_ns", "communicates", "placed")
_COLLECTIVE = r"(?:void )?(?:nccl|rccl)\w*Kernel|hcom_"


def require_tasks(tasks: Any, name: str = "tasks") -> None:
    if not isinstance(tasks, pd.DataFrame):
        raise TypeError(f"{name} is a {type(tasks).__name__}: pass the table from kb.profiling.read")


def intervals(tasks: pd.DataFrame) -> pd.DataFrame:
    """Each task's device, step and times in order of start, with two flags.

    `communicates` marks a collective. `placed` is false if the start or the end is unknown, and both are 0.
    """
    codes, names = pd.factorize(tasks.kernel.fillna(tasks.name))
    is_collective = np.asarray(names.str.match(_COLLECTIVE), bool)[codes]
    placed = (tasks.start_ns.notna() & tasks.end_ns.notna()).to_numpy()
    rows = tasks[["device", "step"]].assign(
        start_ns=tasks.start_ns.to_numpy(np.int64, na_value=0) * placed,
        end_ns=tasks.end_ns.to_numpy(np.int64, na_value=0) * placed,
        communicates=is_collective | tasks.core.isin(COMMUNICATION).to_numpy(),
        placed=placed,
    )
    return rows.sort_values("start_ns", kind="stable")


def breakdown(tasks: pd.DataFrame, keys: list[str]) -> pd.DataFrame:
    """From `intervals`, a row of `PARTS` for each value of the keys, and how many tasks it leaves out."""
    groups = tasks.groupby(keys, dropna=False).indices.values() if tasks.placed.any() else []
    columns = [tasks[name].to_numpy() for name in _INTERVAL]
    rows = tasks[keys].iloc[[group[0] for group in groups]].reset_index(drop=True)
    parts = [_parts(*(column[group] for column in columns)) for group in groups]
    rows[PARTS] = np.array(parts, float).reshape(-1, len(PARTS))
    unplaced = ~tasks.placed.to_numpy()
    rows["untimed"] = np.array([unplaced[group].sum() for group in groups], int)
    return rows.sort_values(keys, ignore_index=True)


def split_span(tasks: pd.DataFrame) -> list[float]:
    """From `intervals`, the `PARTS` of all the tasks together."""
    return _parts(*(tasks[name].to_numpy() for name in _INTERVAL))


def _parts(starts: np.ndarray, ends: np.ndarray, communicates: np.ndarray, placed: np.ndarray) -> list[float]:
    if not placed.any():
        return [np.nan] * len(PARTS)
    busy, computing, communicating = (
        _covered(starts[chosen], ends[chosen])
        for chosen in (placed, placed & ~communicates, placed & communicates)
    )
    span = int(ends[placed].max() - starts[placed][0])
    overlap = computing + communicating - busy
    return [ns / 1000 for ns in (span, computing - overlap, communicating - overlap, overlap, span - busy)]


def _covered(starts: np.ndarray, ends: np.ndarray) -> int:
    """The time that lies in at least one of these sorted intervals."""
    first, last = merged(starts, ends)
    return int((last - first).sum())


def merged(starts: np.ndarray, ends: np.ndarray, gap: float = 0) -> tuple[np.ndarray, np.ndarray]:
    """Sorted intervals, joined where no more than `gap` lies between them."""
    reached = np.maximum.accumulate(ends)
    opens = np.ones(starts.size, bool)
    opens[1:] = starts[1:] - reached[:-1] > gap
    return starts[opens], reached[np.roll(opens, -1)]
