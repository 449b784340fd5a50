"""The search space: the designs that `tune` tries on a matrix.

They come in named groups, called *ideas*. The designs of one idea store much the same bytes, and differ in
how they share out the work. So the first, which is the likeliest to win, stands for the rest when bytes are
counted. The thresholds are looser than the heuristics', since a poor candidate only costs one trial.
"""

import itertools
import math
from collections.abc import Collection, Iterable, Iterator
from typing import Any

from kernelbook.spmv.design import Design
from kernelbook.spmv.layouts import WARP
from kernelbook.spmv.layouts.packed_bands import ELSEWHERE
from kernelbook.spmv.matrix.csr import Matrix
from kernelbook.spmv.templates import CATALOGUE
from kernelbook.spmv.tuning.heuristics.options import (
    LONG_ROW,
    LONGEST_LINES_ROW,
    NARROW_PANEL,
    PREFETCH_LEAST_LOAD,
    SCATTERED,
    TWO_PANELS_PER_SM,
    WIDEST_PANEL,
    even_batch,
    lanes_for,
    usual_batch,
)
from kernelbook.spmv.tuning.heuristics.rules import Heuristics
from kernelbook.spmv.tuning.heuristics.sizing import ListShape, PanelShape, Parameters, SweepShape

Idea = tuple[str, list[Design]]
Ideas = dict[str, list[Design]]

#: What `build` would choose. It is the first trial.
CHOSEN = "the rules' choice"
_PANEL_SHAPES = (
    TWO_PANELS_PER_SM,
    WIDEST_PANEL,
    PanelShape(threads=512, blocks_per_sm=2, sevenths=4),
    PanelShape(threads=1024, blocks_per_sm=1, sevenths=7),
    PanelShape(threads=256, blocks_per_sm=4, sevenths=6),
    PanelShape(threads=512, blocks_per_sm=1, sevenths=7),
)
_NARROW_PANEL_SHAPES = (
    NARROW_PANEL,
    NARROW_PANEL._replace(sms_per_panel=1),
    NARROW_PANEL._replace(sms_per_panel=4),
    TWO_PANELS_PER_SM._replace(sms_per_panel=4),
    TWO_PANELS_PER_SM._replace(sms_per_panel=32),
)
_SWEEP_SHAPES = (
    SweepShape(),
    SweepShape(sevenths=4, sums_per_nonzero=0.25),
    SweepShape(sevenths=6, sums_per_nonzero=0.7),
    SweepShape(sevenths=3, sums_per_nonzero=0.15),
)
#: All but the last are tried with prefetching too.
_LIST_SHAPES = (
    ListShape(run=8, threads=128),
    ListShape(run=16, threads=256),
    ListShape(run=8, threads=256),
    ListShape(run=16, threads=128),
    ListShape(run=8, threads=512),
)
#: Shorter runs or larger blocks, for a matrix so small that the shapes above would leave threads unused.
_SMALL_LIST_SHAPES = (
    ListShape(run=4, threads=256),
    ListShape(run=4, threads=512),
    ListShape(run=4, threads=128),
    ListShape(run=8, threads=1024),
)
_SMALL_LISTS_MOST_LOAD = 4 * 2048  # non-zeros for each SM: a run of 4 for every thread that it can hold
#: The longest batch, the registers and the threads of `packed_lines`.
_LINES_SHAPES = (
    (6, 0, 128),
    (9, 48, 128),
    (4, 32, 128),
    (6, 32, 128),
    (6, 40, 512),
    (13, 0, 128),
    (4, 32, 1024),
)
#: Its rows to a thread, registers and threads, for whole diagonals.
_WHOLE_DIAGONAL_SHAPES = (1, 64, 256), (4, 96, 128), (2, 64, 256), (2, 96, 128), (4, 64, 128), (1, 96, 512)

#: Between these fills, some diagonals are full enough to store as such, and others are not.
_LEAST_MIXED_FILL, _MOST_MIXED_FILL = 0.3, 0.95
_ONLY_DIAGONALS_FILL = 0.5  # above it, the pads of storing every diagonal may cost less than a second section
_DIAGONAL_BYTES, _NEAR_COLUMN_BYTES = 8, 2  # a diagonal's column and mask of lanes; a near tile's column
_TILED_SCHEDULES = 3  # each is tried with two counts of registers, so only the likeliest are kept

# Lengths of the mean row, in tiles.
_TINY_MEAN = 8  # below it, loading a window's base may cost more than its narrow columns save
_SHORT_MEAN = 32  # below it, long rows are outliers, which may be better off with a block each
_TEAM_MEAN, _TEAM_FIRST_MEAN = 24, 64  # above these, teams of lanes are tried, and tried before threads
_BLOCK_ROW = 1024  # the default `long_row`. If some row is longer, other values of it are worth trying
_LINES_BUSY_LANES = 0.45  # with fewer, `packed_lines` spends most of its steps on rows that have ended
_THREAD_ROWS_PER_SM = 512  # with fewer, a thread for each row does not fill the card

