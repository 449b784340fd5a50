import importlib.util
import runpy

import numpy as np
import pytest

import kernelbook as kb
from kernelbook.runtime import numba_cuda
from kernelbook.runtime.numba_cuda import cuda


@pytest.mark.parametrize(("installed", "advice"), [(True, "restart Python"), (None, "needs numba-cuda")])
def test_numbas_own_cuda_target_is_refused(monkeypatch, installed, advice):
    monkeypatch.setattr(cuda, "implementation", "Built-in")
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: installed)
    with pytest.raises(ImportError, match=advice):
        runpy.run_path(numba_cuda.__file__)


def test_numbas_own_launch_says_what_to_use_without_a_gpu(monkeypatch):
    monkeypatch.setattr(cuda, "is_available", lambda: False)

    @cuda.jit("void(float32[:])")
    def clear(x):
        x[0] = 0

    (noted,) = clear.overloads.values()
    with pytest.raises(kb.NoGPUError, match=r"use kb\.launch"):
        noted.launch((np.ones(1, np.float32),), 1, 1)
