import numpy as np
import pytest
import scipy.sparse as sparse

from kernelbook.runtime.arrays.transfer import to_device, to_host
from kernelbook.spmv import as_matrix, build, load
from kernelbook.spmv.building import Builder
from kernelbook.spmv.design import Design
from kernelbook.spmv.matrix.families import generate
from kernelbook.spmv.reference import Reference

F32 = np.float32


def with_values(A, values):
    A = sparse.csr_array(A, copy=True)
    A.data[:] = np.resize(np.array(values, A.dtype), A.nnz)
    return A


def packed(A, template="warp_per_row", **parameters):
    return Builder(as_matrix(A)).plan(Design.of(template, **parameters)).formats[0].values


@pytest.mark.parametrize(
    ("count", "table", "form", "itemsize"),
    [
        (1, 256, "OneValue", None),
        (1, 0, "EveryValue", 8),
        (2, 1, "EveryValue", 8),
        (256, 256, "CodedValues", 1),
        (257, 256, "EveryValue", 8),
        (257, 65_536, "CodedValues", 2),
        (65_536, 65_536, "CodedValues", 2),
        (65_537, 65_536, "EveryValue", 8),
    ],
)
def test_the_form_at_the_edge_of_each_width(count, table, form, itemsize):
    A = with_values(sparse.eye_array(300_000), np.arange(1, count + 1))
    values = packed(A, table=table)
    assert (values.form, values.array is not None and values.array.itemsize) == (form, itemsize or False)
    if form == "CodedValues":
        assert np.array_equal(to_host(values.table)[to_host(values.array)], A.data)


def test_a_value_that_a_sample_would_miss_is_kept():
    A = with_values(sparse.eye_array(300_000), [1])
    A.data[77_777] = 2
    values = packed(A)
    assert np.array_equal(to_host(values.table)[to_host(values.array)], A.data)


@pytest.mark.parametrize("before", [[1], [1, 2]])
def test_values_written_into_a_matrix_between_two_builds_are_packed_afresh(before):
    matrix = as_matrix(with_values(sparse.eye_array(64), before))
    build(matrix)
    matrix.values[:3] = 7
    values = build(matrix).formats[0].values
    assert values.form == "CodedValues"
    assert set(to_host(values.table)) == {*before, 7}


def test_zeros_of_both_signs_and_subnormals_keep_their_bits():
    A = with_values(sparse.eye_array(64, dtype=F32), [0.0, -0.0, 1e-45, 3e-45])
    values = packed(A)
    assert to_host(values.table)[to_host(values.array)].tobytes() == A.data.tobytes()


@pytest.mark.parametrize("value", [np.inf, np.nan])
def test_values_that_a_pad_could_not_borrow_are_not_packed(uneven, value):
    assert packed(with_values(uneven, [value]), "one_slice").form == "EveryValue"


def test_nothing_is_packed_in_an_uncompressed_format(uneven):
    assert packed(with_values(uneven, [1]), compress=False).form == "EveryValue"


@pytest.mark.parametrize(
    ("template", "dtype", "values"),
    [
        ("warp_slices", F32, [-3]),
        ("equal_nonzeros", float, [1, 2, -5]),
        ("packed_bands", F32, [1, 2, -5]),
        ("column_panels", float, [1, 2, -5]),
        ("column_sweeps", F32, [1, 2, -5]),
        ("column_lists", float, [-3]),
    ],
)
def test_pads_of_packed_values_never_meet_x(uneven, checked, template, dtype, values):
    x = np.ones(uneven.shape[1])
    x[[0, uneven.indices[-1]]] = np.inf, np.nan
    plan = checked(with_values(uneven, values), template, x, dtype, compress=True, threads=64)
    assert plan.formats[0].values.form == ("OneValue" if len(values) == 1 else "CodedValues")


def test_a_constant_stencil_keeps_a_value_a_diagonal_and_its_design_loads_for_any_values(tmp_path):
    A = generate("stencil_5", 5000)
    constant = with_values(A, [-1]) + 5 * sparse.eye_array(A.shape[0], dtype=F32)
    plan = build(constant, "packed_bands", diagonal=1, rows_per_thread=4, registers=64)
    assert (plan.formats[0].values.form, plan.formats[0].values.line) == ("LineValues", 128)
    assert plan.nbytes < A.nnz / 2
    x = np.arange(A.shape[1], dtype=F32)
    assert np.array_equal(to_host(plan @ to_device(x)), constant @ x)
    plan.save(tmp_path / "design.json")
    Reference(as_matrix(A)).check(load(tmp_path / "design.json", A))
