"""A one-line progress message for a notebook or a terminal, which is erased when the job ends."""

import contextlib
import shutil
import sys
from collections.abc import Callable, Iterator


@contextlib.contextmanager
def progress() -> Iterator[Callable[[str], None]]:
    """Yields a function that replaces the line. Redirected output gets nothing, as it cannot be erased."""
    show = _in_notebook() or _in_terminal
    try:
        yield show
    finally:
        show("")


def _in_notebook() -> Callable[[str], None] | None:
    ipython = sys.modules.get("IPython")
    if not (ipython and hasattr(ipython.get_ipython(), "kernel")):
        return None
    from IPython.display import display

    # It starts and ends with no data, so that a saved notebook is the same after every run.
    handle = display({}, raw=True, display_id=True)
    return lambda line: handle.update({"text/plain": line} if line else {}, raw=True)


def _in_terminal(line: str) -> None:
    if sys.stderr and sys.stderr.isatty():
        print(
            f"\r\x1b[K{line[: shutil.get_terminal_size().columns - 1]}", end="", file=sys.stderr, flush=True
        )
