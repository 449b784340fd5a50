"""Each template has its own storage order, as seen in its real accesses."""

import pytest

from kernelbook.lessons.spmv_templates.tracing import trace
from kernelbook.spmv import build

ROWS, LENGTH = 256, 6
RUNS = {"piece": 3, "threads": 64}  # two runs a row, so 512 in all


@pytest.fixture(scope="module")
def even(with_lengths):
    return with_lengths([LENGTH] * ROWS)


@pytest.mark.parametrize(
    ("template", "parameters", "width"),
    [
        ("warp_slices", RUNS | {"warp_runs": 64}, 32),
        ("block_slices", RUNS | {"block_runs": 128}, 128),
        ("one_slice", RUNS, 512),
        ("shared_warp_slices", RUNS | {"warp_runs": 64, "block_rows": 128}, 64),
        ("shared_block_slices", RUNS | {"block_rows": 128}, 256),
        ("equal_nonzeros", {"per_thread": 3}, 32),
        ("equal_nonzeros_shortcut", {"per_thread": 3}, 32),
    ],
)
def test_runs_are_interleaved_in_groups_of_the_templates_width(even, template, parameters, width):
    reads = trace(even, template, compress=False, **parameters).reads
    run, j = divmod(reads.row * LENGTH + reads.position, 3)
    assert len(reads) == ROWS * LENGTH
    assert (reads.slot == run // width * width * 3 + j * width + run % width).all()
    assert (reads.thread % 32 == run % 32).all()
    assert (reads.groupby(run).thread.nunique() == 1).all()


@pytest.mark.parametrize(
    ("template", "parameters", "thread_of"),
    [
        ("warp_per_row", {}, lambda row, j: 32 * row + j % 32),
        ("warp_per_row", {"lanes": 4}, lambda row, j: 4 * row + j % 4),
        ("block_per_row", {"threads": 64}, lambda row, j: 64 * row + j % 64),
        (
            "shared_warp_sums",
            {"piece": 64, "block_rows": 2, "threads": 128},
            lambda row, j: 64 * row + j // 64 * 32 + j % 32,
        ),
    ],
)
def test_lanes_stride_along_csr_order(with_lengths, template, parameters, thread_of):
    reads = trace(with_lengths([100] * 6), template, compress=False, **parameters).reads
    assert sorted(reads.slot) == list(range(600))
    assert (reads.slot == 100 * reads.row + reads.position).all()
    assert (reads.thread == thread_of(reads.row, reads.position)).all()


@pytest.mark.parametrize(
    ("template", "parameters", "slots"),
    [
        ("warp_slices", {}, 32 * 9 + 3 * 32 * 2),
        ("block_slices", {"block_runs": 64}, 64 * 9 + 64 * 2),
        ("one_slice", {}, 128 * 9),
    ],
)
def test_a_long_run_pads_only_its_own_group(with_lengths, template, parameters, slots):
    plan = build(with_lengths([9] + [2] * 99), template, piece=9, **parameters)
    assert plan.formats[0].values.slots == slots