#: With fewer non-zeros for each SM, a launch to clear y costs more than panels or sweeps can save.
_ATOMICS_LEAST_LOAD = 3500
#: Lists cannot save gathers if the columns are this scattered, but below this load they may win all the same.
_LISTS_MOST_SECTORS, _LISTS_ALWAYS_LOAD = 0.8, 20_000
_LEAST_PANEL_ENTRIES = 2  # of a row in a panel. With fewer, almost every entry needs an atomic add
_SWEEPS_LEAST_SECTORS = SCATTERED * 2 / 3  # below it the gathers are cheap already
_SLICES_MOST_SPREAD = 8  # whole rows are padded to the longest, so it may be only this many times the mean


def ideas(
    matrix: Matrix,
    templates: Collection[str] | None = None,
    deterministic: bool = False,
    multiprocessors: int | None = None,
) -> Ideas:
    """The candidates for a matrix, by idea, from the `templates` that are named or else from all that suit.

    With `deterministic`, rows stay whole where they can, and the search drops designs that still add
    atomically. `multiprocessors` is as for `Sizing`.
    """
    rules, named = Heuristics(matrix, deterministic, multiprocessors), set(templates or ())
    every = [(CHOSEN, [rules.design()]), *_packed_lines_ideas(rules)]
    if named or not rules.whole_diagonals():  # nothing else has come near those
        every += [*_packed_bands_ideas(rules), *_column_ideas(rules, named)]
        # Of AlphaSparse's ten templates, the others almost never win, and are tried only when they are named.
        every += _upstream_ideas(rules, named or {"one_slice"})
    found = {name: designs for name, designs in every if not named or _template(designs) in named}
    # A template that was asked for by name gets its turn, however ill it suits the matrix.
    missing = named - set(map(_template, found.values()))
    return found | {name: _grid(name, threads=(256, 64, 1024)) for name in CATALOGUE if name in missing}


def _packed_lines_ideas(rules: Heuristics) -> Iterator[Idea]:
    if rules.whole_diagonals():
        names = "rows_per_thread", "registers", "threads"
        grid = ({"diagonal": 1, **dict(zip(names, shape, strict=True))} for shape in _WHOLE_DIAGONAL_SHAPES)
        yield "whole diagonals", _designs("packed_lines", grid)
    elif rules.features.busy_lanes() > _LINES_BUSY_LANES and rules.rows.longest <= LONGEST_LINES_ROW:
        grid = (
            {
                "diagonal": 0,
                "batch": even_batch(rules.rows.longest, most),
                "registers": registers,
                "threads": threads,
            }
            for most, registers, threads in _LINES_SHAPES
        )
        yield "packed lines", _designs("packed_lines", grid)


def _packed_bands_ideas(rules: Heuristics) -> Iterator[Idea]:
    """An idea for each way in which `packed_bands` could store the matrix's columns."""
    side = rules.features.tile
    codings: dict[str, Parameters] = {"16-bit columns": {}} | ({"tiles": {"tile": side}} if side > 1 else {})
    for tile, of_what in {side: " of tiles", 1: ""}.items():
        fill, cell = rules.features.diagonal_fill(tile), tile * tile * rules.matrix.dtype.itemsize
        if _LEAST_MIXED_FILL < fill < _MOST_MIXED_FILL:
            # With fewer entries than this, a diagonal's pads cost more than the columns that it saves.
            least = min(math.ceil((WARP * cell + _DIAGONAL_BYTES) / (cell + _NEAR_COLUMN_BYTES)), WARP)
            codings[f"diagonals{of_what}"] = {"tile": tile, "diagonal": least}
        if fill > _ONLY_DIAGONALS_FILL:
            codings[f"only diagonals{of_what}"] = {"tile": tile, "diagonal": 1}
    for name, coding in codings.items():
        tile = coding.get("tile", 1)
        schedules = _diagonal_schedules(rules) if "diagonal" in coding else _schedules(rules, tile)
        if tile > 1:  # more registers hold several tiles at once
            schedules = [
                each | {"registers": count} for each in schedules[:_TILED_SCHEDULES] for count in (96, 0)
            ]
        yield (
            name,
            _designs(
                "packed_bands",
                ({"threads": 128} | coding | rules.options.unsplit | each for each in schedules),
            ),
        )


def _diagonal_schedules(rules: Heuristics) -> list[Parameters]:
    """Ways for a thread to walk diagonals. Only short rows can have them, so as many as can be are short."""
    batch = usual_batch(rules.rows)
    shapes = (1, batch, 0), (4, 3, 64), (2, batch, 64), (4, batch, 96), (2, 5, 0)
    return [
        {"rows_per_thread": rows, "batch": batch, "registers": registers, "short_row": ELSEWHERE - 1}
        for rows, batch, registers in shapes
    ]


