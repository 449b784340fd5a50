"""Kernels as text: CUDA C++ made self-contained, and Python as a reader would type it."""

import functools
import inspect
import re
import textwrap
from pathlib import Path
from typing import Any

from kernelbook.runtime.compile.includes import COMMENT, LITERAL, Unit, line_directive, read_text

PACKAGE = Path(__file__).parents[2]

_OPERATOR = r"<<=|>>=|<=>|->\*|\.\.\.|\.\*|::|\+\+|--|->|<<|>>|&&|\|\||##|[-+*/%&|^=!<>]="
# Only its first parenthesis tells `#define f(x)` from `#define f (x)`.
_TOKEN = re.compile(rf"(?P<comment>{COMMENT})|{LITERAL}|(?<=define)[ \t]+\w+\(?|\w+|{_OPERATOR}|\S|\n")


def unit(source: str | Path, options: tuple[str, ...] = ()) -> Unit:
    """A file, or a string that stands for one in the working directory."""
    if isinstance(source, Path):
        return Unit(line_directive(1, source.name) + read_text(source), source.absolute(), PACKAGE, options)
    try:
        folder = Path.cwd()
    except FileNotFoundError:  # it has been deleted, and holds no headers
        folder = PACKAGE
    return Unit(source, folder / "kernel.cu", PACKAGE, options)


def inline_includes(text: str, origin: Path) -> str:
    """The text with its headers pasted in, from beside `origin` or from the package."""
    return Unit(text, origin, PACKAGE).pasted()


def read(path: Path) -> str:
    """A file with its headers pasted in, marked so that errors name the right file and line."""
    return unit(path).pasted()


@functools.lru_cache(maxsize=256)  # several experiments ask about the same large kernels
def essence(text: str) -> str:
    """The code without comments or layout: equal for two texts that compile alike."""
    lines: list[list[str]] = [[]]
    for token in _TOKEN.finditer(text.replace("\r\n", "\n").replace("\\\n", "")):
        if token[0] == "\n":
            lines.append([])
        elif not token["comment"]:
            lines[-1].append(token[0].strip())
    kept = (line for line in lines if line and line[:2] != ["#", "line"])
    return " ".join(" ".join(line) + "\n" * (line[0] == "#") for line in kept)


def python_text(function: Any) -> str:
    """The source of a function or a Numba kernel, without the annotations that say nothing."""
    text = textwrap.dedent(inspect.getsource(getattr(function, "py_func", function)))
    return re.sub(r": Any(?=[,)])| -> (Any|None)(?=:)", "", text)
