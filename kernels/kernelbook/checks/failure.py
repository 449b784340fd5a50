"""`Failure`, one thing that a kernel did wrong on one case, and the names of the faults."""

from dataclasses import dataclass

from kernelbook.runtime.text import printable

WRONG_VALUE = "wrong value"
UNWRITTEN = "unwritten output"
RUNS_DIFFER = "runs differ"
STRAY_WRITE = "write outside the output"
ILLEGAL_ACCESS = "illegal access"
#: An exception that the kernel's author raised on purpose, to turn an input away.
REFUSED = "refused"
RAISED = "raised by accident"
KILLED_CONTEXT = "killed the CUDA context"
CRASHED = "crashed the process"
HUNG = "hang"
#: The emulator could not finish the case.
TOO_LARGE = "too large for the emulator"


@dataclass(frozen=True)
class Failure:
    """`check` is the family of inputs, `fault` what went wrong, and `case` the input that showed it."""

    check: str
    fault: str
    case: str
    detail: str
    #: For a wrong value: whether the check's errors are all small enough to be rounding.
    rounding: bool = False
    #: Failures that one mistake seems to explain have the same text here. The report groups them by it.
    cause: str = ""

    def __post_init__(self) -> None:
        object.__setattr__(self, "detail", printable(self.detail))  # it may quote an exception

    def __str__(self) -> str:
        return f"{self.fault} [{self.check}: {self.case}]: {self.detail}"
