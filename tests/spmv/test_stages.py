"""The stages as plain values. Nothing here compiles a kernel but the formulas' twins."""

import gc
import tracemalloc
import weakref

import numpy as np
import pytest
import scipy.sparse as sparse
from hypothesis import given
from hypothesis import strategies as st

from kernelbook.runtime.launch.kernel import Kernel
from kernelbook.spmv import TEMPLATES, as_matrix, codegen, converting
from kernelbook.spmv.blocking import BalancedRowCut, Blocking, Bundle, ColumnCut, Cuts, NonzeroCut, RowCut
from kernelbook.spmv.building import Builder
from kernelbook.spmv.design import Design
from kernelbook.spmv.formats import compression
from kernelbook.spmv.formats.compression import (
    FORMULAS,
    Branch,
    Constant,
    CycleIncrease,
    CycleLinear,
    Index,
    Linear,
)
from kernelbook.spmv.matrix.families import FAMILIES, generate
from kernelbook.spmv.templates import UPSTREAM

STARTS = np.array([0, 0, 5, 7, 7, 10], np.int32)  # rows of 0, 5, 2, 0 and 3
EXAMPLES = [
    ([7] * 6, Constant(7)),
    ([9, 6, 3, 0], Linear(9, -3)),
    ([4, 4, 9, 2, 2, 2], Branch((0, 2, 3, 3, 3), (4, 9, 2, 2, 2))),
    ([1, 3, 5] * 3 + [1], CycleLinear(1, 2, 3)),
    ([row for row in range(2, 9) for _ in range(3)], CycleIncrease(2, 3)),
]
SMALL = st.integers(1, 9)
CUTS = st.one_of(
    st.none(),
    *(st.builds(cut, SMALL) for cut in (RowCut, BalancedRowCut, NonzeroCut)),
    st.builds(ColumnCut, SMALL, SMALL),
    st.builds(Bundle, st.builds(ColumnCut, SMALL), SMALL),
)


def on_host(A):
    return as_matrix(A, host=True)


def test_sorting_is_longest_first_and_stable(with_lengths):
    A = with_lengths([1, 3, 0, 3, 2])
    part = converting.sort_rows(converting.whole(on_host(A)))
    assert part.y_rows.tolist() == [1, 3, 4, 0, 2]
    assert (part.matrix.to_scipy() != A[part.y_rows]).nnz == 0


def test_parts_tile_the_matrix_with_indices_from_their_own_corner(with_lengths):
    A = with_lengths([5, 0, 9, 2, 7], 10)
    parts = converting.divide(converting.whole(on_host(A)), [2], [3, 4])
    assert [(part.first_row, part.first_column) for part in parts] == [
        (r, c) for r in (0, 2) for c in (0, 3, 4)
    ]
    blocks = [part.matrix.to_scipy() for part in parts]
    assert (sparse.block_array([blocks[:3], blocks[3:]]) != A).nnz == 0


@pytest.mark.parametrize(
    ("cut", "rows", "sizes"),
    [
        (RowCut(2), [0, 2, 4], [5, 2, 3]),
        (BalancedRowCut(5), [0, 2, 3], [5, 2, 3]),
        (ColumnCut(2), [0, 1, 1, 1, 2, 3, 4, 4], [0, 2, 2, 1, 2, 0, 2, 1]),
        (ColumnCut(1, most=2), [0, 1, 1, 2, 2, 3, 4, 4], [0, 3, 2, 1, 1, 0, 2, 1]),
        (NonzeroCut(4), [0, 1, 4], [4, 4, 2]),
        (Bundle(ColumnCut(2), 3), [0, 1, 4], [4, 3, 3]),
    ],
)
def test_each_cut(cut, rows, sizes):
    level = Blocking(STARTS, Cuts(block=cut)).block
    assert (level.rows[:-1].tolist(), level.sizes.tolist()) == (rows, sizes)


def test_missing_levels_take_their_defaults():
    bare, blocks = Blocking(STARTS, Cuts()), Blocking(STARTS, Cuts(block=RowCut(2)))
    assert (len(bare.block), len(bare.warp), bare.thread.sizes.tolist()) == (1, 1, [1] * 10)
    assert blocks.warp.sizes.tolist() == [5, 2, 3]


@given(st.lists(st.integers(0, 20), max_size=20), CUTS, CUTS, CUTS)
def test_levels_nest_and_cover_every_nonzero_once(lengths, block, warp, thread):
    starts = np.cumsum([0, *lengths], dtype=np.int32)
    blocking = Blocking(starts, Cuts(block, warp, thread))
    assert set(blocking.block.places) <= set(blocking.warp.places) <= set(blocking.thread.places)
    level = blocking.thread
    assert (level.sizes >= 0).all()
    assert level.sizes.sum() == sum(lengths)
    assert (starts[level.rows[:-1]] <= level.starts[:-1]).all()
    assert (level.starts[:-1] <= starts[level.rows[:-1] + 1]).all()


