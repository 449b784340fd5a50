"""`Report`: what an audit found, and how it is written as Markdown."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from kernelbook.checks.failure import WRONG_VALUE, Failure
from kernelbook.checks.inputs.cases import Case
from kernelbook.checks.tolerance import Errors, Tolerance
from kernelbook.measure.timer import Row
from kernelbook.runtime.text import code_span, markdown_table

Outcome = Literal["pass", "refused", "showed nothing", "FAIL", "not run"]

EMULATOR, CPU = "the emulator", "the CPU"

_MESSAGE_LIMIT = 400


@dataclass
class Report:
    """The result of `kb.audit`. A notebook shows it as its Markdown.

    Attributes:
        failures: For each dtype and check that failed, the first and smallest input that showed it. Each has
            a `check`, a `fault`, the `case` and a `detail` with the expected and actual values.
        launches: How many launches by `kb.launch` or a `kb.Kernel` ran in each place: "the emulator", or the
            GPU's name. It is empty if there were none.
        refusals: In the same form, inputs that the kernel turned away with an exception.
        limits: In the same form, a kernel that is right past 2^31 elements and wrong past 2^32.
        outcomes: For each check and dtype: "pass", "refused" (some input was), "showed nothing" (the
            reference was all NaN or constant), "FAIL" or "not run".
        errors: For each dtype, the worst error and the tolerance that would pass.
        not_made: The checks that could not be made here, or not in full, each with its reason.
        timings: On a GPU, a row for the kernel, the rival and the roof, for each dtype that passed.
    """

    name: str
    place: str
    #: One for each result.
    tolerances: list[Tolerance]
    strided: bool
    outcomes: dict[str, dict[str, Outcome]] = field(default_factory=dict)
    failures: list[Failure] = field(default_factory=list)
    refusals: list[Failure] = field(default_factory=list)
    limits: list[Failure] = field(default_factory=list)
    errors: dict[str, Errors] = field(default_factory=dict)
    not_made: dict[str, str] = field(default_factory=dict)
    timings: list[Row] = field(default_factory=list)
    untimed: list[str] = field(default_factory=list)
    launches: dict[str, int] = field(default_factory=dict)
    #: On a GPU, for a kernel of another library's, such as Triton: the launches in one call, if known.
    launches_per_call: int | None = None
    #: How many cases the launcher answered with no launch, as a fallback to host code does.
    calls_without_launch: int = 0
    #: How many cases were too large for the emulator.
    left_out: int = 0

    @property
    def passed(self) -> bool:
        """No check failed. A refusal is no failure, unless most inputs or a dtype's values go untried."""
        return not self.failures

    @property
    def causes(self) -> list[list[Failure]]:
        """The failures, in a group for each mistake that seems to lie behind them."""
        return _grouped(self.failures)

    @property
    def headline(self) -> str:
        """The verdict, and what ran."""
        return f"Audit of {self.name}: {self._verdict()}. {self._what_ran()}"

    def record(self, check: str, dtype: np.dtype, outcome: Outcome) -> None:
        self.outcomes.setdefault(check, {})[dtype.name] = outcome

    def record_failure(self, failure: Failure, dtype: np.dtype) -> None:
        self.failures.append(failure)
        self.record(failure.check, dtype, "FAIL")

    def record_left_out(self, check: str, cases: Sequence[Case]) -> None:
        self.left_out += len(cases)
        self.not_made[check] = (
            f"{_counted(len(cases), 'input')} too large for the emulator, of which only the launch "
            f"limits were checked; the smallest is {min(cases, key=lambda case: case.size)}"
        )

    def clear(self) -> None:
        """Drop all findings, when one explanation replaces them."""
        for findings in self.outcomes, self.failures, self.refusals, self.errors, self.not_made:
            findings.clear()
        self.left_out = 0

    def to_markdown(self) -> str:
        """The report, ready to paste into a pull request."""
        scope = "" if self.strided else " Declared contiguous-only: strided views were not tried."
        dtypes = list(dict.fromkeys(dtype for row in self.outcomes.values() for dtype in row))
        grid = [
            [check, *(row.get(dtype, "").replace("FAIL", "**FAIL**") for dtype in dtypes)]
            for check, row in self.outcomes.items()
        ]
        parts = [
            f"**Audit of {_literal(self.name)}: {self._verdict()}.** {self._what_ran()} "
            f"Compared {self._comparison()}.{scope}",
            _findings("Failures, one line for each cause", self.failures),
            markdown_table(["check", *dtypes], grid),
            self._accuracy(),
            self._allowance(),
            _findings("Limits, which the kernel should state or refuse", self.limits),
            _findings("Refused with an exception, which is not a wrong answer", self.refusals),
            self._gaps(),
            self._speed(),
            *(f"Not timed: {_literal(reason)}" for reason in self.untimed),
        ]
        return "\n\n".join(filter(None, parts))

    def _repr_markdown_(self) -> str:
        return self.to_markdown()

    def __repr__(self) -> str:
        return self.to_markdown()

    def _verdict(self) -> str:
        if self.passed:
            verdict = "passed"
        else:
            checks = len({failure.check for failure in self.failures})
            verdict = f"failed, with {_counted(len(self.causes), 'cause')} in {_counted(checks, 'check')}"
        if not self.launches and (self.place == CPU or self.launches_per_call == 0):
            verdict += ", but no kernel was launched" if self.passed else ", and no kernel was launched"
        verdict += ", but wrong past 2^32 elements" if self.limits else ""
        return verdict + (f", with refusals in {len(self.refusals)} of its checks" if self.refusals else "")

    def _what_ran(self) -> str:
        if not self.launches:
            if self.place == CPU:
                return "Only host code ran, on the CPU."
            ours = f"On {self.place}, no kernel was launched by kb.launch or a kb.Kernel"
            if self.launches_per_call is None:
                return f"{ours}, and other libraries' launches were not counted."
            return (
                f"{ours}, and other libraries made {_counted(self.launches_per_call, 'launch')} in one call."
            )
        places = (f"{_counted(count, 'launch')} on {place}" for place, count in self.launches.items())
        sentences = [f"It made {' and '.join(places)}."]
        if self.calls_without_launch:
            sentences.append(f"It answered {_counted(self.calls_without_launch, 'input')} with no launch.")
        if self.left_out:
            sentences.append(f"Too large for the emulator: {_counted(self.left_out, 'input')}.")
        return " ".join(sentences)

    def _comparison(self) -> str:
        if len(set(self.tolerances)) == 1:
            return f"{self.tolerances[0]} the reference"
        return "the results, in order, " + "; ".join(f"{each} the reference" for each in self.tolerances)

    def _accuracy(self) -> str:
        cells = [[dtype, *_describe(errors)] for dtype, errors in self.errors.items() if errors.ulps != 0]
        header = ["dtype", "worst error", "in ULP", "which is", "these values would pass at"]
        return markdown_table(header, cells) if cells else ""

    def _allowance(self) -> str:
        excused = sum(errors.excused for errors in self.errors.values())
        reason = "on long sums or extreme rows, by no more than those inputs amplify rounding"
        return f"{excused:,} of the results fell outside the tolerance {reason}." if excused else ""

    def _gaps(self) -> str:
        lines = [f"- **{check}**: {_literal(reason)}" for check, reason in self.not_made.items()]
        return "\n".join(["Not checked here:\n", *lines]) if lines else ""

    def _speed(self) -> str:
        cells = [
            [
                row["dtype"],
                f"{row['elements']:,}",
                row["contender"],
                f"{row['median_us']:,.1f} ({row['low_us']:,.1f} to {row['high_us']:,.1f})",
                f"{row['tb_per_s']:.2f}",
                f"{row['roof_share']:.1%}",
            ]
            for row in self.timings
        ]
        header = [
            "dtype",
            "elements",
            "timed cold",
            "median µs (10th to 90th percentile)",
            "TB/s",
            "of the roof",
        ]
        return markdown_table(header, cells) if cells else ""


