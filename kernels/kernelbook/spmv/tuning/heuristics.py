"""A design from a matrix's structure alone, by rules of thumb that were drawn from searches on an H200."""

import contextlib
import math
from typing import Any

from kernelbook.runtime import gpu
from kernelbook.runtime.arrays.views import HOST
from kernelbook.spmv.design import Design
from kernelbook.spmv.formats.storage import Format
from kernelbook.spmv.layouts import WARP, panels
from kernelbook.spmv.matrix import limits
from kernelbook.spmv.matrix.csr import Matrix
from kernelbook.spmv.stages import Stages
from kernelbook.spmv.templates import TABLE
from kernelbook.spmv.tuning.traits import SECTOR_BYTES, Traits

#: An H100's. It sizes grids where there is no card to ask.
MULTIPROCESSORS = 132
#: A piece that no row outgrows.
WHOLE = 2**30
#: With more sectors of x for each non-zero, the gathers take longer than the matrix's own bytes.
SCATTERED = 0.4
_RESERVED_BYTES = 1024  # of shared memory, by CUDA for each block
_L2_MIB = 24  # that every SM of an H100 finds near it
_SMALL_VECTORS = 2**22  # bytes. Larger ones make better use of L2 than the matrix would

Parameters = dict[str, Any]


def choose(matrix: Matrix, deterministic: bool = False) -> tuple[Design, list[Format]]:
    """The rules' design, as `Stages.resolved` gives it. The matrix's device must be the current one."""
    rules, stages = Rules(matrix, deterministic), Stages(matrix, remember=0)
    design, unpadded = rules.design(), rules.unpadded()
    del rules  # its sample is a copy
    with contextlib.suppress(limits.TooLargeError):
        return stages.resolved(design)
    return stages.resolved(unpadded)


