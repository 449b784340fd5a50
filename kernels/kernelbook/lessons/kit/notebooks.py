"""Running a chapter and storing its outputs."""

import ast
import os
from pathlib import Path

import nbformat
from nbclient import NotebookClient

from kernelbook.lessons.kit import cells
from kernelbook.lessons.kit.experiment import SHOW_RECORDS
from kernelbook.lessons.kit.fingerprints import digest
from kernelbook.runtime.disk_cache import write_atomically


def rewrite(path: Path) -> None:
    """Run a notebook from the top, with its measurements taken from the records. An error changes nothing."""
    notebook = nbformat.read(path, as_version=4)
    client = NotebookClient(
        notebook, timeout=600, kernel_name="python3", record_timing=False, coalesce_streams=True
    )
    client.execute(cwd=path.parent, env=os.environ | {SHOW_RECORDS: "1"})
    notebook.metadata["language_info"] = {"name": "python", "pygments_lexer": "ipython3"}
    notebook.metadata["kernel_cells"] = _kernel_digest(path)
    write_atomically(path, f"{nbformat.writes(notebook)}\n".encode())


def is_current(path: Path) -> bool:
    """Whether the stored outputs are those of the kernels that the notebook has now."""
    return nbformat.read(path, as_version=4).metadata.get("kernel_cells") == _kernel_digest(path)


def _kernel_digest(path: Path) -> str:
    return digest([ast.parse(source) for source in cells.sources(path)])
