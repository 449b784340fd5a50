import io
import zipfile

import numpy as np
import pytest
import scipy.sparse
from numpy.lib import format as npy

from kernelbook.spmv import as_matrix
from kernelbook.spmv.matrix import limits, npz

DENSE = np.array([[1.0, 0, 2, 0], [0, 0, 0, 0], [0, 3, 0, 0], [4, 0, 0, 5], [0, 0, 6, 0], [0, 0, 0, 7]])


def arrays_of(form):
    saved = io.BytesIO()
    scipy.sparse.save_npz(saved, scipy.sparse.csr_array(DENSE).asformat(form))
    return dict(np.load(io.BytesIO(saved.getvalue())))


@pytest.fixture
def edited(tmp_path):
    """A file with some of its arrays changed. Bytes stand for a whole .npy file, and None for none."""

    def write(form="csr", packing=zipfile.ZIP_DEFLATED, **changes):
        with zipfile.ZipFile(tmp_path / "A.npz", "w", packing) as archive:
            for name, array in (arrays_of(form) | changes).items():
                if array is not None:
                    with archive.open(f"{name}.npy", "w") as file:
                        file.write(array) if type(array) is bytes else np.save(file, array)
        return tmp_path / "A.npz"

    return write


def header(shape, descr="<f8"):
    written = io.BytesIO()
    npy.write_array_header_1_0(written, {"descr": descr, "fortran_order": False, "shape": shape})
    return written.getvalue()


def dense(path):
    return as_matrix(path, host=True).to_scipy().toarray()


@pytest.mark.parametrize("form", ["csr", "csc", "coo", "bsr", "dia"])
@pytest.mark.parametrize("dtype", ["float32", "float64", "int8", "bool"])
def test_what_scipy_saves_is_read(tmp_path, form, dtype):
    for kind, compressed in (scipy.sparse.csr_array, True), (scipy.sparse.csr_matrix, False):
        for values in DENSE.astype(dtype), np.zeros((2, 3), dtype):
            with (tmp_path / "A.NPZ").open("wb") as file:
                scipy.sparse.save_npz(file, kind(values).asformat(form), compressed)
            read = dense(str(tmp_path / "A.NPZ"))
            assert read.tolist() == values.tolist()
            assert read.dtype == ("float32" if dtype == "float32" else "float64")


def test_what_other_versions_and_machines_save_is_read(edited):
    coo, dia = arrays_of("coo"), arrays_of("dia")
    beyond = {"data": np.r_[dia["data"], np.ones((1, 4))], "offsets": np.r_[dia["offsets"], 2**31 - 2**23]}
    for form, changes in [
        ("csr", {"format": np.array("csr")}),
        ("coo", {"data": coo["data"].astype(">f8"), "row": coo["row"].astype(">u8")}),
        ("coo", {"coords": np.stack([coo["row"], coo["col"]]), "row": None, "col": None}),
        ("dia", beyond),
        ("csr", {"packing": zipfile.ZIP_LZMA}),
    ]:
        assert dense(edited(form, **changes)).tolist() == DENSE.tolist()


@pytest.mark.parametrize(
    ("changes", "said"),
    [
        ({"format": None}, "no array named format .*save_npz"),
        ({"format": np.array(b"lil")}, "its format is 'lil'"),
        ({"format": header((), "|S2000000000")}, "cannot be"),
        ({"shape": [6, 4, 1]}, "save a matrix"),
        ({"shape": [-6, 4]}, "save a matrix"),
        ({"shape": [2**40, 4]}, "32-bit"),
        ({"data": np.ones(7, complex)}, "complex"),
        ({"data": np.array([print] * 7)}, "pickle"),
        ({"data": header((2**40,))}, "32-bit"),
        ({"data": header((-7,))}, "cannot be"),
        ({"data": header((7,))}, "EOF"),
        ({"data": header((7,)) + bytes(64)}, "longer than its header"),
        ({"data": b"\x93NUMPY\x01\x00\x02\x00{("}, "damaged|parse"),
        ({"indices": header((2**30,), "<i4")}, "1,073,741,824 elements"),
        ({"indices": np.full(7, 0.5)}, "cannot be"),
        ({"indices": np.full(7, 2**32)}, "32-bit"),
        ({"form": "csc", "indices": np.full(7, 6)}, "indices must be < 6"),
        ({"form": "csc", "indptr": [0, 10**8, 0, 0, 0]}, "does not rise"),
        ({"form": "coo", "row": np.full(7, -1)}, "negative"),
        ({"form": "bsr", "data": np.ones((7, 0, 0)), "indices": np.zeros(0, int)}, "blocks are empty"),
        ({"packing": zipfile.ZIP_BZIP2}, "not stored, deflated"),
    ],
)
def test_a_bad_file_is_refused_by_name_and_with_little_memory(edited, little_memory, changes, said):
    path = edited(**changes)
    with little_memory(), pytest.raises(ValueError, match=rf"A\.npz as a sparse \.npz: .*({said})"):
        as_matrix(path)


def test_what_is_too_large_is_refused_before_it_is_unpacked(edited, monkeypatch):
    path = edited(shape=[10**5, 10**5], data=header((10**9,)))
    with pytest.raises(ValueError, match="needs a GPU"):
        npz.read(path, limits.require_emulable)
    monkeypatch.setattr(limits.os, "sysconf", lambda name: 2**16)
    with pytest.raises(ValueError, match="GB of memory"):
        npz.read(path)


@pytest.mark.parametrize("packing", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_LZMA])
def test_damage_anywhere_is_refused_or_harmless(edited, packing):
    path, outcomes = edited("csc", packing), []
    whole = path.read_bytes()
    for at in range(0, len(whole), 17):
        for content in whole[:at], whole[:at] + bytes([whole[at] ^ 0x11]) + whole[at + 1 :]:
            path.write_bytes(content)
            try:
                outcomes.append(npz.read(path).toarray().tolist() == DENSE.tolist())
            except ValueError as error:
                outcomes.append("A.npz" in str(error))
    assert all(outcomes)


def test_a_real_mesh_is_read_as_scipy_reads_it(shared_data):
    path = shared_data / "large" / "mesh_mdual.npz"
    assert (as_matrix(path, host=True).to_scipy() != scipy.sparse.load_npz(path)).nnz == 0


def test_a_later_version_of_npy_is_refused_before_its_header_is_read(edited):
    file = io.BytesIO()
    npy.write_array(file, arrays_of("csr")["data"], version=(2, 0))
    with pytest.raises(ValueError, match=r"its array data is in version \(2, 0\)"):
        as_matrix(edited(data=file.getvalue()))
