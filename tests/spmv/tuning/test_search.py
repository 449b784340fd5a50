"""The tuner, driven by a stand-in clock. Its times are made up, and its products are real."""

import json

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sparse

from kernelbook.lessons.spmv_templates.faulty import without_clearing
from kernelbook.lessons.spmv_tuner import replaying
from kernelbook.spmv import as_matrix, build, layouts, reductions
from kernelbook.spmv.blocking import BalancedRowCut, ColumnCut, Cuts, RowCut
from kernelbook.spmv.building import Builder
from kernelbook.spmv.design import Design
from kernelbook.spmv.reference import Reference
from kernelbook.spmv.templates import CATALOGUE, PARAMETERS, Parameter, Template
from kernelbook.spmv.tuning import band_search, candidates, refining, strategies
from kernelbook.spmv.tuning.divisions import BY_LENGTH
from kernelbook.spmv.tuning.search import Clock, Search, SearchOptions


class Scripted:
    """Each timing takes a second, and gives the script's next time or raises it."""

    def __init__(self, *script):
        self.script, self.seconds, self.timed = list(script), 0.0, []

    def now(self):
        return self.seconds

    def time_us(self, plan, x, rounds):
        self.seconds += 1
        self.timed.append(plan)
        outcome = self.script.pop(0) if self.script else 99.0
        if isinstance(outcome, BaseException):
            raise outcome
        return outcome


def launches(count, template="warp_per_row", **parameters):
    """Designs that share one kernel."""
    return [Design.of(template, threads=32 * (n + 1), compress=False, **parameters) for n in range(count)]


@pytest.fixture
def search(matrix):
    def run(clock, ideas=None, **rules):
        ideas = ideas or {"lanes": launches(20)}
        return Search(matrix, ideas, SearchOptions(**rules), Clock(clock.now, clock.time_us)).run()

    return run


def test_the_fastest_wins_and_is_timed_afresh(search, matrix):
    clock, said = Scripted(5, 2, 3, 2.5), []
    plan = search(clock, {"lanes": launches(3)}, report=said.append)
    assert plan.design.choices[0].parameters["threads"] == 64
    assert clock.timed[-1] is plan
    assert plan.trials.time_us.tolist() == [5, 2, 3]
    assert plan.trials.fresh_us.dropna().to_dict() == {1: 2.5}
    assert plan.trials.gflops[1] == pytest.approx(2 * 209 / 2e3)
    assert [line.split(", ", 2)[2] for line in said] == [
        "best so far: lanes takes 5.00 us",
        "best so far: lanes takes 2.00 us",
        "no candidates left: lanes takes 2.50 us",
    ]
    Reference(matrix).check(plan)


def test_trials_can_be_saved_and_hold_each_design(search, tmp_path):
    search(Scripted(), {"lanes": launches(2)}).trials.to_csv(tmp_path / "trials.csv")
    row = pd.read_csv(tmp_path / "trials.csv").iloc[1]
    assert (row.nonzeros, row.longest, row.template, row.threads, row.lanes) == (
        209,
        200,
        "warp_per_row",
        64,
        32,
    )
    assert Design.of(json.loads(row.design)["choices"]) == launches(2)[1]


def test_patience_is_renewed_only_by_a_real_gain(search):
    plan = search(Scripted(100, 101, 101, 90, 89.9, 89.8, 89.7, 1), patience=3)
    assert plan.trials.time_us.dropna().tolist() == [100, 101, 101, 90, 89.9, 89.8, 89.7]


@pytest.mark.parametrize("seconds", [10, 15])
def test_the_time_limit_leaves_room_for_the_last_timing(search, seconds):
    clock = Scripted()
    search(clock, seconds=seconds)
    assert 0.8 * seconds <= clock.seconds <= seconds


def test_one_trial_is_finished_however_short_the_time(search):
    ideas = {"lanes": launches(2), "slices": launches(2, "one_slice")}
    trials = search(Scripted(RuntimeError("lost"), 4), ideas, seconds=1, started=-5).trials
    assert trials.status.tolist() == ["failed", "timed", "untried", "untried"]
    assert trials[trials.idea == "slices"].bytes_over_csr.isna().all()


def test_an_interrupt_returns_the_best_so_far(search):
    plan = search(Scripted(5, 3, 4, KeyboardInterrupt(), KeyboardInterrupt()))
    assert plan.design.choices[0].parameters["threads"] == 64
    assert plan.trials.time_us.count() == 3
    with pytest.raises(KeyboardInterrupt):
        search(Scripted(KeyboardInterrupt()))


