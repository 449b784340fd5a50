import math

import numpy as np
import pandas as pd
import pytest
import scipy.io
import scipy.sparse

from kernelbook.lessons.kit.experiment import Result
from kernelbook.lessons.kit.records import Record
from kernelbook.lessons.spmv_tuner import board, experiments, kinds, sets, summaries, verdict
from kernelbook.spmv import as_matrix


def made_up_race(name, family, values, tuned, nonzeros=10**7, **others):
    found = {"planning_s": 0.05, "layout": "lists", "moved_bytes": 50, "roof_share": 1.5}
    times = {"tuned": tuned, board.CHOSEN: tuned + 1, "cuSPARSE 1": 20, "cuSPARSE 2": 12} | others
    labels = {"set": name, "family": family, "values": values, "nonzeros": nonzeros, "bytes": 100} | found
    labels["trials"] = None if name == "small real" else b"a table"
    cold = {"tuned": 8, "cuSPARSE 1": 24, "cuSPARSE 2": 30} if nonzeros >= board.LARGE else {}
    return [
        labels
        | {"dtype": dtype, "contender": contender, "median_us": slower * us, "cold_us": cold.get(contender)}
        for dtype, slower in (("float32", 1), ("float64", 2))
        for contender, us in times.items()
    ]


ROWS = [
    *made_up_race("real", "road", "true", 3),
    *made_up_race("real", "road", "random", 6),
    *made_up_race("real", "circuit", "random", 12, deterministic=24),
    *made_up_race("small real", "tiny", "true", 1, nonzeros=10**5),
]


def test_each_race_is_scored_against_its_own_fastest_rival():
    table = board.races(pd.DataFrame(ROWS)).query("dtype == 'fp32'")
    assert table["speed-up"].tolist() == [4, 2, 1, 12]
    np.testing.assert_array_equal(table.deterministic, [4, 2, 0.5, math.nan])
    np.testing.assert_array_equal(table.cold, [3, 3, 3, math.nan])  # against the rival that is fastest cold
    assert table["rules repaid"].tolist() == [6250, 10_000, math.inf, 5000]
    assert table["search saves, µs"].tolist() == [1] * 4
    assert set(table.rival) == {"2"}


def test_the_mean_of_all_counts_each_large_matrix_once():
    means = board.by_set(board.races(pd.DataFrame(ROWS)))
    assert means.matrices.tolist() == [1, 2, 1, 2, 2]
    assert board.in_hundredths(means).fp64.tolist() == ["4.00", "1.41", "12.00", "1.41", "2.00"]
    result = Result("made up", Record("no card", None, {}, "", "", ROWS))
    assert [each.figure(result.rows) for each in verdict.claims(result)] == pytest.approx([2, 2, 1])


def test_the_worst_is_of_every_race_and_not_only_of_those_in_the_mean():
    rows = [*ROWS, *made_up_race("real", "mesh", "true", 3), *made_up_race("real", "mesh", "random", 24)]
    result = Result("made up", Record("no card", None, {}, "", "", rows))
    assert verdict.claims(result)[-1].figure(result.rows) == 0.5


def test_the_verdict_has_the_same_worst_cases_as_the_scoreboard():
    result = experiments.recorded_board()
    worst = board.by_set(board.races(result.rows)).groupby("set").worst.min()
    judged = {
        each.text.removesuffix(", worst").lower(): each.figure(result.rows)
        for each in verdict.set_targets(result)
        if each.text.endswith(", worst")
    }
    assert {"real", "unseen"} < set(judged)
    assert judged == worst[list(judged)].to_dict()


def test_the_summaries_count_losses_and_name_the_worst():
    rows = pd.DataFrame(ROWS)
    assert "2 large matrices the tuner is **2.00 times**" in summaries.headline(rows)
    assert "in none of the 8 races" in summaries.headline(rows)
    assert "in 2 of the 6 races, and its lowest speed-up is 0.50, on `circuit`" in summaries.determinism(rows)
    assert "are **3.00** and **3.00**" in summaries.cold(rows)


def test_repayment_is_that_of_the_median_large_matrix():
    rows, searches = pd.DataFrame(ROWS), pd.DataFrame({"tuning_s": [1, 2, 9]})
    assert "`build(A)` never repays" in summaries.repayment(rows, searches)
    assert "a search repays the time that it takes after about 1,500,000" in summaries.repayment(
        rows, searches
    )
    # Building takes 0.05 s, and saves 8 µs a product in fp32 and 16 µs in fp64.
    road = summaries.repayment(rows.query("family == 'road'"), searches)
    assert "`build(A)` repays the time that it takes after about 4,700" in road


def test_a_board_with_a_set_missing_is_not_shown():
    there = Result("there", Record("no card", None, {}, "", "", ROWS))
    assert len(board.joined([there, there]).rows) == 2 * len(ROWS)
    assert "no record of `missing`" in board.joined([there, Result("missing", None)]).origin


@pytest.mark.parametrize("entry", sets.EVERY_MATRIX, ids=lambda e: e.name)
def test_every_kind_comes_near_the_size_that_is_asked_for(entry):
    matrix = as_matrix(entry.make(200_000), host=True)
    assert 100_000 < matrix.nonzeros < 400_000
    distinct = np.unique(matrix.values).size / matrix.nonzeros
    if entry.values == "random":
        assert distinct > 0.99
    elif entry in sets.SETS["symmetric"]:
        assert (matrix.to_scipy() != matrix.to_scipy().T).nnz == 0
        assert distinct > 0.5
    elif entry.name in ("one_hot", "transport"):  # ones, among values that are all different
        assert (matrix.values == 1).mean() >= 0.5
    else:
        assert distinct < 1 / 20


def test_a_real_matrix_keeps_its_pattern_when_it_is_given_random_values(tmp_path):
    ones = scipy.sparse.csr_array(np.tri(6))
    (tmp_path / "graphs").mkdir()
    scipy.io.mmwrite(tmp_path / "graphs" / "road.mtx", ones)
    assert np.array_equal(sets.RealMatrix("road").read(tmp_path).toarray(), np.tri(6))
    random = sets.RealMatrix("road", "random").read(tmp_path)
    assert np.array_equal(random.toarray() != 0, np.tri(6))
    assert np.unique(random.data).size == ones.nnz
    with pytest.raises(FileNotFoundError, match="no file named mesh"):
        sets.RealMatrix("mesh").read(tmp_path)


def test_the_spin_chain_has_its_known_ground_state():
    H = kinds.spin_chain(80, None).toarray()
    assert H.shape == (20, 20)
    assert np.linalg.eigvalsh(H)[0] == pytest.approx(-1 - math.sqrt(13) / 2)
