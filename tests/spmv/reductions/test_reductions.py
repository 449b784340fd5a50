"""Each template has its own way to y, as seen in its real accesses and its machine code."""

import numpy as np
import pytest

from kernelbook.lessons.spmv_templates.faulty import without_clearing
from kernelbook.lessons.spmv_templates.tracing import trace
from kernelbook.runtime.compile.sass import opcodes
from kernelbook.spmv import as_matrix, build
from kernelbook.spmv.reference import Reference
from kernelbook.spmv.templates import UPSTREAM


@pytest.mark.parametrize(
    ("template", "parameters", "writers", "machine_code"),
    [
        ("warp_slices", {"piece": 50}, 4, {"REDG"}),
        ("block_slices", {"piece": 50}, 4, {"REDG"}),
        ("one_slice", {"piece": 50}, 4, {"REDG"}),
        ("one_slice", {"piece": 200}, 1, {"STG"}),
        ("warp_per_row", {}, 1, {"SHFL", "STG"}),
        ("warp_per_row", {"piece": 100}, 2, {"SHFL", "REDG"}),
        ("block_per_row", {"threads": 64}, 1, {"SHFL", "STS", "BAR", "STG"}),
        ("shared_warp_slices", {"lanes": 4}, 1, {"STS", "BAR", "SHFL", "STG"}),
        ("shared_block_slices", {"lanes": 4}, 1, {"STS", "BAR", "SHFL", "STG"}),
        ("shared_warp_sums", {"piece": 32}, 1, {"SHFL", "STS", "BAR", "STG"}),
        ("equal_nonzeros", {"per_thread": 2}, 4, {"SHFL", "VOTE", "REDG", "STG"}),
        ("equal_nonzeros_shortcut", {"per_thread": 2}, 4, {"SHFL", "VOTE", "REDG", "STG"}),
    ],
)
def test_how_a_row_of_200_reaches_y(with_lengths, template, parameters, writers, machine_code):
    A = with_lengths([200])
    assert len(trace(A, template, compress=False, **parameters).writes) == writers
    plan = build(A, template, compress=False, **parameters)
    found = opcodes(plan.launches[-1].kernel.sass, "SHFL", "VOTE", "STS", "BAR", "STG", "REDG")
    assert {name.split(".")[0] for name in found} == machine_code
    assert plan.deterministic == ("REDG" not in machine_code)


@pytest.mark.parametrize(
    ("template", "needs_flags"), [("equal_nonzeros", True), ("equal_nonzeros_shortcut", False)]
)
def test_only_the_shortcut_ignores_the_flags_of_a_tile_inside_a_row(with_lengths, template, needs_flags):
    matrix = as_matrix(with_lengths([200]), host=True)
    plan, reference = build(matrix, template, per_thread=2, compress=False), Reference(matrix)
    plan.formats[0].arrays["flags"][32:64] = 0
    assert reference.wrong_rows(plan @ reference.x).size == needs_flags


@pytest.mark.parametrize("template", [*UPSTREAM, "packed_bands"])
def test_a_row_with_several_writers_is_only_ever_added_to(uneven, template):
    """The emulator runs blocks in order, so a store that would race on a card is found by what it erases."""
    writers = trace(uneven, template, compress=False).writes.row.value_counts()
    plan = build(as_matrix(uneven, np.float32, host=True), template, compress=False)
    y = without_clearing(plan)(np.zeros(plan.shape[1], np.float32), out=np.ones(300, np.float32))
    written = np.isin(np.arange(300), writers.index)
    assert (written | (np.diff(uneven.indptr) == 0)).all()  # an empty row's 0 is stored, but never added
    assert written.all() or not plan.deterministic
    assert (writers.max() == 1) == plan.deterministic
    assert (y[writers.index[writers > 1]] == 1).all()
