"""`kb.profiling.compare`: what changed between two profiles."""

import warnings

import numpy as np
import pandas as pd

from kernelbook.profiling.summary.summarising import calls_of
from kernelbook.profiling.summary.timeline import require_tasks
from kernelbook.runtime.text import printable

# The serial number that ends trans_TransData_12 or hcom_allReduce__586_0_1. It is matched in the reversed
# name, since a search for an ending takes quadratic time.
_SERIAL = r"^(?:\d+_+)+"


def compare(before: pd.DataFrame, after: pd.DataFrame) -> pd.DataFrame:
    """A row for each op of two tables from `read`, the largest change in time first. Communication counts.

    An op is a task's type. A task that has none, as at Ascend's level 0, takes the type that either profile
    gives to tasks of its name, less any serial number. Failing that it goes by that name.

    Returns:
        The columns `op`, `change_us` (negative is faster), `before_us`, `after_us`, `before_calls`,
        `after_calls`, and `status`: "new", "gone" or "both". If any task of an op has no duration, that
        side's time and the change are NaN, since a part of the time would read as a gain. Such rows are last.

    Warns:
        UserWarning: If the profiles have different numbers of steps, or only one has a device's times.

    >>> import kernelbook as kb
    >>> from kernelbook.profiling.reading import parse
    >>> before = parse(b"Name,Duration(us)\\nadd_1,4\\nadd_2,4\\nrelu,1\\n")
    >>> after = parse(b"Name,Duration(us)\\nfused,5\\nrelu,1\\n")
    >>> kb.profiling.compare(before, after)[["op", "change_us", "status"]].values.tolist()
    [['add', -8.0, 'gone'], ['fused', 5.0, 'new'], ['relu', 0.0, 'both']]
    """
    require_tasks(before, "before")
    require_tasks(after, "after")
    sides, matched_by_name = _with_matching_ops({"before": before, "after": after})
    totals = {name: _totals(tasks) for name, tasks in sides.items()}
    ops = totals["before"].index.union(totals["after"].index)
    totals = {name: each.reindex(ops, fill_value=0) for name, each in totals.items()}
    rows = pd.DataFrame(index=ops.rename("op"))
    for name, other in ("before", "after"), ("after", "before"):
        tasks, own = sides[name], totals[name]
        unknown = (own.untimed > 0) | tasks.empty
        # A lost launch that cannot be given to an op may be any of the tasks that this side is short of.
        if (tasks.lost & (tasks.op_type.isna() | matched_by_name)).any():
            unknown |= own.tasks < totals[other].tasks
        rows[f"{name}_us"], rows[f"{name}_calls"] = own.us.mask(unknown), own.calls
    rows["status"] = np.select([rows.before_calls == 0, rows.after_calls == 0], ["new", "gone"], "both")
    rows["change_us"] = rows.after_us - rows.before_us
    if _on_host(before) != _on_host(after) and len(before) and len(after):
        warnings.warn(
            "one profile has a device's times and the other only the host's, so no change is given: "
            "if both ran on a GPU, the profiler lost its kernels, so profile again",
            stacklevel=2,
        )
        rows["change_us"] = np.nan
    steps = before.step.nunique(), after.step.nunique()
    if all(steps) and steps[0] != steps[1]:
        warnings.warn(
            f"the profiles have tasks from {steps[0]:,} and {steps[1]:,} steps, and their totals are "
            "compared: profile or select the same number of steps on each side",
            stacklevel=2,
        )
    rows = rows.reset_index()
    rows = rows.assign(op=rows.op.map(printable)).astype({"op": "string"})
    columns = ["op", "change_us", "before_us", "after_us", "before_calls", "after_calls", "status"]
    return rows.sort_values("change_us", key=abs, ascending=False, kind="stable", ignore_index=True)[columns]


def _with_matching_ops(sides: dict[str, pd.DataFrame]) -> tuple[dict[str, pd.DataFrame], bool]:
    """Both tables with a column `op` that means the same in each, and whether one had no types at all."""
    sides = {name: tasks.reset_index(drop=True).assign(stem=_stems) for name, tasks in sides.items()}
    recorded = [tasks.loc[~tasks.lost.fillna(False), ["stem", "op_type"]] for tasks in sides.values()]
    types = pd.concat([each.drop_duplicates() for each in recorded]).dropna().drop_duplicates()
    # A name that several ops share cannot be given to one. If one side has no types, all of it goes by name.
    shared = types.stem[types.stem.duplicated()]
    one_has_no_types = any(tasks.op_type.isna().all() for tasks in sides.values())
    type_of_stem = types[~types.stem.isin(shared)].set_index("stem").op_type
    for tasks in sides.values():
        tasks["op"] = (
            tasks.op_type.mask(tasks.stem.isin(shared if one_has_no_types else []))
            .fillna(tasks.stem.map(type_of_stem).astype("string"))
            .fillna(tasks.stem)
        )
    return sides, one_has_no_types


def _totals(tasks: pd.DataFrame) -> pd.DataFrame:
    """For each op, the time that is known, and the numbers of calls, tasks and untimed tasks."""
    calls = calls_of(tasks).groupby("op")
    return pd.DataFrame(
        {
            "us": calls.known_us.sum(),
            "calls": calls.size(),
            "tasks": tasks.groupby("op").size(),
            "untimed": calls.untimed.sum(),
        }
    )


def _on_host(tasks: pd.DataFrame) -> bool:
    return bool(tasks.core.isin(["CPU"]).all())


def _stems(tasks: pd.DataFrame) -> pd.Series:
    """The tasks' names without their serial numbers."""
    codes, names = pd.factorize(tasks.name)
    stems = names.str[::-1].str.replace(_SERIAL, "", regex=True).str[::-1]
    return pd.Series(stems.where(stems != "", names).take(codes), dtype="string")
