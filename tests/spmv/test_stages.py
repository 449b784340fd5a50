"""The pipeline as a whole: its memory, its caches, and designs that must shrink to fit a card."""

import gc
import tracemalloc
import weakref

import numpy as np
import pytest
import scipy.sparse as sparse

from kernelbook.spmv import TEMPLATES, as_matrix, load
from kernelbook.spmv.building import Builder
from kernelbook.spmv.design import Design
from kernelbook.spmv.matrix.families import generate
from kernelbook.spmv.reference import Reference
from kernelbook.spmv.stages import Stages
from kernelbook.spmv.templates import UPSTREAM


def on_host(A):
    return as_matrix(A, host=True)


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


LARGE_DESIGNS = [
    Design.of("column_panels", panel=20_000, threads=1024, blocks=2),
    Design.of("column_sweeps", sums=20_000, blocks=1, threads=64),
    Design.of("column_lists", run=16, threads=256),
    Design.of("packed_bands", hot=10_000, tile=2, resident=24),
]


@pytest.fixture(scope="module")
def tall(uneven):
    """Enough rows and columns to fill the shared memory of each of those designs."""
    return as_matrix(sparse.vstack([uneven, sparse.eye_array(9000, 20_000)]), host=True)


@pytest.mark.parametrize("design", LARGE_DESIGNS, ids=lambda design: design.choices[0].template)
def test_a_design_from_a_large_card_shrinks_to_fit_a_small_one(tall, on_card, design):
    large, (stored,) = Stages(tall).resolved(design, shrink=True)
    assert large == Stages(tall).resolved(design)[0]
    assert stored.shared_bytes > 2**16
    on_card(shared_bytes=2**16, l2_bytes=4 * 2**20, multiprocessors=40)
    with pytest.raises(ValueError, match="numbers in shared memory"):
        Stages(tall).resolved(large)
    small, (stored,) = Stages(tall).resolved(large, shrink=True)
    assert 2**14 < stored.shared_bytes <= 2**16
    Reference(tall).check(Builder(tall).plan(small))


def test_a_design_that_cannot_shrink_enough_is_refused(tall, on_card):
    on_card(shared_bytes=1024)
    with pytest.raises(ValueError, match="lower run or threads"):
        Stages(tall).resolved(Design.of("column_lists"), shrink=True)


@pytest.mark.parametrize(("template", "each"), [("column_panels", 4), ("column_sweeps", 1)])
def test_the_default_grid_follows_the_cards_multiprocessors(matrix, on_card, template, each):
    on_card(multiprocessors=40)
    assert Builder(matrix).plan(Design.of(template)).design.choices[0].parameters["blocks"] == 40 * each


def test_a_design_saved_on_a_large_card_loads_on_a_small_one(tall, on_card, tmp_path):
    Builder(tall).plan(LARGE_DESIGNS[0]).save(tmp_path / "plan.json")
    on_card(shared_bytes=2**16, l2_bytes=4 * 2**20, multiprocessors=40)
    plan = load(tmp_path / "plan.json", tall)
    assert plan.formats[0].shared_bytes <= 2**16
    Reference(tall).check(plan)