class Rules:
    """Each rule gives a template's parameters, or None if the matrix does not suit it."""

    def __init__(
        self, matrix: Matrix, deterministic: bool = False, multiprocessors: int | None = None
    ) -> None:
        self.matrix, self.deterministic, self.traits = matrix, deterministic, Traits(matrix)
        on_card = matrix.device != HOST and gpu.card(matrix.device).multiprocessors
        self.multiprocessors = multiprocessors or on_card or MULTIPROCESSORS
        self.rows, self.single = matrix.statistics, matrix.dtype.itemsize == 4
        # What an SM has to do decides what is worth setting up.
        self.load, self.height = (each / self.multiprocessors for each in (matrix.nonzeros, matrix.shape[0]))
        self.whole: Parameters = {"piece": WHOLE} if deterministic else {}
        itemsize = matrix.dtype.itemsize
        fits = matrix.nonzeros * (itemsize + 3) < _L2_MIB << 20
        roomy = sum(matrix.shape) * itemsize < _SMALL_VECTORS
        self._in_l2: Parameters = {"resident": _L2_MIB} if fits else {}
        self._bands: Parameters = {"threads": 128} | self.whole | (self._in_l2 or {"resident": 16 * roomy})

    def design(self) -> Design:
        if self._is_short_stencil():
            return Design.of("one_slice")
        if found := self._diagonals() or self._tiles():
            return Design.of("packed_bands", **self._bands | found)
        if not self.deterministic:
            if found := self._panels():
                return Design.of("column_panels", **found)
            if found := self._sweeps():
                return Design.of("column_sweeps", **found)
        if found := self._teams() or self._threads():
            return Design.of("packed_bands", **self._bands | found)
        if found := self._lists():
            return Design.of("column_lists", **found | self._in_l2)
        return self.unpadded()

    def unpadded(self) -> Design:
        """For a matrix that suits no rule, or leaves no room for pads."""
        bands: Parameters = self._bands | {"threads": 256, "batch": 8}
        if self.rows.mean > WARP:
            bands |= {"short_row": 0, "lanes": lanes_for(self.rows.mean)}
        return Design.of("packed_bands", **bands)

    @property
    def batch(self) -> int:
        """Rows that are all alike get a batch that divides them, so that no trip to L2 is nearly empty."""
        longest = self.rows.longest
        return math.ceil(longest / math.ceil(longest / 10)) if 0 < longest < 1.25 * self.rows.mean else 8

    def panel_shape(self, threads: int, blocks: int, sevenths: int) -> Parameters:
        """So many blocks to an SM, which take these sevenths of its shared memory. The rest serves as L1."""
        room = self._shared_values(blocks, sevenths)
        if room < threads * panels.RUN + panels.CHUNK:  # their sums would fill a small card: give them half
            threads = room // (2 * panels.CHUNK) * WARP
        panel = room - threads * panels.RUN
        return {"panel": panel, "blocks": blocks * self.multiprocessors, "threads": threads}

    def sweep_shape(self, sevenths: int = 5, share: float = 0.35) -> Parameters:
        """A block writes its whole band, which therefore is at most a `share` of its entries."""
        band = min(self._shared_values(1, sevenths) - WARP, max(int(share * self.load), 128))
        threads = 1024 if self.single or self.load < 50_000 else 512
        return {"sums": band, "blocks": self.multiprocessors, "threads": threads}

    def list_shape(self, run: int, threads: int) -> Parameters:
        """It fetches about a wave of blocks ahead."""
        return {"run": run, "threads": threads, "ahead": 12_000 * self.multiprocessors // (run * threads)}

    def _shared_values(self, blocks: int, sevenths: int) -> int:
        itemsize = self.matrix.dtype.itemsize
        most = limits.shared_values(self.matrix.dtype, self.matrix.device) * itemsize + _RESERVED_BYTES
        return (most * sevenths // (7 * blocks) - _RESERVED_BYTES) // itemsize

    def _few_values(self) -> bool:
        return (found := self.matrix.distinct_values) is not None and found.size <= TABLE

    def _is_short_stencil(self) -> bool:
        """With few rows and a long walk for each, the simplest kernel makes the fewest trips to memory."""
        rows = self.rows
        if rows.mean <= 12 or self.height > 40 * rows.mean or rows.longest > min(1.2 * rows.mean, 64):
            return False
        return self.height > 128 and self.traits.diagonal_fill() > 0.8 and not self._few_values()

    def _diagonals(self) -> Parameters | None:
        if self.rows.mean > 128 or self.traits.diagonal_fill() < 0.5:
            return None
        if self._few_values():
            shape, least = (4, self.batch, 96) if self.single else (4, 3, 64), 0.5  # a pad costs no bytes
        elif self.height <= 40 * self.rows.mean and self.rows.mean > 12:
            return None  # too few rows for so long a walk
        elif self.rows.longest <= 5:
            shape, least = (2, 5, 64), 0.8
        else:
            shape, least = (
                (4, 3, 64) if self.rows.mean <= 12 else (4, 9, 96) if self.single else (1, 9, 0),
                0.8,
            )
        # A stray entry takes a whole line of slots, so a sample is not to be trusted.
        if Traits(self.matrix, sampled=False).diagonal_fill(height=WARP * shape[0]) < least:
            return None
        return dict(
            zip(("rows_per_thread", "batch", "registers"), shape, strict=True), diagonal=1, short_row=128
        )

    def _tiles(self) -> Parameters | None:
        side = self.traits.tile
        if side == 1 or self.load < 10_000 or self.traits.sectors > SCATTERED:
            return None
        if self.height > 384 * side and self.rows.mean < 64 * side:
            return {"tile": side, "short_row": 128, "registers": 96}
        return {"tile": side, "short_row": 0, "lanes": lanes_for(self.rows.mean / side)}

    def _panels(self) -> Parameters | None:
        """The smaller the matrix, the more entries each atomic add and each copy of x must serve."""
        if self.rows.columns * self.matrix.dtype.itemsize > self.rows.nonzeros * SECTOR_BYTES:
            return None  # one copy of x would move more than all the gathers
        costly = self.traits.sectors > SCATTERED or (
            self.load > 30_000 and min(map(self.traits.lines, (True, False))) > 20
        )
        entries = self.traits.panel_entries
        if (
            self.load < 6000
            or not costly
            or entries < (3 if self.load > 20_000 else 8 if self.load > 11_000 else 50)
        ):
            return None
        return self.panel_shape(512, 2, 6) if entries > 8 else self.panel_shape(768, 1, 7)

    def _sweeps(self) -> Parameters | None:
        return self.sweep_shape() if self.load > 11_000 and self.traits.sectors > SCATTERED else None

    def _teams(self) -> Parameters | None:
        long_enough = self.rows.mean > (100 if self.load > 11_000 else 512)
        return {"short_row": 0, "lanes": WARP} if long_enough else None

    def _threads(self) -> Parameters | None:
        if self.rows.mean < 4.5 and self.rows.longest <= 16 and self.traits.busy_lanes > 0.6:
            return {"threads": 256, "window": 0}
        even = self.traits.busy_lanes > 0.8 and self.traits.lines(by_thread=True) < 8
        return {"short_row": 128} if even and self.height > 1500 and not self._few_values() else None

    def _lists(self) -> Parameters | None:
        if self.traits.sectors > SCATTERED or self.load < 8000:
            run, threads = 8, 512 if self.single and self.load > 3000 else 256
        elif self.load > 90_000 and self.traits.sectors < 0.1:
            run, threads = 16, 128
        else:
            run, threads = (16, 256) if self.single and self.traits.sectors < 0.15 else (8, 128)
        if self.deterministic and self.rows.longest > run * threads:
            return None
        return self.list_shape(run, threads) | ({"ahead": 0} if self.load > 90_000 else {})


def lanes_for(mean: float, entries: int = 4) -> int:
    """A lane for so many of the mean row's entries."""
    return min(2 ** math.ceil(math.log2(max(mean / entries, 1))), WARP)