@pytest.mark.parametrize(("array", "formula"), EXAMPLES)
def test_a_formula_fits_and_its_cuda_twin_agrees(array, formula):
    assert compression.compress(Index(np.array(array, np.int32), FORMULAS)) == formula
    source = f'#include "spmv/formats/indices.cuh"\n__global__ void expand({formula.c_type} f, int* out)'
    kernel = Kernel(source + "{ out[threadIdx.x] = f[threadIdx.x]; }", "expand")
    out = np.zeros(len(array), np.int32)
    kernel(1, out.size, (codegen.pack([formula])[0], out))
    assert out.tolist() == array


@pytest.mark.parametrize(("array", "formula"), [each for each in EXAMPLES if not isinstance(each[1], Branch)])
def test_one_misfit_anywhere_keeps_the_array(array, formula):
    for position in range(len(array)):
        spoiled = np.array(array, np.int32)
        spoiled[position] += 100
        assert formula.fit(spoiled) is None


def test_a_branch_has_at_most_five_runs():
    assert Branch.fit(np.array([1, 0, 1, 0, 1], np.int32)) is not None
    assert Branch.fit(np.array([1, 0, 1, 0, 1, 0], np.int32)) is None


@pytest.mark.parametrize("template", TEMPLATES)
def test_defaults_bound_padding_and_shared_memory_on_the_worst_rows(template):
    lengths = np.r_[np.zeros(5000, int), 300_000, np.tile([0] * 31 + [40], 200), np.ones(5000, int)]
    starts = np.cumsum([0, *lengths])
    A = sparse.csr_array((np.ones(starts[-1]), np.arange(starts[-1]), starts))
    (stored,) = Builder(on_host(A)).plan(Design.of(template)).formats
    assert stored.values.slots <= 4 * (A.nnz + A.shape[0])
    assert stored.shared_bytes <= (48 if template.startswith("column_") else 16) * 1024


@pytest.mark.parametrize("template", TEMPLATES)
def test_peak_memory_is_under_ten_times_csr(template):
    A = generate("circuit", 200_000)
    tracemalloc.start()
    plan = Builder(on_host(A), remember=0).plan(Design.of(template, sort=True))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert plan.nbytes < peak < 10 * (A.data.nbytes + A.indices.nbytes + A.indptr.nbytes)


def test_candidates_share_stages_and_kernels(uneven):
    builder = Builder(on_host(uneven))
    first, relaunched, recut = (
        builder.plan(Design.of("shared_block_slices", sort=True, **parameters))
        for parameters in ({}, {"threads": 64, "lanes": 2}, {"block_nonzeros": 512})
    )
    assert first.formats[0] is relaunched.formats[0] is not recut.formats[0]
    assert first.launches[-1].kernel is relaunched.launches[-1].kernel
    design = Design.of("equal_nonzeros", sort=True)
    (part,) = builder.parts(design)
    assert part is builder.parts(first.design)[0]
    plain, shortcut = (Design.of(name).choices[0] for name in UPSTREAM[-2:])
    assert builder.layout(part, plain) is builder.layout(part, shortcut)


def test_one_kernel_serves_many_matrices():
    plans = [
        Builder(on_host(generate("stencil_5", size))).plan(Design.of("one_slice")) for size in (5000, 90_000)
    ]
    assert plans[0].launches[-1].kernel is plans[1].launches[-1].kernel


def test_a_plan_keeps_no_earlier_stage_alive(uneven):
    builder, design = Builder(on_host(uneven)), Design.of("warp_slices", sort=True)
    watched = weakref.ref(builder.parts(design)[0].matrix.values)
    gc.disable()
    try:
        plan = builder.plan(design)
        del builder
        assert watched() is None
    finally:
        gc.enable()
    assert plan.shape == uneven.shape


@pytest.mark.parametrize("family", FAMILIES)
def test_families_are_seeded_and_near_the_size_asked_for(family):
    A = generate(family, 50_000)
    assert 0.55 < A.nnz / 50_000 < 1.8
    assert (generate(family, 50_000) != A).nnz == 0 < (generate(family, 50_000, seed=1) != A).nnz
    assert generate(family, 100).nnz > 0


def test_families_have_their_shapes():
    rows = {family: on_host(generate(family, 200_000)).statistics for family in FAMILIES}
    assert (rows["stencil_5"].longest, rows["stencil_27"].longest) == (5, 27)
    assert 12 < rows["geometric"].mean < 14
    assert rows["power_law"].empty_rows > rows["power_law"].rows / 5
    assert rows["circuit"].longest > 300 * rows["circuit"].mean
    assert rows["wide_lp"].columns == 250 * rows["wide_lp"].rows
    blocks = generate("block_fem", 20_000)
    assert (blocks.tobsr((3, 3)).data != 0).all()
    graph = abs(generate("mycielski", 142))
    assert (graph.shape, graph.nnz) == ((23, 23), 142)
    assert (graph @ graph @ graph).trace() == 0  # a Mycielski graph has no triangle
