"""The checks that are added on a GPU: races by replay on the emulator, the stream, huge indices, and timing.

This module chooses their inputs and records their outcomes. The worker's `gpu_checks` and `replay` run them.
"""

import functools
import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from kernelbook.checks import harness
from kernelbook.checks.failure import REFUSED, TOO_LARGE, UNWRITTEN, WRONG_VALUE, Failure
from kernelbook.checks.inputs.cases import Case
from kernelbook.checks.reference import repeats_along
from kernelbook.checks.runner import CaseRunner
from kernelbook.checks.tables import HUGE_TABLE
from kernelbook.checks.worker import WorkerDiedError, gpu_checks, replay
from kernelbook.checks.worker.gpu_checks import RandomArray, Tiled
from kernelbook.measure.inputs import fitting
from kernelbook.runtime.arrays.dtypes import FLOATS

RACES, STREAM = "races", "current stream"
PAST_INT32, PAST_UINT32 = "indices past 2^31", "indices past 2^32"

#: The emulator's steps for all the replays of one dtype.
REPLAY_STEPS = 100_000_000
TIMED_ELEMENTS = 2**27
_SMALL_ELEMENTS = 2**16
_LARGE_WIDTH = 1024
_BLOCK_ROWS = 192  # it has a factor of 3, so an index that wraps lands on other values
_MOST_BLOCK_ELEMENTS = 2**23
#: A card finishes these, so on the emulator they mean that the kernel waits for a block that runs later.
_EMULATOR_LIMITS = ("deadlock", "endless loop", "stack overflow")


def is_worth_replaying(case: Case) -> bool:
    """Races depend on sizes far more than on values. Of the large cases, only many rows show a new one."""
    if case.required or case.check == "waves":
        return True
    return case.size <= _SMALL_ELEMENTS and not (case.extreme or case.empty or case.runs > 1)


def look_for_races(runner: CaseRunner, cases: Sequence[Case]) -> Failure | None:
    """Run cases again, small ones first, repeating each launch on the emulator until its steps are spent.

    A fault that only the emulator found is returned. Any other outcome goes into the report.
    """
    report, steps, replayed = runner.report, REPLAY_STEPS, False
    if runner.report.place not in report.launches:
        cases = ()
    # The large cases keep their order, in which the narrowest rows, which show the least, come last.
    for case in sorted(cases, key=lambda case: min(case.size, _SMALL_ELEMENTS + 1)):
        dtypes = runner.spec.out_dtypes(runner.dtype)
        outputs = [
            np.zeros(each.shape, dtype) for each, dtype in zip(case.output_layouts, dtypes, strict=True)
        ]
        attempt = runner.attempt(replace(case, check=RACES), outputs, replay.run_with_replay, steps)
        steps -= attempt.emulator_steps
        found = attempt.outcome if isinstance(attempt.outcome, Failure) else None
        if steps <= 0 or (found and found.fault == TOO_LARGE):
            report.not_made[RACES] = f"the emulator's steps ran out at {case}"
            break
        if found and found.fault in (REFUSED, *_EMULATOR_LIMITS):
            report.not_made[RACES] = f"the emulator cannot run the kernel: {found.detail}"
            break
        if (
            found
            and found.cause not in {each.cause for each in report.failures}
            and attempt.emulator_launches
        ):
            return found
        if found:  # it fails on the card too, and is in the report already
            break
        replayed |= attempt.emulator_launches > 0
    if replayed:
        report.record(RACES, runner.dtype, "pass")
    else:
        report.not_made.setdefault(
            RACES, "the emulator runs only what is launched by kb.launch or a kb.Kernel"
        )
    return None


def run_after_pass(runner: CaseRunner, passing_case: Case | None) -> None:
    """The checks that mean something only if the others have passed. If not, `passing_case` is None."""
    if not passing_case:
        runner.report.not_made |= dict.fromkeys([STREAM, PAST_INT32], "the other checks must pass first")
        return
    failures = len(runner.report.failures)
    _check_stream(runner, passing_case)
    _check_huge_indices(runner)
    _check_huge_table(runner)
    if len(runner.report.failures) == failures:
        _time(runner, passing_case)
        if not runner.report.launches and runner.report.launches_per_call is None:
            _count_other_libraries_launches(runner, passing_case)


def _count_other_libraries_launches(runner: CaseRunner, case: Case) -> None:
    outputs = harness.poisons(runner.expected(case))
    try:
        count = runner.worker.call(gpu_checks.launches_in_one_call, case, outputs, timeout=runner.timeout)
        runner.report.launches_per_call = count
    except (RuntimeError, WorkerDiedError, TimeoutError):  # as when the launcher waits for the GPU
        runner.worker.close()  # a failed capture can leave a library's state broken


def _record(runner: CaseRunner, check: str, found: Failure | None) -> None:
    if not found:
        runner.report.record(check, runner.dtype, "pass")
    elif found.fault == REFUSED:
        runner.report.not_made[check] = found.detail
    else:
        runner.report.record_failure(replace(found, cause=check), runner.dtype)


def _check_stream(runner: CaseRunner, passing_case: Case) -> None:
    found = runner.run(runner.expected(replace(passing_case, check=STREAM)), gpu_checks.on_side_stream)
    if found and found.fault in (WRONG_VALUE, UNWRITTEN):
        detail = f"right only after waiting for the whole GPU: launch on the current stream. {found.detail}"
        found = Failure(STREAM, "wrong stream", found.case, detail)
    _record(runner, STREAM, found)


