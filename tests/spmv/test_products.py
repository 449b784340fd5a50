"""Every template's product, on the GPU if there is one and on the emulator if not."""

import numpy as np
import pytest
import scipy.sparse as sparse
from hypothesis import given, settings
from hypothesis import strategies as st

from kernelbook.lessons.kit import cells
from kernelbook.lessons.spmv_templates.faulty import rewritten, without_clearing
from kernelbook.runtime.arrays.transfer import to_device, to_host
from kernelbook.spmv import TEMPLATES, as_matrix, build, cuts_at_lengths
from kernelbook.spmv.reference import Reference
from kernelbook.spmv.templates import CATALOGUE, UPSTREAM

every_template = pytest.mark.parametrize("template", TEMPLATES)
F32 = np.float32

PARAMETERS = {
    "piece": st.sampled_from([1, 2, 3, 5, 32, 33, 2**30]),
    "row_pieces": st.sampled_from([1, 2, 7, 1024]),
    "per_thread": st.sampled_from([1, 2, 3, 4, 7, 8, 31, 32]),
    "warp_runs": st.sampled_from([32, 64, 96]),
    "block_runs": st.sampled_from([32, 96, 256]),
    "block_rows": st.sampled_from([0, 1, 3, 32]),
    "block_nonzeros": st.sampled_from([1, 17, 256]),
    "threads": st.sampled_from([32, 64, 96]),
    "lanes": st.sampled_from([1, 2, 4, 8, 16, 32]),
    "tile": st.sampled_from([1, 3]),
    "diagonal": st.sampled_from([0, 1, 2, 32]),
    "window": st.sampled_from([0, 256, 65_536]),
    "hot": st.sampled_from([0, 0, 7, 1000]),
    "hot_blocks": st.sampled_from([1, 2, 256]),
    "rows_per_thread": st.sampled_from([1, 2]),
    "batch": st.just(4),
    "short_row": st.sampled_from([0, 4, 32, 254]),
    "long_row": st.sampled_from([0, 32, 1024]),
    "registers": st.just(0),
    "blocks": st.sampled_from([1, 3, 500]),
    "panel": st.sampled_from([1, 7, 128, 6144]),
    "sums": st.sampled_from([128, 6144]),
    "sum_entries": st.sampled_from([1, 3, 96]),
    "run": st.just(4),
    "ahead": st.sampled_from([0, 2]),
}
LENGTHS = st.lists(
    st.sampled_from([0, 0, 0, 1, 1, 2, 3, 4, 5, 9, 31, 32, 33, 64, 257]), min_size=1, max_size=70
)


@every_template
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_defaults_on_uneven_rows(uneven, checked, template, dtype):
    assert checked(uneven, template, dtype=dtype, compress=True).padding < 4


@every_template
@settings(max_examples=25)
@given(lengths=LENGTHS, data=st.data())
def test_any_rows_under_any_parameters(with_lengths, checked, template, lengths, data):
    names = {"threads", *CATALOGUE[template].defaults}
    checked(with_lengths(lengths), template, **{name: data.draw(PARAMETERS[name]) for name in sorted(names)})


@pytest.mark.parametrize("template", UPSTREAM)
def test_regular_rows_run_from_formulas(checked, template):
    A = sparse.csr_array(sparse.kron(sparse.eye_array(150), np.arange(1.0, 17).reshape(2, 8)), dtype=F32)
    rows = {"block_rows": 64} if "block_rows" in CATALOGUE[template].defaults else {}
    (stored,) = checked(A, template, compress=True, table=0, **rows).formats
    assert set(stored.arrays) <= {"values", "columns", "flags", "tile_row"}


@pytest.mark.parametrize("template", ["warp_slices", "shared_block_slices", "equal_nonzeros"])
@pytest.mark.parametrize(
    "converting",
    [
        {"sort": True},
        {"row_cuts": [1, 100], "sort_part": True},
        {"column_cuts": [3, 9000]},
        {"sort": True, "sort_part": True, "row_cuts": [2], "column_cuts": [10_000]},
    ],
    ids=["sorted", "sorted bands", "panels", "everything"],
)
def test_converting(uneven, checked, template, converting):
    checked(uneven, template, dtype=F32, **converting)


