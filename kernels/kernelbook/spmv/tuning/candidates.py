"""The designs that are worth trying on a matrix.

They come grouped by idea. The designs of one idea store much the same bytes and differ in how they share out
the work, so the first of them, which is the likeliest, can stand for the rest when bytes are counted.
"""

import itertools
import math
from collections.abc import Collection, Iterable, Iterator
from typing import Any

from kernelbook.spmv.design import Design
from kernelbook.spmv.layouts import WARP
from kernelbook.spmv.matrix.csr import Matrix
from kernelbook.spmv.templates import CATALOGUE
from kernelbook.spmv.tuning.heuristics import SCATTERED, Parameters, Rules, lanes_for

Idea = tuple[str, list[Design]]
Ideas = dict[str, list[Design]]

#: What `build` would choose. It is the first trial.
CHOSEN = "the rules' choice"
LONG_ROW = 128
#: Of upstream's ten, the others have won on no matrix, and are tried only when they are named.
_SOMETIMES_WIN = ("warp_slices", "one_slice", "warp_per_row", "equal_nonzeros")
_PANEL_SHAPES = ((512, 2, 6), (768, 1, 7), (512, 2, 4), (1024, 1, 7), (256, 4, 6), (512, 1, 7))
_LIST_SHAPES = ((8, 128), (16, 256), (8, 256), (16, 128), (8, 512))


def ideas(
    matrix: Matrix,
    templates: Collection[str] | None = None,
    deterministic: bool = False,
    multiprocessors: int | None = None,
) -> Ideas:
    """With `deterministic`, rows stay whole where they can. The search drops what still has atomics."""
    rules, named = Rules(matrix, deterministic, multiprocessors), set(templates or ())
    every = [(CHOSEN, [rules.design()]), *_packed(rules), *_gathering(rules, named)]
    every += _upstream(rules, named or _SOMETIMES_WIN)
    found = {name: designs for name, designs in every if not named or _template(designs) in named}
    # A template that was asked for by name gets its turn, however ill it suits the matrix.
    missing = named - set(map(_template, found.values()))
    return found | {name: _grid(name, threads=(256, 64, 1024)) for name in CATALOGUE if name in missing}


def _packed(rules: Rules) -> Iterator[Idea]:
    side = rules.traits.tile
    codings: dict[str, Parameters] = {"16-bit columns": {}} | ({"tiles": {"tile": side}} if side > 1 else {})
    for tile, of_what in {side: " of tiles", 1: ""}.items():
        fill, cell = rules.traits.diagonal_fill(tile), tile * tile * rules.matrix.dtype.itemsize
        if 0.3 < fill < 0.95:
            # With fewer entries than this, a diagonal's pads cost more than the columns that it saves.
            least = min(math.ceil((WARP * cell + 8) / (cell + 2)), WARP)
            codings[f"diagonals{of_what}"] = {"tile": tile, "diagonal": least}
        if fill > 0.5:  # a few pads may cost less than a second section
            codings[f"only diagonals{of_what}"] = {"tile": tile, "diagonal": 1}
    for name, coding in codings.items():
        tile = coding.get("tile", 1)
        schedules = _diagonal_schedules(rules) if "diagonal" in coding else _schedules(rules, tile)
        if tile > 1:  # more registers hold several tiles at once
            schedules = [each | {"registers": count} for each in schedules[:3] for count in (96, 0)]
        yield (
            name,
            _designs("packed_bands", ({"threads": 128} | coding | rules.whole | each for each in schedules)),
        )


def _diagonal_schedules(rules: Rules) -> list[Parameters]:
    batch, names = rules.batch, ("rows_per_thread", "batch", "registers")
    shapes = (1, batch, 0), (4, 3, 64), (2, batch, 64), (4, batch, 96), (2, 5, 0), (1, batch, 96)
    return [dict(zip(names, shape, strict=True), short_row=254) for shape in shapes]


