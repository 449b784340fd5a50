"""CUDA C++ as text to read or to hash: with its headers pasted in, or as bare tokens."""

import functools
import re
from pathlib import Path

from kernelbook.runtime.compile.headers import PACKAGE, Snapshot

__all__ = ["PACKAGE", "essence", "inline_includes", "paste_headers", "read", "token_lines"]

_COMMENT = r"//(?:\\\n|[^\n])*|/\*[\s\S]*?\*/"
#: Strings, characters and header names, in which `//` begins no comment. Numbers are here for 1'000'000.
_LITERAL = (
    r'(?:\b(?:u8|[uUL])?R"(?P<fence>[^\s()\\]*)\([\s\S]*?\)(?P=fence)"'
    r'|(?:\b(?:u8|[uUL]))?(?:"(?:\\[\s\S]|[^"\\\n])*"|\'(?:\\[\s\S]|[^\'\\\n])+\'))\w*'
    r"|(?:\b|\.)\d(?:[eEpP][+-]|'\w|[\w.])*|(?<=include)[ \t]*\(?<[^>\n]*>"
)
_OPERATOR = r"<<=|>>=|<=>|->\*|\.\.\.|\.\*|::|\+\+|--|->|<<|>>|&&|\|\||##|[-+*/%&|^=!<>]="
# A macro's name keeps its parenthesis, since only that tells `#define f(x)` from `#define f (x)`.
_TOKEN = re.compile(rf"(?P<comment>{_COMMENT})|{_LITERAL}|(?<=define)[ \t]+\w+\(?|\w+|{_OPERATOR}|\S|\n")
_INCLUDE = re.compile(r'^[ \t]*#[ \t]*include[ \t]*("[^"\n]+"|<[^>\n]+>)(?:[ \t]*//.*)?\n?', re.MULTILINE)
_PRAGMA_ONCE = re.compile(r"^[ \t]*#[ \t]*pragma[ \t]+once\b.*", re.MULTILINE)
_INCLUDE_GUARD = re.compile(r"^#ifndef (\w+)\s+#define \1\b", re.MULTILINE)


def paste_headers(snapshot: Snapshot) -> tuple[str, list[Path]]:
    """The source with each header in the place of its first `#include`, and the headers that were not met.

    This is for reading and hashing, and knows nothing of `#if`. `#line` keeps each line's file and number.
    """
    unmet = dict.fromkeys(snapshot.texts)

    def paste(path: Path) -> str:
        del unmet[path]
        text = snapshot.texts[path]

        def replace(include: re.Match[str]) -> str:
            header = snapshot.find(include[1], path)
            if header in unmet:
                pasted = f'#line 1 "{snapshot.label(header)}"\n{paste(header)}\n'
            elif header and any(
                once.search(snapshot.texts[header]) for once in (_PRAGMA_ONCE, _INCLUDE_GUARD)
            ):
                pasted = "\n"
            else:
                return include[0]
            next_line = text.count("\n", 0, include.end()) + 1
            return f'{pasted}#line {next_line} "{snapshot.label(path)}"\n'

        return _PRAGMA_ONCE.sub("", _INCLUDE.sub(replace, text))

    heading = f'#line 1 "{snapshot.label(snapshot.main)}"\n' if snapshot.is_file else ""
    return heading + paste(snapshot.main), list(unmet)


def inline_includes(text: str, origin: Path) -> str:
    """Generated code, which stands for the file `origin`, with the library's headers pasted in."""
    return paste_headers(Snapshot(text, stands_for=origin))[0]


def read(path: Path) -> str:
    """A file with its headers pasted in."""
    return paste_headers(Snapshot(path))[0]


def token_lines(text: str) -> list[list[str]]:
    """The tokens of each line of C++ that has any, without comments."""
    lines: list[list[str]] = [[]]
    for token in _TOKEN.finditer(text.replace("\r\n", "\n").replace("\\\n", "")):
        if token[0] == "\n":
            lines.append([])
        elif not token["comment"]:
            lines[-1].append(token[0].strip())
    return [line for line in lines if line]


@functools.lru_cache(maxsize=256)  # several experiments ask about the same large kernels
def essence(text: str) -> str:
    """The code without comments or layout: equal for two texts that compile alike."""
    kept = (line for line in token_lines(text) if line[:2] != ["#", "line"])
    return " ".join(" ".join(line) + "\n" * (line[0] == "#") for line in kept)
