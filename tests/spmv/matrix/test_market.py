"""Matrix Market files."""

import bz2
import gzip
import lzma

import numpy as np
import pytest
import scipy.io
import scipy.sparse

from kernelbook.spmv import as_matrix, build
from kernelbook.spmv.matrix import market

GENERAL = "%%MatrixMarket matrix coordinate real general\n"
SYMMETRIC = GENERAL.replace("general", "symmetric")
INTEGER = GENERAL.replace("real", "integer")
CLEAN = GENERAL + "% a comment\n2 3 2\n1 1 2.5\n2 3 -1e2\n"


def dense(path):
    return as_matrix(path).to_scipy().toarray().tolist()


@pytest.mark.parametrize(
    ("content", "name"),
    [
        (CLEAN, "A.mtx"),
        ("\ufeff" + CLEAN.replace("\n", "\r\n"), "A.mtx"),
        (CLEAN.replace("\n", "\r"), "A.mtx"),
        (CLEAN.rstrip() + " ", "A.mtx"),
        (CLEAN.replace("1 1 2.5", "\n  1\t1   2.5  \n") + "\n \n", "Matrice é (2).MTX"),
        (CLEAN.replace("a comment", "Müller").encode("latin-1"), "A.mtx"),
        (gzip.compress(CLEAN.encode(), mtime=0), "A.mtx.GZ"),
        (bz2.compress(CLEAN.encode()), "A.mtx.bz2"),
        (lzma.compress(CLEAN.encode()), "A.mtx.xz"),
    ],
    ids=["clean", "Notepad", "CR", "no last line end", "loose", "Latin-1", "gzip", "bzip2", "xz"],
)
def test_files_as_they_are_saved(file_of, content, name):
    assert dense(file_of(content, name)) == [[2.5, 0, 0], [0, 0, -100]]


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.replace("real", "float"),
        CLEAN.replace("real", "double"),
        CLEAN.replace("real", "integer"),
        CLEAN.upper().replace("2.5", "+0.25D+01").replace("-1E2", "-.1d3"),
        CLEAN.replace("2 3 -1e2", "% row 2\n  % and more\n+2 +3 -100. % the last") + "% the end",
        "\n\n" + CLEAN.replace("2 3 2\n", "2 3 2 % size\n"),
        GENERAL.replace("coordinate", "array") + "2 3\n2.5\n0\n% column 2\n0\n0.0D+00\n0\n-1D2\n",
    ],
)
def test_files_as_programs_write_them(file_of, content):
    assert dense(file_of(content)) == [[2.5, 0, 0], [0, 0, -100]]


def test_numbers_are_read_to_the_bit(file_of):
    spelled = {"0.15-100": 0.15e-100, "4.9D-324": 5e-324, "0.0e-999": 0, "-Inf": -np.inf, "1e+16": 1e16}
    entries = "".join(f"1 {column} {word}\n" for column, word in enumerate(spelled, 1))
    assert dense(file_of(f"{INTEGER}1 5 5\n{entries}")) == [list(spelled.values())]
    assert dense(file_of(f"{INTEGER}1 1 2\n1 1 {2**53 + 1}\n1 1 {-(2**53)}\n")) == [[1]]
    skew = INTEGER.replace("general", "skew-symmetric")
    assert dense(file_of(f"{skew}2 2 1\n2 1 {-(2**63)}\n")) == [[0, 2**63], [-(2**63), 0]]


@pytest.mark.parametrize("block", [48, 61, 200])
def test_neither_values_nor_line_numbers_depend_on_where_blocks_end(file_of, monkeypatch, block):
    monkeypatch.setattr(market, "_BLOCK", block)
    entries = [f"{row} 1 {row}" + "\n% note\n" * (row % 7 == 0) for row in range(1, 100)]
    text = INTEGER + "% comment\n" * 30 + "100 1 100\n" + "\n".join(entries) + "\n"
    assert dense(file_of(text + "100 1 0.5\n")) == [[value] for value in [*range(1, 100), 0.5]]
    for last in "100 1 0,5", "101 1 1", "100 1 1e999":
        with pytest.raises(ValueError, match=f"line {text.count(chr(10)) + 1} is '{last}'"):
            dense(file_of(text + last))


def test_repeated_entries_of_a_symmetric_file_are_summed_on_both_sides(file_of):
    assert dense(file_of(SYMMETRIC + "2 2 4\n2 1 4\n1 1 1\n2 1 5\n1 1 2\n")) == [[3, 9], [9, 0]]


def test_a_symmetric_file_is_mirrored_from_either_triangle(file_of):
    assert dense(file_of(SYMMETRIC + "3 3 2\n2 1 4\n2 3 5\n")) == [[0, 4, 0], [4, 0, 5], [0, 5, 0]]


