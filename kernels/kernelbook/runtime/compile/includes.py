"""Pasting a kernel's headers into it, so that its text alone decides what is compiled and can key the cache.

The compiler still does the preprocessing. A header is pasted at each `#include`, in live and dead branches
alike, and where only the compiler can tell which file is meant, it is asked.
"""

import functools
import hashlib
import re
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from kernelbook.runtime.compile import nvrtc
from kernelbook.runtime.compile.sass import LISTING_ARCH

COMMENT = r"//(?:\\\n|[^\n])*|/\*[\s\S]*?\*/"
#: Where `//`, `#` and spaces are only characters. Numbers are here for the quotes in 1'000'000.
LITERAL = (
    r'(?:\b(?:u8|[uUL])?R"(?P<fence>[^\s()\\]*)\([\s\S]*?\)(?P=fence)"'
    r'|(?:\b(?:u8|[uUL]))?(?:"(?:\\[\s\S]|[^"\\\n])*"|\'(?:\\[\s\S]|[^\'\\\n])+\'))\w*'
    r"|(?:\b|\.)\d(?:[eEpP][+-]|'\w|[\w.])*|(?<=include)[ \t]*\(?<[^>\n]*>"
)

_HIDING = re.compile(rf"(?P<comment>{COMMENT})|{LITERAL}|\\\n")
_DIRECTIVE = re.compile(r"^[ \t\f\0]*(?:#|%:)(.*)", re.MULTILINE)
_HEADER = re.compile(r'"[^"]+"|<[^>]+>')
_HAS_INCLUDE = re.compile(r'\b__has_include\s*\(\s*("[^"]+"|<[^>]+>|\w+\s*(?:\([^()]*\))?)\s*\)')
_MOST_GUESSES = 4  # pastes of one header that may be dead. Beyond them, or in a cycle, the compiler is asked
_DEEPEST = 64

Place = tuple[int, ...]  # the offsets of the includes that lead to a directive, and its own


class _Directive(NamedTuple):
    start: int
    end: int
    name: str
    operand: str


@dataclass
class Unit:
    """A kernel's text, the file that it stands for, and the headers as they were when first read."""

    text: str
    origin: Path
    library: Path  # where a quoted header is looked for if it is not beside its includer
    options: tuple[str, ...] = ()
    files: dict[Path, str] = field(default_factory=dict)
    _for_any_arch: str | None = None

    def pasted(self, arch: int = LISTING_ARCH) -> str:
        if self._for_any_arch is not None:
            return self._for_any_arch
        answers: dict[Place, str] = {}
        paster = _Paster(self, answers, asking=True)
        if not paster.questions:
            self._for_any_arch = paster.text
            return paster.text
        while paster.questions and (reached := nvrtc.first_question(paster.text, arch, self.options)):
            answers[paster.questions[reached[0]]] = reached[1]
            paster = _Paster(self, answers, asking=True)
        return _Paster(self, answers, asking=False).text


def read_text(path: Path) -> str:
    return path.read_text("utf-8-sig", errors="replace")


def line_directive(number: int, name: str) -> str:
    return '#line {} "{}"\n'.format(number, re.sub(r"[^\w.-]", "_", name))


