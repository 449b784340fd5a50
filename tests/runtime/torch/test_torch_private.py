"""torch's private names can change in any release, so they stand in one module."""

import ast

import pytest

from kernelbook.runtime.compile.source import PACKAGE
from kernelbook.runtime.torch import torch_private


def is_private(name):
    return name.startswith("_") and not name.endswith("__")


def private_names(source):
    """Private names that are imported from torch, or reached by way of it or of a variable bound to it."""
    nodes, roots = list(ast.walk(ast.parse(source))), {"torch"}

    def is_torchs(node):
        words = (getattr(each, "id", None) or getattr(each, "value", None) for each in ast.walk(node))
        return any(isinstance(word, str) and word.split(".")[0] in roots for word in words)

    for node in nodes:
        if isinstance(node, ast.Import | ast.ImportFrom):
            for alias in node.names:
                path = f"{getattr(node, 'module', '')}.{alias.name}".strip(".").split(".")
                if path[0] == "torch":
                    roots.add(alias.asname or alias.name)
                    yield from filter(is_private, path)
        elif isinstance(node, ast.Assign) and is_torchs(node.value):
            names = (each for target in node.targets for each in getattr(target, "elts", [target]))
            roots |= {each.id for each in names if isinstance(each, ast.Name)}
    for node in nodes:
        if isinstance(node, ast.Attribute) and is_private(node.attr) and is_torchs(node.value):
            yield node.attr


@pytest.mark.parametrize(
    "source",
    [
        "torch._C",
        "from torch._dynamo import guards",
        "from torch import autograd\nautograd._enable_record_function",
        "sys.modules['torch']._C",
        "profiler = sys.modules.get('torch.autograd.profiler')\nprofiler._is_profiler_enabled",
    ],
)
def test_the_search_finds_them(source):
    assert list(private_names(source))


def test_they_stand_in_one_module():
    library = [path for path in PACKAGE.rglob("*.py") if "lessons" not in path.relative_to(PACKAGE).parts]
    found = {str(path): names for path in library if (names := set(private_names(path.read_text())))}
    assert list(found) == [torch_private.__file__], found
