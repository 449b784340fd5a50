"""A CUDA graph that is put together from kernel nodes, with no stream capture.

While any stream is being captured, `cudaDeviceSynchronize` fails in every thread of the process and
invalidates the capture. A library cannot know what its caller's other threads do, so it must not capture.
"""

import weakref
from collections.abc import Sequence
from typing import Any

from kernelbook.runtime.launch import dependent_launch
from kernelbook.runtime.launch.launch_spec import LaunchSpec, pack_arguments
from kernelbook.spmv.matrix.device_scope import relaxed_capture_mode


class KernelGraph:
    """A series of launches, repeated, that one call queues in order.

    The GPU's context must be current. A kernel that needs more than the default shared memory must have been
    launched once already, since that is what raises its limit.

    Args:
        specs: The launches.
        pointers: The addresses of the arrays that their `Pointer`s name.
        repeats: How often the series runs.
        device: The GPU's index.
    """

    def __init__(
        self, specs: Sequence[LaunchSpec], *, pointers: Sequence[int], repeats: int, device: int
    ) -> None:
        from cuda.bindings import driver

        self._driver = driver
        (graph,) = _checked(driver.cuGraphCreate(0))
        try:
            arguments = [pack_arguments(spec.values(pointers)) for spec in specs]  # each node copies its own
            parameters = [
                self._node_parameters(spec, addresses.ctypes.data, device)
                for spec, (_, addresses) in zip(specs, arguments, strict=True)
            ]
            nodes = [
                _checked(driver.cuGraphAddKernelNode(graph, None, 0, each))[0]
                for each in parameters * repeats
            ]
            edges = ([self._edge_into(spec, device) for spec in specs] * repeats)[1:]
            # CUDA 13 gave the plain name to what CUDA 12 calls version 2.
            add_edges = getattr(driver, "cuGraphAddDependencies_v2", driver.cuGraphAddDependencies)
            _checked(add_edges(graph, nodes[:-1], nodes[1:], edges, len(edges)))
            (self._executable,) = _checked(driver.cuGraphInstantiate(graph, 0))
        finally:
            driver.cuGraphDestroy(graph)
        weakref.finalize(self, _destroy, driver, self._executable, device).atexit = False

    def launch(self, stream: int) -> None:
        _checked(self._driver.cuGraphLaunch(self._executable, stream))

    def _node_parameters(self, spec: LaunchSpec, arguments: int, device: int) -> Any:
        node = self._driver.CUDA_KERNEL_NODE_PARAMS()
        node.func, node.kernelParams = spec.kernel.load(device).handle, arguments
        node.gridDimX, node.gridDimY, node.gridDimZ = spec.blocks, 1, 1
        node.blockDimX, node.blockDimY, node.blockDimZ = spec.threads, 1, 1
        node.sharedMemBytes = spec.shared_bytes
        return node

    def _edge_into(self, spec: LaunchSpec, device: int) -> Any:
        """A kernel that is written for programmatic dependent launch may start before the last has ended."""
        driver, edge = self._driver, self._driver.CUgraphEdgeData()
        if spec.kernel.load(device).launch_packed is dependent_launch.launch:
            edge.type = int(driver.CUgraphDependencyType.CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC)
            edge.from_port = driver.CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC
        return edge


def _destroy(driver: Any, executable: Any, device: int) -> None:
    """It frees memory, from whichever thread drops the graph, so it could invalidate a capture."""
    with relaxed_capture_mode(device):
        driver.cuGraphExecDestroy(executable)


def _checked(answer: tuple[Any, ...]) -> tuple[Any, ...]:
    """The results of a driver call, which come after its status."""
    if answer[0]:
        raise RuntimeError(f"CUDA cannot build or launch the solver's graph: {answer[0].name}")
    return answer[1:]