def test_each_band_has_its_own_template_and_only_the_atomic_one_is_cleared(uneven, checked):
    templates = ["block_per_row", ("warp_slices", {"piece": 64})]
    cuts = cuts_at_lengths(as_matrix(uneven), [64])
    plan = checked(uneven, templates, dtype=F32, sort=True, row_cuts=cuts)
    assert [(stored.layout, stored.rows) for stored in plan.formats] == [
        ("block_per_row", 2),
        ("warp_slices", 298),
    ]
    assert [launch.clears for launch in plan.launches] == [True, False, False]


@every_template
@pytest.mark.parametrize("shape", [(1000, 1000), (1, 0), (0, 0), (0, 5)])
def test_no_entries_give_zeros(template, shape):
    y = np.full(shape[0], 7, F32)
    build(sparse.csr_array(shape, dtype=F32), template, compress=False)(np.ones(shape[1], F32), out=y)
    assert y.tolist() == [0] * shape[0]


def product(A, template, x, **parameters):
    y = to_device(np.full(A.shape[0], np.nan, F32))
    build(A, template, dtype=F32, compress=False, **parameters)(to_device(np.array(x, F32)), out=y)
    return to_host(y).tolist()


@every_template
def test_inputs_that_have_broken_other_libraries(template):
    assert product(sparse.eye_array(70), template, range(70)) == list(range(70))
    gaps = sparse.csr_array([[0, 0], [1, 2], [0, 0], [3, 0], [0, 0]])
    assert product(gaps, template, [1, 1]) == [0, 3, 0, 3, 0]
    repeats = sparse.csr_array((np.arange(5), [1] * 5, [0, 5]), shape=(1, 3))
    assert product(repeats, template, [1, 1, 1]) == [10]
    assert product(sparse.csr_array([[1, 1, 1], [0, 0, 1]]), template, [np.inf, 1, 1]) == [np.inf, 1]
    assert product(sparse.csr_array([[1e8] * 6, [1] * 6]), template, [1] * 6)[1] == 6


@every_template
def test_infinity_and_nan_stay_in_their_own_rows(uneven, checked, template):
    x = np.ones(uneven.shape[1])
    x[[0, uneven.indices[uneven.indptr[20]], uneven.indices[-1]]] = np.inf, -np.inf, np.nan
    checked(uneven, template, x, F32)


@pytest.mark.parametrize("top", [254, 255, 256, 65_534, 65_535, 65_536])
@pytest.mark.parametrize("template", ["one_slice", "warp_per_row"])
def test_columns_at_the_edge_of_each_width(checked, template, top):
    A = sparse.csr_array(([1, 2, 3], [0, top, top], [0, 2, 3]), shape=(2, top + 1), dtype=F32)
    columns = checked(A, template, compress=True).formats[0].arrays["columns"]
    pad = template == "one_slice"
    assert columns.itemsize == (1 if top + pad < 256 else 2 if top + pad < 65_536 else 4)


@pytest.mark.parametrize("top", [255, 256, 65_535, 65_536])
def test_rows_at_the_edge_of_each_width(checked, top):
    A = sparse.coo_array(([1, 2, 3, 4], ([0, 3, 3, top], [0, 0, 1, 1])), dtype=F32)
    rows = checked(A, "one_slice", compress=True, piece=1).formats[0].arrays["row_of_sum"]
    assert (int(rows.max()), rows.dtype) == (top, np.min_scalar_type(top))


