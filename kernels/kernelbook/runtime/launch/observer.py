"""Two hooks through which the audit and the lessons see the launches that other code makes."""

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any, NamedTuple


class Launch(NamedTuple):
    """One launch, with its arguments as the caller gave them."""

    kernel: Any  # a Kernel, or a wrapper that has the same methods
    grid: int | Sequence[int]
    block: int | Sequence[int]
    args: Sequence[Any] | None  # None for the library's own launches, which pass bare addresses
    shared_mem: int

    def bind(self) -> Callable[[], None]:
        """The launch with its checks already made."""
        return self.kernel.bind(self.grid, self.block, self.args, self.shared_mem)


#: While this holds a function, `kb.launch` passes each launch to it and does not run the kernel.
RECEIVER: ContextVar[Callable[[Launch], None] | None] = ContextVar("receiver", default=None)
#: While this holds a function, each launch on a GPU is passed to it just before it is queued.
OBSERVER: ContextVar[Callable[[Launch], None] | None] = ContextVar("observer", default=None)
