"""What a compiled kernel asks of an SM, read with no GPU."""

import re

from kernelbook.runtime.compile.sass import LISTING_ARCH
from kernelbook.runtime.launch.kernel import Kernel
from kernelbook.runtime.launch.numba_kernel import NumbaKernel

# A cubin's EIATTR_REGCOUNT entry: its tag and length, the kernel's symbol, and the count.
_REGISTER_COUNT = re.compile(rb"\x04\x2f\x08\x00.{4}(.)\x00{3}", re.DOTALL)


def registers(kernel: Kernel | NumbaKernel) -> int:
    """The registers of a thread on sm_90, as `RawKernel.num_regs` gives them on such a card."""
    cubin = kernel.compile().cubin if isinstance(kernel, Kernel) else kernel.compile_cubin(LISTING_ARCH)[0]
    (count,) = _REGISTER_COUNT.findall(cubin)
    return ord(count)
