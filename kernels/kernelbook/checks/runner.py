"""`CaseRunner` sends each case to the worker process, and compares the results with the reference.

It also decides which cases are too large for the emulator, by counting steps and never by the clock.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from kernelbook.checks import harness
from kernelbook.checks.failure import (
    CRASHED,
    HUNG,
    KILLED_CONTEXT,
    REFUSED,
    RUNS_DIFFER,
    TOO_LARGE,
    UNWRITTEN,
    WRONG_VALUE,
    Failure,
)
from kernelbook.checks.inputs.cases import Case
from kernelbook.checks.inputs.layouts import StridedLayout
from kernelbook.checks.reference import Expected
from kernelbook.checks.report import EMULATOR, Report
from kernelbook.checks.spec import OWN_CASES, AuditSpec
from kernelbook.checks.tolerance import Errors
from kernelbook.checks.worker import Worker, WorkerDiedError, kernel_under_test
from kernelbook.checks.worker.kernel_under_test import Attempt, DryRun, RunCase

#: The most steps that the emulator spends on one of the audit's own cases.
STEPS_PER_CASE = 200_000_000
#: A case with no more elements than this in any array is never left out.
ALWAYS_RUN_ELEMENTS = 2**14
#: Smaller cases are mostly overhead, and say little about the steps that an element takes.
_TYPICAL_FROM_ELEMENTS = 2**12


@dataclass
class CaseRunner:
    spec: AuditSpec
    dtype: np.dtype
    report: Report
    worker: Worker
    timeout: float
    #: Replaces the line of progress.
    show: Callable[[str], None]

    _over_budget: list[Case] = field(default_factory=list)
    _most_steps_per_element: float = 0

    def expected(self, case: Case) -> list[Expected]:
        return self.spec.expected(case, self.dtype)

    def must_run(self, case: Case) -> bool:
        """Whether the audit fails if the emulator cannot finish this case."""
        return case.required or case.size <= ALWAYS_RUN_ELEMENTS or self._should_fit(case)

    def is_too_large(self, case: Case) -> bool:
        """Whether it is in every dimension at least as large as a case that ran out of steps."""
        ours = _extents(case)
        return not self.must_run(case) and any(
            len(ours) == len(theirs) and np.greater_equal(ours, theirs).all()
            for theirs in map(_extents, self._over_budget)
        )

    def _should_fit(self, case: Case) -> bool:
        """Whether earlier cases predict few steps. If it then takes many, it is probably stuck in a loop."""
        return 0 < self._most_steps_per_element * case.size < STEPS_PER_CASE / 8

    def run(self, expected: Sequence[Expected], run_case: RunCase = harness.run) -> Failure | None:
        """The first thing wrong with a case, or None."""
        case = expected[0].case
        attempt = self.attempt(case, harness.poisons(expected), run_case)
        return self.judge(attempt, expected)

    def attempt(
        self, case: Case, outputs: Sequence[np.ndarray], run_case: RunCase, steps: int | None = None
    ) -> Attempt:
        """Run a case in the worker, and count its launches in the report."""
        self.show(f"Auditing {self.report.name}: {case.check} ({case})")
        if steps is None and not self.must_run(case):
            steps = STEPS_PER_CASE
        try:
            attempt = self.worker.call(
                kernel_under_test.attempt, run_case, case, outputs, steps, timeout=self.timeout
            )
        except WorkerDiedError as error:
            return Attempt(Failure(case.check, CRASHED, str(case), str(error), cause=CRASHED))
        except TimeoutError as error:
            return Attempt(Failure(case.check, HUNG, str(case), str(error), cause=HUNG))
        for place, count in (self.report.place, attempt.gpu_launches), (EMULATOR, attempt.emulator_launches):
            if count:
                self.report.launches[place] = self.report.launches.get(place, 0) + count
        fault = attempt.outcome.fault if isinstance(attempt.outcome, Failure) else None
        if fault == KILLED_CONTEXT:
            self.worker.close()  # only a new process gets a new context
        elif fault == TOO_LARGE and steps == STEPS_PER_CASE:
            self._over_budget.append(case)
        elif not fault and not case.empty:
            self.report.calls_without_launch += not (attempt.gpu_launches or attempt.emulator_launches)
            if case.size >= _TYPICAL_FROM_ELEMENTS and case.check != OWN_CASES:
                self._most_steps_per_element = max(
                    self._most_steps_per_element, attempt.emulator_steps / case.size
                )
        return attempt

    def judge(self, attempt: Attempt, expected: Sequence[Expected]) -> Failure | None:
        """Compare an attempt's results, and add their errors to the report's."""
        if isinstance(attempt.outcome, Failure):
            return attempt.outcome
        failure, errors = harness.compare(attempt.outcome, expected, self.report.tolerances)
        if not failure or failure.fault == WRONG_VALUE:
            self.report.errors[self.dtype.name] = self.report.errors.get(self.dtype.name, Errors()) | errors
        return failure

    def dry_run(self, shapes: Sequence[tuple[int, ...]], like: Case) -> DryRun:
        """What the launcher asks for, given arrays of these shapes and `like`'s dtypes."""
        dtypes = [*(each.dtype for each in like.inputs), *self.spec.out_dtypes(self.dtype)]
        arguments = list(zip(shapes, dtypes, strict=True))
        try:
            found = self.worker.call(kernel_under_test.dry_run, arguments, timeout=self.timeout)
        except (RuntimeError, WorkerDiedError, TimeoutError):  # the zeros may not be valid inputs
            self.worker.close()
            return DryRun()
        return replace(found, failure=found.failure and replace(found.failure, check=like.check))

    def with_cause(self, failure: Failure, case: Case) -> Failure:
        """The failure, labelled with what sets it off: the layout, the values, or else the sizes.

        A wrong result does not say why it is wrong. So the case is run again with its awkward features
        taken away one at a time, and the cause is the feature whose removal makes it pass.
        """
        if failure.cause or failure.fault not in (WRONG_VALUE, UNWRITTEN, RUNS_DIFFER):
            return replace(failure, cause=failure.cause or failure.fault)
        if case.aliased:
            feature, simpler = "in place", replace(case, aliased=False)
        elif not all(layout.plain for layout in case.layouts):
            plain = tuple(StridedLayout(layout.shape) for layout in case.layouts)
            feature, simpler = "strides" if case.strided else "offsets", replace(case, layouts=plain)
        elif case.runs > 1:
            feature, simpler = "repeated runs", replace(case, runs=1)
        elif case.extreme:
            feature, simpler = "values", self.spec.with_ordinary_values(case, self.dtype)
        else:
            return replace(failure, cause="sizes")
        still = self.run(self.expected(simpler))
        if not still or still.fault in (REFUSED, TOO_LARGE) or (still.rounding and not failure.rounding):
            return replace(failure, cause=feature)
        return replace(failure, cause=self.with_cause(still, simpler).cause)


def _extents(case: Case) -> list[int]:
    return [extent for layout in case.layouts for extent in layout.shape]
