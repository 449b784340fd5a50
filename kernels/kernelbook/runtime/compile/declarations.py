"""The `__global__` functions that a source declares, read from its text for the sake of error messages.

Nothing is preprocessed, so a kernel that a macro declares is missed. No result depends on this module.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from kernelbook.runtime.compile.source import token_lines

_CLOSING = {"(": ")", "[": "]", "{": "}", "<": ">"}
_ATTRIBUTES = {"__launch_bounds__", "__cluster_dims__", "__maxnreg__", "__attribute__", "__block_size__"}
_QUALIFIERS = {"const", "volatile", "__restrict__", "__restrict", "__grid_constant__", "struct", "typename"}
_TYPE_WORDS = {"bool", "char", "short", "int", "long", "unsigned", "signed", "float", "double", "void"}


class Declaration(NamedTuple):
    name: str  # with its namespaces
    is_template: bool
    parameters: tuple[tuple[str, ...], ...]  # the tokens of each, without any default value

    @property
    def parameter_names(self) -> tuple[str | None, ...]:
        return tuple(map(_parameter_name, self.parameters))

    @property
    def with_types(self) -> str:
        """The name that picks this one of several overloads, such as `scale(float*, int)`."""
        types = (
            " ".join(token for token in tokens if token not in (name, "__restrict__")).replace(" *", "*")
            for tokens, name in zip(self.parameters, self.parameter_names, strict=True)
        )
        return f"{self.name}({', '.join(types)})"


def kernels_in(texts: Iterable[str]) -> list[Declaration]:
    return [each for text in texts if "__global__" in text for each in _declarations(text)]


def bare_name(name: str) -> str:
    """A kernel's name without template arguments or parameter types."""
    return name.partition("<")[0].partition("(")[0].replace(" ", "").removeprefix("::")


def matching(declared: Iterable[Declaration], name: str) -> list[Declaration]:
    """The declarations that a name may mean, with or without its namespaces."""
    return [each for each in declared if f"::{each.name}".endswith(f"::{bare_name(name)}")]


def _declarations(text: str) -> Iterator[Declaration]:
    tokens = [token for line in token_lines(text) if line[0] != "#" for token in line]
    scopes: list[str] = []  # for each open brace, the name of its namespace or nothing
    start = 0  # of the current statement
    for position, token in enumerate(tokens):
        if token == "__global__":
            # `void` comes before the name, and attributes may stand on either side of it.
            opening = position + 1
            while opening < len(tokens) and (tokens[opening] != "(" or tokens[opening - 1] in _ATTRIBUTES):
                opening = _past_bracket(tokens, opening) if tokens[opening] == "(" else opening + 1
            if opening < len(tokens) and tokens[opening - 1].isidentifier():
                name = "::".join(filter(None, [*scopes, tokens[opening - 1]]))
                parameters = _split(tokens[opening + 1 : _past_bracket(tokens, opening) - 1])
                yield Declaration(name, "template" in tokens[start:position], parameters)
        elif token == "{":
            scopes.append("".join(tokens[start + 1 : position]) if tokens[start] == "namespace" else "")
        elif token == "}" and scopes:
            scopes.pop()
        if token in ("{", "}", ";"):
            start = position + 1


def _past_bracket(tokens: list[str], opening: int) -> int:
    depth, bracket = 0, tokens[opening]
    for position in range(opening, len(tokens)):
        closed = 2 if (bracket, tokens[position]) == ("<", ">>") else tokens[position] == _CLOSING[bracket]
        depth += (tokens[position] == bracket) - closed
        if depth <= 0:
            return position + 1
    return len(tokens)


def _split(tokens: list[str]) -> tuple[tuple[str, ...], ...]:
    parameters: list[list[str]] = [[]]
    position = 0
    while position < len(tokens):
        end = _past_bracket(tokens, position) if tokens[position] in _CLOSING else position + 1
        if tokens[position] == ",":
            parameters.append([])
        else:
            parameters[-1] += tokens[position:end]
        position = end
    return tuple(tuple(each[: each.index("=")] if "=" in each else each) for each in parameters if each)


def _parameter_name(tokens: tuple[str, ...]) -> str | None:
    words = [token for token in tokens if token not in _QUALIFIERS]
    if "[" in words:  # `float x[]`, or `float (*x)[4]`
        words = [word for word in words[: words.index("[")] if word != ")"]
    named = len(words) > 1 and words[-1].isidentifier() and words[-1] not in _TYPE_WORDS and words[-2] != "::"
    return words[-1] if named else None
