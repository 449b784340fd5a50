"""What every layout gives the later stages."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Literal, NamedTuple, Self

from kernelbook.spmv.blocking import Blocking, Level
from kernelbook.spmv.formats.compression import CycleIncrease, Fixed, Index, Linear, Stored, Switch
from kernelbook.spmv.matrix.csr import Matrix
from kernelbook.spmv.ragged import Array

WARP = 32


class InSlots(NamedTuple):
    """An index for each non-zero, which goes in its slot as its value does. A pad's is -1."""

    array: Array


Given = Index | InSlots | Stored | Fixed | Switch | int
#: What a kernel reads as `a.name`.
Fields = Mapping[str, Given]
Team = Literal["thread", "lanes", "warp", "block"]
Atomics = Literal["none", "some", "all"]


class Writes(NamedTuple):
    """Which writes to y are atomic adds. With any, y must start at zero: all of it, or only `atomic_rows`."""

    atomics: Atomics = "none"
    atomic_rows: Array | None = None


@dataclass(frozen=True, eq=False, repr=False)
class Layout:
    walk: str  # the device function, in the header of the same name
    team: Team  # what the launch needs `teams` of
    teams: int
    slots: int  # non-zeros and pads
    place: Callable[[], Array] | None  # gives each non-zero's slot; None leaves them in CSR order
    fields: Fields
    row_of_sum: Index | None = None  # for each sum that it hands to the reduction; None if it knows the rows
    writes: Writes = Writes()  # if its sums go straight to y  # noqa: RUF009
    shared_values: int = 0  # of x or y, that a block keeps in shared memory
    most_threads: int = 1024  # to a block
    least_blocks: int = 0  # of those on an SM, which decides a thread's registers. 0 leaves it open
    shared_atomics: bool = False  # whether it adds in shared memory, in no fixed order
    line: int = WARP  # slots that may well hold one value, such as a stencil's diagonal
    waits: bool = False  # whether the walk says for itself when to wait for earlier kernels, if at all

    def __repr__(self) -> str:
        sums = f" for {self.row_of_sum.array.size:,} sums" if self.row_of_sum else ""
        return f"<Layout {self.walk}: {self.slots:,} slots{sums}>"


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Blocked(Layout):
    """A layout that follows a blocking, whose levels a reduction may use to gather a row's sums."""

    blocking: Blocking
    summed: Level  # its units are the sums

    @classmethod
    def of(
        cls,
        matrix: Matrix,
        walk: str,
        blocking: Blocking,
        summed: Level,
        team: Team,
        teams: int,
        fields: Fields,
        slots: int = 0,
        place: Callable[[], Array] | None = None,
    ) -> Self:
        """With a column in every slot."""
        slots, fields = slots if place else matrix.nonzeros, {"columns": InSlots(matrix.columns), **fields}
        rows = Index(summed.rows[:-1], (Linear, CycleIncrease))
        writes = Writes("all" if len(summed) > matrix.shape[0] else "none")
        return cls(walk, team, teams, slots, place, fields, rows, writes, blocking=blocking, summed=summed)


def offsets_to_padded_end(offsets: Array) -> Index:
    """Offsets whose last unit, if short, counts as full, so that a formula may fit. Kernels clamp the end."""
    padded = offsets.copy()
    if offsets.size > 1:
        padded[-1] = max(int(offsets[-1]), int(offsets[-2]) + min(int(offsets[1]), 2**20))
    return Index(padded, (Linear,))