class _Paster:
    """One pass over a unit. While `asking`, a question stands wherever an answer is missing."""

    def __init__(self, unit: Unit, answers: dict[Place, str], asking: bool) -> None:
        self._unit, self._answers, self._asking = unit, answers, asking
        self._pastes: Counter[Path] = Counter()
        self._guards: dict[Path, str] = {}
        self._open = [unit.origin.resolve()]
        self._branches: list[Place] = []  # of the conditionals around this point
        self._once_under: dict[Path, list[list[Place]]] = defaultdict(list)
        self.questions: list[Place] = []
        self.text = self._paste(unit.text.removeprefix("\ufeff").replace("\r\n", "\n"), unit.origin, ())

    def _paste(self, text: str, path: Path, place: Place) -> str:
        pieces: list[str] = []
        openings: list[int] = []  # where among the pieces each open #if is
        done, number, name, shifted = 0, 1, path.name, False
        for each in _directives(text):
            pieces.append(text[done : each.start])
            original = line = text[each.start : each.end]
            number += text.count("\n", done, each.end)
            done, here = each.end, (*place, each.start)
            if each.name.startswith("if"):
                openings.append(len(pieces))
                pieces.append("")
                self._branches.append(here)
            elif each.name.startswith("el") and openings:
                self._branches[-1] = here
            elif each.name == "endif" and openings:
                del openings[-1], self._branches[-1]
            elif each.name == "line" and (given := re.match(r'(\d+)\s*(?:"(.*)")?', each.operand)):
                number, name = int(given[1]), given[2] or name
            elif each.name == "include":
                line = self._include(each.operand, path, here) or original
            elif _is_once(each):
                self._once_under[self._open[-1]].append(self._branches.copy())
                guard = self._guards.get(self._open[-1])
                line = f"#define {guard}\n" if guard else "\n" * original.count("\n")
            if each.name in ("if", "elif") and openings and "__has_include" in each.operand:
                condition, questions = self._condition(each.operand, path, here)
                pieces[openings[-1]] += questions
                line = f"#{each.name} {condition}\n"
            # A dead branch hides the #line inside it, so each later branch and the end need their own.
            moved = line.count("\n") != original.count("\n") or (line != original and each.name == "include")
            if moved or (shifted and each.name.startswith(("el", "endif"))):
                line = line.removesuffix("\n") + "\n" + line_directive(number, name)
                shifted = bool(openings)
            pieces.append(line)
        return "".join(pieces) + text[done:]

    def _include(self, operand: str, includer: Path, here: Place) -> str | None:
        """What stands for an include, or None to leave it to the compiler."""
        written = _HEADER.match(self._answers.get(here, operand))
        if not written:
            return None if here in self._answers else self._ask(operand, here)
        path = self._find(written[0], includer)
        if path is None and _is_absolute(written[0]):
            return f"#error cannot open source file {written[0]}\n"
        if path is None:
            return None if operand.startswith("<") else f"#include {_in_toolkit(written[0])}\n"
        header = path.resolve()
        if any(self._branches[: len(under)] == under for under in self._once_under[header]):
            return "\n"
        doubtful = self._branches and (header in self._open or self._pastes[header] >= _MOST_GUESSES)
        if doubtful and here not in self._answers:
            return self._ask(operand, here)
        if len(self._open) > _DEEPEST:
            raise nvrtc.CompileError(f"{path.name} includes itself without end: give it a #pragma once")
        return self._header(path, header, here)

    def _header(self, path: Path, header: Path, here: Place) -> str:
        text = self._unit.files[path]
        depth, once_at = 0, []
        for each in _directives(text):
            depth += each.name.startswith("if") - (each.name == "endif")
            once_at += [depth] * _is_once(each)
            if depth < 0:
                break
        if depth:
            return f"#error the #if and #endif lines of {path.name} do not pair up\n"
        if once_at and (self._branches or any(once_at)) and header not in self._guards:
            # Named after the code, so that it is the same on every machine and differs between kernels.
            digest = hashlib.sha256("".join(_masked(text).replace("\0", "").split()).encode()).hexdigest()
            self._guards[header] = f"KERNELBOOK_ONCE_{len(self._guards)}_{digest[:12]}"
        self._pastes[header] += 1
        self._open.append(header)
        body = line_directive(1, path.name) + self._paste(text, path, here) + "\n"
        self._open.pop()
        return f"#ifndef {self._guards[header]}\n{body}#endif\n" if header in self._guards else body

    def _condition(self, operand: str, includer: Path, here: Place) -> tuple[str, str]:
        """The condition with each `__has_include` of a file of the user's decided, and any questions."""
        questions = []

        def decide(test: re.Match[str]) -> str:
            place = (*here, test.start())
            written = _HEADER.match(self._answers.get(place, test[1]))
            if written and self._find(written[0], includer):
                return "1"
            if written:
                return "0" if _is_absolute(written[0]) else f"__has_include({_in_toolkit(written[0])})"
            if place not in self._answers:
                questions.append(self._ask(test[1], place) or "")
            return test[0]

        return _HAS_INCLUDE.sub(decide, operand), "".join(questions)

    def _ask(self, operand: str, here: Place) -> str | None:
        if not self._asking:
            return None  # the compiler never came here
        self.questions.append(here)
        return nvrtc.question(len(self.questions) - 1, operand)

    def _find(self, written: str, includer: Path) -> Path | None:
        folders = (includer.parent, includer.resolve().parent, self._unit.library)
        for path in (
            folder / written[1:-1] for folder in folders if written[0] == '"' or _is_absolute(written)
        ):
            if path not in self._unit.files and path.is_file():
                self._unit.files[path] = read_text(path)
            if path in self._unit.files:
                return path
        return None


def _is_absolute(written: str) -> bool:
    return written[1] == "/"


def _in_toolkit(written: str) -> str:
    """A name in quotes would be looked for in the working directory too, unseen by the cache."""
    return f"<{written[1:-1]}>"


def _is_once(directive: _Directive) -> bool:
    return (directive.name, directive.operand) == ("pragma", "once")


def _masked(text: str) -> str:
    """The text at its own length, with comments as spaces, and NULs for what joins two lines."""

    def mask(found: re.Match[str]) -> str:
        return (
            " " * len(found[0]) if found["comment"] else found[0].replace("\\\n", "\0\0").replace("\n", "\0")
        )

    return _HIDING.sub(mask, text)


@functools.lru_cache(maxsize=256)
def _directives(text: str) -> tuple[_Directive, ...]:
    directives = []
    for line in _DIRECTIVE.finditer(_masked(text)):
        _, name, operand = re.split(r"^\s*(\w*)", line[1].replace("\0", ""), maxsplit=1)
        directives.append(_Directive(line.start(), min(line.end() + 1, len(text)), name, operand.strip()))
    return tuple(directives)