def test_a_wrong_candidate_is_never_timed_and_failures_are_logged(search, monkeypatch, caplog):
    honest = Builder.plan
    monkeypatch.setattr(Builder, "plan", lambda *given: without_clearing(honest(*given)))
    wrong, unbuildable = launches(1, piece=8), [Design.of("warp_per_row", row_cuts=[99])]
    clock = Scripted()
    plan = search(clock, {"wrong": wrong, "unbuildable": unbuildable, "sound": launches(1)})
    assert clock.timed == [plan, plan]
    reasons = plan.trials.set_index("idea").reason
    assert "is wrong in" in reasons["wrong"]
    assert "cuts must rise" in reasons["unbuildable"]
    assert [record.levelname for record in caplog.records] == ["WARNING"] * 2
    with pytest.raises(RuntimeError, match=r"all 1 candidates failed.*is wrong in"):
        search(Scripted(), {"wrong": wrong})


def test_ideas_are_pruned_and_ordered_by_bytes(search):
    ideas = {"padded": launches(2, "one_slice", piece=200), "cut": launches(2, piece=4), "lean": launches(2)}
    trials = search(Scripted(), ideas).trials
    assert trials[trials.status == "timed"].idea.tolist() == ["lean", "cut", "lean", "cut"]
    assert set(trials[trials.idea == "padded"].reason) == {"too many bytes"}


def test_deterministic_drops_what_adds_atomically(search):
    ideas = {"lanes": [*launches(1), *launches(1, piece=8)]}
    assert not search(Scripted(2, 1), ideas).deterministic
    assert search(Scripted(2, 1), ideas, deterministic=True).deterministic
    with pytest.raises(ValueError, match="adds atomically"):
        search(Scripted(), {"split": launches(2, piece=8)}, deterministic=True)


def test_the_strategy_decides_the_order(search):
    trials = search(
        Scripted(), {"lanes": launches(3)}, strategy=lambda untried, timed: untried.index[::-1]
    ).trials
    assert trials.trial.tolist() == [3, 2, 1]


@pytest.fixture
def by_bands(matrix):
    """The matrix has one division: its long row, and the rest. Each search has two candidates."""
    ideas = {"lanes": launches(1), "sorted": [Design.of("warp_per_row", sort=True, lanes=4, compress=False)]}

    def run(clock, **rules):
        search = Search(two_kinds, ideas, SearchOptions(**rules), Clock(clock.now, clock.time_us))
        return search.run(lambda whole: band_search.explore(whole, lambda _: ideas))

    two_kinds = as_matrix(sparse.vstack([matrix.to_scipy(), sparse.eye_array(40, 300, dtype=np.float32)]))
    run.reference, run.ideas = Reference(two_kinds), ideas
    return run


def test_each_band_gets_its_own_winner_and_they_are_timed_together(by_bands):
    clock = Scripted(10, 11, 3, 2, 4, 5, 7, 7.5)
    plan = by_bands(clock)
    assert [each.shape[0] for each in clock.timed] == [45, 45, 1, 1, 44, 44, 45, 45]
    assert (plan.design.sort, plan.design.row_cuts) == (True, (1,))
    assert [(each["lanes"], each["sort_part"]) for _, each in plan.design.choices] == [(4, True), (32, False)]
    by_bands.reference.check(plan)
    trials = plan.trials
    assert trials.time_us.dropna().tolist() == [10, 11, 7]
    assert trials.loc[trials.fresh_us.idxmin(), ["idea", "trial", "fresh_us"]].tolist() == [BY_LENGTH, 3, 7.5]
    assert trials.loc[trials.status == "band", ["band", "rows", "band_us", "seconds"]].values.tolist() == [
        [f"{BY_LENGTH}, 1 of 2", 1, 3, 3],
        [f"{BY_LENGTH}, 1 of 2", 1, 2, 4],
        [f"{BY_LENGTH}, 2 of 2", 44, 4, 5],
        [f"{BY_LENGTH}, 2 of 2", 44, 5, 6],
    ]
    assert replaying.replay(trials, strategies.in_order, 3).tolist() == [1, 1, 1]


@pytest.mark.parametrize(("guessed", "searched"), [(10.4, True), (10.6, False)])
def test_bands_are_searched_only_if_the_rules_choices_come_near_the_best(by_bands, guessed, searched):
    by_bands.ideas[candidates.CHOSEN] = by_bands.ideas.pop("lanes")
    assert ("band" in set(by_bands(Scripted(10, 11, guessed)).trials.status)) == searched


def test_bands_that_win_apart_may_lose_together(by_bands):
    assert by_bands(Scripted(10, 11, 1, 1, 1, 1, 12)).design.row_cuts == ()


def test_an_interrupt_in_a_band_returns_a_plan_for_the_whole(by_bands):
    plan = by_bands(Scripted(10, 11, 1, KeyboardInterrupt()))
    by_bands.reference.check(plan)
    assert plan.trials.status.tolist() == ["timed", "timed", "band"]


def test_a_band_with_no_sound_design_costs_only_its_division(by_bands):
    plan = by_bands(Scripted(10, 11, RuntimeError("lost"), RuntimeError("lost")))
    assert plan.trials.status.tolist() == ["timed", "timed", "failed", "failed"]


