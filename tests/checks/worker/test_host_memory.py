"""The arrays here are never written, so they take addresses and no real memory."""

import contextlib

import numpy as np
import pytest

from kernelbook.checks.worker import Worker, host_memory

GIB = 2**30


@pytest.fixture
def worker():
    """A worker that already holds 3 GiB, which must not count against the limit on a call."""
    with contextlib.closing(Worker(lambda: np.empty(3 * GIB, np.uint8))) as started:
        yield started


def allocate(state, sizes, limited):
    with host_memory.limited() if limited else contextlib.nullcontext():
        return len([np.empty(size, np.uint8) for size in sizes])


def test_a_call_may_grow_up_to_the_limit_which_ends_with_it(worker):
    assert worker.call(allocate, [GIB], True, timeout=60) == 1
    with pytest.raises(RuntimeError, match=r"MemoryError: Unable to allocate .* 2 GiB on the host"):
        worker.call(allocate, [GIB] * 3, True, timeout=60)
    assert worker.call(allocate, [GIB] * 3, False, timeout=60) == 3


def test_a_lower_limit_that_the_reader_has_set_is_not_raised(worker):
    def under_ulimit(state):
        import resource

        resource.setrlimit(resource.RLIMIT_DATA, (4 * GIB, 4 * GIB))
        with host_memory.limited():
            return resource.getrlimit(resource.RLIMIT_DATA)

    assert worker.call(under_ulimit, timeout=60) == (4 * GIB, 4 * GIB)
