"""Escapes names and other text from users' files, so that a terminal or Markdown shows it and does not act on
it.
"""

import re
from collections.abc import Iterable, Sequence


def printable(text: str) -> str:
    r"""The text with every control character but the line feed spelled out, so that it cannot act.

    >>> printable("a\x1b[2Jb")
    'a\\x1b[2Jb'
    """
    return "".join(each if each.isprintable() or each == "\n" else ascii(each)[1:-1] for each in text)


def code_span(text: str) -> str:
    """One line of Markdown in which the text stays text."""
    line = printable(" ".join(text.split()))
    fence = "`" * (1 + max(map(len, re.findall("`+", line)), default=0))
    return f"{fence} {line} {fence}" if "`" in line else f"`{line}`"


def markdown_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Padded, so that it reads as well in a terminal."""
    lines = [[cell.replace("|", r"\|") for cell in cells] for cells in (header, *rows)]
    widths = [max(3, *map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, [":".ljust(width, "-") for width in widths])
    return "\n".join(f"| {' | '.join(map(str.ljust, cells, widths))} |" for cells in lines)
