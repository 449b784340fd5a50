"""`kernelbook spmv FILE...`: describes each matrix file and, with a GPU, tunes it and races cuSPARSE."""

import argparse
import itertools
import math
import re
import sys
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from pathlib import Path

import numpy as np
import pandas as pd

from kernelbook.cli.console import Parser, exit_status, remark
from kernelbook.cli.csv_output import as_csv
from kernelbook.measure.timer import Row
from kernelbook.runtime import gpu
from kernelbook.runtime.text import printable
from kernelbook.spmv.matrix.csr import Matrix
from kernelbook.spmv.matrix.sources import VALUE_TYPES, as_matrix
from kernelbook.spmv.race import rival, scoreboard

_DTYPES = [dtype.name for dtype in VALUE_TYPES]
_SUFFIXES = re.compile(r"(?<=.)(\.(mtx|mm|npz|tar|tgz|gz|bz2|xz))+$", re.IGNORECASE)
_NEEDS = f"an NVIDIA GPU, its driver and CuPy: {gpu.INSTALL_HINT}"


def main(argv: Sequence[str]) -> int:
    parser = Parser(
        prog="kernelbook spmv",
        description="Describe the matrix in each file. With a GPU, tune it and race cuSPARSE.",
        epilog="A file that fails is named on standard error, the rest are still done, and the status is 1.",
    )
    add = parser.add_argument
    add("files", nargs="+", metavar="FILE", help="a Matrix Market file, or an .npz from SciPy's save_npz")
    add("--seconds", type=_seconds, default=10, help="the time limit of each search (default: 10)")
    add("--dtype", choices=_DTYPES, action="append", help="race only in this precision (default: both)")
    add("--save", type=Path, metavar="FOLDER", help="write each design there, as NAME.DTYPE.json")
    add("--csv", action="store_true", help="print one table as CSV, and nothing else")
    options = parser.parse_intermixed_args(argv)
    return exit_status("spmv", lambda: _run(options))


def _seconds(text: str) -> float:
    try:
        if 0 < float(text) < math.inf:
            return float(text)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"{text!r} is not a positive number")


def _run(options: argparse.Namespace) -> int:
    if options.save:
        _prepare(options.save)
    lines: list[Row] = []
    failures = 0
    for path, name in zip(options.files, _saved_names(options.files), strict=True):
        try:
            for line in _lines(path, name, options):
                lines.append(line)  # one by one, so that a failure in float64 keeps float32's
        except BrokenPipeError:
            raise
        except Exception as error:  # whatever it was, the next file may fare better
            said = str(error) if isinstance(error, OSError | ValueError) else repr(error)
            named = any(each in said for each in (repr(path), printable(f" {Path(path)} ")))
            remark("spmv", said if named else f"{path}: {said}")
            failures += 1
    if lines:
        _conclude(pd.DataFrame(lines), options.csv)
    return int(failures > 0)


def _prepare(folder: Path) -> None:
    """Make the folder for --save and try writing to it, so that a failure comes before the first search."""
    if not gpu.available():
        raise ValueError(f"--save keeps what tuning finds, and tuning needs {_NEEDS}")
    folder.mkdir(parents=True, exist_ok=True)
    tempfile.TemporaryFile(dir=folder).close()


def _saved_names(paths: Sequence[str]) -> Iterator[str]:
    """The name that each file's design is saved under. A name that is taken gets a number."""
    taken = set()
    for path in paths:
        stem = _SUFFIXES.sub("", Path(path).name)
        names = itertools.chain([stem], (f"{stem}-{number}" for number in itertools.count(2)))
        name = next(each for each in names if each.casefold() not in taken)
        taken.add(name.casefold())
        yield name


def _lines(path: str, saved_name: str, options: argparse.Namespace) -> Iterator[Row]:
    """A file's lines of the final table: one for each dtype raced, or else one with just its statistics."""
    matrix, shown = as_matrix(path, host=True), printable(path).replace("\n", r"\n")
    if not options.csv:
        heading = [shown] if len(options.files) > 1 else []
        print(*heading, *_described(matrix), sep="\n", end="\n\n", flush=True)
    facts = {"matrix": shown} | asdict(matrix.statistics)
    if not (matrix.nonzeros and gpu.available()):
        yield facts
        return
    for dtype in dict.fromkeys(options.dtype or _DTYPES):
        with np.errstate(over="ignore"):  # only times are shown, so a value that does not fit may be lost
            rounded = as_matrix(matrix.to_scipy().astype(dtype))
        plan, search = scoreboard.timed_tune(rounded, seconds=options.seconds, progress=not options.csv)
        if options.save:
            plan.save(options.save / f"{saved_name}.{dtype}.json")
        rows = scoreboard.raced(rounded, plan, search, family=shown)
        (line,) = scoreboard.summary(pd.DataFrame(rows)).to_dict("records")
        yield facts | {str(heading): value for heading, value in line.items()}


def _described(matrix: Matrix) -> list[str]:
    rows = matrix.statistics
    lines = {
        "shape": f"{rows.rows:,} x {rows.columns:,}",
        "non-zeros": f"{rows.nonzeros:,}",
        "row length": f"{rows.shortest:,} shortest, {rows.mean:,.1f} mean, {rows.longest:,} longest",
        "variance": f"{rows.variance:,.1f}",
        "empty rows": f"{rows.empty_rows:,}",
        "as CSR": f"{matrix.nbytes:,} bytes in {matrix.dtype}",
    }
    described = [f"{name:12}{text}" for name, text in lines.items()]
    return described if rows.nonzeros else [*described, "There is nothing to tune."]


def _conclude(lines: pd.DataFrame, csv: bool) -> None:
    raced = "speed-up" in lines
    if not gpu.available():
        note = f"Tuning and the race with cuSPARSE need {_NEEDS}."
        print(note, file=sys.stderr if csv else sys.stdout)
    if csv:
        if raced:
            repaid = pd.to_numeric(lines["products to repay"].str.replace(",", ""), errors="coerce")
            lines["products to repay"] = repaid.astype("Int64")  # "never" leaves it empty
            lines["card"], lines["cuSPARSE version"] = gpu.card().name, rival.version()
        print(as_csv(lines), end="")
    elif raced:
        table = lines.dropna(subset="speed-up").infer_objects()
        table = table.drop(columns=table.columns[1 : table.columns.get_loc("dtype")])
        print(f"On {gpu.card().name}, against cuSPARSE {rival.version()}:")
        for each in [table, scoreboard.totals(table)] if table.matrix.nunique() > 1 else [table]:
            print(each.round(2).to_string(index=False), end="\n\n")
