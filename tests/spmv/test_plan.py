"""`build`, a plan's calls, and saving."""

import copy
import json
import os
import pickle
import stat
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse as sparse
import torch

import kernelbook as kb
from kernelbook.runtime.compile.sass import opcodes
from kernelbook.spmv import TEMPLATES, as_matrix, build, design, load
from kernelbook.spmv.matrix import limits
from kernelbook.spmv.matrix.patterns import Pattern
from kernelbook.spmv.ragged import on_host

DENSE = np.array([[1.0, 2, 0], [0, 0, 3]])
X, Y = np.array([1.0, 10, 100]), [21, 300]


def plan_for(A, **options):
    return build(A, "warp_per_row", **options)


@pytest.fixture(scope="module")
def plan():
    return plan_for(sparse.csr_array(DENSE))


@pytest.mark.filterwarnings("ignore:Sparse")
@pytest.mark.parametrize(
    "convert",
    [
        *(getattr(sparse, f"{form}_array") for form in ("csr", "csc", "coo", "bsr", "dia", "lil", "dok")),
        sparse.csr_matrix,
        lambda A: torch.tensor(A).to_sparse(),
        lambda A: torch.tensor(A).to_sparse_csr(),
        lambda A: torch.tensor(A).to_sparse_csc(),
        lambda A: torch.sparse_coo_tensor([[1, 0, 0, 1], [2, 1, 0, 2]], [1, 2, 1, 2], A.shape),
    ],
)
def test_every_kind_of_matrix(convert):
    assert (plan_for(convert(DENSE)) @ X).tolist() == Y


@pytest.mark.parametrize(("given", "kept"), [("?", "f8"), ("i1", "f8"), ("u8", "f8"), ("f4", "f4")])
def test_value_types(given, kept):
    assert as_matrix(sparse.csr_array(DENSE.astype(given))).dtype == kept


def test_an_untidy_matrix_reads_as_scipys_and_is_left_alone():
    arrays = (
        np.array([100, 0, 100, 5], np.int8),
        np.array([2, 0, 2, 1], np.int64),
        np.array([0, 3, 4], np.int64),
    )
    A = sparse.csr_array(tuple(each.copy() for each in arrays), shape=(2, 3))
    plan = plan_for(A)
    assert all(map(np.array_equal, (A.data, A.indices, A.indptr), arrays))
    assert on_host(as_matrix(A).columns).tolist() == [0, 2, 1]
    A.data[:] = 0
    assert (plan @ X).tolist() == [20_000, 50]


def spoiled(**arrays):
    A = sparse.csr_array(DENSE)
    for name, array in arrays.items():
        setattr(A, name, np.array(array))
    return A


@pytest.mark.parametrize(
    ("A", "error", "words"),
    [
        (DENSE, TypeError, "not sparse"),
        (torch.eye(2), TypeError, "not sparse"),
        (sparse.csr_array(DENSE * 1j), TypeError, "complex"),
        (torch.eye(2, dtype=torch.float16).to_sparse(), TypeError, "float16"),
        (sparse.coo_array(X), ValueError, "pass a matrix"),
        (torch.eye(2).to_sparse(1), ValueError, "hybrid"),
        (spoiled(indices=[0, 3, 1]), ValueError, "column 3, outside"),
        (spoiled(indices=[0, -1, 1]), ValueError, "column -1, outside"),
        (spoiled(indices=[0, 2**32, 1]), ValueError, "outside"),
        (spoiled(indptr=[0, 3, 2]), ValueError, "row starts"),
        (spoiled(indptr=[0, 2, 9]), ValueError, "row starts"),
        (spoiled(data=[1.0]), ValueError, "must match"),
        (sparse.coo_array((2**31, 1)), ValueError, "32-bit"),
        (sparse.coo_array((1, 2**31)), ValueError, "32-bit"),
        (sparse.csr_array(DENSE.astype(np.longdouble)), TypeError, "convert"),
    ],
)
def test_bad_matrices(A, error, words):
    with pytest.raises(error, match=words):
        plan_for(A)


def test_two_billion_nonzeros_are_refused_before_they_are_touched():
    A = sparse.csr_array(DENSE)
    A.data = np.broadcast_to(1.0, 2**31)
    with pytest.raises(ValueError, match="32-bit"):
        plan_for(A)