def _schedules(rules: Rules, side: int) -> list[Parameters]:
    """Ways to share rows among threads, teams and blocks."""
    mean, longest = rules.rows.mean / side, rules.rows.longest / side
    threads = {"short_row": 64 if longest > LONG_ROW else LONG_ROW}
    by_thread = [threads, threads | {"batch": rules.batch}] if side == 1 else [threads]
    if mean < 8:
        by_thread += [threads | {"threads": 256, "window": window} for window in (0, 2**16)]
    if longest > LONG_ROW and mean < 32:
        by_thread.append({"short_row": 8, "long_row": LONG_ROW, "threads": 256})
    too_few_rows = rules.height / side < 512  # to fill the card with a thread for each
    lanes = _lanes(mean) if mean > 24 or too_few_rows else []
    by_team = [{"short_row": 0, "lanes": count} for count in lanes if count > 1]
    if mean > 64 and longest > 1024:
        by_team += [{"short_row": 0, "long_row": each, "threads": 256} for each in (256, 4096)]
    return by_team + by_thread if mean > 64 or too_few_rows else by_thread + by_team


def _gathering(rules: Rules, named: Collection[str]) -> Iterator[Idea]:
    """The layouts that make gathers cheap, each unless it plainly has nothing to gain."""
    traits, adds_freely = rules.traits, not rules.deterministic and rules.load > 4000
    shapes = [rules.list_shape(*shape) for shape in _LIST_SHAPES]
    if (
        traits.sectors < 2 * SCATTERED
        or rules.load < 20_000
        or rules.deterministic
        or "column_lists" in named
    ):
        yield "column lists", _designs("column_lists", shapes + [each | {"ahead": 0} for each in shapes[:4]])
    if (adds_freely and traits.panel_entries > 2) or "column_panels" in named:
        yield "column panels", _designs("column_panels", (rules.panel_shape(*each) for each in _PANEL_SHAPES))
    if (adds_freely and traits.sectors > SCATTERED / 2) or "column_sweeps" in named:
        shapes = [rules.sweep_shape(*each) for each in ((5, 0.35), (4, 0.25), (6, 0.7), (3, 0.15))]
        shapes = [each | {"threads": threads} for threads in (1024, 512) for each in shapes]
        yield "column sweeps", _designs("column_sweeps", shapes)


def _upstream(rules: Rules, wanted: Collection[str]) -> Iterator[Idea]:
    unsplit = {name: [value] for name, value in rules.whole.items()}
    sliced, shared = {"threads": (256, 128), **unsplit}, {"block_nonzeros": (1024, 2048)}
    grids: dict[str, dict[str, Any]] = {
        "warp_per_row": {"lanes": _lanes(rules.rows.mean)[:2], **unsplit},
        "block_per_row": {"threads": (256, 64, 1024), **unsplit},
        "equal_nonzeros": {"per_thread": (8, 4)},
        "equal_nonzeros_shortcut": {"per_thread": (8, 16)},
    }
    grids |= dict.fromkeys(("shared_warp_slices", "shared_block_slices", "shared_warp_sums"), shared)
    if not unsplit or rules.rows.longest <= 8 * rules.rows.mean:  # or else the padding has no bound
        grids |= dict.fromkeys(("warp_slices", "block_slices", "one_slice"), sliced)
    return ((name, _grid(name, **options)) for name, options in grids.items() if name in wanted)


def _lanes(mean: float) -> list[int]:
    return list(dict.fromkeys(lanes_for(mean, entries) for entries in (4, 2, 8)))


def _grid(template: str, **options: Iterable[Any]) -> list[Design]:
    return _designs(
        template, (dict(zip(options, point, strict=True)) for point in itertools.product(*options.values()))
    )


def _designs(template: str, parameters: Iterable[Parameters]) -> list[Design]:
    different = {tuple(sorted(each.items())): each for each in parameters}
    return [Design.of(template, **each) for each in different.values()]


def _template(designs: list[Design]) -> str:
    return designs[0].choices[0].template
