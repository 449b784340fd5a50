"""A function that is put together line by line.

A small launch takes 3 microseconds, and so do a few loops and helper calls around it. Written out, they go.
"""

import functools
import textwrap
from collections.abc import Callable
from typing import Any


class Script:
    """The body of `run(args, shape=None)`, in which `args` are unpacked as a0, a1 and so on."""

    def __init__(self, arguments: int) -> None:
        self._lines = ["".join(f"a{i}, " for i in range(arguments)) + "= args"]
        self._values: list[Any] = []

    def add(self, line: str, i: int = 0, **values: Any) -> None:
        """`{i}` is spelled out. Each other field is bound to its value, which never becomes text."""
        names = {name: f"v{len(self._values) + n}" for n, name in enumerate(values)}
        self._values += values.values()
        self._lines.append(line.format(i=i, **names))

    def unless(self, condition: str, i: int = 0, **values: Any) -> None:
        """The function gives up here, and returns None, if the condition holds."""
        self.add(f"if {condition}: return None", i, **values)

    def function(self) -> Callable[..., Any]:
        return _maker("\n".join(self._lines), len(self._values))(*self._values)


@functools.lru_cache(maxsize=256)
def _maker(body: str, values: int) -> Callable[..., Any]:
    names = ", ".join(f"v{n}" for n in range(values))
    source = f"def make({names}):\n def run(args, shape=None):\n{textwrap.indent(body, '  ')}\n return run"
    made: dict[str, Any] = {}
    exec(compile(source, "<remembered launch>", "exec"), made)
    return made["make"]
