"""What the chapter shows of the library's own kernel."""

import numpy as np

from kernelbook.elementwise.hardshrink.operation import HARDSHRINK
from kernelbook.runtime import emulator
from kernelbook.runtime.arrays.transfer import aligned_copy
from kernelbook.runtime.arrays.views import view
from kernelbook.runtime.compile.source import PACKAGE

LIBRARY = PACKAGE / "elementwise" / "gpu"


def shifted_accesses() -> dict[str, np.ndarray]:
    """The loads and stores of `kb.hardshrink(x[1:])`, with offsets from the start of each allocation."""
    x = aligned_copy(np.ones(1025, np.float16))[1:]
    trace = accesses(x, aligned_copy(x))
    loads, stores = trace[trace["write"] == 0], trace[trace["write"] == 1]
    loads["offset"] += x.itemsize
    # The head's last load lies inside the first pack's first load, so one strip could not show both.
    in_head = loads["size"] == x.itemsize
    return {"head's loads": loads[in_head], "packs' loads": loads[~in_head], "stores": stores}


def accesses(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """The loads and stores that `kb.hardshrink(x, out=y)` would make on a GPU, traced on the emulator."""
    views = view(x), view(y)
    spec = HARDSHRINK.launch_spec(*views, 0.5)
    values = spec.values([each.pointer for each in views])
    return emulator.run(spec.kernel, (spec.blocks, 1, 1), (spec.threads, 1, 1), values, views, 0, trace=True)