@pytest.mark.parametrize(
    ("template", "parameters", "error", "words"),
    [
        ("T1", {}, ValueError, "choose from warp_slices"),
        ("one_slice", {"lanes": 4}, TypeError, "no parameter 'lanes'"),
        ("one_slice", {"threads": 48}, ValueError, "multiple of 32"),
        ("one_slice", {"piece": 0}, ValueError, "from 1 to"),
        ("one_slice", {"piece": 2.0}, TypeError, "an integer"),
        ("one_slice", {"piece": True}, TypeError, "an integer"),
        ("one_slice", {"sort": "yes"}, TypeError, "True or False"),
        ("one_slice", {"dtype": "int32"}, TypeError, "float32, float64"),
        ("warp_per_row", {"lanes": 3}, ValueError, "one of 1, 2, 4"),
        ("equal_nonzeros", {"per_thread": 33}, ValueError, "1 to 32"),
        ("one_slice", {"row_cuts": [5, 5]}, ValueError, "must rise"),
        ("one_slice", {"column_cuts": [20_000]}, ValueError, "between 0 and 20,000"),
        ("one_slice", {"row_cuts": 5}, TypeError, "list of integers"),
        ("one_slice", {"row_cuts": range(1, 299)}, ValueError, "at most 256"),
        (["one_slice"], {"row_cuts": [5]}, ValueError, "give one each"),
        ("shared_block_slices", {"piece": 1, "row_pieces": 2**20}, ValueError, "shared memory"),
        ("shared_warp_sums", {"piece": 2, "row_pieces": 2**20}, ValueError, "shared memory"),
    ],
)
def test_parameters_that_cannot_work(uneven, template, parameters, error, words):
    with pytest.raises(error, match=words):
        build(uneven, template, **parameters)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"deterministic": 1}, "pass True or False"),
        ({"template": "one_slice", "deterministic": True}, "read plan.deterministic"),
        ({"piece": 4}, "piece would belong to a template"),
    ],
)
def test_arguments_that_do_not_go_together(uneven, arguments, words):
    with pytest.raises(TypeError, match=words):
        build(uneven, **arguments)


def test_layouts_that_would_not_fit(monkeypatch):
    arrow = sparse.vstack([np.ones((1, 50_000)), sparse.eye_array(50_000)])
    with pytest.raises(ValueError, match=r"2,50\d,\d+,000 slots is past the reach"):
        build(arrow, "one_slice", piece=50_000)
    monkeypatch.setattr("os.sysconf", lambda name: 2**12)
    with pytest.raises(ValueError, match="GB of memory"):
        build(as_matrix(arrow, host=True), "block_slices", piece=50_000)


def test_the_emulator_has_a_stated_size():
    with pytest.raises(ValueError, match="needs a GPU"):
        plan_for(as_matrix(sparse.eye_array(limits.EMULATED_ROWS + 1), host=True))


def test_vectors_keep_their_kind_and_may_have_any_stride(plan):
    assert torch.equal(plan @ torch.tensor(X), torch.tensor(Y, dtype=torch.float64))
    table = np.full((2, 3), -1.0)
    out = table[::-1, 1]
    assert plan(np.repeat(X[::-1], 2)[::-2], out=out) is out
    assert table.tolist() == [[-1, 300, -1], [-1, 21, -1]]
    assert (plan @ np.broadcast_to(1.0, 3)).tolist() == [3, 3]


@pytest.mark.parametrize(
    ("x", "out", "error", "words"),
    [
        (X.tolist(), np.zeros(2), TypeError, "is a list"),
        (X[:2], np.zeros(2), ValueError, r"needs \(3,\)"),
        (X[:, None], np.zeros(2), ValueError, r"out has shape .* needs \(2, 1\)"),
        (X[:, None, None], np.zeros(2), ValueError, r"x has shape .* needs \(3, 1\)"),
        (np.array(1.0), np.zeros(2), ValueError, r"needs \(3,\)"),
        (X.astype("f4"), np.zeros(2), TypeError, "float64"),
        (X, np.zeros(3), ValueError, r"needs \(2,\)"),
        (X, np.zeros(2, "f4"), TypeError, "float64"),
        (X, torch.zeros(2, dtype=torch.float64), TypeError, "one library"),
        (X, np.broadcast_to(0.0, 2), ValueError, "read-only"),
        (np.zeros(25, np.uint8)[1:].view("f8"), np.zeros(2), ValueError, "not aligned"),
        (torch.tensor(X, requires_grad=True), np.zeros(2), TypeError, "one library"),
    ],
)
def test_bad_vectors_are_refused_before_any_write(plan, x, out, error, words):
    with pytest.raises(error, match=words):
        plan(x, out=out)
    assert not out.any()


