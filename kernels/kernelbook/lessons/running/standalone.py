"""A chapter as a notebook that stands alone: it installs what it needs, and its links lead to the site."""

import ast
import inspect
import re
import textwrap
from collections.abc import Callable
from pathlib import Path

import nbformat

from kernelbook.lessons.running import installer
from kernelbook.runtime import environment

_HEADING = """\
# @title Run this first: it installs what is missing
# It needs Linux and g++, with or without a GPU.
# Kernelbook comes from the book's wheel, and the rest from PyPI. If all is there, this does nothing.
"""
_RELATIVE_TARGET = re.compile(r"(?<=\]\()[^\s():]+(?=\))")


def install_cell(address: str, expected: str) -> str:
    """The installer inside one function, so that its names stay out of the chapter."""
    body = "\n\n".join(_code_of(inspect.getsource(module)) for module in (environment, installer))
    body += f"\n\n\ninstall({address!r}, {expected!r})"
    return f"{_HEADING}def _install():\n{textwrap.indent(body, '    ')}\n\n\n_install()"


def _code_of(source: str) -> str:
    """A module without its docstring and its imports from Kernelbook."""
    lines, statements = source.splitlines(), ast.parse(source).body
    ours = (each for each in statements if re.match(r"from kernelbook\b", ast.unparse(each)))
    for statement in reversed([statements[0], *ours]):
        del lines[statement.lineno - 1 : statement.end_lineno]
    return "\n".join(lines).strip()


def convert(chapter: Path, first_cell: str, locate: Callable[[str], str]) -> str:
    """`locate` gives the address of a link's relative target."""

    def relink(text: str) -> str:
        return _RELATIVE_TARGET.sub(lambda target: locate(target[0]), text)

    notebook = nbformat.read(chapter, as_version=4)
    for cell in notebook.cells:
        if cell.cell_type == "markdown":
            cell.source = relink(cell.source)
        for output in cell.get("outputs", []):
            if "text/markdown" in output.get("data", {}):
                output.data["text/markdown"] = relink(output.data["text/markdown"])
    folded = {"cellView": "form", "jupyter": {"source_hidden": True}}  # in Colab, and in Jupyter
    notebook.cells.insert(0, nbformat.v4.new_code_cell(first_cell, id="install", metadata=folded))
    notebook.metadata["accelerator"] = "GPU"  # Colab then starts with one
    return f"{nbformat.writes(notebook)}\n"
