"""What only a card can run, with the emulator and a made-up clock in its place."""

import json

import kernelbook as kb
from kernelbook.lessons.kit import cells
from kernelbook.spmv.matrix.families import generate
from kernelbook.spmv.tuning import candidates, search

PATH = cells.CHAPTERS / "spmv_tuner.ipynb"
CELLS = ["".join(cell["source"]) for cell in json.loads(PATH.read_bytes())["cells"]]


def test_the_cell_that_tunes(monkeypatch):
    def tune(A, seconds, progress):
        matrix = kb.spmv.as_matrix(A)
        ideas = {"tiles": candidates.ideas(matrix)["tiles"][:1]}
        return search.Search(
            matrix, ideas, search.SearchOptions(), search.Clock(time_us=lambda *_: 7.0)
        ).run()

    chapter, shown = cells.run(cells.sources(PATH)), []
    chapter.generate = lambda family, nonzeros: generate(family, 20_000)
    monkeypatch.setattr(kb.spmv, "tune", tune)
    monkeypatch.setattr(chapter.show, "needs_gpu", lambda: True)
    monkeypatch.setattr(chapter.show, "markdown", shown.append)
    (cell,) = (cell for cell in CELLS if "needs_gpu" in cell)
    exec(cell, vars(chapter))
    assert "| tiles |" in shown[0]
    assert shown[0].endswith("| 7 |")
