"""What becomes of other libraries' matrices. With a GPU, these tests run on it."""

import numba
import numpy as np
import pytest
import scipy.sparse as sparse
import torch

from kernelbook.runtime import gpu
from kernelbook.spmv import TEMPLATES, as_matrix, build, load
from kernelbook.spmv.building import Builder
from kernelbook.spmv.design import Design
from kernelbook.spmv.matrix import limits
from kernelbook.spmv.matrix.families import generate
from kernelbook.spmv.matrix.sources import sparse_arrays

pytestmark = pytest.mark.filterwarnings("ignore:Sparse")

TINY = 2.0**-130
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]


def repeated(values, dtype=None):
    return sparse.coo_array((np.array(values, dtype), ([0] * len(values),) * 2), (1, 1))


def values_of(A, dtype=None):
    return as_matrix(A, dtype).to_scipy().data.tolist()


@pytest.mark.parametrize("given", ["f4", "f8", np.longdouble])
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_subnormals_are_kept(given, dtype):
    assert values_of(repeated([TINY], given), dtype) == [TINY]
    assert values_of(repeated([TINY, TINY], given), dtype) == [2 * TINY]
    assert values_of(as_matrix(repeated([TINY], given), "f4"), dtype) == [TINY]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(("given", "tiny"), [(torch.bfloat16, TINY), (torch.float16, 2.0**-24)])
def test_halves_from_torch_are_summed_in_full(device, given, tiny):
    values = torch.tensor([tiny, tiny, 4096, 1], dtype=given).to(device)
    columns = torch.tensor([0, 0, 1, 1], device=device)
    coo = torch.sparse_coo_tensor(torch.stack([0 * columns, columns]), values, (1, 2))
    starts = torch.tensor([0, 2, 4], device=device)
    csc = torch.sparse_csc_tensor(starts, 0 * columns, values, (1, 2), check_invariants=False)
    assert values_of(coo, "f4") == values_of(csc, "f4") == [2 * tiny, 4097]


@pytest.mark.gpu
@pytest.mark.parametrize("form", ["csr", "csc", "coo", "dia"])
def test_subnormals_from_cupy_are_kept(form):
    import cupy
    import cupyx.scipy.sparse

    A = getattr(cupyx.scipy.sparse, f"{form}_matrix")
    values, index = cupy.asarray(np.array([TINY], "f4")), cupy.zeros(1, "i4")
    arrays = {"coo": (values, (index, index)), "dia": (values[None], index)}
    theirs = A(arrays.get(form, (values, index, cupy.arange(2, dtype="i4"))), shape=(1, 1))
    assert values_of(theirs) == values_of(theirs, "f8") == [TINY]


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_many_repeated_entries_give_the_hosts_bits_every_time(dtype):
    rng = np.random.default_rng(0)
    A = sparse.coo_array((rng.normal(size=10**6).astype(dtype), rng.integers(0, 30, (2, 10**6))))
    expected = as_matrix(A, host=True).values.tolist()
    assert all(values_of(A) == expected for _ in range(5))


def test_repeated_entries_are_summed_before_they_are_narrowed():
    assert values_of(repeated([1e8 + 1, -1e8]), "f4") == [1]


@pytest.mark.parametrize("value", [1e39, 1e-50])
def test_a_value_that_float32_cannot_hold_is_refused(value):
    for A in repeated([value]), repeated([value, value]), as_matrix(repeated([value])):
        with pytest.raises(ValueError, match=r"1 would become.*dtype='float64'"):
            as_matrix(A, "f4")


@pytest.mark.parametrize("form", ["csr", "coo"])
def test_a_matrix_shares_nothing_with_its_source_or_its_scipy_form(form):
    A = sparse.eye_array(3, format=form)
    matrix = as_matrix(A)
    for theirs in A, matrix.to_scipy():
        for name in {"data", "indices", "indptr", "row", "col"} & set(dir(theirs)):
            getattr(theirs, name)[:] = 0
    assert matrix.to_scipy().toarray().tolist() == np.eye(3).tolist()


