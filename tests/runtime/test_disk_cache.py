import os
import stat
import subprocess
import sys

import pytest

from kernelbook.runtime import disk_cache


@pytest.mark.parametrize("damage", [lambda old: b"", lambda old: old[:-5], lambda old: b"X" + old[1:]])
def test_a_damaged_cache_entry_is_built_again(damage, tmp_path, monkeypatch):
    monkeypatch.setenv("KERNELBOOK_CACHE", str(tmp_path))
    path, _ = disk_cache.cached(("key",), lambda: b"first")
    assert disk_cache.cached(("key",), lambda: b"unused")[1] == b"first"
    path.write_bytes(damage(path.read_bytes()))
    assert disk_cache.cached(("key",), lambda: b"second")[1] == b"second"
    assert disk_cache.cached(("key",), lambda: b"unused")[1] == b"second"


def test_racing_processes_never_read_half_an_entry(tmp_path, monkeypatch):
    monkeypatch.setenv("KERNELBOOK_CACHE", str(tmp_path))
    race = """
from kernelbook.runtime.disk_cache import cached
for key in range(60):
    payload = bytes([key]) * 300_000
    path, got = cached((key,), lambda: payload)
    assert got == payload and path.read_bytes().startswith(payload)
"""
    racers = [subprocess.Popen([sys.executable, "-c", race]) for _ in range(4)]
    assert [racer.wait() for racer in racers] == [0] * 4
    assert len(list(tmp_path.iterdir())) == 60


@pytest.mark.parametrize(("umask", "mode"), [(0o077, 0o600), (0o022, 0o644), (0o002, 0o664)])
def test_a_new_file_respects_the_umask(tmp_path, umask, mode):
    before = os.umask(umask)
    try:
        disk_cache.write_atomically(tmp_path / "new", b"content")
    finally:
        os.umask(before)
    assert stat.S_IMODE((tmp_path / "new").stat().st_mode) == mode


def test_an_old_file_keeps_its_mode_and_its_links(tmp_path):
    old, link = tmp_path / "old", tmp_path / "link"
    old.write_bytes(b"old")
    old.chmod(0o640)
    link.symlink_to("old")
    disk_cache.write_atomically(link, b"new")
    assert link.is_symlink()
    assert (old.read_bytes(), stat.S_IMODE(old.stat().st_mode)) == (b"new", 0o640)


def test_a_pipe_is_written_to_and_not_replaced(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    reader = os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)
    disk_cache.write_atomically(pipe, b"through")
    assert os.read(reader, 100) == b"through"
    os.close(reader)
