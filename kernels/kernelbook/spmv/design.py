"""`Design`: the cuts, templates and parameters that make a plan, as plain data; and its JSON file."""

import hashlib
import json
import operator
import os
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, NamedTuple

from kernelbook.runtime.disk_cache import write_atomically
from kernelbook.runtime.text import printable
from kernelbook.spmv.matrix.limits import MAX_PARTS
from kernelbook.spmv.matrix.patterns import Pattern
from kernelbook.spmv.templates import template_named

FORMAT = 2  # the version of the file that is written. Every earlier one must still be read
MAX_FILE_BYTES = 2**20


class Choice(NamedTuple):
    """The template for one part of the matrix, and its parameters."""

    template: str
    parameters: dict[str, Any]


@dataclass(frozen=True)
class Design:
    """How to sort and cut a matrix, and a `Choice` for each part.

    The parts are in reading order: left to right in each band of rows, and the bands from the top.
    """

    choices: tuple[Choice, ...]
    sort: bool = False
    row_cuts: tuple[int, ...] = ()
    column_cuts: tuple[int, ...] = ()

    @classmethod
    def of(
        cls,
        template: Any,
        sort: bool = False,
        row_cuts: Iterable[int] = (),
        column_cuts: Iterable[int] = (),
        **parameters: Any,
    ) -> "Design":
        """From the arguments of `build`."""
        if not isinstance(sort, bool):
            raise TypeError(f"sort is {sort!r}: pass True or False")
        rows, columns = _positions(row_cuts, "row_cuts"), _positions(column_cuts, "column_cuts")
        parts = (len(rows) + 1) * (len(columns) + 1)
        if parts > MAX_PARTS:
            raise ValueError(f"the cuts make {parts:,} parts, and a plan has at most {MAX_PARTS}")
        given = list(template) if isinstance(template, list | tuple) else [template] * parts
        if len(given) != parts:
            raise ValueError(
                f"the cuts make {parts} parts, and there are {len(given)} templates: give one each"
            )
        return cls(tuple(_choice(each, parameters) for each in given), sort, rows, columns)


def write(path: str | os.PathLike[str], design: Design, pattern: Pattern) -> None:
    """Save the design, and the pattern that it was made for. The file is replaced atomically."""
    choices = [choice._asdict() for choice in design.choices]
    heading = {"format": FORMAT, "pattern": pattern.digest, "nonzeros": pattern.nonzeros}
    content = {**heading, **asdict(design), "choices": choices}
    text = json.dumps(content | {"checksum": _checksum(content)}, indent=1)
    target = Path(path).resolve()
    try:
        write_atomically(target, f"{text}\n".encode())
    except OSError as error:  # it names a scratch file that the caller has never heard of
        raise type(error)(error.errno, error.strerror, os.fspath(path)) from None


def read(path: str | os.PathLike[str]) -> tuple[Design, Pattern]:
    """The design in a file, and the pattern that it was made for. Nothing in the file is ever run."""
    with Path(path).open("rb") as file:
        text = file.read(MAX_FILE_BYTES + 1)
    try:
        if len(text) > MAX_FILE_BYTES:
            raise ValueError(f"it is over {MAX_FILE_BYTES:,} bytes long")
        content = json.loads(text)
        if not isinstance(content, dict):
            raise ValueError("it is not a JSON object")
        if not isinstance(content["format"], int):
            raise ValueError("its format is not a whole number")
        if 1 <= content["format"] <= FORMAT:
            if content.pop("checksum") != _checksum(content):
                raise ValueError("its checksum does not match, so it has changed since it was saved")
            choices = [Choice(**choice) for choice in content["choices"]]
            design = Design.of(choices, content["sort"], content["row_cuts"], content["column_cuts"])
            nonzeros = operator.index(content["nonzeros"]) if content["format"] > 1 else None
            return design, Pattern(content["pattern"], nonzeros)
    except (ValueError, TypeError, KeyError, RecursionError) as error:
        cause = f"it has no {error}" if isinstance(error, KeyError) else error
        raise ValueError(
            f"{path} is damaged or is not a saved plan ({printable(str(cause))}): save the plan again"
        ) from None
    raise ValueError(
        f"{path} has format {content['format']!r}, and this Kernelbook reads up to {FORMAT}: upgrade it"
    )


def _checksum(content: dict[str, Any]) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:16]


def _positions(cuts: Iterable[int], name: str) -> tuple[int, ...]:
    try:
        return tuple(map(operator.index, cuts))
    except TypeError:
        raise TypeError(f"{name} is {cuts!r}: pass a list of integers") from None


def _choice(given: Any, common: dict[str, Any]) -> Choice:
    match given:
        case str(name), dict(own):
            template_named(name)
            return Choice(name, common | own)
        case _:
            template_named(given)
            return Choice(given, common)
