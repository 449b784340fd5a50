import ast
import subprocess
import sys

import pytest

from kernelbook.runtime.source import PACKAGE

FOUNDATIONS = {"runtime", "measure", "checks"}
CASES = {"elementwise", "spmv", "profiling"}
MAY_IMPORT = {
    "runtime": set(),
    "measure": {"runtime"},
    "checks": {"runtime", "measure"},
    **dict.fromkeys(CASES, FOUNDATIONS),
    "exercises": FOUNDATIONS | CASES | {"everything"},  # they use the package as a reader does
    "plots": FOUNDATIONS | CASES,
    "book": FOUNDATIONS,
}


def imported_parts(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            names = (f"{prefix}{alias.name}".split(".") for alias in node.names)
            yield from (name[1] if name[1:] else "everything" for name in names if name[0] == "kernelbook")


@pytest.mark.parametrize("part", sorted(MAY_IMPORT))
def test_imports_point_one_way(part):
    paths = list((PACKAGE / part).rglob("*.py"))
    assert paths
    for path in paths:
        assert set(imported_parts(path)) <= MAY_IMPORT[part] | {part}, path


def test_the_package_imports_nothing_heavy():
    script = """
import sys, numpy, kernelbook
kernelbook.hardshrink(numpy.ones(3))
print(sorted(sys.modules.keys() & {"torch", "cupy", "numba", "pandas", "scipy", "matplotlib", "IPython"}))
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "[]\n"
