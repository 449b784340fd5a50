"""Loads a chapter's kernels for tests and `make record`, by running its cells that are tagged `kernel`."""

import functools
import json
import linecache
import types
from pathlib import Path

from kernelbook.runtime.compile.source import PACKAGE

#: Only a clone has this folder. A running notebook passes its own kernels, and never looks here.
CHAPTERS = PACKAGE.parents[1] / "chapters"


def sources(path: Path) -> list[str]:
    notebook = json.loads(path.read_bytes())
    tagged = (cell for cell in notebook["cells"] if "kernel" in cell["metadata"].get("tags", []))
    return ["".join(cell["source"]) for cell in tagged]


@functools.cache
def load(chapter: str) -> types.ModuleType:
    """What the chapter's `kernel` cells define."""
    return run(sources(CHAPTERS / f"{chapter}.ipynb"))


def run(cells: list[str]) -> types.ModuleType:
    module = types.ModuleType("__main__")  # as in Jupyter, so that its functions pickle with their code
    for source in cells:
        name = f"<cell {hash(source):x}>"
        linecache.cache[name] = len(source), None, f"{source}\n".splitlines(keepends=True), name
        exec(compile(source, name, "exec", dont_inherit=True), vars(module))
    return module
