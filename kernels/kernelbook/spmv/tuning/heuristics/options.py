"""The designs among which `build(A)` chooses, each with the work that it would make for the card.

A design is left out only where it cannot work, or where its estimate would not be trustworthy because it has
never come near to winning. A row's length is its number of non-zeros.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from kernelbook.spmv.design import Choice
from kernelbook.spmv.layouts import WARP
from kernelbook.spmv.matrix.csr import Statistics
from kernelbook.spmv.templates import PARAMETERS
from kernelbook.spmv.tuning.heuristics.estimates import Work
from kernelbook.spmv.tuning.heuristics.features import CACHE_LINE_BYTES, SECTOR_BYTES, MatrixFeatures
from kernelbook.spmv.tuning.heuristics.sizing import ListShape, PanelShape, Parameters, Sizing, SweepShape

#: A longer row would keep one thread busy long after the rest of its warp has finished.
LONG_ROW = 128
#: With more sectors of x for each non-zero, the gathers take about as long as the matrix's own bytes.
SCATTERED = 0.3
TWO_PANELS_PER_SM = PanelShape(threads=512, blocks_per_sm=2, sevenths=6)
WIDEST_PANEL = PanelShape(threads=768, blocks_per_sm=1, sevenths=7)
NARROW_PANEL = PanelShape(threads=1024, blocks_per_sm=1, sevenths=7, sms_per_panel=2)
#: The share of a warp's lanes that must have an entry at each step, for `packed_lines` to be worth trying.
_LEAST_BUSY_LANES = 0.6
LONGEST_LINES_ROW = 400

_NO_SPLIT = PARAMETERS["piece"].allowed[-1]  # a `piece` that no row outgrows
_SHORT_ROW, _BLOCK_ROW, _PIECE, _BATCH = 64, 1024, 8192, 4  # the defaults of `packed_bands`
_LIST_ENTRIES = 2048  # the non-zeros of a middling block of `column_lists`
#: If an SM has fewer non-zeros than this, runs of 16 give it under 256 threads, and most of the SM is idle.
#: A block of `column_lists` is then faster with twice the threads and runs of half the length.
_LONG_RUN_LEAST_LOAD = 16 * 256
_SMALL_PIECE = 2048  # one batch for each of 256 threads
_USUAL_BATCH = 8
_EVEN_ROWS = 1.25  # rows count as alike if the longest is under this many times the mean
_EVEN_LANES = 0.97  # with as many busy, `packed_lines` pads its rows
_LEAST_DIAGONAL_FILL = 0.5
_THREAD_MEAN, _TEAM_MEAN = 100, 10  # a thread may have a row if the mean row is shorter, and a team if longer
_LEAST_PANEL_ENTRIES = 3  # of a row in a panel. With fewer, most entries need an atomic add
#: With more entries than this for a row in a panel, panels can be narrower, so that two blocks share an SM.
_DENSE_PANEL_ENTRIES = 8
_NARROW_MOST_LOAD = 50_000  # non-zeros for each SM. The rates of narrow panels were fitted up to here
_RUN_COLLISIONS = 5  # in `column_sweeps`, an entry in a run of columns costs as much as so many of a long row
_SLICE_SPREAD, _SLICE_MOST_LOAD = 1.5, 30_000  # the longest row over the mean; the non-zeros for each SM
#: With more distinct columns than this for each non-zero, gathers keep L2 too busy for prefetching to gain.
_PREFETCH_MOST_LISTED = 0.8
PREFETCH_LEAST_LOAD = 15_000  # non-zeros for each SM. With fewer there is no later wave to prefetch for


class Option(NamedTuple):
    name: str  # of its `Rates`
    choice: Choice
    work: Work


class Options:
    """One matrix's options. With `deterministic` there is none that adds atomically."""

    def __init__(self, features: MatrixFeatures, sizing: Sizing, deterministic: bool) -> None:
        self._features, self._sizing, self._deterministic = features, sizing, deterministic
        self._rows = rows = features.matrix.statistics
        #: A split row is added to atomically, so a deterministic `packed_bands` has these parameters.
        self.unsplit: Parameters = {"piece": _NO_SPLIT} if deterministic else {}
        self._piece = self.unsplit.get("piece", _PIECE)
        self._sectors = rows.nonzeros * features.sectors
        x_bytes = min(rows.columns * features.itemsize, self._sectors * SECTOR_BYTES)
        self._vector_bytes = x_bytes + rows.rows * features.itemsize

    def __iter__(self) -> Iterator[Option]:
        yield from self._lists()
        yield from self._lines()
        yield from self._one_slice()
        yield from self._diagonals()
        yield from self._tiles()
        yield from self._plain_rows()
        if not self._deterministic:
            yield from self._panels()
            yield from self._sweeps()

    def bands(self, **parameters: int) -> Choice:
        return Choice("packed_bands", {"threads": 128} | self.unsplit | self._sizing.in_l2() | parameters)

    def _work(self, matrix_bytes: float, steps: float, **rest: float) -> Work:
        rest = {"sectors": self._sectors} | rest
        return Work(matrix_bytes + self._vector_bytes, steps, **rest)  # type: ignore[arg-type]

    def _cache_lines(self, by_thread: bool) -> float:
        return self._rows.nonzeros / WARP * self._features.lines(by_thread)

    def _lists(self) -> Iterator[Option]:
        """The extras are the columns that blocks copy, and the trips those of a block with a split row."""
        features, rows = self._features, self._rows
        listed = rows.nonzeros * features.touched(_LIST_ENTRIES, features.itemsize)
        cache_lines = rows.nonzeros * features.touched(_LIST_ENTRIES, CACHE_LINE_BYTES)
        longest_run = 16 if self._sizing.nonzeros_per_sm >= _LONG_RUN_LEAST_LOAD else 8
        shapes = [(8, 128, False), *((longest_run, size // longest_run, False) for size in (2048, 4096))]
        if (
            self._sizing.nonzeros_per_sm > PREFETCH_LEAST_LOAD
            and listed < _PREFETCH_MOST_LISTED * rows.nonzeros
        ):
            shapes += [(8, 128, True), (16, 256, True)]
        for run, threads, prefetches in shapes:
            size = run * threads
            if (splits := rows.longest > size) and self._deterministic:
                continue
            slots = rows.nonzeros * (1 + min(rows.mean, size) / size / 2) + rows.empty_rows
            parameters = self._sizing.lists(ListShape(run, threads)) | self._sizing.whole_in_l2()
            yield Option(
                f"lists of {size}{', prefetched' * prefetches}",
                Choice("column_lists", parameters | ({} if prefetches else {"ahead": 0})),
                self._work(
                    slots * (features.value_bytes + 1.5) + 2.2 * listed,  # places, and 16-bit columns
                    slots,
                    cache_lines=cache_lines,
                    extras=listed,
                    trips=splits * size / 1024,
                    clears=splits,
                ),
            )

    def _lines(self) -> Iterator[Option]:
        features, rows = self._features, self._rows
        if (busy := features.busy_lanes()) < _LEAST_BUSY_LANES or rows.longest > LONGEST_LINES_ROW:
            return
        is_even, lines = busy > _EVEN_LANES, features.packed_lines
        has_registers = is_even and features.itemsize == 4
        batch = even_batch(rows.longest, 9 if has_registers else 6)
        value_bytes = features.value_bytes * (1 - lines.constant * is_even)
        threads = 128 if rows.mean > _TEAM_MEAN else 256  # an SM starts only about ten blocks a microsecond
        shape = {"batch": batch, "registers": 48 * has_registers, "threads": threads, "diagonal": 0}
        yield Option(
            "even lines" if is_even else "jagged lines",
            Choice("packed_lines", shape | self._sizing.in_l2()),
            self._work(
                rows.nonzeros * (value_bytes + (lines.bits / 8 + 0.3) / busy),  # codes, bases and shapes
                rows.nonzeros / busy,
                cache_lines=self._cache_lines(by_thread=True),
                trips=rows.longest / batch,
            ),
        )

    def _one_slice(self) -> Iterator[Option]:
        """For a small matrix with even rows: the simplest kernel makes the fewest trips to memory."""
        features, rows = self._features, self._rows
        is_small = self._sizing.nonzeros_per_sm < _SLICE_MOST_LOAD
        if is_small and rows.longest < _SLICE_SPREAD * rows.mean < WARP:
            slots, column_bytes = rows.rows * rows.longest, np.min_scalar_type(rows.columns).itemsize
            yield Option(
                "one slice",
                Choice("one_slice", {"piece": rows.longest}),
                self._work(
                    slots * (features.value_bytes + column_bytes),
                    slots,
                    cache_lines=self._cache_lines(by_thread=True),
                    trips=rows.longest / _BATCH,
                ),
            )

    def _diagonals(self) -> Iterator[Option]:
        features, rows = self._features, self._rows
        if rows.mean > LONG_ROW or features.diagonal_fill() < _LEAST_DIAGONAL_FILL:
            return
        for name, shape in {
            "diagonals": {"rows_per_thread": 1, "batch": usual_batch(rows)},
            "diagonals of four rows": {"rows_per_thread": 4, "batch": 3, "registers": 64},
        }.items():
            # A stray entry takes a whole diagonal of slots, and a sample may miss strays, so all rows count.
            if (fill := features.whole_diagonal_fill(WARP * shape["rows_per_thread"])) > _LEAST_DIAGONAL_FILL:
                slots = rows.nonzeros / fill
                yield Option(
                    name,
                    self.bands(diagonal=1, short_row=LONG_ROW, **shape),
                    self._work(
                        slots * (features.value_bytes + 0.2), slots, trips=rows.mean / fill / shape["batch"]
                    ),
                )

    def _tiles(self) -> Iterator[Option]:
        features, rows = self._features, self._rows
        if (side := features.tile) == 1:
            return
        tiles = rows.nonzeros * features.tiles(side)
        slots, longest = tiles * side * side, rows.longest / side
        matrix_bytes = slots * features.value_bytes + tiles * (
            2 + 2 * features.far + 2 * (slots > rows.nonzeros + 1)
        )
        if longest <= LONG_ROW:
            yield Option(
                "a thread a row of tiles",
                self.bands(tile=side, short_row=LONG_ROW, registers=96),
                self._work(
                    matrix_bytes,
                    slots / features.busy_lanes(),
                    cache_lines=self._cache_lines(by_thread=True) / side,
                    trips=longest * side * side / _USUAL_BATCH,
                ),
            )
        lanes = lanes_for(rows.mean / side)
        yield Option(
            "a team a row of tiles",
            self.bands(tile=side, short_row=0, lanes=lanes),
            self._work(
                matrix_bytes,
                slots,
                cache_lines=self._cache_lines(by_thread=False) / side,
                trips=side * self._trips(longest, lanes),
                clears=longest > self._piece,
            ),
        )

    def _plain_rows(self) -> Iterator[Option]:
        """`packed_bands` with a column for each entry. The extras are the steps of its far section."""
        features, rows = self._features, self._rows
        matrix_bytes = rows.nonzeros * (features.value_bytes + 2 + 2 * features.far)
        with_far = min(10 * features.far, 1)  # about the share of rows that have a far entry
        by_team, clears = self._cache_lines(by_thread=False), rows.longest > self._piece
        if rows.mean < _THREAD_MEAN:
            long = features.in_longer_rows(_SHORT_ROW)
            yield Option(
                "a thread a row",
                self.bands(threads=256),
                self._work(
                    matrix_bytes + 2 * rows.rows,
                    rows.nonzeros * ((1 - long) / features.busy_lanes(_SHORT_ROW) + long),
                    cache_lines=(1 - long) * self._cache_lines(by_thread=True) + long * by_team,
                    extras=rows.nonzeros * with_far,
                    trips=max(min(rows.longest, _SHORT_ROW) / _BATCH, self._trips(rows.longest, WARP)),
                    clears=clears,
                ),
            )
        if rows.mean > _TEAM_MEAN:
            batches = rows.rows * (lanes := lanes_for(rows.mean)) * _BATCH
            yield Option(
                "a team a row",
                self.bands(short_row=0, lanes=lanes),
                self._work(
                    matrix_bytes + 8 * rows.rows,
                    rows.nonzeros + batches / 2,  # a row's last batch is half empty, on average
                    cache_lines=by_team,
                    extras=batches * with_far,
                    trips=self._trips(rows.longest, lanes),
                    clears=clears,
                ),
            )
        if rows.mean > _THREAD_MEAN and rows.longest > _BLOCK_ROW and not self._deterministic:
            yield Option(
                "a block a piece",
                self.bands(threads=256, short_row=0, batch=_USUAL_BATCH, piece=_SMALL_PIECE),
                self._work(
                    matrix_bytes + 8 * rows.rows,
                    rows.nonzeros,
                    cache_lines=by_team,
                    trips=1,
                    clears=rows.longest > _SMALL_PIECE,
                ),
            )

    def _trips(self, longest: float, lanes: int) -> float:
        """The batches of the longest row that a team takes, or of the longest piece that a block does."""
        return max(min(longest, _BLOCK_ROW) / lanes, min(longest, self._piece) / 128) / _BATCH

    def _panels(self) -> Iterator[Option]:
        """The trips are the panels of the block that has most. Only narrow ones are many enough to count."""
        features, sizing = self._features, self._sizing
        if (entries := features.panel_entries()) < _LEAST_PANEL_ENTRIES:
            return
        wide = sizing.panels(TWO_PANELS_PER_SM if entries > _DENSE_PANEL_ENTRIES else WIDEST_PANEL)
        yield Option("panels", Choice("column_panels", wide), self._panel_work(wide, entries))
        narrow = sizing.panels(NARROW_PANEL) | sizing.whole_in_l2()
        if sizing.nonzeros_per_sm > _NARROW_MOST_LOAD or narrow["panel"] >= wide["panel"]:
            return
        if (entries := features.panel_entries(narrow["panel"])) >= _LEAST_PANEL_ENTRIES:
            trips = features.most_panels(narrow["panel"], narrow["blocks"])
            work = self._panel_work(narrow, entries)._replace(trips=trips)
            yield Option("narrow panels", Choice("column_panels", narrow), work)

    def _panel_work(self, parameters: Parameters, entries: float) -> Work:
        """`entries` is how many a row has in a panel. The extras are the words of x that blocks copy."""
        features, rows = self._features, self._rows
        sums = rows.nonzeros / entries
        copied = rows.columns + parameters["blocks"] * min(rows.columns, parameters["panel"])
        return self._work(
            rows.nonzeros * (features.value_bytes + 2.2) + 4 * sums,
            rows.nonzeros,
            sectors=sums,
            extras=copied * self._sizing.bands * features.itemsize / 4,
            clears=True,
        )

    def _sweeps(self) -> Iterator[Option]:
        """The extras are atomic adds that collide, as the lanes of a warp have entries of one row.

        That happens in a very long row, and where a row has adjacent columns that few other rows use.
        """
        features, rows = self._features, self._rows
        if features.sectors < SCATTERED:
            return
        parameters = self._sizing.sweeps(SweepShape())
        neighbours = math.ceil(max(self._sizing.nonzeros_per_sm, _LIST_ENTRIES))
        sectors = features.touched(neighbours, SECTOR_BYTES)
        in_runs = features.adjacent * min(sectors * SECTOR_BYTES / features.itemsize, 1)
        yield Option(
            "sweeps",
            Choice("column_sweeps", parameters),
            self._work(
                rows.nonzeros * (features.value_bytes + 4),
                rows.nonzeros,
                cache_lines=rows.nonzeros * features.touched(neighbours, CACHE_LINE_BYTES),
                sectors=rows.nonzeros * sectors,
                extras=rows.nonzeros * (features.in_longer_rows(_BLOCK_ROW) + _RUN_COLLISIONS * in_runs),
            ),
        )


def lanes_for(mean: float, entries: int = _BATCH) -> int:
    """The size of a team: a power of two, with about one lane for each `entries` of the mean row."""
    return min(2 ** math.ceil(math.log2(max(mean / entries, 1))), WARP)


def even_batch(length: int, most: int) -> int:
    """A batch of at most that size that divides a row evenly, so that its last batch is not nearly empty."""
    return math.ceil(length / math.ceil(length / most)) if length else 1


def usual_batch(rows: Statistics) -> int:
    return even_batch(rows.longest, 10) if rows.longest < _EVEN_ROWS * rows.mean else _USUAL_BATCH
