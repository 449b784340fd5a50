"""The disk cache of compiled code.

An entry is its payload followed by the payload's SHA-256, so damage is noticed and repaired by building
again. The digest comes last so that an entry which is an executable can be run as it lies. Entries appear
by an atomic rename, so two processes that build the same one only repeat each other's work.
"""

import contextlib
import hashlib
import os
import shutil
import tempfile
import warnings
from collections.abc import Callable
from pathlib import Path

import platformdirs

_DIGEST_BYTES = hashlib.sha256().digest_size


def folder() -> Path:
    return Path(os.environ.get("KERNELBOOK_CACHE") or platformdirs.user_cache_path("kernelbook")).absolute()


def cached(
    key: tuple[object, ...], build: Callable[[], bytes], is_current: Callable[[bytes], bool] | None = None
) -> tuple[Path | None, bytes]:
    """The file and payload for `key`, whose repr must hold everything that `build` depends on.

    What only the build can discover goes in the payload instead, and `is_current` then checks it.
    Where the folder cannot be written, there is a warning and no file.
    """
    path = folder() / hashlib.sha256(repr(key).encode()).hexdigest()
    with contextlib.suppress(OSError):
        stored = path.read_bytes()
        payload, digest = stored[:-_DIGEST_BYTES], stored[-_DIGEST_BYTES:]
        if hashlib.sha256(payload).digest() == digest and (is_current is None or is_current(payload)):
            return path, payload
    payload = build()
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        write_atomically(path, payload + hashlib.sha256(payload).digest(), mode=0o700)
    except OSError as error:
        advice = "set KERNELBOOK_CACHE to a folder that can be written"
        warnings.warn(
            f"compiled kernels are not kept in {folder()} ({error.strerror}): {advice}", stacklevel=1
        )
        return None, payload
    return path, payload


def write_atomically(path: Path, content: bytes, mode: int = 0o666) -> None:
    """Replace a file so that a reader sees all of the old content or all of the new.

    As with `open`, a link is followed, an old file keeps its mode, and a new one gets `mode` less the umask.
    """
    if path.exists() and not path.is_file():  # a device or a pipe must not be replaced
        path.write_bytes(content)
        return
    path = Path(os.path.realpath(path))
    with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
        draft = Path(scratch, "draft")
        draft.touch(mode)
        draft.write_bytes(content)
        with contextlib.suppress(FileNotFoundError):
            shutil.copymode(path, draft)
        draft.replace(path)
