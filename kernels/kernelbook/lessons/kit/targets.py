"""A chapter's verdict table: each claim or speed target, judged from an experiment's measurements."""

from collections.abc import Callable
from dataclasses import dataclass

import pandas as pd

from kernelbook.lessons.kit.experiment import Result


@dataclass(frozen=True)
class Target:
    """`figure` reduces a result's rows to the one number that is held against a bound."""

    text: str
    result: Result
    figure: Callable[[pd.DataFrame], float]
    at_least: float | None = None
    at_most: float | None = None
    style: str = "{:.2f}x"

    def row(self) -> dict[str, str]:
        bounds = {"at least": self.at_least, "at most": self.at_most}
        bound = ", ".join(
            f"{word} {self.style.format(value)}" for word, value in bounds.items() if value is not None
        )
        row = {"question": self.text, "bar": bound}
        if self.result.record is None:
            return row | {"measured": "no record", "verdict": "open"}
        try:
            value = self.figure(self.result.rows)
        except KeyError as missing:  # a reader has renamed or removed a rung
            return row | {"measured": f"nothing is named {missing}", "verdict": "open"}
        met = (self.at_least is None or value >= self.at_least) and (
            self.at_most is None or value <= self.at_most
        )
        measured = f"{self.style.format(value)} on {self.result.record.hardware}"
        return row | {"measured": measured, "verdict": "met" if met else "**missed**"}


def verdicts(targets: list[Target]) -> pd.DataFrame:
    return pd.DataFrame([target.row() for target in targets])


def time_ratio(rows: pd.DataFrame, contender: str, rival: str, by: list[str]) -> pd.Series:
    """One contender's median time over another's, for each combination of the columns `by`."""
    medians = rows.pivot_table(index=by, columns="contender", values="median_us")
    return medians[contender] / medians[rival]
