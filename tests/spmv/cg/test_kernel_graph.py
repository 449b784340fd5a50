"""The solver's graph, against a stand-in for the driver's graph calls. test_solver.py runs it on a card."""

import ctypes
from types import SimpleNamespace

import pytest
from cuda.bindings import driver

from kernelbook.runtime.launch import dependent_launch
from kernelbook.runtime.launch.launch_spec import LaunchSpec, Pointer
from kernelbook.spmv.cg.kernel_graph import KernelGraph

FINE = driver.CUresult.CUDA_SUCCESS


def spec(handle, launch):
    kernel = SimpleNamespace(load=lambda device: SimpleNamespace(handle=handle, launch_packed=launch))
    return LaunchSpec(kernel, 10 * handle, 32, {"x": Pointer(0, handle)})


SPECS = [spec(1, launch=None), spec(2, dependent_launch.launch)]


@pytest.fixture
def seen(monkeypatch):
    seen = SimpleNamespace(nodes=[], edges=[], destroyed=[])

    def add_node(graph, dependencies, count, node):
        argument = ctypes.POINTER(ctypes.c_int64).from_address(node.kernelParams)[0]
        seen.nodes.append((int(node.func), node.gridDimX, argument))
        return FINE, len(seen.nodes)

    def add_edges(graph, tails, heads, edges, count):
        seen.edges += zip(tails, heads, (edge.type for edge in edges), strict=True)
        return (FINE,)

    functions = {
        "cuGraphCreate": lambda flags: (FINE, "graph"),
        "cuGraphAddKernelNode": add_node,
        "cuGraphAddDependencies_v2": add_edges,
        "cuGraphInstantiate": lambda graph, flags: (FINE, "executable"),
        "cuThreadExchangeStreamCaptureMode": lambda mode: (FINE, mode),
        "cuGraphDestroy": seen.destroyed.append,
        "cuGraphExecDestroy": seen.destroyed.append,
    }
    for name, function in functions.items():
        monkeypatch.setattr(driver, name, function, raising=False)
    return seen


def test_the_launches_form_a_chain_in_which_only_a_kernel_that_waits_starts_early(seen):
    KernelGraph(SPECS, pointers=[100], repeats=2, device=0)
    assert seen.nodes == [(1, 10, 101), (2, 20, 102)] * 2
    assert seen.edges == [(1, 2, 1), (2, 3, 0), (3, 4, 1)]
    assert seen.destroyed == ["graph", "executable"]


def test_a_failure_is_named_and_leaves_no_graph_behind(seen, monkeypatch):
    monkeypatch.setattr(
        driver, "cuGraphInstantiate", lambda *_: (driver.CUresult.CUDA_ERROR_OUT_OF_MEMORY, None)
    )
    with pytest.raises(RuntimeError, match="OUT_OF_MEMORY"):
        KernelGraph(SPECS, pointers=[100], repeats=2, device=0)
    assert seen.destroyed == ["graph"]
