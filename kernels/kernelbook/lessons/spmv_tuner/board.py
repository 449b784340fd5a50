"""The scoreboard's rows, and the tables that are made of them."""

from dataclasses import replace

import pandas as pd

from kernelbook.lessons.kit.experiment import Result
from kernelbook.measure.timer import Row
from kernelbook.spmv.plan import Plan
from kernelbook.spmv.race import rival
from kernelbook.spmv.race.benchmark import geometric_mean
from kernelbook.spmv.race.scoreboard import TUNED, products_to_repay, share_of_roof

CHOSEN, DETERMINISTIC = "by rules", "deterministic"
PRECISIONS = {"fp32": "float32", "fp64": "float64"}
_RACE = ["set", "family", "values", "dtype"]
_FORMS = {
    "OneValue": "one value",
    "LineValues": "a value a line",
    "SharedLines": "a value a line",
    "CodedValues": "codes",
}
LARGE = 1_000_000  # non-zeros. A smaller matrix takes little longer than a launch


def described(plan: Plan) -> Row:
    """A plan's layout in a few words, for the scoreboard."""
    if len(set(map(str, plan.design.choices))) > 1:
        return {"layout": f"{len(plan.formats)} bands"}
    parameters, stored = plan.design.choices[0].parameters, plan.formats[0]
    name = stored.layout.removeprefix("column_").replace("packed_lines", "lines").replace("whole_", "whole ")
    if name == "packed_bands":
        ideas = {"tiles": parameters["tile"] > 1, "diagonals": parameters["diagonal"]}
        name = " and ".join(idea for idea, used in ideas.items() if used) or name
    form = "mirrored" if stored.values.mirrors else _FORMS.get(stored.values.form)
    return {"layout": f"{name}, {form}" if form else name}


def joined(results: list[Result]) -> Result:
    """Several results of one card as one. It has no record if any of them lacks one."""
    records = [each.record for each in results if each.record]
    if len(records) < len(results):
        return next(each for each in results if not each.record)
    cards = " and ".join(dict.fromkeys(record.hardware for record in records))
    rows = [row for record in records for row in record.rows]
    whole = replace(records[-1], hardware=cards, rows=rows)
    return Result(results[0].name, whole, stale=any(each.stale for each in results))


def cusparse(result: Result) -> str:
    """The versions of cuSPARSE that were raced."""
    return " and ".join(result.rows.get("cusparse", pd.Series()).dropna().unique())


def races(rows: pd.DataFrame) -> pd.DataFrame:
    """A line for each race. Speed-ups are over the fastest cuSPARSE of that race."""
    rows = rows.assign(dtype=rows["dtype"].map({name: short for short, name in PRECISIONS.items()}))
    rows = rows.reindex(columns=rows.columns.union(["trials", "cold_us"]))  # which some sets lack
    theirs = rows[rows.contender.str.startswith(rival.PREFIX)]
    best = theirs.sort_values("median_us").groupby(_RACE).first()
    tuned, chosen, steady = (
        rows[rows.contender == name].set_index(_RACE) for name in (TUNED, CHOSEN, DETERMINISTIC)
    )
    time, rival_us = tuned.median_us, best.median_us.reindex(tuned.index)
    by_rules = chosen.median_us.reindex(tuned.index)
    # Only the sets that keep their trials get a deterministic search. It is skipped where the tuned plan is
    # already deterministic, and that plan's time then counts.
    steady_us = steady.median_us.reindex(tuned.index).fillna(time).where(tuned.trials.notna())
    columns = {
        "non-zeros": tuned.nonzeros,
        "winner": tuned.layout,
        "rival": best.contender.reindex(tuned.index).str.removeprefix(f"{rival.PREFIX} "),
        "µs": time,
        "speed-up": rival_us / time,
        "share of roof": share_of_roof(tuned),
        "by rules": rival_us / by_rules,
        "rules over tuned": time / by_rules,
        "deterministic": rival_us / steady_us,
        "cold": theirs.groupby(_RACE).cold_us.min().reindex(tuned.index) / tuned.cold_us,
        "rules repaid": products_to_repay(chosen.planning_s.reindex(tuned.index), rival_us - by_rules),
        "search saves, µs": by_rules - time,
    }
    return pd.DataFrame(columns).reset_index()


def large(table: pd.DataFrame) -> pd.DataFrame:
    """Each matrix of a million non-zeros or more, once."""
    return each_matrix_once(table[table["non-zeros"] >= LARGE])


def each_matrix_once(table: pd.DataFrame) -> pd.DataFrame:
    """One race for each matrix and dtype: with its true values if those were raced, or else random ones."""
    return table.loc[
        table.sort_values("values", kind="stable")
        .drop_duplicates(["set", "family", "dtype"], keep="last")
        .index.sort_values()
    ]


def means(races: pd.DataFrame, column: str = "speed-up") -> dict[str, float]:
    """The column's geometric mean in each precision."""
    return {each: geometric_mean(races[races["dtype"] == each][column]) for each in PRECISIONS}


def by_set(table: pd.DataFrame) -> pd.DataFrame:
    """Geometric means and the worst, for true and for random values apart."""

    def line(races: pd.DataFrame) -> Row:
        cold = {f"cold {precision}": mean for precision, mean in means(races, "cold").items()}
        matrices = len(races) // len(PRECISIONS)
        return {"matrices": matrices, **means(races), "worst": races["speed-up"].min(), **cold}

    groups = table.groupby(["set", "values"], sort=False)
    lines = [{"set": name, "values": values} | line(races) for (name, values), races in groups]
    wholes = {"random": large(table[table["values"] == "random"]), "true, if raced": large(table)}
    lines += [{"set": "**all large**", "values": values} | line(races) for values, races in wholes.items()]
    return pd.DataFrame(lines)


def in_hundredths(table: pd.DataFrame) -> pd.DataFrame:
    """The table's numbers as text with two decimals, so that a column's decimal points line up."""
    return table.map(lambda cell: f"{cell:.2f}" if isinstance(cell, float) else cell, na_action="ignore")


def costs(table: pd.DataFrame) -> pd.DataFrame:
    """For each set, over both precisions: what the rules and what determinism keep of the tuned speed-up."""
    columns = ["speed-up", "by rules", "deterministic"]
    speedups = each_matrix_once(table).groupby("set", sort=False)[columns].agg(geometric_mean)
    speedups.insert(2, "worst by rules", table.groupby("set", sort=False)["by rules"].min())
    return speedups.rename(columns={"speed-up": "tuned"}).reset_index()


def by_matrix(table: pd.DataFrame) -> pd.DataFrame:
    """A line for each matrix, with its two precisions side by side."""
    single, double = (table[table["dtype"] == each].reset_index(drop=True) for each in PRECISIONS)

    def both(column: str, style: str) -> list[str]:
        return [f"{a:{style}} / {b:{style}}" for a, b in zip(single[column], double[column], strict=True)]

    winners = [a if a == b else f"{a} / {b}" for a, b in zip(single.winner, double.winner, strict=True)]
    return pd.DataFrame(
        {
            "matrix": single.family.map("`{}`".format),
            "values": single["values"],
            "winner": winners,
            "µs": both("µs", ".1f"),
            "by rules": both("by rules", ".2f"),
            "speed-up": both("speed-up", ".2f"),
            "cold": both("cold", ".2f") if single.cold.notna().all() else "",
        }
    )
