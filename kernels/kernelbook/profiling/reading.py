"""`kb.profiling.read`: open a profile, and give it to the reader of its format."""

import gzip
import io
import os
import re
import zlib
from collections.abc import Iterator
from pathlib import Path

import pandas as pd

from kernelbook.profiling.readers import kineto, msprof
from kernelbook.runtime.text import printable

MAX_BYTES = 2**31

_GZIP, _WORKBOOKS = b"\x1f\x8b", (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_JSON = re.compile(rb"(\xef\xbb\xbf)?\s*(\{(?!\x00)|\[\s*[\[{\]])")  # a zero byte marks UTF-16


def read(path: str | os.PathLike[str]) -> pd.DataFrame:
    """A profile as a table with a row for each device task.

    Args:
        path: msprof's `op_summary_*.csv`, torch_npu's `kernel_details.csv`, or a trace from torch.profiler's
            `export_chrome_trace`. It may be gzipped, and may hold up to 2 GiB.

    Returns:
        The columns `name`, `op_type`, `core`, `duration_us`, `input_shapes`, `input_dtypes`,
        `input_formats`, the same three for `output`, `bytes`, `start_ns`, `call_ns`, `blocks`, `device`,
        `stream`, `kernel`, `replayed`, `end_ns`, `step`, `input_bytes`, `flops`, `limit`, `at_least_bytes`,
        `lost` and any of Ascend's pipe ratios. Shapes are tuples of tuples. What the profile does not say is
        missing, never 0. A launch whose work was not recorded has a row with no times, and `lost` set. A
        trace with no GPU work gives the host's ops instead, with `core` set to "CPU".

    Warns:
        UserWarning: For events that are left out, lost or without a true time. The message names the line.

    Raises:
        ValueError: If the file is none of these, or is damaged. The message names the file and the line.

    >>> import pathlib, tempfile
    >>> import kernelbook as kb
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     synthetic = pathlib.Path(folder, "kernel_details.csv")
    ...     _ = synthetic.write_text('Name,Duration(us),Input Shapes\\nadd,2.5,"8,4;4"\\nmine,7,N/A\\n')
    ...     kb.profiling.read(synthetic).input_shapes.tolist()
    [((8, 4), (4,)), None]
    """
    path = Path(path)
    try:
        return parse(_contents(path))
    except ValueError as error:
        raise ValueError(printable(f"{path}: {error}")) from None


def parse(contents: bytes) -> pd.DataFrame:
    """The table of a profile that is already in memory."""
    if not contents:
        raise ValueError("the file is empty: wait for the profiler to finish writing it, or export it again")
    if contents.startswith(_WORKBOOKS):
        raise ValueError("this is a workbook or an archive: unpack it, or save the sheet as CSV UTF-8")
    if _JSON.match(contents) or b'"traceEvents"' in contents[:4096]:
        return kineto.read_tasks(
            contents.decode("utf-8-sig", "replace")
        )  # torch copies stray bytes into names
    try:
        return msprof.read_tasks(io.TextIOWrapper(io.BytesIO(contents), "utf-8-sig", newline=""))
    except UnicodeDecodeError:
        raise ValueError("this is not UTF-8 text: save it as UTF-8 (in a spreadsheet, CSV UTF-8)") from None


def _contents(path: Path) -> bytes:
    """The file's bytes, decompressed if it is gzipped."""
    with path.open("rb") as file:
        _check_size(os.fstat(file.fileno()).st_size)
        # A pipe has no size, and can be read only once.
        source = file if file.seekable() else io.BytesIO(b"".join(_pieces(file)))
        zipped = source.read(2) == _GZIP
        source.seek(0)
        stream = gzip.GzipFile(fileobj=source) if zipped else source
        try:
            size = sum(map(len, _pieces(stream)))  # measured before any is kept, so a refusal costs no memory
            stream.seek(0)
            return stream.read(size)
        except (EOFError, gzip.BadGzipFile, zlib.error) as error:
            raise ValueError(f"the gzip data is damaged ({error}): copy or export it again") from None


def _pieces(stream: io.BufferedIOBase) -> Iterator[bytes]:
    size = 0
    while piece := stream.read(2**20):
        size += len(piece)
        _check_size(size)
        yield piece


def _check_size(size: int) -> None:
    if size > MAX_BYTES:
        raise ValueError("it holds more than 2 GiB: profile fewer steps")