def test_no_room_for_the_bands_does_not_lose_the_plan(by_bands, monkeypatch, caplog):
    def refuse(*given):
        raise MemoryError("no room")

    monkeypatch.setattr("kernelbook.spmv.converting._band", refuse)
    assert by_bands(Scripted(10, 11)).trials.time_us.tolist() == [10, 11]
    assert "no room" in caplog.text


@pytest.mark.parametrize(("seconds", "divided"), [(7, False), (8, True), (9, True)])
def test_bands_are_searched_only_in_the_time_that_is_left(by_bands, seconds, divided):
    clock = Scripted()
    assert (BY_LENGTH in set(by_bands(clock, seconds=seconds).trials.idea)) == divided
    assert clock.seconds <= seconds


def test_the_rules_choice_is_the_first_trial_however_many_bytes_it_moves(search, matrix):
    (chosen,) = candidates.ideas(matrix)[candidates.CHOSEN]
    assert Builder(matrix).plan(chosen).design == build(matrix).design
    ideas = {"lanes": launches(1), candidates.CHOSEN: launches(1, "one_slice", piece=200)}
    trials = search(Scripted(), ideas).trials
    assert trials.idea[trials.trial == 1].item() == candidates.CHOSEN
    assert trials.bytes_over_csr.max() > 2 * trials.bytes_over_csr.min()


def test_the_winner_is_tried_again_with_its_values_and_its_share_of_l2_changed(matrix):
    few = matrix.to_scipy()
    few.data[:] = np.arange(few.nnz) % 3 + 1
    clock, ideas = Scripted(5, 4, 6), {"lists": [Design.of("column_lists", threads=32)]}
    plan = Search(as_matrix(few), ideas, SearchOptions(), Clock(clock.now, clock.time_us)).run(
        refining.explore
    )
    assert plan.trials[["idea", "table", "resident"]].values.tolist() == [
        ["lists", 256, 0],
        [refining.REPACKED, 0, 0],
        [refining.RESIDENT, 0, 12],
    ]
    assert (plan.formats[0].values.form, plan.formats[0].resident) == ("EveryValue", 0)


def test_the_cost_model_drives_a_real_search(search):
    ideas = {"lanes": launches(9), "slices": launches(3, "one_slice", piece=8)}
    trials = search(Scripted(*range(20, 0, -1)), ideas, strategy=strategies.CostModel()).trials
    assert sorted(trials.trial) == list(range(1, 13))


def test_an_added_template_is_searched_when_it_is_named(search, matrix, monkeypatch):
    monkeypatch.setitem(PARAMETERS, "warp_rows", Parameter("rows to a warp", range(1, 33)))
    added = Template(
        "",
        lambda piece, warp_rows: Cuts(BalancedRowCut(512), RowCut(warp_rows), ColumnCut(piece)),
        layouts.warp_slices,
        reductions.shared_rows,
        {"piece": 8, "warp_rows": 8},
    )
    monkeypatch.setitem(CATALOGUE, "added", added)
    plan = search(Scripted(3, 2, 4), candidates.ideas(matrix, ["added"]), strategy=strategies.CostModel())
    assert plan.trials[["template", "status", "warp_rows"]].values.tolist() == [["added", "timed", 8]] * 3
    Reference(matrix).check(plan)


def test_the_winner_is_tried_with_no_more_of_l2_than_a_small_card_can_spare(matrix, on_card):
    on_card(l2_bytes=4 * 2**20)
    clock, ideas = Scripted(), {"lists": [Design.of("column_lists", threads=32)]}
    trials = (
        Search(matrix, ideas, SearchOptions(), Clock(clock.now, clock.time_us)).run(refining.explore).trials
    )
    assert trials.resident[trials.idea == refining.RESIDENT].tolist() == [1]


def test_no_bands_are_sought_once_the_time_is_up(by_bands, monkeypatch):
    monkeypatch.setattr(band_search, "divisions", lambda matrix: pytest.fail("it looked for cuts"))
    for seconds in 1, 5.5:  # it ends during the candidates, and just after the last
        assert BY_LENGTH not in set(by_bands(Scripted(), seconds=seconds).trials.idea)


def test_a_search_stops_in_time_though_no_design_of_a_batch_can_be_built(matrix):
    clock, ideas = Scripted(), {"lanes": launches(1) + [Design.of("warp_per_row", row_cuts=[99])] * 3}

    def slowly(untried, timed):
        clock.seconds += 100 * len(timed)
        return untried.index[:1]

    options = SearchOptions(seconds=50, strategy=slowly)
    trials = Search(matrix, ideas, options, Clock(clock.now, clock.time_us)).run().trials
    assert trials.status.tolist() == ["timed", "failed", "untried", "untried"]


def test_a_design_too_large_for_the_cards_shared_memory_is_dropped_quietly(search, on_card, caplog):
    on_card(shared_bytes=2**14)
    ideas = {"panels": [Design.of("column_panels", threads=1024)], "lanes": launches(1)}
    reasons = search(Scripted(), ideas).trials.set_index("idea").reason
    assert (reasons["panels"], caplog.records) == ("too much shared memory for this card", [])
