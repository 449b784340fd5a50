import os
import uuid
from types import SimpleNamespace

import pytest

from kernelbook.spmv.tuning import stopwatch
from kernelbook.spmv.tuning.stopwatch import Stopwatch


def test_only_the_intervals_in_which_the_cache_changed_are_left_out(monkeypatch, tmp_path):
    monkeypatch.setenv("CUPY_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(
        stopwatch, "time", SimpleNamespace(perf_counter=iter([50, 51, 60, 62, 70, 74]).__next__)
    )
    pauses, readings = [], []
    watch = Stopwatch(on_first_pause=lambda: pauses.append(len(readings)))
    for turn, compiles in enumerate([False, True, False, True, False]):
        if compiles:
            os.utime(tmp_path, (turn, turn))
        readings.append(watch())
    assert (readings, pauses) == ([1, 1, 3, 3, 7], [1])


@pytest.mark.gpu
def test_it_watches_the_folder_that_cupy_really_writes_to():
    import cupy

    kernel = cupy.ElementwiseKernel("int32 x", "int32 y", "y = x", f"new_{uuid.uuid4().hex}")
    x, watch = cupy.zeros(1, "int32"), Stopwatch()
    kernel(x)
    assert watch() == 0