@pytest.mark.parametrize(
    ("fault", "rows", "x"),
    [
        ("carry", [[1e8] * 6, [1] * 6], [1] * 6),
        ("carry", [[1] * 6, [0] + [1] * 5], [1, 1, np.inf, 1, 1, 1][::-1]),
        ("pad", [[1, 1, 1], [0, 0, 1]], [np.inf, 1, 1]),
        ("no_clear", [[1, 1]], [1, 1]),
    ],
)
def test_the_check_catches_upstreams_faults(fault, rows, x):
    matrix = as_matrix(sparse.csr_array(rows), F32)
    plan, reference = (
        build(matrix, "equal_nonzeros", per_thread=2, compress=False),
        Reference(matrix, np.array(x)),
    )
    reference.check(plan)
    chapter = cells.load("spmv_templates")
    sources = {"carry": chapter.BY_SUBTRACTION, "pad": chapter.BORROWING}
    broken = rewritten(plan, fault, sources[fault]) if fault in sources else without_clearing(plan)
    with pytest.raises(AssertionError, match="is wrong in"):
        reference.check(broken)


def test_the_check_judges_each_row_by_its_own_size():
    matrix = as_matrix(sparse.csr_array([[1e9, -1e9], [1e-9, 1e-9], [0, 0]]), F32, host=True)
    wrong_rows = Reference(matrix, np.ones(2)).wrong_rows
    assert wrong_rows(np.array([100, 2e-9, 0], F32)).tolist() == []
    assert wrong_rows(np.array([1e4, 2.001e-9, 1e-45], F32)).tolist() == [0, 1, 2]
    assert wrong_rows(np.array([np.nan, np.inf, 0], F32)).tolist() == [0, 1]


@every_template
def test_a_real_matrix_with_empty_and_long_rows(shared_data, checked, template):
    checked(shared_data / "matrices" / "mbeacxc.mtx.gz", template, dtype=F32)


@every_template
@pytest.mark.parametrize("converting", [{}, {"sort": True, "column_cuts": [9000]}], ids=["whole", "cut"])
@pytest.mark.parametrize("tiny", ["values", "x"])
def test_subnormals_are_kept_to_the_bit(uneven, template, converting, tiny):
    """Whole numbers of the smallest subnormal add up exactly, in any order."""
    rng, step = np.random.default_rng(0), 2.0**-149
    A, x = uneven.copy(), rng.integers(-3, 4, uneven.shape[1])
    A.data = rng.integers(1, 9, A.nnz).astype(float)
    expected = (A @ x * step).tolist()
    A, x = (A * step, x) if tiny == "values" else (A, x * step)
    assert product(A, template, x, **converting) == expected


@pytest.mark.parametrize(
    "terms",
    [
        (2.0**-149, 0),  # to add a zero atomically would flush y
        (2.0**-127, 2.0**-126),  # and so would a normal number
        (-0.75 * 2.0**-126, 2.0**-102),  # the largest power of two to which it makes a difference
        (1.5 * 2.0**-126, -(2.0**-126)),  # two normal numbers leave a subnormal
        (2.0**-104 + 2.0**-127, -(2.0**-104)),  # and these are the largest that can
        (np.inf, 2.0**-149),
        (np.nan, 2.0**-149),
    ],
)
def test_an_atomic_add_gives_the_bits_of_a_plain_one(terms):
    A = sparse.csr_array(np.ones((1, 2)))
    for x in terms, terms[::-1]:
        np.testing.assert_equal(product(A, "one_slice", x, column_cuts=[1]), [F32(x[0]) + F32(x[1])])


def test_many_threads_add_tiny_sums_to_one_row():
    count = 20_000
    assert product(sparse.csr_array(np.ones((1, count))), "one_slice", [2.0**-149] * count, piece=1) == [
        count * 2.0**-149
    ]


def test_the_check_sees_subnormals_and_forgives_their_loss_only_if_told():
    reference = Reference(as_matrix(sparse.eye_array(2, dtype=F32)), np.array([1e-40, 1]))
    kept, flushed = (to_device(np.array([first, 1], F32)) for first in (1e-40, 0))
    assert reference.wrong_rows(kept).tolist() == reference.wrong_rows(flushed, flushes=True).tolist() == []
    assert reference.wrong_rows(flushed).tolist() == [0]