@pytest.mark.parametrize("layout", [torch.sparse_coo, torch.sparse_csr, torch.sparse_csc])
def test_a_gradient_is_not_dropped(layout):
    A = torch.eye(2).to_sparse(layout=layout).requires_grad_()
    with pytest.raises(ValueError, match=r"A\.detach\(\)"):
        as_matrix(A)
    assert values_of(A.detach()) == [1, 1]


def test_what_the_emulator_cannot_take_is_refused_at_once(file_of, little_memory, monkeypatch, tmp_path):
    monkeypatch.setattr(gpu, "available", lambda: False)
    build(repeated([1.0]), "warp_per_row").save(tmp_path / "plan.json")
    banner, shape = "%%MatrixMarket matrix coordinate real general\n", (10**8, 1)
    for A in (
        file_of(f"{banner}100000000 1 1\n1 1 1\n", "tall.mtx"),
        file_of(f"{banner}9999 9999 {limits.EMULATED_NONZEROS + 1}\n", "full.mtx"),
        *(form(shape) for form in (sparse.coo_array, sparse.csc_array, sparse.dia_array, sparse.dok_array)),
        torch.sparse_coo_tensor([[0], [0]], [1.0], shape),
    ):
        with little_memory(), pytest.raises(ValueError, match="needs a GPU"):
            build(A, "warp_per_row")
        with little_memory(), pytest.raises(ValueError, match="needs a GPU"):
            load(tmp_path / "plan.json", A)


@pytest.mark.parametrize("template", TEMPLATES)
def test_a_plan_shares_nothing_with_its_matrix(with_lengths, template):
    matrix = as_matrix(with_lengths([3, 9, 1, 5, 2, 8, 4]), host=True)
    for options in {}, {"compress": False}, {"row_cuts": [2]}:
        for stored in Builder(matrix).plan(Design.of(template, **options)).formats:
            for name, array in stored.arrays.items():
                theirs = matrix.starts, matrix.columns, matrix.values
                assert not any(np.shares_memory(array, each) for each in theirs), name


@pytest.mark.parametrize(
    ("dtype", "name"),
    [(torch.float32, "float32"), (torch.double, "float64"), (numba.float32, "float32"), (float, "float64")],
    ids=str,
)
def test_a_dtype_may_be_named_as_any_library_names_it(dtype, name, tmp_path):
    A = sparse.eye_array(3, dtype=int)
    plan = build(A, "one_slice", dtype=dtype)
    plan.save(tmp_path / "plan.json")
    made = [plan, load(tmp_path / "plan.json", A, dtype=dtype), as_matrix(A, dtype)]
    made += [as_matrix(as_matrix(A), dtype), generate("stencil_5", 100, dtype)]
    assert {each.dtype.name for each in made} == {name}


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.qint8, "single!", int, 3], ids=str)
def test_any_other_dtype_is_refused_before_a_file_is_read(dtype):
    with pytest.raises(TypeError, match=r"dtype is .*: pass one of float32, float64"):
        as_matrix("no such file.mtx", dtype)


def test_torch_compile_leaves_as_matrix_to_python():
    A = sparse.eye_array(3)
    scaled = torch.compile(lambda x: x * as_matrix(A).nonzeros + 1, backend="eager")
    assert scaled(torch.ones(2)).tolist() == [4, 4]


def test_torchs_blocked_layout_is_converted_and_what_is_no_matrix_has_no_arrays():
    dense = torch.arange(1.0, 17).reshape(4, 4)
    assert np.array_equal(as_matrix(dense.to_sparse_bsr((2, 2))).to_scipy().toarray(), dense)
    for other in dense, dense[None].to_sparse(), sparse.coo_array(np.ones(3)):
        assert sparse_arrays(other) is None
