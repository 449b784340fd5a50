import ast
import collections
import graphlib
import subprocess
import sys

import pytest

from kernelbook.runtime.compile.source import PACKAGE

FOUNDATIONS = {"runtime", "measure", "checks"}
CASES = {"elementwise", "spmv", "profiling"}
MAY_IMPORT = {
    "runtime": set(),
    "measure": {"runtime"},
    "checks": {"runtime", "measure"},
    **dict.fromkeys(CASES, FOUNDATIONS),
    "cli": FOUNDATIONS | CASES,
    "lessons": FOUNDATIONS | CASES | {""},  # they use the package as a reader does
    "": FOUNDATIONS | CASES,
}
#: The layers inside the two large folders, lowest first. A name stands for that module or folder.
LAYERS = {
    "runtime": [
        "environment text disk_cache",
        "gpu",
        "torch compile",
        "arrays profiler_hook numba_cuda",
        "emulator",
        "numba",
        "launch",
    ],
    "spmv": [
        "ragged",
        "matrix",
        "formats converting blocking reference",
        "layouts",
        "reductions",
        "templates",
        "design",
        "stages codegen",
        "tuning.heuristics launching",
        "product",
        "update",
        "plan_state",
        "torch_op",
        "plan",
        "building",
        "tuning cg",
        "race",
    ],
}
MODULES = {
    ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(".__init__"): path
    for path in PACKAGE.rglob("*.py")
}


def imported(path):
    """The package's modules that a file imports, inside functions too."""
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names if alias.name in MODULES)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, path
            names = (f"{node.module}.{alias.name}" for alias in node.names)
            yield from (name if name in MODULES else node.module for name in names if node.module in MODULES)


IMPORTS = {module: set(imported(path)) for module, path in MODULES.items()}


def part(module, depth=1):
    return [*module.split("."), "", ""][depth]


def test_every_part_has_its_rule():
    assert {part(module) for module in MODULES} == set(MAY_IMPORT)


@pytest.mark.parametrize("name", sorted(MAY_IMPORT))
def test_imports_point_one_way(name):
    for module in (module for module in MODULES if part(module) == name and "__main__" not in module):
        assert {part(each) for each in IMPORTS[module]} <= MAY_IMPORT[name] | {name}, module


@pytest.mark.parametrize("folder", LAYERS)
def test_inside_a_folder_imports_point_to_lower_layers(folder):
    height = {
        f"kernelbook.{folder}.{name}": i for i, layer in enumerate(LAYERS[folder]) for name in layer.split()
    }

    def place(module):
        return max((name for name in height if f"{module}.".startswith(f"{name}.")), key=len)

    inside = {
        module for module in MODULES if part(module) == folder and part(module, 2) not in ("", "__main__")
    }
    upwards = [
        (module, each)
        for module in inside
        for each in IMPORTS[module] & inside
        if place(each) != place(module) and height[place(each)] >= height[place(module)]
    ]
    assert upwards == []


def test_no_two_folders_import_each_other():
    """Modules can be free of circles while their folders are not. `LAYERS` covers the two large folders."""
    siblings = collections.defaultdict(set)
    for module in (module for module in MODULES if not module.endswith("__main__")):
        for each in IMPORTS[module]:
            ours, theirs = module.split("."), each.split(".")
            depth = sum(ours[: k + 1] == theirs[: k + 1] for k in range(len(ours)))
            if depth < min(len(ours), len(theirs)) and ".".join(ours[1:depth]) not in LAYERS:
                siblings[tuple(ours[: depth + 1])].add(tuple(theirs[: depth + 1]))
    graphlib.TopologicalSorter(siblings).prepare()


def test_there_is_no_circle():
    graphlib.TopologicalSorter(IMPORTS).prepare()


def test_the_kit_imports_no_chapter():
    used = (each for module in MODULES if part(module, 2) == "kit" for each in IMPORTS[module])
    assert {part(each, 2) for each in used if part(each) == "lessons"} == {"kit"}


def test_the_library_holds_nothing_that_only_lessons_reach():
    documented = ["cli", "spmv.__main__", "profiling.benchmark", "spmv.matrix.families"]
    waiting, reached = ["kernelbook", *(f"kernelbook.{name}" for name in documented)], set()
    while waiting:
        reached.add(module := waiting.pop())
        waiting += IMPORTS[module] - reached
    library = {name for name, path in MODULES.items() if part(name) != "lessons" and path.stem != "__init__"}
    # A function's contract lies beside it, whether or not the function calls it.
    assert {name for name in library - reached if not name.endswith(".reference")} == set()


def test_the_package_imports_nothing_heavy():
    script = """
import sys, numpy, kernelbook
kernelbook.hardshrink(numpy.ones(3))
print(sorted(sys.modules.keys() & {"torch", "cupy", "numba", "pandas", "scipy", "matplotlib", "IPython"}))
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "[]\n"
