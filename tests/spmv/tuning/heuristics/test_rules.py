import numpy as np
import pytest
import scipy.sparse as sparse

from kernelbook.lessons.spmv_tuner import board, kinds
from kernelbook.lessons.spmv_tuner.sets import EVERY_MATRIX, GeneratedMatrix
from kernelbook.measure import timer
from kernelbook.spmv import as_matrix, build, ragged
from kernelbook.spmv.building import Builder
from kernelbook.spmv.design import Design
from kernelbook.spmv.matrix import families, limits
from kernelbook.spmv.matrix.csr import bytes_moved
from kernelbook.spmv.reference import Reference
from kernelbook.spmv.tuning import candidates
from kernelbook.spmv.tuning.heuristics import Heuristics, features
from kernelbook.spmv.tuning.heuristics.estimates import RATES
from kernelbook.spmv.tuning.heuristics.features import MatrixFeatures


def chosen(A, deterministic=False):
    """On a card of one SM, a small matrix counts as large."""
    matrix = as_matrix(A, np.float32)
    return Builder(matrix).plan(Heuristics(matrix, deterministic, multiprocessors=1).design())


@pytest.mark.parametrize(
    ("entry", "layout"),
    [
        (GeneratedMatrix(families.stencil_5), "whole diagonals"),
        (GeneratedMatrix(kinds.laplace_7, "true"), "whole diagonals, a value a line"),
        (GeneratedMatrix(kinds.diffusion_7, "true"), "whole diagonals, mirrored"),
        (GeneratedMatrix(kinds.one_hot, "true"), "lines, a value a line"),
        (GeneratedMatrix(families.block_fem), "tiles"),
        (GeneratedMatrix(families.geometric, "true"), "lists, one value"),
        (GeneratedMatrix(families.wide_lp), "panels"),
        (GeneratedMatrix(kinds.short_rows), "sweeps"),
    ],
)
def test_the_layout_follows_the_structure(entry, layout, monkeypatch):
    monkeypatch.setattr(limits, "shared_values", lambda dtype, device: 12_000)
    assert board.described(chosen(entry.make(150_000)))["layout"] == layout


@pytest.mark.parametrize("entry", EVERY_MATRIX, ids=lambda e: e.name)
def test_every_choice_can_be_built_and_is_deterministic_if_asked(entry):
    A = entry.make(40_000)
    assert chosen(A).padding < 2
    assert chosen(A, deterministic=True).deterministic


def test_strays_that_the_sample_misses_do_not_become_diagonals(monkeypatch):
    stencil = families.generate("stencil_5", 50_000)
    monkeypatch.setattr(
        features, "_sampled_rows", lambda matrix: ragged.module(matrix.starts).arange(5000, dtype=np.int32)
    )
    strays = sparse.random_array((2000, 10_000), density=5e-4, rng=0)
    assert chosen(sparse.vstack([stencil, strays])).padding < 1.1


