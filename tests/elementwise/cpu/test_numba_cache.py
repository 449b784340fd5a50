"""The CPU sum's machine code comes from a cache that may be damaged, full or missing."""

import errno
import shutil

import numba
import pytest

from kernelbook.elementwise.add_n import cpu_kernel
from kernelbook.elementwise.cpu import numba_cache
from kernelbook.runtime import disk_cache


def double(x):
    return 2 * x


def started_anew():
    """As a new process would make it."""
    return numba_cache.cached()(numba.njit(double))


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("KERNELBOOK_CACHE", str(tmp_path / "cache"))
    assert started_anew()(2) == 4
    return tmp_path / "cache"


def test_the_sum_uses_this_cache():
    assert type(cpu_kernel.sum_range._cache) is type(started_anew()._cache)


def test_each_signature_is_compiled_once(folder, monkeypatch):
    assert started_anew()(0.25) == 0.5
    later = started_anew()
    monkeypatch.setattr(later._compiler, "compile", None)
    assert (later(3), later(0.75)) == (6, 1.5)


@pytest.mark.parametrize("spoil", [lambda data: b"", lambda data: data[:900], lambda data: data[::-1]])
def test_a_damaged_entry_is_made_again(folder, spoil):
    (entry,) = folder.iterdir()
    spoiled = spoil(entry.read_bytes())
    entry.write_bytes(spoiled)
    assert started_anew()(3) == 6
    assert entry.read_bytes() != spoiled


@pytest.mark.filterwarnings("ignore:compiled kernels are not kept")
@pytest.mark.parametrize("trouble", ["no folder can be made", "the disk is full"])
def test_nothing_has_to_be_written(folder, monkeypatch, trouble):
    def full(*_, **__):
        raise OSError(errno.ENOSPC, "No space left on device")

    shutil.rmtree(folder)
    if trouble == "the disk is full":
        monkeypatch.setattr(disk_cache, "write_atomically", full)
    else:
        folder.touch()
    assert started_anew()(3) == 6
