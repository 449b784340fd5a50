"""Opens a Matrix Market file that is compressed, or inside a tar archive as SuiteSparse serves it."""

import bz2
import contextlib
import gzip
import io
import lzma
import tarfile
import zlib
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import IO, Any

#: An archive may unpack to `SPARE_BYTES` plus this many times its own size.
MAX_RATIO = 200
SPARE_BYTES = 2**24
#: What reading a file raises if it is damaged.
DAMAGE = (OSError, EOFError, zlib.error, lzma.LZMAError, tarfile.TarError)

_MAX_LISTING_BYTES = 2**18
_OPENERS: dict[str, Any] = {".gz": gzip.open, ".tgz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}


@contextlib.contextmanager
def text_of(file: IO[bytes], path: Path) -> Iterator[IO[str]]:
    """The file's text, unpacked as it is read. The path's suffixes say how it is packed."""
    name = Path(path.name.lower())
    with _OPENERS.get(name.suffix, contextlib.nullcontext)(file) as unpacked:
        if {".tar", ".tgz"} & set(name.suffixes[-2:]) and name.suffix != ".mtx":
            unpacked = _main_matrix(unpacked, SPARE_BYTES + MAX_RATIO * path.stat().st_size)
        with io.TextIOWrapper(unpacked, encoding="utf-8-sig", errors="replace") as text:
            yield text


def _main_matrix(file: IO[bytes], most_bytes: int) -> IO[bytes]:
    listing: Any = _BoundedFile(file, most_bytes)
    with tarfile.open(fileobj=listing, mode="r:") as archive:
        members = {PurePosixPath(each.name): each for each in archive if each.isfile()}
    if file.seek(most_bytes) == most_bytes and file.read(1):  # only at its end is the checksum compared
        listing.refuse()
    # macOS adds a metadata file ._name beside each file.
    matrices = [name for name in members if name.suffix.lower() == ".mtx" and not name.name.startswith("._")]
    # SuiteSparse has name/name.mtx, beside name_b.mtx, name_coord.mtx and the like.
    main = [name for name in matrices if all(_belongs(other.stem, name.stem) for other in matrices)]
    main = [name for name in matrices if name.stem == name.parent.name] or main
    if len(main) != 1:
        shown = ", ".join(str(name)[-60:] for name in matrices[:5]) or "none"
        raise ValueError(
            f"it has {len(matrices):,} .mtx files ({shown}), and no one main matrix: "
            "unpack it, and pass the file that you want"
        )
    file.seek(0)
    with tarfile.open(fileobj=file, mode="r:") as archive:  # which leaves the file open
        return archive.extractfile(members[main[0]])  # type: ignore[return-value]


def _belongs(name: str, main: str) -> bool:
    return name == main or name.startswith(f"{main}_")


class _BoundedFile:
    """Wraps a file while `tarfile` lists it, to bound how much `tarfile` reads and how far it seeks."""

    def __init__(self, file: IO[bytes], most_bytes: int) -> None:
        self._file, self._most_bytes, self._left = file, most_bytes, _MAX_LISTING_BYTES
        self.tell = file.tell

    def read(self, size: int) -> bytes:
        self._left -= size
        if size < 0 or self._left < 0:
            raise ValueError("its list of files is far too long: unpack it, and pass the .mtx file")
        return self._file.read(size)

    def seek(self, position: int) -> int:
        if position > self._most_bytes:
            self.refuse()
        return self._file.seek(position)

    def refuse(self) -> None:
        raise ValueError(f"it unpacks to over {MAX_RATIO} times its size: unpack it, and pass the .mtx file")
