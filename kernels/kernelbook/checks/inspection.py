"""The caller's side of an audit: every check for one dtype, and what its results add up to."""

import functools
import itertools
import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace

import numpy as np

from kernelbook.checks import on_card, subject
from kernelbook.checks.answer import Answer
from kernelbook.checks.contract import Contract
from kernelbook.checks.inputs.cases import Case, sweep
from kernelbook.checks.inputs.shaped import MASKED
from kernelbook.checks.report import Outcome, Report
from kernelbook.checks.subject import KILLED, REFUSED, Step
from kernelbook.checks.tolerance import Errors
from kernelbook.checks.trial import UNWRITTEN, WRONG, Failure, judge, run
from kernelbook.checks.worker import Worker, WorkerDiedError
from kernelbook.measure.data import fitting
from kernelbook.runtime import gpu

HUNG = "hang"
STREAM, OVERFLOW, WRAP = "current stream", "indices past 2^31", "indices past 2^32"

SLOWEST_SECONDS = 8  # for one case without a GPU
_ALWAYS_TRIED = 5000  # elements
TIMED_ELEMENTS = 2**27
_LARGE_WIDTH = 1024
_PERIOD = 192  # it has a factor of 3, so an index that wraps lands on other values


@dataclass
class Inspection:
    contract: Contract
    dtype: np.dtype
    report: Report
    worker: Worker
    timeout: float
    show: Callable[[str], None]

    #: For each aligned, contiguous case: whether it was refused.
    _refused: list[bool] = field(default_factory=list)
    #: A case that passed and showed something: for choice, that of the repeated runs.
    _witness: Case | None = None

    def carry_out(self) -> None:
        earlier = len(self.report.failures)
        if self.contract.unary and not self.contract.is_elementwise(self.dtype):
            advice = (
                'a result depends on other elements: describe the arrays, as in shapes="rows n -> rows n"'
            )
            self._fail(Failure("the reference", "not elementwise", self.dtype.name, advice))
            return
        for check, cases in itertools.groupby(self.contract.cases(self.dtype), lambda case: case.check):
            if any(failure.fault == HUNG for failure in self.report.failures):
                self._note(check, "not run")
            else:
                self._check(check, cases)
        if len(self.report.failures) == earlier:
            self._weigh_evidence()
        if "waves" not in self.report.outcomes:
            self.report.not_made["waves"] = "no dimension could be made large"
        if not gpu.available():
            return
        if len(self.report.failures) > earlier or not self._witness:
            self.report.not_made |= dict.fromkeys([STREAM, OVERFLOW], "the other checks must pass first")
            return
        self._stream(self._witness)
        self._overflow()
        if len(self.report.failures) == earlier:
            self._time(self._witness)

    def _check(self, check: str, cases: Iterable[Case]) -> None:
        failure = refusal = None
        telling, pace = [], 0.0
        for case in cases:
            if case.size > _ALWAYS_TRIED and pace * case.size > SLOWEST_SECONDS and not gpu.available():
                self.report.not_made[check] = f"from {case.size:,} elements on, it is too slow without a GPU"
                break
            answer = self.contract.answer(case)
            # Only an operation that makes numbers of a masked row promises anything for one.
            if check == MASKED and (np.isnan(answer.exact).any() or not np.isfinite(answer.exact).any()):
                telling.append(False)
                continue
            found, seconds = self._try(answer, run)
            # Small cases are all overhead.
            pace = seconds / case.size if case.size > _ALWAYS_TRIED / 2 else 0
            refused = found is not None and found.fault == REFUSED
            if all(layout.plain for layout in case.layouts) and not case.empty:
                self._refused.append(refused)
            if refused:
                refusal = refusal or found
            elif found:
                failure = failure if failure and found.rounding else found
                if not found.rounding:  # otherwise go on, to learn what tolerance would pass
                    break
            elif not case.empty:
                telling.append(not answer.shows_nothing(self.report.tolerance.atol or 0))
                if telling[-1] and (check == "repeated runs" or not self._witness):
                    self._witness = replace(case, runs=1)
        # An elementwise kernel's values are all in one check, and in the others a constant may be the point.
        all_values = self.contract.unary and check == next(sweep(self.dtype)).check
        if failure := failure or (refusal if all_values else None):
            self._fail(failure)
        elif refusal:
            self.report.refusals.append(refusal)
            self._note(check, "refused")
        else:
            empty_handed = telling and not any(telling) and (all_values or not self.contract.unary)
            self._note(check, "showed nothing" if empty_handed else "pass")

    def _weigh_evidence(self) -> None:
        """No wrong answer is not enough: there must have been right ones."""
        refused, tried = sum(self._refused), len(self._refused)
        if 2 * refused > tried:
            detail = f"{refused} of {tried} contiguous inputs: list what it takes in shapes and sizes"
            self._fail(Failure("all inputs", "refused most", self.dtype.name, detail))
        elif not self._witness:
            detail = "the reference is all NaN, or constant to within atol, wherever the kernel answered"
            self._fail(Failure("all inputs", "showed nothing", self.dtype.name, detail))

    def _try(self, answer: Answer, step: Step) -> tuple[Failure | None, float]:
        case = answer.case
        self.show(f"Auditing {self.report.name}: {case.check} ({case})")
        try:
            results, seconds = self.worker.call(
                subject.attempt, step, case, answer.blank, timeout=self.timeout
            )
        except WorkerDiedError as error:
            return Failure(case.check, "crashed the process", str(case), str(error)), 0
        except TimeoutError as error:
            return Failure(case.check, HUNG, str(case), str(error)), 0
        if isinstance(results, Failure):
            if results.fault == KILLED:
                self.worker.close()  # only a new process gets a new context
            return results, seconds
        found, errors = judge(results, answer, self.report.tolerance)
        if not found or found.fault == WRONG:
            self.report.errors[self.dtype.name] = self.report.errors.get(self.dtype.name, Errors()) | errors
        return found, seconds

    def _note(self, check: str, outcome: Outcome) -> None:
        self.report.outcomes.setdefault(check, {})[self.dtype.name] = outcome

    def _fail(self, failure: Failure) -> None:
        self.report.failures.append(failure)
        self._note(failure.check, "FAIL")

    def _settle(self, check: str, found: Failure | None) -> None:
        if not found:
            self._note(check, "pass")
        elif found.fault == REFUSED:
            self.report.not_made[check] = found.detail
        else:
            self._fail(found)

    def _stream(self, witness: Case) -> None:
        found, _ = self._try(self.contract.answer(replace(witness, check=STREAM)), on_card.on_side_stream)
        if found and found.fault in (WRONG, UNWRITTEN):
            detail = (
                f"right only after waiting for the whole GPU: launch on the current stream. {found.detail}"
            )
            found = Failure(STREAM, "wrong stream", found.case, detail)
        self._settle(STREAM, found)

    def _overflow(self) -> None:
        """The inputs are one small block over and over, so the reference need only see the block."""
        maker = self.contract.maker(self.dtype)
        axes = maker and maker.signature.lead_axes
        if not (maker and axes):
            self.report.not_made[OVERFLOW] = "it needs a free dimension in shapes that the output has too"
            return
        signature = maker.signature
        sizes = signature.bind(dict.fromkeys(signature.wide, _LARGE_WIDTH) | {signature.lead: _PERIOD})
        if signature.elements(sizes) > TIMED_ELEMENTS // 16:
            sizes = signature.bind({signature.lead: _PERIOD})
        answer = self.contract.answer(maker.case(OVERFLOW, sizes))
        if not answer.repeats_along(axes):
            self.report.not_made[OVERFLOW] = f"the reference mixes results along {signature.lead}"
            return
        shapes = signature.shapes(sizes)
        block = max(math.prod(shape) for shape, axis in zip(shapes, axes, strict=True) if axis is not None)

        def past(elements: int) -> Failure | None:
            copies = elements // block + 2
            found, _ = self._try(answer, functools.partial(on_card.repeated, axes, copies))
            return found and replace(found, case=f"{copies:,} copies of {found.case}")

        # `blockIdx.x * width` is unsigned, and lasts until 2^32. So do some of torch's own kernels.
        further = past(2**32)
        found = further and past(2**31)
        self._settle(OVERFLOW, found)
        if further and further.fault == REFUSED:
            self.report.not_made[WRAP] = further.detail
        elif further and not found:
            self.report.limits.append(replace(further, check=WRAP))

    def _time(self, witness: Case) -> None:
        inputs: list[tuple[int, ...] | np.ndarray] = list(witness.inputs)
        out = witness.layouts[-1].shape
        if (maker := self.contract.maker(self.dtype)) and (signature := maker.signature).lead:
            sizes = signature.bind(dict.fromkeys(signature.wide, _LARGE_WIDTH) | {signature.lead: 1})
            # The caller's process holds memory too.
            count = fitting(TIMED_ELEMENTS, 4 * len(signature.operands) * self.dtype.itemsize)
            while signature.elements(larger := sizes | {signature.lead: 2 * sizes[signature.lead]}) <= count:
                sizes = larger
            *shapes, out = signature.shapes(sizes)
            inputs = list(shapes)
        self.show(f"Auditing {self.report.name}: timing {self.dtype}")
        dtypes = self.dtype, self.contract.out_dtype(self.dtype)
        try:
            self.report.timings += self.worker.call(
                on_card.timings, inputs, out, dtypes, timeout=self.timeout
            )
        except (RuntimeError, WorkerDiedError, TimeoutError) as error:
            self.report.untimed.append(f"{self.dtype}: {error}")
            self.worker.close()
