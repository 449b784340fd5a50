"""The layouts that store less than a column for each non-zero: their products, bytes and machine code."""

import re

import numpy as np
import pytest
import scipy.sparse as sparse

from kernelbook.runtime.compile.sass import opcodes
from kernelbook.spmv import as_matrix, build, load
from kernelbook.spmv.building import Builder
from kernelbook.spmv.design import Design
from kernelbook.spmv.matrix.families import generate
from kernelbook.spmv.ragged import on_host
from kernelbook.spmv.reference import Reference

F32 = np.float32
EVERYTHING = {"tile": 3, "diagonal": 2, "window": 256, "rows_per_thread": 2, "short_row": 8, "long_row": 64}


def stored(A, template="packed_bands", **parameters):
    return Builder(as_matrix(A, F32, host=True)).plan(Design.of(template, **parameters)).formats[0]


def sizes(stored):
    return {name: array.nbytes for name, array in stored.arrays.items() if array.size}


@pytest.mark.parametrize(
    ("family", "parameters", "used"),
    [
        ("stencil_5", {"diagonal": 23, "rows_per_thread": 4, "batch": 5}, {"diagonals"}),
        ("block_fem", {"tile": 3, "short_row": 16, "lanes": 4}, {"teams", "slices"}),
        ("block_fem", {"tile": 4, "diagonal": 4}, {"holes", "diagonals", "near"}),
        ("circuit", {"window": 256, "batch": 7, "long_row": 64, "piece": 100}, {"near", "far", "blocks"}),
        (
            "power_law",
            {"tile": 2, "hot": 40, "hot_blocks": 2, "long_row": 99},
            {"hot", "far", "blocks", "teams"},
        ),
    ],
)
def test_compressed_products_keep_infinities_in_their_rows_and_survive_saving(
    checked, tmp_path, family, parameters, used
):
    A = generate(family, 20_000)
    A = A[:-1, :-2] if "holes" in used else A  # so that tiles overhang both edges
    x = np.random.default_rng(0).uniform(-1, 1, A.shape[1])
    x[[0, 31, -1]], A.data[[0, 700, -1]] = (np.inf, np.nan, -np.inf), np.inf
    plan = checked(A, "packed_bands", x, compress=True, **parameters)
    assert all(plan.formats[0].fields[f"has_{name}"].value for name in used)
    plan.save(tmp_path / "plan.json")
    loaded = load(tmp_path / "plan.json", 3 * A)
    assert (loaded.design, loaded.nbytes) == (plan.design, plan.nbytes)
    Reference(as_matrix(3 * A)).check(loaded)


@pytest.mark.parametrize(
    "converting", [{}, {"sort": True, "row_cuts": [2], "column_cuts": [10_000]}, {"sort": True}], ids=str
)
@pytest.mark.parametrize(
    ("template", "parameters"), [("packed_bands", EVERYTHING | {"piece": 500}), ("column_panels", {})]
)
def test_they_compose_with_sorting_and_cutting(uneven, checked, template, parameters, converting):
    checked(uneven, template, dtype=F32, **parameters, **converting)


def test_hot_columns_are_copied_from_a_strided_x(uneven):
    matrix = as_matrix(uneven, F32)
    plan = build(matrix, "packed_bands", hot=50, compress=False)
    Reference(matrix).check(lambda x, y: plan(x[::-1].repeat(2)[::-2], out=y))


