"""The three ways in which a launch on the emulator fails. Each leaves the arrays as they were."""

from kernelbook.runtime.compile.binary import CompileError
from kernelbook.runtime.gpu import NoGPUError


class KernelFault(RuntimeError):
    """The kernel did what a GPU forbids. On the emulator, its arrays are left as they were.

    Attributes:
        kind: What it did, such as `"race"`, `"out of bounds"` or `"unset value"`.
        lines: The source lines that the message names, each as `"file:line"`.
    """

    def __init__(self, message: str, kind: str = "fault", lines: tuple[str, ...] = ()) -> None:
        super().__init__(message)
        self.kind = kind
        self.lines = lines

    def _render_traceback_(self) -> list[str]:
        """What a notebook shows. The fault is in the kernel, so Python's frames would only bury it."""
        return [f"KernelFault: {self}"]


class TooMuchWorkError(ValueError):
    """The launch is too large for the emulator. That says nothing against the kernel."""


class UnsupportedInstructionError(NoGPUError, CompileError):
    """A thread reached an instruction that the emulator lacks. That says nothing against the kernel."""
