import functools
import math
from types import SimpleNamespace

import pytest
import scipy.io
import torch

from kernelbook.cli import spmv_command
from kernelbook.runtime import gpu
from kernelbook.spmv import as_matrix, tune
from kernelbook.spmv.design import Design
from kernelbook.spmv.tuning import candidates, search, stopwatch, tuner
from kernelbook.spmv.tuning.search import Search


@pytest.mark.parametrize(
    ("arguments", "error", "words"),
    [
        ({"seconds": math.nan}, ValueError, "positive"),
        ({"seconds": "10"}, TypeError, "positive"),
        ({"patience": 0}, ValueError, "patience is 0"),
        ({"templates": ["T1"]}, ValueError, "choose from"),
        ({"templates": []}, ValueError, "empty"),
        ({"templates": 3}, TypeError, "list of names"),
        ({"deterministic": "yes"}, TypeError, "True or False"),
        ({"strategy": "random"}, TypeError, "strategies"),
    ],
)
def test_bad_arguments(matrix, arguments, error, words):
    with pytest.raises(error, match=words):
        tune(matrix, **arguments)


def test_without_a_gpu_tune_points_to_build_and_the_command_says_what_is_missing(
    matrix, monkeypatch, tmp_path, capsys
):
    monkeypatch.setattr(gpu, "available", lambda: False)
    with pytest.raises(gpu.NoGPUError, match=r"kb\.spmv\.build"):
        tune(matrix)
    scipy.io.mmwrite(tmp_path / "A.mtx", matrix.to_scipy())
    assert spmv_command.main([str(tmp_path / "A.mtx")]) == 0
    assert "cuSPARSE need an NVIDIA GPU" in capsys.readouterr().out


@pytest.mark.parametrize(("compiles", "trials"), [(True, 3), (False, 1)])
def test_a_search_gets_its_time_however_long_cupy_compiles(
    matrix, monkeypatch, tmp_path, capsys, compiles, trials
):
    designs = [Design.of("warp_per_row", threads=threads, compress=False) for threads in (32, 64, 96)]
    wall = SimpleNamespace(seconds=0.0)

    def slow_ideas(matrix, **options):
        wall.seconds += 25
        if compiles:
            (tmp_path / "cupy").mkdir()
        return {"lanes": designs}

    monkeypatch.setenv("CUPY_CACHE_DIR", str(tmp_path / "cupy"))
    monkeypatch.setattr(stopwatch, "time", SimpleNamespace(perf_counter=lambda: wall.seconds))
    monkeypatch.setattr(tuner, "gpu", SimpleNamespace(available=lambda: True))
    monkeypatch.setattr(tuner, "as_matrix", lambda *given: as_matrix(matrix, host=True))
    monkeypatch.setattr(candidates, "ideas", slow_ideas)
    monkeypatch.setattr(search, "Clock", functools.partial(search.Clock, time_us=lambda *given: 7.0))
    assert tune(matrix, 10, "warp_per_row").trials.query("idea == 'lanes'").time_us.count() == trials
    assert capsys.readouterr().err.count("CuPy is compiling") == compiles


def test_tune_takes_a_dtype_from_torch(matrix, monkeypatch):
    monkeypatch.setattr(tuner, "gpu", SimpleNamespace(available=lambda: True))
    monkeypatch.setattr(Search, "run", lambda search, explore: search.matrix)
    assert tune(matrix, dtype=torch.float64).dtype == "float64"
    with pytest.raises(TypeError, match="pass one of float32, float64"):
        tune(matrix, dtype=torch.int8)
