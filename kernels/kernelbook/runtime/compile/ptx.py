"""Reading PTX: its statements, and which of a kernel's pointers it may write through."""

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

NAME = re.compile(r"(?<![\w.])[%$_A-Za-z][\w$]*(?:\.[xyz]\b)?")

_STATEMENT = re.compile(
    r"""(?P<directive>\.(?:version|target|address_size|file|loc)\b[^\n]*|\.pragma[^;]*;)
      | (?P<brace>[{}])
      | (?P<label>[\w$]+)\s*:(?!:)
      | (?P<function>(?:\.(?:visible|weak|extern)\s+)?\.(?:entry|func)\b[^;{]*;?)
      | (?P<variable>\.[^;]+);
      | (?P<instruction>[@a-z][^;]*);""",
    re.VERBOSE,
)
_COMMENT = re.compile(r'("[^"\n]*")|//.*|/\*[\s\S]*?\*/')  # or a string, which may hold slashes
_INSTRUCTION = re.compile(r"(?:@ ?(!? ?\S+) )?([\w.:]+(?: \.[a-z][\w.:]*)*)(.*)")
_OPERAND = re.compile(r"(?:\{[^}]*\}|\([^)]*\)|\[[^]]*\]|[^,])+")


class InstructionText(NamedTuple):
    guard: str | None  # a predicate, perhaps after "!"
    opcode: str
    operands: list[str]


def statements(ptx: str) -> Iterator[tuple[str, str]]:
    """Each statement's kind (a group's name in `_STATEMENT`) and its text, on one line."""
    code = _COMMENT.sub(r"\1", ptx)
    code = re.sub(r"\.section\s[^{]*\{[^}]*\}", "", code)  # tables for a debugger
    for found in _STATEMENT.finditer(code):
        kind = str(found.lastgroup)
        yield kind, " ".join(found[kind].split())


def instruction(text: str) -> InstructionText:
    guard, opcode, operands = _INSTRUCTION.findall(text)[0]
    return InstructionText(
        guard.replace(" ", "") or None, opcode.replace(" ", ""), _OPERAND.findall(operands.replace(" ", ""))
    )


def parameters(header: str) -> list[str]:
    """The names of a function's parameters, with its result first if it has one."""
    return re.findall(r"\.param(?: \.[\w.]+| \d+)+ ([%\w$]+)", header)


def written_parameters(ptx: str) -> set[int]:
    """The positions of the kernel's parameters from which an address that it writes to may be computed.

    A pointer that is itself stored, or passed to a function, is lost from sight and so counts as written.
    """
    made_from: dict[str, set[str]] = defaultdict(set)
    suspects: list[str] = []
    declared: list[str] = []
    for kind, text in statements(ptx):
        if kind == "function" and ".entry" in text:
            declared = parameters(text)
        elif kind == "instruction":
            _, opcode, operands = instruction(text)
            names = [NAME.findall(operand) for operand in operands] or [[]]
            if opcode.startswith(("ld.", "ldu.")) and ".param" not in opcode:
                continue
            if "[" in text and not opcode.startswith("ld."):
                suspects += [name for group in names for name in group]
            else:
                for result in names[0]:
                    made_from[result].update(*names[1:])
    reached = set(suspects)
    while suspects:
        sources = made_from[suspects.pop()] - reached
        reached |= sources
        suspects += sources
    return {position for position, name in enumerate(declared) if name in reached}
