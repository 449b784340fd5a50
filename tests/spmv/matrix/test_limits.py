from types import SimpleNamespace

import cupy
import pytest

from kernelbook.spmv.matrix import limits


def test_a_gpus_free_memory_includes_what_cupys_pool_holds_unused(monkeypatch):
    monkeypatch.setattr(cupy.cuda.runtime, "memGetInfo", lambda: (2 * 10**9, 8 * 10**9))
    monkeypatch.setattr(cupy, "get_default_memory_pool", lambda: SimpleNamespace(free_bytes=lambda: 10**9))
    limits.require_memory(3 * 10**9, 0, "padding", "pad less")
    with pytest.raises(limits.TooLargeError, match=r"padding needs 3\.1 GB .* there are 3\.0: pad less"):
        limits.require_memory(31 * 10**8, 0, "padding", "pad less")
