import contextlib
import io
import runpy
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import scipy.io
import scipy.sparse

from kernelbook import cli
from kernelbook.cli import spmv_command
from kernelbook.runtime import gpu
from kernelbook.spmv import build, load
from kernelbook.spmv.race import rival, scoreboard

A = scipy.sparse.csr_array([[1.0, 4, 5, 0], [4, 0, 0, 0], [5, 0, 0, 0], [0, 0, 0, 0]])


@pytest.fixture(autouse=True)
def files(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    scipy.io.mmwrite("A.mtx", A)
    scipy.sparse.save_npz("B.npz", 1e-66 * A)
    scipy.sparse.save_npz("empty.npz", scipy.sparse.csr_array((2, 2)))
    Path("bad.npz").write_text("nonsense")


@pytest.fixture
def no_card(monkeypatch):
    monkeypatch.setattr(gpu, "available", lambda: False)


@pytest.fixture
def searches(monkeypatch):
    """A card on which every search takes no time and every race has one result. It lists the searches."""
    made = []

    def tune(matrix, seconds, progress):
        made.append((matrix.dtype.name, seconds))
        return build(matrix, "warp_per_row"), {"tuning_s": 2, "idea": "lanes", "moved_bytes": 50}

    def race(matrix, contenders, **labels):
        labels |= {"dtype": matrix.dtype.name, "nonzeros": 5, "fits_l2": True, "bytes": 100, "roof_share": 1}
        times = {scoreboard.TUNED: 2, "cuSPARSE 1": 9, "cuSPARSE 2": 4}
        return [labels | {"contender": name, "median_us": us} for name, us in times.items()]

    card = SimpleNamespace(available=lambda: True, card=lambda: SimpleNamespace(name="a card"))
    monkeypatch.setattr(spmv_command, "gpu", card)
    monkeypatch.setattr(rival, "version", lambda: "1.2.3")
    monkeypatch.setattr(scoreboard, "timed_tune", tune)
    monkeypatch.setattr(scoreboard, "race", race)
    return made


def test_it_prints_statistics(no_card, capsys):
    assert cli.main(["spmv", "A.mtx"]) == 0
    assert capsys.readouterr().out.splitlines()[:6] == [
        "shape       4 x 4",
        "non-zeros   5",
        "row length  0 shortest, 1.2 mean, 3 longest",
        "variance    1.2",
        "empty rows  1",
        "as CSR      80 bytes in float64",
    ]


def test_the_module_is_the_same_command(searches, monkeypatch, capsys):
    argv = ["A.mtx", "absent.mtx", "B.npz"]
    assert cli.main(["spmv", *argv]) == 1
    expected = capsys.readouterr()
    monkeypatch.setattr("sys.argv", ["", *argv])
    with pytest.raises(SystemExit, match="1"):
        runpy.run_module("kernelbook.spmv", run_name="__main__")
    assert capsys.readouterr() == expected


def test_it_goes_on_past_bad_files_and_names_each_once(searches, capsys):
    assert spmv_command.main(["bad.npz", "A.mtx", "absent.mtx", "empty.npz", ".", "B.npz"]) == 1
    printed, errors = capsys.readouterr()
    bad, absent, folder = errors.splitlines()
    assert (bad.count("bad.npz"), absent.count("absent.mtx"), folder.count("directory")) == (1, 1, 1)
    assert searches == [("float32", 10), ("float64", 10)] * 2
    assert "There is nothing to tune." in printed
    assert "On a card, against cuSPARSE 1.2.3:" in printed
    assert printed.split()[-5:] == ["True", "float64", "2", "2.0", "2.0"]


def test_a_failed_race_costs_only_itself(searches, monkeypatch, capsys):
    race = scoreboard.race

    def fussy(matrix, *args, **labels):
        if (labels["family"], matrix.dtype) == ("A.mtx", np.float64):
            raise MemoryError("out of memory")
        return race(matrix, *args, **labels)

    monkeypatch.setattr(scoreboard, "race", fussy)
    assert spmv_command.main(["A.mtx", "B.npz", "--csv"]) == 1
    printed, errors = capsys.readouterr()
    assert errors == "kernelbook spmv: A.mtx: MemoryError('out of memory')\n"
    assert pd.read_csv(io.StringIO(printed)).matrix.tolist() == ["A.mtx", "B.npz", "B.npz"]


def test_designs_are_saved_under_names_that_do_not_collide(searches):
    Path("other").mkdir()
    scipy.sparse.save_npz("other/A.npz", scipy.sparse.eye_array(3))
    argv = ["A.mtx", "--seconds", "0.5", "other/A.npz", "--dtype", "float64", "--save", "new/folder"]
    assert spmv_command.main(argv) == 0
    assert searches == [("float64", 0.5)] * 2
    assert len([*Path("new/folder").iterdir()]) == 2
    assert load("new/folder/A.float64.json", "A.mtx").shape == (4, 4)
    assert load("new/folder/A-2.float64.json", "other/A.npz").shape == (3, 3)


def test_a_folder_that_cannot_be_made_fails_before_any_search(searches, capsys):
    assert spmv_command.main(["A.mtx", "--save", "B.npz"]) == 1
    assert "B.npz" in capsys.readouterr().err
    assert not searches


def test_the_csv_is_one_table_of_numbers_and_inert_names(searches, capsys):
    Path("A.mtx").rename("=1+1.mtx")
    assert spmv_command.main(["--csv", "=1+1.mtx", "empty.npz", "--dtype", "float32"]) == 0
    raced, empty = pd.read_csv(io.StringIO(capsys.readouterr().out)).to_dict("records")
    wanted = {"matrix": "'=1+1.mtx", "nonzeros": 5, "speed-up": 2, "products to repay": 10**6}
    assert raced.items() >= (wanted | {"card": "a card", "cuSPARSE version": "1.2.3"}).items()
    assert np.isnan(empty["speed-up"])


def test_without_a_card_the_csv_has_the_statistics_and_nothing_can_be_saved(no_card, capsys):
    assert spmv_command.main(["--csv", "A.mtx", "B.npz"]) == 0
    printed, errors = capsys.readouterr()
    assert pd.read_csv(io.StringIO(printed)).longest.tolist() == [3, 3]
    assert "need an NVIDIA GPU" in errors
    assert spmv_command.main(["A.mtx", "--save", "plans"]) == 1
    assert not Path("plans").exists()


@pytest.mark.parametrize("option", ["--seconds=0", "--seconds=nan", "--seconds=soon", "--dtype=float16"])
def test_a_bad_option_is_refused(option, capsys):
    with pytest.raises(SystemExit, match="2"):
        spmv_command.main(["A.mtx", option])
    assert option.partition("=")[2] in capsys.readouterr().err


def test_it_prints_names_as_text(searches, capsys):
    Path("A.mtx").rename("A\x1b[2J.mtx")
    Path("B\x1b[2J.mtx").write_text("%%MatrixMarket \x1b[2J\n")
    for argv in ["A\x1b[2J.mtx"], ["A\x1b[2J.mtx", "--csv"], ["B\x1b[2J.mtx"], ["A.mtx", "-\x1b[2J.mtx"]:
        with contextlib.suppress(SystemExit):
            spmv_command.main(argv)
        printed = "".join(capsys.readouterr())
        assert "\\x1b[2J" in printed
        assert "\x1b" not in printed


def test_a_closed_pipe_ends_the_command_quietly_and_at_once(no_card, monkeypatch, capsys):
    described = []

    def closed(matrix):
        described.append(matrix)
        raise BrokenPipeError

    monkeypatch.setattr(spmv_command, "_described", closed)
    assert spmv_command.main(["A.mtx", "B.npz"]) == 0
    assert (len(described), capsys.readouterr().err) == (1, "")
