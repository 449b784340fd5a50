"""A part of the matrix in its final format: values in their slots, and every index array compressed."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

from kernelbook.spmv import ragged
from kernelbook.spmv.converting import Part
from kernelbook.spmv.formats import compression, value_forms
from kernelbook.spmv.formats.compression import Fixed, Formula, Index, Linear, Stored, Switch
from kernelbook.spmv.formats.value_forms import Values
from kernelbook.spmv.layouts.layout import WARP, Given, InSlots, Layout, Writes
from kernelbook.spmv.matrix import limits
from kernelbook.spmv.matrix.csr import Matrix
from kernelbook.spmv.ragged import Array, ceil_div
from kernelbook.spmv.reductions import Reduction

Field = Formula | Stored | Fixed | int


class Packing(NamedTuple):
    """The parameters that every template has for its storage. See `templates.PARAMETERS`."""

    compress: bool
    table: int
    resident: int

    @classmethod
    def of(cls, parameters: Mapping[str, Any]) -> Self:
        return cls(*(parameters[name] for name in cls._fields))


@dataclass(frozen=True, eq=False, repr=False)
class Format:
    """All that a kernel reads but x. It holds on to nothing else, so the earlier stages can be freed."""

    values: Values
    fields: dict[str, Field]
    nonzeros: int
    rows: int
    cleared_rows: int
    first_column: int
    walk: str
    team: str
    teams: int
    most_threads: int
    least_blocks: int
    reduction: str
    atomics: str
    shared_bytes: int
    deterministic: bool
    waits: bool
    resident_bytes: int

    def __repr__(self) -> str:
        lines = [("values", self.values), *self.fields.items()]
        return "\n".join(f"{name:19}{field}" for name, field in lines)

    @property
    def arrays(self) -> dict[str, Array]:
        stored = {name: field.array for name, field in self.fields.items() if isinstance(field, Stored)}
        return self.values.arrays | stored

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in self.arrays.values())

    @property
    def resident(self) -> int:
        """The sixteenths of it that are to stay in L2."""
        return min(round(16 * self.resident_bytes / max(self.nbytes, 1)), 16)

    @property
    def cleared(self) -> Field:
        """Where in y the `cleared_rows` are, which must be zero before the kernel adds to them."""
        return self.fields.get("atomic_y_row", self.fields["y_row"])

    def blocks(self, threads: int, lanes: int) -> int:
        team = {"thread": 1, "lanes": lanes, "warp": WARP, "block": threads}[self.team]
        return ceil_div(self.teams * team, threads)


def store(part: Part, layout: Layout, reduction: Reduction, packing: Packing) -> Format:
    """It shares no memory with the matrix. A layout that cannot work raises ValueError first."""
    matrix, itemsize = part.matrix, part.matrix.dtype.itemsize
    if (needed := reduction.shared_values * itemsize) > limits.SHARED_BYTES:
        raise ValueError(
            f"a block would keep {reduction.shared_values:,} sums in {needed:,} bytes of shared "
            f"memory, and has {limits.SHARED_BYTES:,}: lower block_rows, block_nonzeros or row_pieces, "
            "or raise piece"
        )
    place, (compress, table, resident) = places(matrix, layout), packing

    def field(given: Given) -> Field:
        if isinstance(given, InSlots):
            given = Index(ragged.placed(given.array, place, layout.slots, -1), padded=place is not None)
        if isinstance(given, Index):
            return compression.compress(given) if compress else compression.keep(given)
        if isinstance(given, Switch):
            return Fixed(int(given.on)) if compress else int(given.on)
        return given

    fields = {name: field(given) for name, given in {**layout.fields, **reduction.fields}.items()}
    # Rows that were never moved need no array, even in a format that is left uncompressed.
    fields["y_row"] = Linear.fit(part.y_rows) or field(Index(part.y_rows))
    atomics, atomic_rows = Writes("all") if part.shares_rows else reduction.writes
    cleared_rows = 0 if atomics == "none" else matrix.shape[0]
    if atomic_rows is not None:
        fields["atomic_y_row"] = compression.keep(Index(part.y_rows[atomic_rows]))
        cleared_rows = atomic_rows.size
    return Format(
        value_forms.pack(matrix, layout.slots, place, table if compress else 0, layout.line),
        fields,
        nonzeros=matrix.nonzeros,
        rows=matrix.shape[0],
        cleared_rows=cleared_rows,
        first_column=part.first_column,
        walk=layout.walk,
        team=layout.team,
        teams=layout.teams,
        most_threads=layout.most_threads,
        # Unless told that one block will do, the compiler aims at 32 registers: too few for doubles.
        least_blocks=max(layout.least_blocks, int(itemsize == 8)),
        reduction=reduction.struct,
        atomics=atomics,
        shared_bytes=(layout.shared_values + reduction.shared_values) * itemsize,
        deterministic=atomics == "none" and not layout.shared_atomics,
        waits=layout.waits,
        resident_bytes=resident << 20,
    )


def places(matrix: Matrix, layout: Layout) -> Array | None:
    """Each non-zero's slot, or None if they stay in CSR order."""
    if layout.place is None:
        return None
    advice = "lower piece, sort the rows, or choose a template that pads less"
    limits.require_slots(layout.slots, matrix.nonzeros, matrix.dtype, matrix.device, advice)
    return layout.place()
