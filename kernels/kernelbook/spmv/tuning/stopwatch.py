"""The stopwatch that `tune`'s time limit is held to. It leaves out the time in which CuPy compiles.

CuPy compiles each array operation when a machine first needs it. A search uses so many that they take
longer than its whole limit, so a first search would otherwise end after one trial.
"""

import os
import time
from collections.abc import Callable
from pathlib import Path


class Stopwatch:
    """Gives the seconds since it was made, less each interval between two readings in which CuPy compiled.

    CuPy has no public hook for compiling. But it saves each new kernel in its cache folder, which changes
    that folder's modification time.

    Args:
        on_first_pause: Called when the first such interval is found.
    """

    def __init__(self, on_first_pause: Callable[[], object] = lambda: None) -> None:
        # As CuPy finds it. Path.expanduser would raise for a user with no home folder.
        default = os.path.expanduser("~/.cupy/kernel_cache")  # noqa: PTH111
        self._folder = Path(os.environ.get("CUPY_CACHE_DIR", default))
        self._on_first_pause, self._has_paused = on_first_pause, False
        self._seconds, self._read_at, self._modified = 0.0, time.perf_counter(), self._last_modified()

    def __call__(self) -> float:
        now, modified = time.perf_counter(), self._last_modified()
        if modified == self._modified:
            self._seconds += now - self._read_at
        elif not self._has_paused:
            self._has_paused = True
            self._on_first_pause()
        self._read_at, self._modified = now, modified
        return self._seconds

    def _last_modified(self) -> int | None:
        try:
            return self._folder.stat().st_mtime_ns
        except OSError:  # CuPy has not made the folder yet
            return None