def test_elements_too_far_apart_for_the_kernels_stride_are_refused(plan):
    with pytest.raises(ValueError, match="2 GiB or more apart"):
        plan @ np.lib.stride_tricks.as_strided(X, strides=(2**31,))


@pytest.mark.parametrize("name", ["device", "shape", "dtype"])
def test_what_describes_a_plan_is_read_only(plan, name):
    with pytest.raises(AttributeError):
        setattr(plan, name, 1)


def test_a_torch_dtype_names_the_plans(saved, uneven):
    assert plan_for(sparse.csr_array(DENSE), dtype=torch.float32).dtype == np.float32
    assert load(saved[1], uneven, dtype=torch.float32).dtype == np.float32


def test_out_may_not_overlap_x(plan):
    x = X.copy()
    with pytest.raises(ValueError, match="overlaps"):
        plan(x, out=x[1:])


@pytest.mark.parametrize("duplicate", [pickle.dumps, copy.deepcopy])
def test_a_plan_is_not_copied_with_its_addresses(plan, duplicate):
    with pytest.raises(TypeError, match=r"use plan\.save"):
        duplicate(plan)


def test_the_source_is_whole_and_compiles_to_the_kernels_that_run(uneven):
    plan = build(uneven, ["one_slice", "equal_nonzeros"], row_cuts=[100])
    assert "#include" not in plan.source
    assert "#line" not in plan.source
    for number, launch in enumerate(launch for launch in plan.launches if not launch.clears):
        assert opcodes(kb.Kernel(plan.source, f"part{number}::multiply").sass) == opcodes(launch.kernel.sass)


@pytest.mark.parametrize("template", TEMPLATES)
def test_machine_code(uneven, template):
    single, double = (build(uneven, template, dtype=dtype).launches[-1].kernel for dtype in ("f4", "f8"))
    assert ".f64" not in single.ptx
    assert not opcodes(double.sass, "LDL", "STL")
    assert opcodes(double.sass, "LDG.E.U16")
    assert all(double.compile(arch).cubin for arch in (75, 120))


@pytest.fixture
def saved(uneven, tmp_path):
    templates = ["block_per_row", ("warp_slices", {"piece": np.int64(64)})]
    plan = build(uneven, templates, dtype="f4", sort=True, row_cuts=np.array([2]), compress=False)
    plan.save(tmp_path / "plan.json")
    return plan, tmp_path / "plan.json"


def test_a_saved_design_loads_for_new_values(uneven, saved):
    plan, path = saved
    loaded = load(path, sparse.coo_array(2 * uneven), dtype="f4")
    x = np.eye(1, uneven.shape[1], uneven.indices[0], np.float32)[0]
    assert loaded.design == plan.design
    assert (loaded @ x).tolist() == (2 * (plan @ x)).tolist() != [0] * 300
    assert [each.name for each in path.parent.iterdir()] == ["plan.json"]


def test_a_file_resaved_on_windows_loads(uneven, saved):
    plan, path = saved
    path.write_text(path.read_text(), encoding="utf-8-sig", newline="\r\n")
    assert load(path, uneven).design == plan.design


def test_another_pattern_is_refused(uneven, saved):
    moved = uneven.copy()
    moved.indices[-1] += 1
    for other in (moved, uneven[::-1], uneven[:, :-1], uneven[:200]):
        counts = f"another pattern.* had {uneven.nnz:,} non-zeros.* with {other.nnz:,} non-zeros.* dropped"
        with pytest.raises(ValueError, match=counts):
            load(saved[1], other)


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda text: text[:-20], "damaged"),
        (lambda text: "", "damaged"),
        (lambda text: "[]", "not a JSON object"),
        (lambda text: "{}", "no 'format'"),
        (lambda text: "[" * 100_000, "damaged"),
        (lambda text: text + " " * 2**20, "bytes long"),
        (lambda text: text.replace('"piece": 64', '"piece": 65'), "checksum"),
        (lambda text: text.replace('"format": 2', '"format": 3'), "format 3.*upgrade"),
        (lambda text: text.replace('"format": 2', '"format": "2"'), "damaged.*whole number"),
    ],
)
def test_a_damaged_file_is_named(uneven, saved, damage, words):
    path = saved[1]
    path.write_text(damage(path.read_text()))
    with pytest.raises(ValueError, match=rf"plan\.json.*{words}"):
        load(path, uneven)


