"""From a matrix and a design to formats, through the stages."""

import functools
from collections.abc import Hashable
from dataclasses import replace

from kernelbook.spmv import converting
from kernelbook.spmv.converting import Part
from kernelbook.spmv.design import Choice, Design
from kernelbook.spmv.formats.storage import Format, Packing, store
from kernelbook.spmv.layouts import Layout
from kernelbook.spmv.matrix.csr import Matrix
from kernelbook.spmv.templates import Template, template_named


class Stages:
    """Stores one matrix in many ways, redoing only the stages that differ from those of recent designs.

    Args:
        matrix: The matrix, whose device must be the current one.
        remember: How many results of each stage to keep. Each can be as large as the matrix.
    """

    def __init__(self, matrix: Matrix, remember: int = 4) -> None:
        # No cache refers to self, so its memory is freed the moment it is dropped.
        recall = functools.lru_cache(maxsize=remember)
        whole = converting.whole(matrix)
        sort = self._sort = recall(converting.sort_rows)
        lay_out = self._lay_out = recall(lambda part, layout, cuts: layout(part.matrix, cuts))

        @recall
        def divide(ordered: bool, row_cuts: tuple[int, ...], column_cuts: tuple[int, ...]) -> list[Part]:
            return converting.divide(sort(whole) if ordered else whole, row_cuts, column_cuts)

        @recall
        def stored(part: Part, template: Template, cuts: Hashable, packing: Packing) -> Format:
            layout = lay_out(part, template.layout, cuts)
            return store(part, layout, template.reduction(layout), packing)

        self.matrix, self._divide, self._store = matrix, divide, stored

    def parts(self, design: Design) -> list[Part]:
        return self._divide(design.sort, design.row_cuts, design.column_cuts)

    def resolve(self, part: Part, choice: Choice) -> Choice:
        """The choice with its parameters checked, and defaults for the rest."""
        name, given = choice
        return Choice(name, template_named(name).resolve(given, part.matrix.statistics))

    def layout(self, part: Part, choice: Choice) -> Layout:
        """It is cheap beside `format`, and its `slots` tell whether that is worth making."""
        part, template, cuts, _ = self._recipe(part, choice)
        return self._lay_out(part, template.layout, cuts)

    def format(self, part: Part, choice: Choice) -> Format:
        return self._store(*self._recipe(part, choice))

    def resolved(self, design: Design) -> tuple[Design, list[Format]]:
        """The design with its defaults filled in, and the format of each part."""
        parts = self.parts(design)
        choices = tuple(map(self.resolve, parts, design.choices))
        return replace(design, choices=choices), list(map(self.format, parts, choices))

    def ordered(self, part: Part, choice: Choice) -> Part:
        """The part as its layout gets it."""
        return self._recipe(part, choice)[0]

    def _recipe(self, part: Part, choice: Choice) -> tuple[Part, Template, Hashable, Packing]:
        """All that a format depends on. The launch parameters are not among it."""
        name, parameters = self.resolve(part, choice)
        template, part = template_named(name), self._sort(part) if parameters["sort_part"] else part
        return part, template, template.cuts_for(parameters), Packing.of(parameters)
