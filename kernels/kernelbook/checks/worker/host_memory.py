"""Runs in the worker: a limit on the host memory that one call of the reader's function may take."""

import contextlib
import resource
from collections.abc import Iterator
from pathlib import Path

#: Enough to compile a kernel for a new shape, and too little for a copy of over 2^31 elements.
MOST_GROWTH_GIB = 2


@contextlib.contextmanager
def limited() -> Iterator[None]:
    """Make allocations fail once the process has grown by `MOST_GROWTH_GIB`.

    A function that copies huge arrays to the host would otherwise take tens of GiB, and Linux would kill the
    worker or some other program. The limit is on the data segment and not on the address space, because CUDA
    reserves addresses for all of the GPU's memory.
    """
    soft, hard = resource.getrlimit(resource.RLIMIT_DATA)
    data_pages = int(Path("/proc/self/statm").read_text().split()[5])
    limit = data_pages * resource.getpagesize() + MOST_GROWTH_GIB * 2**30
    resource.setrlimit(
        resource.RLIMIT_DATA, (limit if soft == resource.RLIM_INFINITY else min(limit, soft), hard)
    )
    try:
        yield
    except MemoryError as error:
        allowance = (
            f"this check allows a call {MOST_GROWTH_GIB} GiB on the host, and all of the GPU's free memory"
        )
        raise MemoryError(f"{error} ({allowance})") from error
    finally:
        resource.setrlimit(resource.RLIMIT_DATA, (soft, hard))
