"""`kb.launch`: one call for a kernel of CuPy, of Numba or of our own, with or without a GPU."""

import sys
from collections.abc import Sequence
from typing import Any

from kernelbook.runtime.launch.arguments import Shape
from kernelbook.runtime.launch.cupy_kernel import wrapped
from kernelbook.runtime.launch.kernel import Kernel
from kernelbook.runtime.launch.observer import RECEIVER, Launch
from kernelbook.runtime.torch.modes import graph_break
from kernelbook.runtime.torch.torch_private import may_use_launch_cache


def launch(kernel: Any, grid: Shape, block: Shape, args: Sequence[Any], shared_mem: int = 0) -> None:
    """Run `grid` blocks of `block` threads: on the GPU that holds the arrays, or on the CPU emulator.

    On a GPU it runs what the toolkit compiled, queued on the first array's current stream. So a
    `cupy.RawKernel` flushes float32 subnormals to zero, on the emulator too. Unlike CuPy's call, it checks
    the arguments against the kernel's signature, and gives Python numbers the declared types.

    Args:
        kernel: A `cupy.RawKernel`, a `@cuda.jit` kernel or a `kb.Kernel`.
        grid: The number of blocks, as an integer or up to three of them.
        block: The threads in a block, likewise.
        args: A tuple of arrays and numbers. The arrays are of NumPy, CuPy, Numba or torch, on one device.
        shared_mem: Bytes of dynamic shared memory for each block.

    >>> import cupy
    >>> import numpy as np
    >>> import kernelbook as kb
    >>> source = 'extern "C" __global__ void scale(float* x, float by) { x[threadIdx.x] *= by; }'
    >>> x = np.arange(4, dtype=np.float32)
    >>> kb.launch(cupy.RawKernel(source, "scale"), 1, 4, (x, 0.5))
    >>> x
    array([0. , 0.5, 1. , 1.5], dtype=float32)
    """
    if not isinstance(args, tuple | list):
        raise TypeError(f"args is a {type(args).__name__}: pass a tuple, such as (x,)")
    # torch.compile must not trace into a compiler. Other calls skip the graph break's wrapper, which is
    # slower.
    launchable = (_launchable if may_use_launch_cache() else _launchable_outside_graph)(kernel, args)
    if receiver := RECEIVER.get():
        receiver(Launch(launchable, grid, block, args, shared_mem))
    else:
        launchable(grid, block, args, shared_mem)


def _launchable(kernel: Any, args: Sequence[Any]) -> Any:
    """A `Kernel`, or a wrapper that has the same methods."""
    if isinstance(kernel, Kernel):
        return kernel
    if "cupy" in sys.modules and isinstance(kernel, sys.modules["cupy"].RawKernel):
        return wrapped(kernel)
    if "numba.cuda" in sys.modules:
        from kernelbook.runtime.launch.numba_kernel import NumbaKernel
        from kernelbook.runtime.numba_cuda import CUDADispatcher

        if isinstance(kernel, CUDADispatcher):
            return NumbaKernel(kernel, args)
    raise TypeError(
        f"kernel is a {type(kernel).__name__}: pass a cupy.RawKernel, a @cuda.jit kernel or a kb.Kernel"
    )


_launchable_outside_graph = graph_break(_launchable)
