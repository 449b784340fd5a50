"""Finds all of the book's experiments, by importing each chapter's `experiments.py`."""

import importlib

from kernelbook.lessons.kit.experiment import Experiment
from kernelbook.runtime.compile.source import PACKAGE


def experiments() -> dict[str, Experiment]:
    """Those that keep a record, by name. A module may hold each by itself, or several in a list."""
    found: dict[str, Experiment] = {}
    for path in sorted(PACKAGE.glob("lessons/*/experiments.py")):
        module = importlib.import_module(".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts))
        for value in vars(module).values():
            for each in value if isinstance(value, list) else [value]:
                if isinstance(each, Experiment) and found.setdefault(each.name, each) is not each:
                    raise ValueError(f"two experiments are named {each.name}")
    return {name: experiment for name, experiment in found.items() if experiment.runs != "cpu"}