def _schedules(rules: Heuristics, side: int) -> list[Parameters]:
    """Ways to share rows among threads, teams and blocks."""
    mean, longest = rules.rows.mean / side, rules.rows.longest / side
    threads = {"short_row": 64 if longest > LONG_ROW else LONG_ROW}
    by_thread = [threads, threads | {"batch": usual_batch(rules.rows)}] if side == 1 else [threads]
    if mean < _TINY_MEAN:
        by_thread += [threads | {"threads": 256, "window": window} for window in (0, 2**16)]
    if longest > LONG_ROW and mean < _SHORT_MEAN:
        by_thread.append({"short_row": 8, "long_row": LONG_ROW, "threads": 256})
    too_few_rows = rules.sizing.rows_per_sm / side < _THREAD_ROWS_PER_SM
    lanes = _lanes(mean) if mean > _TEAM_MEAN or too_few_rows else []
    by_team = [{"short_row": 0, "lanes": count} for count in lanes if count > 1]
    if mean > _TEAM_FIRST_MEAN and longest > _BLOCK_ROW:
        by_team += [{"short_row": 0, "long_row": each, "threads": 256} for each in (256, 4096)]
        # Few, long rows reach every SM only in pieces, or else need a large block each.
        by_team += [
            {"short_row": 0, "batch": 8, "threads": threads, "piece": piece} | rules.options.unsplit
            for threads, piece in ((256, 2048), (512, 2**16), (1024, 2**16))
        ]
    return by_team + by_thread if mean > _TEAM_FIRST_MEAN or too_few_rows else by_thread + by_team


def _column_ideas(rules: Heuristics, named: Collection[str]) -> Iterator[Idea]:
    """The layouts that make gathers cheap, each unless it plainly has nothing to gain."""
    features, sizing = rules.features, rules.sizing
    load = sizing.nonzeros_per_sm
    may_add = not rules.deterministic and load > _ATOMICS_LEAST_LOAD
    lists_may_win = features.sectors < _LISTS_MOST_SECTORS or load < _LISTS_ALWAYS_LOAD or rules.deterministic
    if lists_may_win or "column_lists" in named:
        lists = list(map(sizing.lists, _LIST_SHAPES))
        prefetched = lists[:-1] if load > PREFETCH_LEAST_LOAD else []
        if load <= _SMALL_LISTS_MOST_LOAD:
            lists += map(sizing.lists, _SMALL_LIST_SHAPES)
        yield "column lists", _designs("column_lists", [each | {"ahead": 0} for each in lists] + prefetched)
    if (may_add and features.panel_entries() > _LEAST_PANEL_ENTRIES) or "column_panels" in named:
        wide = list(map(sizing.panels, _PANEL_SHAPES))
        narrow = [
            each | sizing.whole_in_l2()
            for each in map(sizing.panels, _NARROW_PANEL_SHAPES)
            if each not in wide and features.panel_entries(each["panel"]) > _LEAST_PANEL_ENTRIES
        ]
        yield "column panels", _designs("column_panels", wide + narrow)
    if (may_add and features.sectors > _SWEEPS_LEAST_SECTORS) or "column_sweeps" in named:
        sweeps = [sizing.sweeps(each) | {"threads": count} for count in (1024, 512) for each in _SWEEP_SHAPES]
        yield "column sweeps", _designs("column_sweeps", sweeps)


def _upstream_ideas(rules: Heuristics, wanted: Collection[str]) -> Iterator[Idea]:
    """An idea for each of AlphaSparse's templates that is `wanted`."""
    unsplit = {name: [value] for name, value in rules.options.unsplit.items()}
    sliced, shared = {"threads": (256, 128), **unsplit}, {"block_nonzeros": (1024, 2048)}
    grids: dict[str, dict[str, Any]] = {
        "warp_per_row": {"lanes": _lanes(rules.rows.mean)[:2], **unsplit},
        "block_per_row": {"threads": (256, 64, 1024), **unsplit},
        "equal_nonzeros": {"per_thread": (8, 4)},
        "equal_nonzeros_shortcut": {"per_thread": (8, 16)},
    }
    grids |= dict.fromkeys(("shared_warp_slices", "shared_block_slices", "shared_warp_sums"), shared)
    if not unsplit or rules.rows.longest <= _SLICES_MOST_SPREAD * rules.rows.mean:
        grids |= dict.fromkeys(("warp_slices", "block_slices", "one_slice"), sliced)
    return ((name, _grid(name, **options)) for name, options in grids.items() if name in wanted)


def _lanes(mean: float) -> list[int]:
    return list(dict.fromkeys(lanes_for(mean, entries) for entries in (4, 2, 8)))


def _grid(template: str, **options: Iterable[Any]) -> list[Design]:
    """A design for each combination of the options' values."""
    return _designs(
        template, (dict(zip(options, point, strict=True)) for point in itertools.product(*options.values()))
    )


def _designs(template: str, parameters: Iterable[Parameters]) -> list[Design]:
    different = {tuple(sorted(each.items())): each for each in parameters}
    return [Design.of(template, **each) for each in different.values()]


def _template(designs: list[Design]) -> str:
    return designs[0].choices[0].template
