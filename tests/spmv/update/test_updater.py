"""`plan.update`."""

import copy

import numpy as np
import pytest
import scipy.sparse as sparse
import torch

from kernelbook.runtime import gpu
from kernelbook.spmv import TEMPLATES, as_matrix, build
from kernelbook.spmv.building import Builder
from kernelbook.spmv.design import Design
from kernelbook.spmv.ragged import on_host
from kernelbook.spmv.update import gather_maps, pattern_matching

pytestmark = pytest.mark.filterwarnings("ignore:Sparse")

CUTS = {"sort": True, "sort_part": True, "row_cuts": [8], "column_cuts": [20]}
SQUARE = sparse.csr_array(np.array([[1, 2, 0], [2, 3, 4], [0, 4, 5]], np.float32))
X = np.array([1, 10, 100], np.float32)


def with_values(A, values):
    return sparse.csr_array((np.resize(np.asarray(values, np.float32), A.nnz), A.indices, A.indptr), A.shape)


def plan_for(A):
    return build(A, "warp_per_row", compress=False)


def in_slots(values):
    """What a kernel would read from each slot."""
    array = None if values.array is None else on_host(values.array)
    if values.form == "CodedValues":
        return on_host(values.table)[array]
    return array[np.arange(values.slots) // (values.line or 1)]


def require_holds(plan, A, small, multiplies=False):
    """Beside a fresh plan that is not packed, whose pads are 0. A packed one's are any finite number."""
    choices = [(name, parameters | {"table": 0}) for name, parameters in plan.design.choices]
    design = Design.of(choices, plan.design.sort, plan.design.row_cuts, plan.design.column_cuts)
    for stored, fresh in zip(plan.formats, Builder(as_matrix(A)).plan(design).formats, strict=True):
        found, expected = in_slots(stored.values), in_slots(fresh.values)
        real = (expected != 0) | (stored.values.form == "EveryValue")
        assert found[real].tobytes() == expected[real].tobytes()
        assert np.isfinite(found[~real]).all()
    if multiplies or gpu.available():  # on the emulator, each form of each template is a program to compile
        x = small(A.shape[1])
        np.testing.assert_array_equal(plan @ x, A @ x)


@pytest.mark.parametrize("template", TEMPLATES)
def test_every_template_keeps_its_values_packed_until_they_stop_fitting(whole, small, template):
    few = with_values(whole, [1, 2, 3])
    plan = build(few, template, **CUTS)
    packed = [stored.values.form for stored in plan.formats]
    assert set(packed) != {"EveryValue"}
    plan.update(with_values(whole, [-4, 7, 7]))
    assert [stored.values.form for stored in plan.formats] == packed
    require_holds(plan, with_values(whole, [-4, 7, 7]), small)
    plan.update(whole)
    assert {stored.values.form for stored in plan.formats} == {"EveryValue"}
    require_holds(plan, whole, small)


def test_one_value_changes_and_then_parts_into_many_in_the_transpose_too(whole, small):
    plan, X = build(with_values(whole, 1), "packed_bands"), small(1220, 4)
    turned, forms = plan.T, []
    for A in with_values(whole, 2), with_values(whole, -3), whole, -whole:
        plan.update(A)
        forms.append(plan.formats[0].values.form)
        require_holds(plan, A, small, multiplies=True)
        require_holds(turned, A.T, small)
        np.testing.assert_array_equal(plan @ X, A @ X)
        np.testing.assert_array_equal(turned @ X[:12], A.T @ X[:12])
    assert forms == ["LineValues"] * 2 + ["EveryValue"] * 2


def test_a_stencil_keeps_one_value_a_line_until_one_entry_changes(small):
    def stencil(*weights):
        return sparse.diags_array(weights, offsets=[-1, 0, 1], shape=(200, 200), format="csr", dtype="f4")

    plan, A = build(stencil(-1, 2, -1), "packed_bands", diagonal=8), stencil(3, 4, 5)
    for form in "LineValues", "EveryValue":
        plan.update(A)
        assert plan.formats[0].values.form == form
        require_holds(plan, A, small)
        A.data[100] += 1


@pytest.mark.parametrize("values", [np.inf, np.nan, [0.0, -0.0]], ids=str)
def test_values_that_a_pad_could_not_borrow_or_that_differ_in_one_bit_are_unpacked(whole, values):
    plan = build(with_values(whole, 1), "warp_per_row")
    plan.update(with_values(whole, values))
    assert in_slots(plan.formats[0].values).tobytes() == with_values(whole, values).data.tobytes()
    assert plan.formats[0].values.form == "EveryValue"


def test_a_symmetric_matrix_is_stored_twice_only_once_it_is_no_longer_symmetric():
    plan = plan_for(SQUARE)
    turned, skewed = plan.T, with_values(SQUARE, range(7))
    for A, shared in (2 * SQUARE, True), (skewed, False), (SQUARE, False):
        plan.update(A)
        assert (turned.formats[0] is plan.formats[0]) == shared
        assert ((plan @ X).tolist(), (turned @ X).tolist()) == ((A @ X).tolist(), (A.T @ X).tolist())


def test_a_transpose_may_be_built_after_an_update_and_take_one_itself(whole, small):
    plan = plan_for(whole)
    plan.update(2 * whole)
    require_holds(plan.T, 2 * whole.T, small)
    plan.T.update(3 * whole.T)
    require_holds(plan, 3 * whole, small, multiplies=True)
    require_holds(plan.T, 3 * whole.T, small)


def shuffled(A):
    triplets = sparse.coo_array(A)
    order = np.random.default_rng(0).permutation(A.nnz)
    return sparse.coo_array((triplets.data[order], (triplets.row[order], triplets.col[order])), A.shape)


KINDS = {
    "csr": sparse.csr_matrix,
    "csc": sparse.csc_array,
    "coo": shuffled,
    "float64": lambda A: A.astype(np.float64),
    "float64 csc": lambda A: sparse.csc_array(A, dtype=np.float64),
    "Matrix": as_matrix,
    "torch csr": lambda A: torch.tensor(A.toarray()).to_sparse_csr(),
    "torch csc": lambda A: torch.tensor(A.toarray()).to_sparse_csc(),
    "torch coo": lambda A: torch.tensor(A.toarray()).to_sparse(),
}


@pytest.mark.parametrize("kind", KINDS)
def test_a_later_update_neither_sorts_nor_maps(whole, small, monkeypatch, kind):
    plan, first, second = plan_for(whole), KINDS[kind](2 * whole), KINDS[kind](3 * whole)
    plan.update(first)
    require_holds(plan, 2 * whole, small)
    monkeypatch.delattr(pattern_matching, "as_matrix")
    monkeypatch.delattr(gather_maps, "Stages")
    plan.update(second)
    require_holds(plan, 3 * whole, small)


def test_repeated_entries_are_summed_and_stored_zeros_count():
    plan, triplets = plan_for(SQUARE), sparse.coo_array(SQUARE)
    twice = sparse.coo_array((np.tile(triplets.data, 2), np.tile(triplets.coords, 2)), (3, 3))
    for A in twice, twice, with_values(SQUARE, [0, 1]), sparse.lil_array(SQUARE):
        plan.update(A)
        assert (plan @ X).tolist() == (A @ X).tolist()


def moved(A):
    A = A.copy()
    A.indices[1] = 2
    return A


@pytest.mark.parametrize(
    ("A", "error", "words"),
    [
        (SQUARE - sparse.eye_array(3), ValueError, "had 7 non-zeros, and A is 3 x 3 with 6 .* dropped"),
        (moved(SQUARE), ValueError, "had 7 non-zeros, and A is 3 x 3 with 7 .* other places"),
        (sparse.csr_array((SQUARE.data, SQUARE.indices, SQUARE.indptr), (3, 4)), ValueError, "A is 3 x 4"),
        (SQUARE.astype(np.float64) * 1e300, ValueError, "would become infinite"),
        (SQUARE.astype(np.float64) * 1e-300, ValueError, "would become 0"),
        (SQUARE * 1j, TypeError, "complex"),
        (SQUARE.toarray(), TypeError, "not sparse"),
        (SQUARE.data, TypeError, "not sparse"),
        (torch.tensor(SQUARE.toarray()).to_sparse_csr().requires_grad_(), ValueError, "requires a gradient"),
    ],
)
def test_a_refused_update_changes_nothing_and_spoils_no_later_one(A, error, words):
    plan = plan_for(SQUARE)
    plan.update(2 * SQUARE)
    with pytest.raises(error, match=words):
        plan.update(A)
    assert (plan @ X).tolist() == (2 * SQUARE @ X).tolist()
    plan.update(SQUARE)
    assert (plan @ X).tolist() == (SQUARE @ X).tolist()


def test_indices_that_are_changed_in_place_are_noticed():
    plan, A = plan_for(SQUARE), shuffled(SQUARE)
    plan.update(A)
    A.row[:], A.col[:] = A.row[::-1].copy(), A.col[::-1].copy()
    plan.update(A)
    assert (plan @ X).tolist() == (A @ X).tolist() != (SQUARE @ X).tolist()


def test_an_update_reaches_no_other_plan_and_keeps_nothing_of_the_callers():
    matrix, A = as_matrix(SQUARE), 2 * SQUARE
    builder, design = Builder(matrix), Design.of("warp_per_row", compress=False)
    plan, sibling = builder.plan(design), builder.plan(design)
    plan.update(-A)
    copied = copy.copy(plan)
    plan.update(A)
    A.data[:] = 0
    assert [(each @ X).tolist() for each in (plan, copied, sibling)] == np.outer(
        [2, -2, 1], SQUARE @ X
    ).tolist()
    assert on_host(matrix.values).tolist() == SQUARE.data.tolist()


@pytest.mark.parametrize("shape", [(3, 4), (0, 0)])
def test_no_entries(shape):
    plan = plan_for(sparse.csr_array(shape, dtype=np.float32))
    plan.T.update(sparse.csr_array(shape[::-1]))
    assert (plan @ np.ones(shape[1], np.float32)).tolist() == [0] * shape[0]