def _check_huge_indices(runner: CaseRunner) -> None:
    """The inputs are one small block over and over, so the reference need only see the block."""
    report, generator = runner.report, runner.spec.generator(runner.dtype)
    axes = generator and generator.signature.batch_axes
    if not (generator and axes):
        report.not_made[PAST_INT32] = "it needs a free dimension in shapes that the output has too"
        return
    signature, batch = generator.signature, generator.signature.batch_name
    sizes = signature.bind(dict.fromkeys(signature.wide, _LARGE_WIDTH) | {batch: _BLOCK_ROWS})
    if signature.elements(sizes) > _MOST_BLOCK_ELEMENTS:
        sizes = signature.bind({batch: _BLOCK_ROWS})
    case = generator.case(PAST_INT32, sizes)
    if batch in generator.coupled or not repeats_along(runner.spec.reference, case, axes):
        report.not_made[PAST_INT32] = f"the reference mixes results along {batch}"
        return
    expected = runner.expected(case)
    compared = [each for each in expected if axes[each.position] is not None]
    block = max(
        math.prod(layout.shape) for layout, axis in zip(case.layouts, axes, strict=True) if axis is not None
    )

    def past(elements: int) -> Failure | None:
        copies = elements // block + 2
        run_case = functools.partial(gpu_checks.tiled, axes=axes, copies=copies, patience=runner.timeout / 4)
        found = runner.judge(runner.attempt(case, harness.poisons(expected), run_case), compared)
        return found and replace(found, case=f"{copies:,} copies of {found.case}")

    # `blockIdx.x * width` is unsigned, and lasts until 2^32. So do some of torch's own kernels.
    further = past(2**32)
    found = further and past(2**31)
    _record(runner, PAST_INT32, found)
    if further and further.fault == REFUSED:
        report.not_made[PAST_UINT32] = further.detail
    elif further and not found:
        report.limits.append(replace(further, check=PAST_UINT32))


def _check_huge_table(runner: CaseRunner) -> None:
    """The table is one small block over and over, and the indices point into its last copy."""
    if not (lookup := runner.spec.table_lookup(runner.dtype)):
        return
    if not (copies := lookup.copies_past(2**31)):
        runner.report.not_made[HUGE_TABLE] = "the dtype of the indices cannot reach that far"
        return
    expected = runner.expected(lookup.case)
    run_case = functools.partial(gpu_checks.with_tiled_tables, axes=lookup.axes, copies=copies)
    attempt = runner.attempt(lookup.into_copy(copies - 1), harness.poisons(expected), run_case)
    found = runner.judge(attempt, expected)
    _record(
        runner, HUGE_TABLE, found and replace(found, case=f"{copies:,} copies of the table in {found.case}")
    )


def _time(runner: CaseRunner, passing_case: Case) -> None:
    report, dtype = runner.report, runner.dtype
    runner.show(f"Auditing {report.name}: timing {dtype}")
    arguments = _timed_arguments(runner, passing_case)
    try:
        report.timings += runner.worker.call(
            gpu_checks.timings, arguments, passing_case.in_place, dtype, timeout=runner.timeout
        )
    except (RuntimeError, WorkerDiedError, TimeoutError) as error:
        report.untimed.append(f"{dtype}: {error}")
        runner.worker.close()


def _timed_arguments(runner: CaseRunner, passing_case: Case) -> list[RandomArray | Tiled]:
    """Arrays far larger than the cache, if a dimension may grow. Otherwise, those of the case that passed."""
    dtype, generator = runner.dtype, runner.spec.generator(runner.dtype)
    out_dtypes = runner.spec.out_dtypes(dtype)
    if generator and (batch := generator.signature.batch_name):
        signature = generator.signature
        sizes = signature.bind(dict.fromkeys(signature.wide, _LARGE_WIDTH) | {batch: 1})
        # The caller's process holds memory too.
        count = fitting(TIMED_ELEMENTS, 4 * len(signature.operands) * dtype.itemsize)
        while signature.elements(larger := sizes | {batch: 2 * sizes[batch]}) <= count:
            sizes = larger
        shapes, inputs = signature.shapes(sizes), len(signature.inputs)
        outputs = [
            RandomArray(*each, is_output=True) for each in zip(shapes[inputs:], out_dtypes, strict=True)
        ]
        if dtype in FLOATS and not generator.makers:
            return [*(RandomArray(shape, dtype) for shape in shapes[:inputs]), *outputs]
        if axes := signature.batch_axes:  # inputs that only the host can make are made small and repeated
            copies = min(sizes[batch], max(count // _MOST_BLOCK_ELEMENTS * 8, 1))
            block = generator.case("", sizes | {batch: sizes[batch] // copies})
            return [
                *(Tiled(each, axis, copies) for each, axis in zip(block.inputs, axes, strict=False)),
                *outputs,
            ]
    layouts = zip(passing_case.output_layouts, out_dtypes, strict=True)
    return [
        *map(Tiled, passing_case.inputs),
        *(RandomArray(layout.shape, each, is_output=True) for layout, each in layouts),
    ]
