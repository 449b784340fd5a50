"""The checks on arrays of over 2^31 elements: their limit on host memory, and the results they compare."""

import numpy as np
import pytest

import kernelbook as kb
from kernelbook.checks.gpu_suite import PAST_INT32
from kernelbook.checks.tables import HUGE_TABLE
from kernelbook.runtime import gpu
from kernelbook.runtime.arrays.transfer import to_device, to_host

pytestmark = pytest.mark.gpu

#: So long that a busy machine does not make the audit leave a check out for the time that it would take.
LONG_TIMEOUT = {"timeout": 3600}


@pytest.mark.parametrize("arrays", [None, "torch"])
def test_a_function_that_copies_to_the_host_is_stopped_and_not_failed(only, skip_without_room, arrays):
    only("sizes of rows")

    def negate(x, out):
        if arrays == "torch":
            out.copy_(-x.cpu())
        else:
            out[...] = to_device(-to_host(x))

    report = kb.audit(
        negate, np.negative, ["int16"], shapes="rows n -> rows n", arrays=arrays, **LONG_TIMEOUT
    )
    assert report.passed, report.to_markdown()
    skip_without_room(report, PAST_INT32)
    assert "allocate" in report.not_made[PAST_INT32]


def test_a_function_that_copies_a_table_to_the_host_is_stopped_and_not_failed(only, skip_without_room):
    only("sizes of d")

    def gather(table, indices, rows):
        rows[...] = to_device(to_host(table)[to_host(indices)])

    indices = {1: lambda rng, shape, sizes: rng.integers(sizes["v"], size=shape)}
    report = kb.audit(
        gather, lambda table, at: table[at], shapes="v d, t -> t d", inputs=indices, **LONG_TIMEOUT
    )
    assert report.passed, report.to_markdown()
    skip_without_room(report, HUGE_TABLE)
    assert "GiB on the host" in report.not_made[HUGE_TABLE]


@pytest.mark.parametrize("stops_early", [None, "output", "in place"])
def test_every_result_is_compared_and_temporaries_on_the_gpu_are_not_limited(
    only, skip_without_room, stops_early
):
    if gpu.card().memory_bytes < 12 * 2**30:
        pytest.skip("needs more GPU memory")
    only("sizes of rows")

    def step(x, first_column):
        rows_within_int32 = 2**31 // x.shape[1]
        written = slice(rows_within_int32 if stops_early == "output" else None)
        updated = slice(rows_within_int32 if stops_early == "in place" else None)
        first_column[written] = x[written, 0]
        x[updated] = ~x[updated]  # a temporary of 4 GiB or more

    options = {"shapes": "rows n -> rows", "in_place": [0]}
    report = kb.audit(step, lambda x: (x[:, 0], ~x), ["int16"], **options, **LONG_TIMEOUT)
    skip_without_room(report, PAST_INT32)
    assert report.outcomes[PAST_INT32] == {"int16": "FAIL" if stops_early else "pass"}, report.to_markdown()
