"""Memory that the library owns outlives the work that needs it, and no more."""

import copy
import gc
import threading
import time
import weakref

import numpy as np
import pytest

import kernelbook as kb
from kernelbook.runtime.launch.lifetimes import KeepAlive


def kept(driver, *streams):
    """A keep_alive with work on those streams, and a weak reference to what it keeps."""
    thing = np.zeros(1)
    keep_alive = KeepAlive(thing)
    for stream in streams:
        with stream:
            keep_alive.record_use(driver.cupy(thing), 0, stream.ptr)
    return keep_alive, weakref.ref(thing)


def collected(reference):
    gc.collect()
    return reference() is None


def test_with_idle_streams_things_go_with_their_keeper(driver):
    keep_alive, thing = kept(driver, driver.streams[0], driver.stream())
    del keep_alive
    assert thing() is None


@pytest.mark.parametrize("which", ["default", "side", "borrowed"])
def test_things_wait_for_the_last_of_their_streams_and_for_no_later_work(driver, which):
    stream = driver.streams[0] if which == "default" else driver.stream(external=which == "borrowed")
    later = []
    with stream.held():
        stream.add(lambda: None)
        keep_alive, thing = kept(driver, driver.stream(), stream, driver.stream())
        del keep_alive
        stream.add(lambda: bool(later))
        if which == "borrowed":
            stream.destroy()
        assert not collected(thing)
    assert collected(thing)


def test_a_keep_alive_that_outlives_many_streams_holds_few(driver):
    busy = driver.stream()
    with busy.held():
        busy.add(lambda: None)
        keep_alive, thing = kept(driver, busy, *(driver.stream() for _ in range(200)))
        assert len(keep_alive._streams) <= 64
        del keep_alive
        assert not collected(thing)
    assert collected(thing)


def test_things_live_as_long_as_each_graph(driver):
    keep_alive, thing = kept(driver, stream := driver.stream())
    graphs = []
    for _ in range(2):
        with stream.capture() as graph:
            keep_alive.record_use(driver.cupy([0]), 0, stream.ptr)
        graphs.append(graph)
    del keep_alive, graph, graphs[0]
    assert not collected(thing)
    graphs.clear()
    assert collected(thing)


@pytest.mark.parametrize("own_stream", [False, True])
def test_a_collection_in_any_thread_spoils_no_capture(driver, own_stream):
    stream = driver.stream()
    keep_alive, thing = kept(driver, stream)
    keep_alive.cycle = keep_alive
    with (stream if own_stream else driver.stream()).capture() as graph:
        del keep_alive
        collector = threading.Thread(target=gc.collect)
        collector.start()
        collector.join()
    assert not graph.work
    assert collected(thing)


@pytest.mark.parametrize("grad", [False, True])
def test_rows_may_be_dropped_while_their_sum_is_queued(driver, grad):
    values = driver.tensor(np.ones((2, 4), np.float32)).requires_grad_(grad)
    rows = kb.Rows(driver.tensor([2, 0]), values, 3)
    lookup = weakref.ref(rows.lookup)
    with driver.stream() as side, side.held():
        total = kb.add_n([rows]).detach()
        rows.values = driver.tensor(np.full((2, 4), 2, np.float32))
        second = kb.add_n([rows])
        del rows, values
        gc.collect()
    assert (total[:, 0].tolist(), second[:, 0].tolist()) == ([1, 0, 1], [2, 0, 2])
    assert collected(lookup)


def test_a_copy_of_rows_keeps_its_own_arrays(driver):
    rows = kb.Rows(np.array([1]), np.ones((1, 2)), 3)
    assert rows.keep_alive
    copied = copy.deepcopy(rows)
    assert copied.keep_alive.arrays[1] is copied.lookup


@pytest.mark.parametrize("library", ["cupy", "tensor"])
def test_a_graph_keeps_the_table_of_a_long_sum(driver, library):
    xs = [getattr(driver, library)(np.full(16, k, np.float32))[::2] for k in range(100)]
    with driver.stream().capture() as graph:
        total = kb.add_n(xs)
    gc.collect()
    graph.replay()
    assert driver.read(total).tolist() == [4950] * 8


SPIN = kb.Kernel(
    "__global__ void spin(char*, long long cycles) { for (auto t = clock64(); clock64() - t < cycles;); }",
    "spin",
)


@pytest.mark.gpu
@pytest.mark.parametrize("library", ["cupy", "torch", "torch on a stream of CuPy's"])
def test_on_a_card_rows_may_be_dropped_while_their_sum_is_queued(library):
    import cupy
    import torch

    xp, place = (cupy, {}) if library == "cupy" else (torch, {"device": "cuda"})
    side = torch.cuda.Stream() if library == "torch" else cupy.cuda.Stream(non_blocking=True)
    ours = cupy.cuda.Stream.from_external(side) if library == "torch" else side
    theirs = side if library == "torch" else torch.cuda.ExternalStream(side.ptr)
    byte, rows = cupy.zeros(1, np.int8), kb.Rows(xp.arange(512, **place), xp.ones((512, 8), **place), 512)
    lookup, total = weakref.ref(rows.lookup), kb.add_n([rows])
    total *= 0
    SPIN(1, 1, (byte, 0))  # the first use of a kernel loads it, which waits
    xp.zeros((2, 512), dtype=xp.int64, **place)
    torch.cuda.synchronize()
    with ours, torch.cuda.stream(theirs):
        SPIN(1, 1, (byte, 10**9))
        kb.add_n([rows], out=total)
    del rows
    later = [xp.zeros((512, 8), **place), *(xp.zeros((2, 512), dtype=xp.int64, **place) for _ in range(8))]
    assert lookup() is not None
    assert not ours.done
    torch.cuda.synchronize()
    assert (total == 1).all()
    assert later
    assert collected(lookup)


@pytest.mark.gpu
def test_on_a_card_a_cupy_graph_keeps_the_table_of_a_long_sum():
    import cupy

    with cupy.cuda.Stream(non_blocking=True) as stream:
        xs = [cupy.full(16, k, np.float32)[::2] for k in range(100)]
        total = kb.add_n(xs)
        stream.synchronize()
        gc.collect()
        before = cupy.get_default_memory_pool().used_bytes()
        stream.begin_capture()
        kb.add_n(xs, out=total)
        graph = stream.end_capture()
        later = [cupy.full(size, 7, np.int64) for size in (64, 128, 515, 1024) * 16]
        total.fill(0)
        graph.launch(stream)
        assert total.tolist() == [4950] * 8
        assert all((each == 7).all() for each in later)
        del graph, later
        assert eventually(lambda: cupy.get_default_memory_pool().used_bytes() <= before)


@pytest.mark.gpu
def test_on_a_card_a_torch_graph_keeps_rows_and_a_collection_does_not_spoil_it():
    import torch

    def made():
        rows = kb.Rows(torch.arange(512, device="cuda"), torch.ones(512, 8, device="cuda"), 512)
        kb.add_n([rows])
        return rows

    rows, other, graph = made(), made(), torch.cuda.CUDAGraph()
    lookup = weakref.ref(rows.lookup)
    with torch.cuda.graph(graph):
        total = kb.add_n([rows])
        del rows, other
        gc.collect()
    assert not collected(lookup)
    graph.replay()
    assert (total == 1).all()
    del graph
    assert eventually(lambda: lookup() is None)


def eventually(condition):
    """CUDA says that a graph is gone from a thread of its own."""
    import cupy

    for _ in range(20):
        cupy.cuda.runtime.deviceSynchronize()
        gc.collect()
        if condition():
            return True
        time.sleep(0.05)
    return False
