"""Records: the rows of one experiment, with where they came from, as a small JSON file."""

import base64
import datetime
import json
import platform
import subprocess
import sys
import zlib
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from kernelbook.measure.timer import Row, processor
from kernelbook.runtime import gpu
from kernelbook.runtime.compile import toolkit
from kernelbook.runtime.disk_cache import write_atomically

FORMAT = 1
_PACKAGES = ("numpy", "numba", "numba_cuda", "cupy", "torch")


@dataclass(frozen=True)
class Record:
    hardware: str
    driver: str | None
    versions: dict[str, str]
    date: str
    hash: str  # of the kernels and launch parameters that were measured
    rows: list[Row]

    @classmethod
    def made_here(cls, digest: str, rows: list[Row], on_gpu: bool) -> "Record":
        versions = {"python": platform.python_version()}
        versions |= {name: sys.modules[name].__version__ for name in _PACKAGES if name in sys.modules}
        today = datetime.date.today().isoformat()
        if not on_gpu:
            return cls(processor(), None, versions, today, digest, rows)
        versions["nvrtc"] = "{}.{}".format(*toolkit.nvrtc_version())
        return cls(gpu.card().name, _driver(), versions, today, digest, rows)


def write(path: Path, record: Record) -> None:
    """One row a line, so that a change reads well in a diff."""
    path.parent.mkdir(parents=True, exist_ok=True)
    fields = {"format": FORMAT, **asdict(record)}
    rows = ",\n  ".join(json.dumps(row, default=_encode) for row in fields.pop("rows"))
    write_atomically(path, f'{json.dumps(fields, indent=1)[:-2]},\n "rows": [\n  {rows}\n ]\n}}\n'.encode())


def read(path: Path) -> Record:
    try:
        fields = json.loads(path.read_bytes(), object_hook=_decode)
        version = fields.pop("format")
        if version == FORMAT:
            return Record(**fields)
    except (ValueError, KeyError, TypeError, AttributeError, zlib.error) as error:
        raise ValueError(f"{path.name} is damaged ({error!r}): restore it, or run `make record`") from None
    raise ValueError(f"{path.name} has format {version}, and this Kernelbook reads {FORMAT}: upgrade it")


def _encode(value: object) -> object:
    if isinstance(value, bytes):
        return {"zlib": base64.b64encode(zlib.compress(value, 9)).decode()}
    if isinstance(value, np.generic):
        return value.item()
    raise TypeError(f"a record cannot hold a {type(value).__name__}")


def _decode(fields: dict[str, Any]) -> object:
    return zlib.decompress(base64.b64decode(fields["zlib"])) if fields.keys() == {"zlib"} else fields


def _driver() -> str:
    query = ["nvidia-smi", "--query-gpu=driver_version", "--format=csv,noheader"]
    return subprocess.run(query, capture_output=True, text=True, check=True).stdout.split()[0]