def test_an_array_with_no_rows(file_of):
    assert as_matrix(file_of(GENERAL.replace("coordinate", "array") + "0 4\n")).shape == (0, 4)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "line 1 .*not a banner"),
        (GENERAL + "2 2 2\n1 1 1\n", "ends at line 3, after 1 of the 2 entries"),
        (GENERAL + "2 2 1\n1 1 1\n2 2 1\n", "line 4 .*past the 1 entries"),
        (GENERAL + "2 2 1\n0 1 1\n", "line 3 .*rows run from 1 to 2: add 1"),
        (GENERAL + "2 2 1\n% note\n1 4294967297 1\n", "line 4 .*columns run from 1 to 2"),
        (GENERAL + "2 2 1\n1 1 1e999\n", "line 3 .*float64 cannot hold"),
        (GENERAL + "2 2 1\n1 1 0.01e-400\n", "line 3 .*float64 cannot hold"),
        (GENERAL + "2 2 1\n1 1 1_0\n", "line 3"),
        (GENERAL + "2 2 1\n1 1 1\0\n", "line 3"),
        (GENERAL + "2 2 1\n1 1\n", "line 3"),
        (GENERAL + "% only this\n", "before its size"),
        (GENERAL + "2 2\n1 1 1\n", "line 2 .*rows, columns, entries"),
        (GENERAL.replace("real", "text") + "2 2 0\n", "line 1 .*field is unknown: write one of real"),
        (GENERAL + "2 2 1\n1 1 2,5\n", "line 3 is '1 1 2,5'"),
        (GENERAL + "2 2 1\n1 1 2.5D\n", "line 3 is '1 1 2.5D'"),
        (GENERAL + "2 2 1\n1 1.0 5\n", "line 3"),
        (GENERAL + "2 2 1\n1 1 2 7\n", "line 3"),
        (GENERAL + "2 2 2\n1 1 1\n2 2 1.5e", "line 4"),
        (GENERAL.replace("real", "pattern") + "2 2 1\n1 1 2.5\n", "line 3 .*call the file real"),
        (GENERAL.replace("real", "complex") + "2 2 1\n1 1 1 0\n", "complex"),
        (SYMMETRIC + "2 2 2\n2 1 3\n1 2 3\n", r"both \(2, 1\) and \(1, 2\), at line 3 and line 4"),
        (SYMMETRIC + "3 2 1\n2 1 3\n", "cannot be symmetric"),
        (SYMMETRIC.replace("coordinate", "array") + "2 2\n1\n2\n", "after 2 of the 3"),
        (GENERAL + "9000000000 2 1\n1 1 1\n", "32-bit"),
        (GENERAL + "5 5 9000000000000\n1 1 1\n", "32-bit"),
    ],
)
def test_an_error_names_the_file_and_the_cause(file_of, content, cause):
    with pytest.raises(ValueError, match=rf"A\.mtx.*{cause}"):
        build(file_of(content), "one_slice")


@pytest.mark.parametrize(
    "content",
    ["\x1b[2J", GENERAL.replace("real", "\x1b[2J"), GENERAL + "\x1b[2J", GENERAL + "1 1 1\n\x1b[2J"],
)
def test_escape_bytes_stay_text(file_of, content):
    with pytest.raises(ValueError, match=r"\\x1b\[31m\.mtx.*\\x1b\[2J") as caught:
        as_matrix(file_of(content, "\x1b[31m.mtx"))
    assert str(caught.value).isprintable()


@pytest.mark.parametrize(
    "filler", [" ", " " * 999 + "\n", "%" * 999 + "\n"], ids=["line", "blank", "comments"]
)
def test_endless_text_is_refused_in_little_memory_whatever_it_declares(file_of, little_memory, filler):
    start = GENERAL + "9000 9000 1000000\n1 1 1\n"
    endless = gzip.compress(start.encode()) + gzip.compress(filler.encode() * (2**20 // len(filler))) * 200
    with little_memory(), pytest.raises(ValueError, match="far too long"):
        as_matrix(file_of(endless, "A.mtx.gz"))


def test_sizes_are_refused_before_memory_is_taken(file_of, monkeypatch):
    monkeypatch.setattr("os.sysconf", lambda name: 2**16)
    with pytest.raises(ValueError, match="GB of memory"):
        as_matrix(file_of(GENERAL + "2000000000 2 1\n1 1 1\n"), host=True)
    with pytest.raises(ValueError, match="GB of memory"):
        as_matrix(file_of(GENERAL + "2 2 2000000000\n1 1 1\n"))


def test_a_download_that_was_cut_short(file_of):
    with pytest.raises(ValueError, match=r"A\.mtx\.gz.*ended before"):
        as_matrix(file_of(gzip.compress(CLEAN.encode())[:-12], "A.mtx.gz"))


def test_every_sample_of_the_format(shared_data):
    paths = sorted((shared_data / "mtx-format").glob("*.mtx*"))
    assert len(paths) > 20
    for path in paths:
        if "complex" in path.name:
            with pytest.raises(ValueError, match="values are complex"):
                as_matrix(path)
        else:
            assert dense(path) == scipy.sparse.coo_array(scipy.io.mmread(path)).toarray().tolist(), path.name
            assert as_matrix(path).dtype == "float64"


@pytest.mark.parametrize(
    ("name", "product"),
    [
        ("float_field", [0.5, 2.5]),
        ("integer_with_fractions", [3, 2.5]),
        ("integer_exponent", [3, 2e16]),
        ("comment_among_entries", [3, 8]),
        ("fortran", [3, 2.5]),
    ],
)
def test_samples_from_other_programs(shared_data, name, product):
    assert (as_matrix(shared_data / "refused" / f"{name}.mtx").to_scipy() @ [1, 2]).tolist() == product


def test_an_array_with_no_values_is_refused(tmp_path):
    (tmp_path / "A.mtx").write_text("%%MatrixMarket matrix array pattern general\n2 2\n")
    with pytest.raises(ValueError, match=r"A\.mtx.*line 1.*an array must have values"):
        dense(tmp_path / "A.mtx")
