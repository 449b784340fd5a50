"""The chapter's sentences about the scoreboard, made from its rows so that they agree with its tables."""

import math

import pandas as pd

from kernelbook.lessons.spmv_tuner import board
from kernelbook.spmv.race.benchmark import geometric_mean
from kernelbook.spmv.race.scoreboard import products_to_repay


def headline(rows: pd.DataFrame) -> str:
    races = board.races(rows)
    large = board.large(races)
    single, double = board.means(large).values()
    random = board.means(board.large(races[races["values"] == "random"]))
    return (
        f"Over all {large.groupby(['set', 'family']).ngroups} large matrices the tuner is **{single:.2f} "
        f"times** as fast as cuSPARSE in fp32, and **{double:.2f} times** in fp64. "
        f"Counting only those with random values, the means are {random['fp32']:.2f} "
        f"and {random['fp64']:.2f}. "
        + _worst(races, "speed-up", "On the large and small matrices together, the tuner")
    )


def cold(rows: pd.DataFrame) -> str:
    races = board.races(rows)
    single, double = board.means(board.large(races), "cold").values()
    return (
        f"With a cold cache, the means over the large matrices are **{single:.2f}** and **{double:.2f}**. "
        + _worst(races, "cold", "The tuner then")
    )


def rules(rows: pd.DataFrame) -> str:
    races = board.races(rows)
    once = board.each_matrix_once(races)
    kept = once.groupby("set")["rules over tuned"].agg(geometric_mean)
    furthest = once.loc[once["rules over tuned"].idxmin()]
    return (
        f"**`build`** keeps {kept['eight families']:.0%} of the tuned speed on the eight families, and "
        f"{kept['unseen']:.0%} on the unseen matrices. It is furthest behind the search on "
        f"`{furthest.family}`, where it keeps {furthest['rules over tuned']:.0%}. {_worst(races, 'by rules')}"
    )


def determinism(rows: pd.DataFrame) -> str:
    races = board.races(rows).dropna(subset="deterministic")
    free = (races.deterministic > 0.98 * races["speed-up"]).mean()
    return (
        f"**A deterministic search** gives up less than 2% of the tuned speed in {free:.0%} of the races. "
        + _worst(races, "deterministic")
    )


def determinism_answer(rows: pd.DataFrame) -> str:
    """The answer to the chapter's "Try it"."""
    races = board.races(rows).query("set == 'eight families' and dtype == 'fp32'").set_index("family")
    free_us = races["µs"]
    steady_us = free_us * races["speed-up"] / races.deterministic
    return (
        "With 16 million non-zeros in fp32, and ten seconds for each search, the product of `block_fem` "
        f"takes {free_us.block_fem:.0f} µs without the restriction and {steady_us.block_fem:.0f} µs with it. "
        f"That of `circuit` goes from {free_us.circuit:.0f} µs to {steady_us.circuit:.0f} µs. A dozen rows "
        "hold a sixth of its non-zeros, and without atomics each of those rows must be summed by a single "
        "block, while most of the card waits."
    )


def repayment(rows: pd.DataFrame, searches: pd.DataFrame) -> str:
    large = board.large(board.races(rows))
    by_rules = _repaid(large["rules repaid"].median())
    by_search = _repaid(products_to_repay(searches.tuning_s.median(), large["search saves, µs"]).median())
    return (
        f"On the median large matrix, and compared with calling cuSPARSE, `build(A)` {by_rules}. "
        f"Compared with `build(A)`, a search {by_search}."
    )


def _worst(races: pd.DataFrame, column: str, subject: str = "It") -> str:
    worst, lost = races.loc[races[column].idxmin()], (races[column] < 1).sum()
    return (
        f"{subject} loses to cuSPARSE in {lost or 'none'} of the {races[column].count()} races, and its "
        f"lowest speed-up is {worst[column]:.2f}, on `{worst.family}` "
        f"({worst['set']}) in {worst['dtype']}."
    )


def _repaid(count: float) -> str:
    if math.isinf(count):
        return "never repays the time that it takes"
    return f"repays the time that it takes after about {float(f'{count:.2g}'):,.0f} products"
