"""Tables that are written into the reference pages, so that they also read well in the repository."""

import inspect
import itertools
import pkgutil
import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path

import scipy.sparse

from kernelbook.lessons.kit import cells
from kernelbook.lessons.spmv_plans import experiments as plans
from kernelbook.lessons.spmv_tuner import board, largest_board
from kernelbook.lessons.spmv_tuner import experiments as spmv
from kernelbook.lessons.your_kernel.tables import audit_sizes
from kernelbook.measure import timer
from kernelbook.runtime import emulator
from kernelbook.runtime.disk_cache import write_atomically
from kernelbook.runtime.text import code_span
from kernelbook.spmv.matrix.sources import as_matrix
from kernelbook.spmv.templates import CATALOGUE, PARAMETERS, UPSTREAM

#: The headings, and then the rows.
Table = Iterator[tuple[str, ...]]

_PLACE = re.compile(r"^(<!-- table: (.+?) -->)$(?:\n\|.*)*", re.MULTILINE)


def arguments(name: str) -> Table:
    """Those of a function or a class, from its signature and the `Args:` of its docstring."""
    subject = pkgutil.resolve_name(name)
    section = (inspect.getdoc(subject) or "").partition("Args:")[2].partition("\n\n")[0]
    meanings = dict(re.findall(r"^ +(\w+): (.*(?:\n {5,}.*)*)", section, re.MULTILINE))
    yield "argument", "default", "meaning"
    for each in inspect.signature(subject).parameters.values():
        if each.name not in meanings:
            raise ValueError(f"the docstring of {name} does not say what {each.name} is")
        default = "" if each.default is each.empty else code_span(repr(each.default))
        yield code_span(each.name), default, " ".join(meanings[each.name].split())


def spmv_parameters() -> Table:
    """A default that depends on the template or on the matrix is said to vary."""
    rows = as_matrix(scipy.sparse.eye_array(1), host=True).statistics
    defaults = {name: {**each.resolve({}, rows), **each.defaults} for name, each in CATALOGUE.items()}
    yield "parameter", "templates", "meaning", "values", "default"
    for name, parameter in PARAMETERS.items():
        takers = [template for template in CATALOGUE if name in defaults[template]]
        default, *others = {defaults[template][name] for template in takers}
        usual = "varies" if others or callable(default) else code_span(repr(default))
        yield code_span(name), _templates(takers), parameter.meaning, parameter.choices, usual


def spmv_hardware() -> Table:
    """Each card and version of cuSPARSE that the scoreboard was recorded with."""
    sets = defaultdict(list)
    for result in (each.recorded() for each in spmv.BOARD):
        if result.record:
            sets[result.record.hardware, board.cusparse(result)].append(result.rows["set"].iloc[0])
    yield "card", "cuSPARSE", "sets recorded with them"
    for (card, version), names in sets.items():
        yield card, version, ", ".join(names)


def spmv_scoreboard() -> Table:
    """Every race on record. Each set begins with a line that names it."""
    results = [result for each in spmv.BOARD if (result := each.recorded()).record]
    tables = [board.by_matrix(board.races(result.rows)) for result in results]
    yield tuple(tables[0].columns) if tables else ("no record",)
    for result, table in zip(results, tables, strict=True):
        empty_cells = [""] * (len(table.columns) - 1)
        yield f"**{result.rows['set'].iloc[0]}**", *empty_cells
        yield from table.itertuples(index=False, name=None)


def spmv_largest() -> Table:
    result = spmv.LARGEST.recorded()
    if not result.record:
        yield ("no record",)
        return
    table = largest_board.table(result.rows)
    yield tuple(table.columns)
    yield from table.itertuples(index=False, name=None)


def spmv_plans() -> Table:
    return plans.table(plans.PLANS.recorded().rows)


def _templates(names: list[str]) -> str:
    """Upstream's go by their numbers, as in "T4, T6 to T8"."""
    if len(names) == len(CATALOGUE):
        return "all"
    parts = []
    for taken, run in itertools.groupby(enumerate(UPSTREAM, 1), lambda each: each[1] in names):
        numbers = [f"T{number}" for number, _ in run if taken]
        parts += [f"{numbers[0]} to {numbers[-1]}"] if len(numbers) > 2 else numbers
    return ", ".join(parts + [code_span(name) for name in names if name not in UPSTREAM])


def timer_settings() -> Table:
    yield "setting", "value"
    yield "rounds", f"{timer.ROUNDS}"
    yield "the time that a batch aims at", f"{timer.BATCH_US:,} µs"
    yield "the most calls in a batch, and sets of arrays", f"{timer.MOST_CALLS}"
    yield "a cold run's sets together, over the size of L2", f"{timer.COLD_L2_MULTIPLE}"


def emulator_limits() -> Table:
    yield "in one launch", "at most"
    yield "threads", f"{emulator.MAX_THREADS:,}"
    yield "arrays", f"{emulator.MAX_BYTES >> 20} MiB"
    yield "shared memory for a block", f"{emulator.MAX_SHARED_BYTES >> 10} KiB"
    yield "steps", f"{emulator.MAX_STEPS:,}"


_TABLES: tuple[Callable[..., Table], ...] = (
    arguments,
    spmv_parameters,
    spmv_hardware,
    spmv_scoreboard,
    spmv_largest,
    spmv_plans,
    timer_settings,
    emulator_limits,
    audit_sizes,
)


def filled(page: str) -> str:
    """The page with a fresh table below each `<!-- table: NAME [ARGUMENT] -->`."""
    by_name = {table.__name__: table for table in _TABLES}

    def fill(place: re.Match[str]) -> str:
        name, *given = place[2].split()
        if name not in by_name:
            raise ValueError(f"there is no table {name!r}: choose from {', '.join(by_name)}")
        headings, *rows = by_name[name](*given)
        lines = (headings, (":--",) * len(headings), *rows)
        escaped = ((cell.replace("|", r"\|") for cell in line) for line in lines)
        return "\n".join([place[1], *(f"| {' | '.join(line)} |" for line in escaped)])

    return _PLACE.sub(fill, page)


def stale_pages() -> list[Path]:
    pages = {path: path.read_text("utf-8") for path in sorted(cells.CHAPTERS.glob("reference/*.md"))}
    return [path for path, text in pages.items() if filled(text) != text]


def rewrite_pages() -> None:
    for path in stale_pages():
        write_atomically(path, filled(path.read_text("utf-8")).encode())
