"""Search strategies, which decide which candidates `tune` tries next.

A strategy sees only the table of trials, so a recorded search can be replayed under another with no GPU.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, fields

import numpy as np
import pandas as pd

from kernelbook.spmv.matrix.csr import Statistics
from kernelbook.spmv.templates import PARAMETERS
from kernelbook.spmv.tuning import forest

#: Takes the rows that are untried and those that are timed, and gives the labels of the untried, best first.
Strategy = Callable[[pd.DataFrame, pd.DataFrame], pd.Index]

#: A strategy is asked again after this many trials. Their kernels compile side by side.
BATCH = 8
#: The columns that only a trial can fill in.
OUTCOME = ["time_us", "gflops", "trial", "seconds", "fresh_us"]
_NUMBERS = [*(each.name for each in fields(Statistics)), "value_bytes", "bytes_over_csr"]


def in_order(untried: pd.DataFrame, timed: pd.DataFrame) -> pd.Index:
    """As the table stands: one design of each idea, and then the rest, fewest bytes first."""
    return untried.index


def at_random(seed: int = 0) -> Strategy:
    """A strategy that shuffles the untried candidates."""
    rng = np.random.default_rng(seed)
    return lambda untried, timed: untried.index[rng.permutation(len(untried))]


@dataclass(frozen=True, eq=False)
class CostModel:
    """A forest of regression trees predicts each design's log time, and the lowest predictions go first.

    Args:
        history: The `trials` of other matrices, to learn from as well as from this one's.
    """

    history: tuple[pd.DataFrame, ...] = ()

    def __call__(self, untried: pd.DataFrame, timed: pd.DataFrame) -> pd.Index:
        known = [each for table in (*self.history, timed) if len(each := table.dropna(subset="time_us"))]
        if not known:
            return untried.index
        # Times are relative to their own matrix's median, so that trees compare designs and not sizes.
        target = np.concatenate([np.log(each.time_us / each.time_us.median()) for each in known])
        features = _features(pd.concat([*known, untried]))
        predicted = forest.predict(features[: target.size], target, features[target.size :])
        return untried.index[np.argsort(predicted, kind="stable")]


def batches(trials: pd.DataFrame, strategy: Strategy, size: int = BATCH) -> Iterator[pd.Index]:
    """The labels to try, until none is left. The caller fills in the table as it goes."""
    while len(untried := trials[trials.status == "untried"]):
        yield strategy(untried, trials[trials.status == "timed"])[:size]


def _features(rows: pd.DataFrame) -> np.ndarray:
    """Logarithms of the statistics and parameters, -1 for those that a row lacks, and its idea, one-hot."""
    numbers = np.log1p(rows.reindex(columns=[*_NUMBERS, *PARAMETERS]).astype(float)).fillna(-1)
    return np.hstack([numbers, pd.get_dummies(rows.idea)])
