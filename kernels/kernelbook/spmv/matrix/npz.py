"""The reader of the .npz files that `scipy.sparse.save_npz` writes.

`load_npz` is not used, because it unpacks arrays of any size, and hands their indices unchecked to compiled
code that trusts them.
"""

import contextlib
import math
import os
import tokenize
import zipfile
from collections.abc import Iterator
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import scipy.sparse
from numpy.lib import format as npy

from kernelbook.runtime.arrays.views import HOST
from kernelbook.runtime.text import printable
from kernelbook.spmv.matrix import archives, limits

_FORMATS = ("csr", "csc", "bsr", "coo", "dia")
_MEMORY_FOR_AN_ELEMENT = 48  # bytes, at the peak of reading and converting
_MOST_LABEL_BYTES = 64  # for the small arrays that hold the format's name and the shape
#: For each compression method, the most bytes to read at once. With LZMA, zipfile reads that many packed
#: bytes and unpacks them all. bzip2 is refused, since even its smallest read can unpack to gigabytes.
_METHODS = {zipfile.ZIP_STORED: 2**20, zipfile.ZIP_DEFLATED: 2**20, zipfile.ZIP_LZMA: 2**12}
#: zipfile raises RuntimeError for a password or an unknown method, and NumPy TokenError for a broken header.
_DAMAGE = (*archives.DAMAGE, zipfile.BadZipFile, RuntimeError, tokenize.TokenError, SyntaxError, TypeError)


def read(path: str | os.PathLike[str], admit: limits.SizeCheck = limits.require_indexable) -> Any:
    """The SciPy matrix in a file. `admit` is as for `market.read`, and is asked before any entry is read."""
    with Path(path).open("rb") as file:
        try:
            with zipfile.ZipFile(file) as archive:
                return _matrix(_Arrays(archive), admit)
        except ValueError as error:
            cause = str(error)
        except _DAMAGE as error:
            cause = f"{error}: it is damaged, or is no .npz file, so fetch it again or rename it"
    raise ValueError(printable(f"cannot read {os.fspath(path)} as a sparse .npz: {cause[:400]}"))


class _Arrays:
    """An archive's arrays. Each one's header is checked before its contents are unpacked."""

    def __init__(self, archive: zipfile.ZipFile) -> None:
        self._archive = archive
        self.names = [name.removesuffix(".npy") for name in archive.namelist() if name.endswith(".npy")]

    def count(self, name: str, kinds: str) -> int:
        """The number of elements in an array, from its header. Its dtype must be of one of the `kinds`."""
        with self._open(name) as file:
            version = npy.read_magic(file)
            if version != (1, 0):  # the later ones are for structs, and their headers can be gigabytes long
                raise ValueError(f"its array {name} is in version {version} of .npy: save it again")
            shape, _, dtype = npy.read_array_header_1_0(file)
        if dtype.hasobject:
            raise ValueError(f"its array {name} is a pickle, which could run code: save it with save_npz")
        if dtype.kind == "c":
            raise ValueError("it is complex, and a plan's values are real: save each of its two parts")
        if dtype.kind not in kinds or dtype.itemsize > _MOST_LABEL_BYTES or min(shape, default=0) < 0:
            raise ValueError(f"its array {name} cannot be {shape} of {dtype}: save it with save_npz")
        return math.prod(shape)

    def read(self, name: str, kinds: str, most: int) -> np.ndarray:
        if (count := self.count(name, kinds)) > most:
            raise ValueError(
                f"its array {name} has {count:,} elements, where {most:,} would do: it is damaged"
            )
        limits.require_memory(_MEMORY_FOR_AN_ELEMENT * count, HOST, f"its array {name}", "split the matrix")
        with self._open(name) as file:
            array = npy.read_array(file, allow_pickle=False)
            if file.read(1):  # only at its end is the checksum compared
                raise ValueError(f"its array {name} is longer than its header says: it is damaged")
        return array.astype(array.dtype.newbyteorder("="), copy=False)

    def indices(self, name: str, most: int) -> np.ndarray:
        indices = self.read(name, "iu", most)
        if indices.size and max(-int(indices.min()), int(indices.max())) > limits.MAX_INDEX:
            raise ValueError(f"its array {name} is past the reach of 32-bit indices: split the matrix")
        return indices.astype(np.int32, copy=False)

    @contextlib.contextmanager
    def _open(self, name: str) -> Iterator[Any]:
        if name not in self.names:
            held = ", ".join(each[:30] for each in self.names[:6]) or "none"
            raise ValueError(
                f"it has no array named {name} (it has {held}): write it with scipy.sparse.save_npz"
            )
        member = self._archive.getinfo(f"{name}.npy")
        if member.compress_type not in _METHODS:
            raise ValueError("it is not stored, deflated or packed by LZMA: write it again with save_npz")
        with self._archive.open(member) as file:
            yield SimpleNamespace(read=lambda size: file.read(min(size, _METHODS[member.compress_type])))


def _matrix(arrays: _Arrays, admit: limits.SizeCheck) -> Any:
    label = arrays.read("format", "SU", 1).astype(str).tolist()
    if label not in _FORMATS:
        raise ValueError(f"its format is {label!r}: save it as one of {', '.join(_FORMATS)}")
    extents = arrays.read("shape", "iu", _MOST_LABEL_BYTES)
    if extents.shape != (2,) or extents.min() < 0:
        raise ValueError(f"its shape is {extents.tolist()}: save a matrix")
    shape, entries = (int(extents[0]), int(extents[1])), arrays.count("data", "biuf")
    limits.require_indexable(shape, entries)
    admit(shape, 0 if label == "dia" else min(entries, math.prod(shape)))  # a diagonal's zeros are dropped
    data = arrays.read("data", "biuf", entries)

    if label == "coo":
        if "coords" in arrays.names:
            places: Any = arrays.indices("coords", 2 * entries)
        else:
            places = arrays.indices("row", entries), arrays.indices("col", entries)
        return scipy.sparse.coo_array((data, tuple(places)), shape)
    if label == "dia":
        offsets = arrays.indices("offsets", max(entries, sum(shape)))
        whole = scipy.sparse.dia_array((data, offsets), shape)
        inside = (-shape[0] < whole.offsets) & (whole.offsets < shape[1])
        return whole if inside.all() else type(whole)((whole.data[inside], whole.offsets[inside]), shape)

    starts, indices = arrays.indices("indptr", max(shape) + 1), arrays.indices("indices", entries)
    if starts.ndim != 1 or (starts[1:] < starts[:-1]).any() or 0 in data.shape[1:]:
        raise ValueError("its array indptr does not rise, or its blocks are empty: it is damaged")
    matrix = getattr(scipy.sparse, f"{label}_array")((data, indices, starts), shape)
    matrix.check_format(full_check=True)
    return matrix
