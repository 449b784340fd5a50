import contextlib
import math
from types import SimpleNamespace

import pytest
import scipy.io
import torch

from kernelbook.cli import spmv_command
from kernelbook.runtime import gpu
from kernelbook.spmv import tune
from kernelbook.spmv.tuning import cache_warming, tuner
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


@pytest.mark.parametrize(("took", "counted"), [(0.4, 0.4), (6, 6), (17, 6)])
def test_compiling_counts_against_the_limit_only_up_to_its_share(matrix, monkeypatch, took, counted):
    monkeypatch.setattr(tuner, "time", SimpleNamespace(perf_counter=iter([0, took]).__next__))
    monkeypatch.setattr(tuner, "gpu", SimpleNamespace(available=lambda: True))
    monkeypatch.setattr(cache_warming, "compiling_meanwhile", contextlib.nullcontext)
    monkeypatch.setattr(Search, "run", lambda search, explore: search.options)
    assert took - tune(matrix, seconds=10).started == pytest.approx(counted)


def test_tune_takes_a_dtype_from_torch(matrix, monkeypatch):
    monkeypatch.setattr(tuner, "gpu", SimpleNamespace(available=lambda: True))
    monkeypatch.setattr(cache_warming, "compiling_meanwhile", contextlib.nullcontext)
    monkeypatch.setattr(Search, "run", lambda search, explore: search.matrix)
    assert tune(matrix, dtype=torch.float64).dtype == "float64"
    with pytest.raises(TypeError, match="pass one of float32, float64"):
        tune(matrix, dtype=torch.int8)
