"""A `cupy.RawKernel` behind the calls of `Kernel`. On a GPU, what runs is what CuPy compiled."""

import functools
from typing import Any, NamedTuple

from kernelbook.runtime import gpu
from kernelbook.runtime.launch.arguments import Dim
from kernelbook.runtime.launch.kernel import Kernel
from kernelbook.runtime.launch.loading import cupy_stream


class CuPyKernel(Kernel):
    """We compile the source too, as CuPy would, for its signature, its listings and the emulator."""

    def __init__(self, raw: Any) -> None:
        if not raw.code:
            raise ValueError(f"{raw.name} was loaded without its source, so it cannot be checked: call it")
        options = [*raw.options, "--ftz=true"]
        # A RawModule gives a template's instance the linker's name for it.
        for name in raw.__getstate__()["name_expressions"] or ():
            if Kernel(raw.code, name, options).compile().symbol == raw.name:
                break
        else:
            name = raw.name
        super().__init__(raw.code, name, options)
        if self.compile().symbol != raw.name:
            raise ValueError(
                f'CuPy would not find {name}, as C++ changes its name: declare it extern "C". A template '
                'needs a RawModule with name_expressions, or an extern "C" kernel that calls it'
            )
        self._raw = raw

    def _can_cache_launches(self) -> bool:
        """A cooperative launch is another call of the driver's, which only CuPy makes."""
        return not self._raw.__getstate__()["enable_cooperative_groups"] and super()._can_cache_launches()

    def load(self, device: int) -> Any:
        return _OnDevice(self._raw, device)


class _OnDevice(NamedTuple):
    raw: Any
    device: int

    @property
    def handle(self) -> int:
        with gpu.on_device(self.device):
            return self.raw.kernel.ptr

    @property
    def launch_packed(self) -> Any:
        import cupy

        return cupy.cuda.driver.launchKernel

    def launch(self, grid: Dim, block: Dim, values: tuple[Any, ...], stream: int, shared_mem: int) -> None:
        with gpu.on_device(self.device), cupy_stream(stream):
            if shared_mem and shared_mem > self.raw.max_dynamic_shared_size_bytes:
                self.raw.max_dynamic_shared_size_bytes = shared_mem
            self.raw(grid, block, values, shared_mem=shared_mem)


@functools.lru_cache(maxsize=1024)
def wrapped(raw: Any) -> CuPyKernel:
    return CuPyKernel(raw)