@pytest.mark.parametrize(
    "choice", [("one_slice(); //", {}), ("one_slice", {"piece": "1; __trap()"}), ("one_slice", {"x\n": 1})]
)
def test_text_in_a_file_never_reaches_the_code(uneven, tmp_path, choice):
    path = tmp_path / "plan.json"
    design.write(path, design.Design((design.Choice(*choice),)), Pattern.of(as_matrix(uneven)))
    assert json.loads(path.read_text())["choices"][0]["template"] == choice[0]
    with pytest.raises(ValueError, match=r"plan\.json"):
        load(path, uneven)


def test_a_failed_save_names_the_path_and_keeps_the_old_file(saved, monkeypatch):
    plan, path = saved
    with pytest.raises(FileNotFoundError, match=r"missing/plan\.json"):
        plan.save(path.parent / "missing" / "plan.json")
    before = path.read_bytes()

    def fill_the_disk(self, content):
        self.write_text("{")
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(type(path), "write_bytes", fill_the_disk)
    with pytest.raises(OSError, match="No space"):
        plan.save(path)
    assert path.read_bytes() == before


def test_a_saved_design_is_as_private_as_the_umask_asks(plan, tmp_path):
    before = os.umask(0o077)
    try:
        plan.save(tmp_path / "plan.json")
    finally:
        os.umask(before)
    assert stat.S_IMODE((tmp_path / "plan.json").stat().st_mode) == 0o600


@pytest.mark.parametrize("name", ["every_template", "tiles", "column_panels"])
def test_designs_from_the_first_release_load_whole_and_lose_nothing_when_saved(tmp_path, name):
    path, (row, column) = Path(__file__).with_name("saved") / f"{name}.json", np.mgrid[:40, :50]
    stored = (((7 * row + column**2) % 11 == 0) & (row % 9 != 4)) | (row == 3)
    A = sparse.csr_array(np.where(stored, row - column + 0.5, 0))
    plan = load(path, A, dtype="f4")
    assert (plan @ np.arange(50, dtype="f4")).tolist() == (A @ np.arange(50.0)).tolist()
    plan.save(tmp_path / "again.json")
    old, new = (json.loads(each.read_text()) for each in (path, tmp_path / "again.json"))
    assert (new["format"], new["nonzeros"]) == (2, A.nnz)
    assert all(new[key] == old[key] for key in ("pattern", "sort", "row_cuts", "column_cuts"))
    for before, after in zip(old["choices"], new["choices"], strict=True):
        assert before["template"] == after["template"]
        assert before["parameters"].items() <= after["parameters"].items()
    with pytest.raises(
        ValueError, match=f"with {A[1:].nnz} non-zeros, and a file of format 1 holds no count"
    ):
        load(path, A[1:])


def test_names_in_a_damaged_file_stay_text(uneven, tmp_path):
    content = {"format": 1, "choices": [{"\x1b[2J": 0}]}
    (tmp_path / "plan.json").write_text(json.dumps(content | {"checksum": design._checksum(content)}))
    with pytest.raises(ValueError, match=r"damaged.*\\x1b"):
        load(tmp_path / "plan.json", uneven)


def test_a_product_outlasts_changes_to_the_matrix():
    matrix = as_matrix(sparse.csr_array(DENSE))
    plan = plan_for(matrix, compress=False)
    matrix.values[:], matrix.columns[:] = 0, 0
    assert (plan @ X).tolist() == Y
    assert (plan.T @ np.ones(2)).tolist() == [1, 2, 3]


def test_one_plan_serves_several_threads(uneven):
    plan, scales = build(uneven, "equal_nonzeros", compress=False), range(8)
    with ThreadPoolExecutor(4) as threads:
        products = list(threads.map(lambda scale: plan @ np.full(plan.shape[1], float(scale)), scales))
    np.testing.assert_allclose(products, np.outer(scales, uneven.sum(axis=1)), atol=1e-9)
