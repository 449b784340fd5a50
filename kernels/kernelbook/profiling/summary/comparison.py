"""`kb.profiling.compare`: what changed between two profiles."""

import pandas as pd

from kernelbook.profiling.summary.summarising import calls_of
from kernelbook.profiling.summary.timeline import require_tasks
from kernelbook.runtime.text import printable

# As in trans_TransData_12 and hcom_allReduce__586_0_1, but backwards: a search for an ending is quadratic.
_SERIAL = r"^(?:\d+_+)+"


def compare(before: pd.DataFrame, after: pd.DataFrame) -> pd.DataFrame:
    """A row for each op of two tables from `read`, the largest change in time first. Communication counts.

    An op is a task's type. A task that has none, as at Ascend's level 0, takes the type that either profile
    gives to tasks of its name, less any serial number. Failing that it goes by that name.

    Returns:
        The columns `op`, `change_us` (negative is faster), `before_us`, `after_us`, `before_calls`,
        `after_calls`, and `status`: "new", "gone" or "both". A time that a profile does not give is NaN.

    >>> import kernelbook as kb
    >>> from kernelbook.profiling.readers.reading import parse
    >>> before = parse(b"Name,Duration(us)\\nadd_1,4\\nadd_2,4\\nrelu,1\\n")
    >>> after = parse(b"Name,Duration(us)\\nfused,5\\nrelu,1\\n")
    >>> kb.profiling.compare(before, after)[["op", "change_us", "status"]].values.tolist()
    [['add', -8.0, 'gone'], ['fused', 5.0, 'new'], ['relu', 0.0, 'both']]
    """
    sides = {"before": before, "after": after}
    for name, tasks in sides.items():
        require_tasks(tasks, name)
    sides = {name: tasks.reset_index(drop=True).assign(stem=_stems) for name, tasks in sides.items()}
    both = pd.concat([tasks[["stem", "op_type"]].drop_duplicates() for tasks in sides.values()])
    types = both.dropna().drop_duplicates()
    # A name that several ops share cannot be given to one. If one side has no types, all of it goes by name.
    shared = types.stem[types.stem.duplicated()]
    by_name = shared if any(tasks.op_type.isna().all() for tasks in sides.values()) else []
    known = types[~types.stem.isin(shared)].set_index("stem").op_type
    totals: dict[str, pd.Series] = {}
    for name, tasks in sides.items():
        op = (
            tasks.op_type.mask(tasks.stem.isin(by_name))
            .fillna(tasks.stem.map(known).astype("string"))
            .fillna(tasks.stem)
        )
        times = calls_of(tasks.assign(op=op)).groupby("op").duration_us
        totals |= {f"{name}_us": times.sum(min_count=1), f"{name}_calls": times.size()}
    rows = pd.DataFrame(totals).rename_axis("op")
    rows["status"] = "both"
    for name, status in ("before", "new"), ("after", "gone"):
        rows.loc[rows[f"{name}_calls"].isna(), [f"{name}_us", f"{name}_calls", "status"]] = 0, 0, status
    rows = rows.assign(change_us=rows.after_us - rows.before_us).reset_index()
    rows = rows.assign(op=rows.op.map(printable)).astype(
        {"op": "string", "before_calls": int, "after_calls": int}
    )
    columns = ["op", "change_us", "before_us", "after_us", "before_calls", "after_calls", "status"]
    return rows.sort_values("change_us", key=abs, ascending=False, kind="stable", ignore_index=True)[columns]


def _stems(tasks: pd.DataFrame) -> pd.Series:
    codes, names = pd.factorize(tasks.name)
    stems = names.str[::-1].str.replace(_SERIAL, "", regex=True).str[::-1]
    return pd.Series(stems.where(stems != "", names).take(codes), dtype="string")