def test_panels_are_not_chosen_if_they_would_copy_an_x_that_is_mostly_unused():
    def estimates(width):
        columns = np.random.default_rng(0).integers(width - 200, size=(3000, 1)) + 16 * np.arange(12)
        A = sparse.csr_array((np.ones(columns.size), columns.ravel(), 12 * np.arange(3001)), (3000, width))
        rules = Heuristics(as_matrix(A, np.float32), multiprocessors=1)
        found = {option.name: rules.microseconds(option) for option in rules.options}
        return found["panels"] / min(found.values())

    assert estimates(100_000) < 1.5
    assert estimates(2**30) > 100


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_small_matrix_with_long_scattered_rows_gets_narrow_panels(dtype):
    matrix = as_matrix(families.generate("wide_lp", 600_000), dtype)
    ((template, parameters),) = Heuristics(matrix, multiprocessors=132).design().choices
    assert template == "column_panels"
    assert parameters["panel"] == -(-matrix.shape[1] // 66)


def test_narrow_panels_are_charged_for_a_block_that_would_cross_many_of_them():
    def trips(crowding):
        rng = np.random.default_rng(0)
        columns = (100_000 * rng.random(600_000) ** crowding).astype(np.int32)
        A = sparse.coo_array((np.ones(columns.size), (rng.integers(300, size=columns.size), columns)))
        options = Heuristics(as_matrix(A, np.float32), multiprocessors=132).options
        return next(option.work.trips for option in options if option.name == "narrow panels")

    assert trips(crowding=1) == 1
    assert trips(crowding=20) >= 2


def test_every_rate_belongs_to_an_option_and_every_option_can_be_built():
    names = set()
    for kind in families.wide_lp, families.block_fem, families.geometric, kinds.stokes, kinds.short_rows:
        matrix = as_matrix(GeneratedMatrix(kind).make(100_000), np.float32)
        for option in Heuristics(matrix, multiprocessors=4).options:
            plan = Builder(matrix).plan(Design((option.choice,)))
            assert option.work.bytes == pytest.approx(bytes_moved(plan), rel=0.3), (kind, option.name)
            names.add(option.name)
    assert names == set(RATES)


def test_panels_leave_room_for_x_in_the_64_kib_of_a_t4(monkeypatch):
    monkeypatch.setattr(limits, "shared_values", lambda dtype, device: 2**16 // dtype.itemsize)
    matrix = as_matrix(families.generate("wide_lp", 100_000), np.float64)
    ideas = candidates.ideas(matrix, multiprocessors=1)
    for design in ideas[candidates.CHOSEN] + ideas["column panels"]:
        (stored,) = Builder(matrix).plan(design).formats
        assert stored.fields["panel"] >= 768
        assert stored.shared_bytes * design.choices[0].parameters["blocks"] <= 2**16


@pytest.mark.parametrize("deterministic", [False, True])
def test_a_matrix_with_no_room_for_pads_gets_none_and_so_does_its_transpose(
    uneven, monkeypatch, deterministic
):
    assert build(uneven).padding > 1
    monkeypatch.setattr(limits, "require_indexable", lambda shape, nonzeros: None)
    monkeypatch.setattr(limits, "MAX_INDEX", uneven.nnz)
    plan = build(uneven, deterministic=deterministic)
    assert (plan.padding, plan.T.padding, plan.deterministic) == (1, 1, deterministic)
    Reference(as_matrix(uneven)).check(plan)


def test_a_sample_tells_what_the_whole_would(monkeypatch):
    monkeypatch.setattr(features, "_SAMPLED", 2**15)
    monkeypatch.setattr(features, "_STRETCHES", 4)
    matrix = as_matrix(families.generate("geometric", 300_000))
    sample, whole = MatrixFeatures(matrix), MatrixFeatures(matrix, sampled=False)
    assert features._sampled_rows(matrix).size < matrix.shape[0] / 4
    assert sample.sectors == pytest.approx(whole.sectors, rel=0.15)
    assert sample.panel_entries() == pytest.approx(whole.panel_entries(), rel=0.15)
    assert sample.busy_lanes() == pytest.approx(whole.busy_lanes(), rel=0.15)
    assert sample.packed_lines.bits == pytest.approx(whole.packed_lines.bits, rel=0.15)


def test_traits_of_the_identity():
    found = MatrixFeatures(as_matrix(sparse.eye_array(8192, dtype=np.float32)))
    assert (found.tile, found.diagonal_fill(), found.sectors, found.busy_lanes()) == (1, 1, 1 / 8, 1)
    assert (found.lines(by_thread=True), found.lines(by_thread=False)) == (1, 32)


@pytest.mark.parametrize("shape", [(1000, 1000), (1, 0), (0, 0)])
def test_build_with_no_template_takes_a_matrix_with_no_entries(shape):
    assert (build(sparse.csr_array(shape)) @ np.ones(shape[1])).tolist() == [0] * shape[0]


def test_build_with_no_template_times_nothing(uneven, monkeypatch):
    monkeypatch.delattr(timer, "BatchSampler")
    for deterministic in False, True:
        plan = build(uneven, deterministic=deterministic)
        Reference(as_matrix(uneven)).check(plan)
        assert (plan.trials, plan.deterministic) == (None, deterministic)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"threads": 64}, "name one of"),
        ({"deterministic": 1}, "True or False"),
        ({"template": "one_slice", "deterministic": True}, "plan.deterministic"),
    ],
)
def test_bad_arguments(matrix, arguments, words):
    with pytest.raises(TypeError, match=words):
        build(matrix, **arguments)


@pytest.mark.parametrize(("multiprocessors", "run", "threads"), [(100, 8, 256), (10, 16, 128)])
def test_lists_have_shorter_runs_and_more_threads_where_the_card_would_be_idle(multiprocessors, run, threads):
    matrix = as_matrix(families.generate("geometric", 60_000), np.float32)
    ((template, parameters),) = Heuristics(matrix, multiprocessors=multiprocessors).design().choices
    assert (template, parameters["run"], parameters["threads"]) == ("column_lists", run, threads)
