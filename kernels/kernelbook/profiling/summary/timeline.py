"""Where the time between the first task and the last went: to computing, communicating, both or neither."""

from typing import Any

import numpy as np
import pandas as pd

#: The cores of Ascend's communication tasks.
COMMUNICATION = ("HCCL", "COMMUNICATION")
PARTS = ["span_us", "compute_us", "communication_us", "overlap_us", "idle_us"]

_COLLECTIVE = r"(?:void )?(?:nccl|rccl)\w*Kernel|hcom_"


def require_tasks(tasks: Any, name: str = "tasks") -> None:
    if not isinstance(tasks, pd.DataFrame):
        raise TypeError(f"{name} is a {type(tasks).__name__}: pass the table from kb.profiling.read")


def intervals(tasks: pd.DataFrame) -> pd.DataFrame:
    """Of the tasks whose times are known, in order, with whether each communicates."""
    placed = (tasks.start_ns.notna() & tasks.end_ns.notna()).to_numpy()
    codes, names = pd.factorize(tasks.kernel.fillna(tasks.name)[placed])
    talks = (
        np.asarray(names.str.match(_COLLECTIVE), bool)[codes]
        | tasks.core[placed].isin(COMMUNICATION).to_numpy()
    )
    spans = tasks.loc[placed, ["device", "step", "start_ns", "end_ns"]].assign(talks=talks)
    return spans.astype({"start_ns": np.int64, "end_ns": np.int64}).sort_values("start_ns", kind="stable")


def breakdown(spans: pd.DataFrame, keys: list[str]) -> pd.DataFrame:
    """A row of `PARTS` for each combination of the keys. The last four add up to the first."""
    groups = spans.groupby(keys, dropna=False).indices.values() if len(spans) else []
    starts, ends, talks = (spans[column].to_numpy() for column in ("start_ns", "end_ns", "talks"))
    rows = spans[keys].iloc[[group[0] for group in groups]].reset_index(drop=True)
    parts = [parts_of(starts[group], ends[group], talks[group]) for group in groups]
    rows[PARTS] = np.array(parts, float).reshape(-1, len(PARTS))
    return rows.sort_values(keys, ignore_index=True)


def parts_of(starts: np.ndarray, ends: np.ndarray, talks: np.ndarray) -> list[float]:
    if not starts.size:
        return [np.nan] * len(PARTS)
    busy, computing, talking = (_covered(starts[chosen], ends[chosen]) for chosen in (..., ~talks, talks))
    span = int(ends.max() - starts[0])
    return [
        each / 1000
        for each in (span, busy - talking, busy - computing, computing + talking - busy, span - busy)
    ]


def _covered(starts: np.ndarray, ends: np.ndarray) -> int:
    first, last = merged(starts, ends)
    return int((last - first).sum())


def merged(starts: np.ndarray, ends: np.ndarray, gap: float = 0) -> tuple[np.ndarray, np.ndarray]:
    """Sorted intervals, joined where no more than `gap` lies between them."""
    reached = np.maximum.accumulate(ends)
    opens = np.ones(starts.size, bool)
    opens[1:] = starts[1:] - reached[:-1] > gap
    return starts[opens], reached[np.roll(opens, -1)]