def test_uneven_rows_take_no_pads():
    A = generate("geometric", 50_000)
    assert sizes(stored(A)) == {
        "values": 4 * A.nnz,
        "near_columns": 2 * A.nnz,
        "near_count": A.shape[0],
        "near_start": 2 * (-(-A.shape[0] // 32) + 1),
    }


def test_a_diagonal_takes_one_column_and_one_mask_for_32_rows():
    A = sparse.diags_array([1.0] * 3, offsets=[0, 1, 70_000], shape=(320, 80_000))
    found = sizes(stored(A, diagonal=32, table=0))
    assert found == {"values": 4 * 960, "diagonal_columns": 4 * 30, "diagonal_lanes": 4 * 30}


def test_slices_get_equally_many_diagonals_if_that_is_cheap(checked):
    half_thin = sparse.block_diag([generate("stencil_5", 5000), sparse.eye_array(1000)])
    assert "diagonal_start" in stored(half_thin, diagonal=1).arrays
    plan = checked(generate("stencil_5", 50_000), "packed_bands", diagonal=1, batch=5, compress=True)
    assert str(plan.formats[0].fields["diagonal_start"]) == "0 + 5 * i"


def test_a_thin_diagonal_stays_with_the_columns():
    A = sparse.eye_array(32) + sparse.eye_array(32, k=10)
    assert [stored(A, diagonal=least).arrays["near_columns"].size for least in (22, 23)] == [0, 22]


@pytest.mark.parametrize(("window", "narrow"), [(256, np.uint8), (65_536, np.uint16)])
def test_one_far_column_does_not_widen_the_rest(checked, window, narrow):
    first = 1_000_000
    columns = [
        0,
        first,
        *range(first + window // 2, first + window // 2 + 8),
        first + window - 1,
        first + window,
    ]
    for kept, far in ((columns[1:-1], 0), (columns[1:], 1), (columns, 2)):
        A = sparse.csr_array((np.arange(1.0, len(kept) + 1), kept, [0, len(kept)]))
        arrays = stored(A, window=window).arrays
        assert arrays["near_columns"].dtype == narrow
        assert len(arrays["far_columns"]) == far
        checked(A, "packed_bands", dtype=F32, window=window)


def test_a_tile_takes_one_column_for_nine_values():
    A = generate("block_fem", 20_000)
    arrays = stored(A, tile=3).arrays
    assert (arrays["values"].size, 9 * arrays["near_columns"].size, arrays["cells"].size) == (A.nnz, A.nnz, 0)


def test_the_hot_columns_are_the_busiest():
    A = generate("power_law", 20_000)
    arrays, busy = stored(A, hot=30).arrays, np.sort(np.bincount(A.indices))
    assert arrays["near_columns"].size == busy[-30:].sum() == np.isin(A.indices, arrays["hot_columns"]).sum()


@pytest.mark.parametrize("registers", [32, 40, 64])
def test_registers_caps_a_thread(registers):
    plan = build(generate("block_fem", 20_000), "packed_bands", dtype="f8", tile=3, registers=registers)
    assert max(map(int, re.findall(r"\bR(\d+)", plan.launches[-1].kernel.sass))) < registers


def test_three_bands_are_one_launch_and_only_split_rows_are_cleared(uneven, checked):
    whole = checked(uneven, "packed_bands", dtype=F32, piece=17_000)
    assert (len(whole.launches), whole.deterministic) == (1, True)
    split = checked(uneven, "packed_bands", dtype=F32)
    assert (len(split.launches), split.deterministic) == (2, False)
    assert on_host(split.formats[0].cleared.array).tolist() == [7]


@pytest.mark.parametrize(
    ("template", "name", "most"), [("packed_bands", "hot", 29_024), ("column_panels", "panel", 27_008)]
)
def test_too_much_of_x_for_shared_memory(uneven, template, name, most):
    matrix = as_matrix(sparse.hstack([uneven] * 2), host=True)  # on a card, the limit is that card's
    build(matrix, template, **{name: most})
    with pytest.raises(ValueError, match=f"holds {most:,} in float64: lower {name}"):
        build(matrix, template, **{name: most + 1})


def loads_before_the_first_wait(sass):
    """In the first loop that multiplies, the loads that are issued before any of them is used."""
    lines = sass.splitlines()
    product = next(i for i, line in enumerate(lines) if re.search(r" [FD]FMA ", line))
    top = max(i for i in range(product) if lines[i].endswith(":"))
    awaited = []
    for line in lines[top:]:
        written, *read = re.findall(r"\bR\d+", line) or [None]
        if set(read) & set(awaited):
            return len(awaited)
        awaited += [written] * ("LDG" in line)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize(
    ("family", "template", "parameters", "loads"),
    [
        ("geometric", "one_slice", {}, 8),
        ("geometric", "warp_per_row", {}, 8),
        ("geometric", "packed_bands", {}, 8),
        ("stencil_5", "packed_bands", {"diagonal": 1, "rows_per_thread": 2}, 16),
        ("block_fem", "packed_bands", {"tile": 3}, 10),
    ],
)
def test_columns_and_values_are_in_flight_together(family, template, parameters, loads, dtype):
    plan = build(generate(family, 20_000), template, dtype=dtype, **parameters)
    assert loads_before_the_first_wait(plan.launches[-1].kernel.sass) >= loads


@pytest.mark.parametrize(
    "parameters", [{"tile": 3, "diagonal": 2}, {"rows_per_thread": 2, "batch": 10, "hot": 99}], ids=str
)
def test_the_largest_kernels_that_the_tuner_asks_for_use_no_local_memory(uneven, parameters):
    kernel = build(uneven, "packed_bands", **parameters).launches[-1].kernel
    assert not opcodes(kernel.sass, "LDL", "STL")


def test_a_long_batch_is_not_squeezed_into_too_few_registers():
    kernel = build(generate("power_law", 100_000), "packed_bands", batch=8).launches[-1].kernel
    assert not opcodes(kernel.sass, "LDL", "STL")
