"""What an audit found, and its Markdown."""

from dataclasses import dataclass, field
from typing import Literal

from kernelbook.checks.tolerance import Errors, Tolerance
from kernelbook.checks.trial import WRONG, Failure
from kernelbook.measure.timer import Row
from kernelbook.runtime.text import code_span, markdown_table

Outcome = Literal["pass", "refused", "showed nothing", "FAIL", "not run"]

_MESSAGE_LIMIT = 400


@dataclass
class Report:
    """The result of `kb.audit`. A notebook shows it as its Markdown.

    Attributes:
        failures: For each dtype and check that failed, the first and smallest input that showed it. Each has
            a `check`, a `fault`, the `case` and a `detail` with the expected and actual values.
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
    tolerance: Tolerance
    strided: bool
    outcomes: dict[str, dict[str, Outcome]] = field(default_factory=dict)
    failures: list[Failure] = field(default_factory=list)
    refusals: list[Failure] = field(default_factory=list)
    limits: list[Failure] = field(default_factory=list)
    errors: dict[str, Errors] = field(default_factory=dict)
    not_made: dict[str, str] = field(default_factory=dict)
    timings: list[Row] = field(default_factory=list)
    untimed: list[str] = field(default_factory=list)

    @property
    def passed(self) -> bool:
        """No check failed. A refusal is no failure, unless most inputs or a dtype's values go untried."""
        return not self.failures

    def to_markdown(self) -> str:
        """The report, ready to paste into a pull request."""
        verdict = "passed" if self.passed else f"{len(self.failures)} failed"
        verdict += ", but wrong past 2^32 elements" if self.limits else ""
        verdict += f", with refusals in {len(self.refusals)} of its checks" if self.refusals else ""
        scope = "" if self.strided else " Declared contiguous-only: strided views were not tried."
        dtypes = list(dict.fromkeys(dtype for row in self.outcomes.values() for dtype in row))
        grid = [
            [check, *(row.get(dtype, "").replace("FAIL", "**FAIL**") for dtype in dtypes)]
            for check, row in self.outcomes.items()
        ]
        parts = [
            f"**Audit of {_literal(self.name)}: {verdict}.** "
            f"Compared {self.tolerance} the reference, on {self.place}.{scope}",
            markdown_table(["check", *dtypes], grid),
            self._accuracy(),
            self._allowance(),
            _findings("Failures", self.failures),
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
    return f"{WRONG}, by rounding" if failure.rounding else failure.fault


def _findings(title: str, found: list[Failure]) -> str:
    lines = [f"- **{each.check}**, {_fault(each)} ({each.case}): {_literal(each.detail)}" for each in found]
    return "\n".join([f"{title}:\n", *lines]) if found else ""


def _literal(text: str) -> str:
    return code_span(text if len(text) <= _MESSAGE_LIMIT else f"{text[:_MESSAGE_LIMIT]}...")