def _describe(errors: Errors) -> list[str]:
    passing = errors.passing
    return [
        f"{errors.absolute:.2g}" if passing else "a wrong NaN or infinity",
        "" if errors.ulps is None else f"{errors.ulps:,}",
        "**gross**" if errors.gross else "rounding",
        f"`rtol={passing['rtol']:g}, atol={passing['atol']:g}`" if passing else "no tolerance",
    ]


def _fault(failure: Failure) -> str:
    return f"{WRONG_VALUE}, small enough to be rounding" if failure.rounding else failure.fault


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 'es' if noun.endswith('ch') else 's'}"


def _grouped(failures: Sequence[Failure]) -> list[list[Failure]]:
    """By cause. Errors of rounding all have the cause of the first: too few digits somewhere."""
    groups: dict[str, list[Failure]] = {}
    rounding = next((each.cause for each in failures if each.rounding), "")
    for each in failures:
        groups.setdefault(rounding if each.rounding else each.cause or each.fault, []).append(each)
    return list(groups.values())


def _findings(title: str, found: list[Failure]) -> str:
    lines = []
    for first, *others in _grouped(found):
        also = ", ".join(dict.fromkeys(each.check for each in others if each.check != first.check))
        line = f"- **{first.check}**, {_fault(first)} ({first.case}): {_literal(first.detail)}"
        lines.append(f"{line}. Also in: {also}." if also else line)
    return "\n".join([f"{title}:\n", *lines]) if found else ""


def _literal(text: str) -> str:
    return code_span(text if len(text) <= _MESSAGE_LIMIT else f"{text[:_MESSAGE_LIMIT]}...")
