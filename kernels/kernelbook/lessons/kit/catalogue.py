"""Finds all of the book's experiments, by importing each chapter's `experiments.py`."""

import importlib

from kernelbook.lessons.kit.experiment import Experiment
from kernelbook.runtime.compile.source import PACKAGE


def experiments() -> dict[str, Experiment]:
    """Those that keep a record, by name."""
    found: dict[str, Experiment] = {}
    for path in sorted(PACKAGE.glob("lessons/*/experiments.py")):
        module = importlib.import_module(".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts))
        for value in vars(module).values():
            if isinstance(value, Experiment) and found.setdefault(value.name, value) is not value:
                raise ValueError(f"two experiments are named {value.name}")
    return {name: experiment for name, experiment in found.items() if experiment.runs != "cpu"}
