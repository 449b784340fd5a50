"""Array handling, which every function of one array shares."""

import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import kernelbook as kb
from kernelbook.checks.compare import same_bits
from kernelbook.checks.inputs.values import random_values
from kernelbook.elementwise.cpu import threads
from kernelbook.elementwise.gpu import geometry
from kernelbook.elementwise.hardshrink.reference import hardshrink_reference
from kernelbook.elementwise.tanh.reference import tanh_reference
from kernelbook.runtime.arrays.dtypes import FLOATS, bfloat16, bits, float16, float32
from kernelbook.runtime.arrays.transfer import as_cupy, as_torch, to_device, to_host
from kernelbook.runtime.launch.launch_cache import LaunchCache
from kernelbook.runtime.numba_cuda import cuda

gpu = pytest.mark.gpu
KINDS = {
    "numpy": np.copy,
    "torch-cpu": lambda values: as_torch(values.copy()),
    "cupy": to_device,
    "torch-cuda": lambda values: as_torch(to_device(values)),
    "numba": lambda values: (  # Numba cannot copy bf16, nor view a 0-d array
        cuda.to_device(bits(values)).view(bfloat16) if values.dtype == bfloat16 else cuda.to_device(values)
    ),
}


@pytest.fixture(params=["hardshrink", "tanh"])
def name(request):
    return request.param


@pytest.fixture
def op(name):
    return getattr(kb, name)


@pytest.fixture(
    params=[pytest.param(kind, marks=[] if kind in ("numpy", "torch-cpu") else gpu) for kind in KINDS]
)
def make(request):
    return KINDS[request.param]


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=gpu)])
def device(request):
    return request.param


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_the_result_is_of_the_same_kind(op, make, dtype):
    values = random_values(dtype, (3, 10))
    x = make(values)
    y = op(x)
    assert type(y) is type(x)
    assert (y.shape, y.dtype, getattr(y, "device", None)) == (x.shape, x.dtype, getattr(x, "device", None))
    np.testing.assert_allclose(to_host(y).astype(float), op(values).astype(float), rtol=1e-6)
    assert same_bits(to_host(x), values)
    assert op(x, out=x) is x
    assert same_bits(to_host(x), to_host(y))


@pytest.mark.parametrize("shape", [(), (0,), (3, 0)])
def test_empty_and_zero_dimensional_arrays(op, make, shape):
    values = np.full(shape, 2, float16)
    assert same_bits(to_host(op(make(values))), op(values))


def test_torch_bf16_is_not_read_as_fp16(device):
    assert kb.hardshrink(torch.ones(3, dtype=torch.bfloat16, device=device), 1.5).tolist() == [0, 0, 0]
    assert kb.hardshrink(torch.ones(3, dtype=torch.bfloat16, device=device)).tolist() == [1, 1, 1]


@pytest.mark.parametrize(
    "cut",
    [
        lambda x: x.T,
        lambda x: x[:, 3:8],
        lambda x: x.flatten()[1:],
        lambda x: x[0].expand(5, 41),
        lambda x: x[::2, ::3],
    ],
    ids=["transposed", "columns", "offset", "broadcast", "stepped"],
)
def test_views_give_what_copies_give(op, device, cut):
    x = cut(as_torch(random_values(bfloat16, (25, 41))).to(device))
    for _ in range(2):  # on a GPU, the second call repeats the first one's launch
        assert torch.equal(op(x), op(x.contiguous()))


def test_interleaved_views_do_not_overlap(op, make):
    values = random_values(float16, 20)
    x = make(values)
    op(x[::2], out=x[1::2])
    assert same_bits(to_host(x)[1::2], op(values[::2]))


def test_a_partly_overlapping_out_is_refused_untouched(op, make):
    values = random_values(float32, 20)
    x = make(values)
    with pytest.raises(ValueError, match="partly overlaps x"):
        op(x[1:], out=x[:-1])
    assert same_bits(to_host(x), values)


ONES = np.ones(4, float32)


@pytest.mark.parametrize(
    ("x", "out", "error", "message"),
    [
        ([1.0], None, TypeError, "x is a list"),
        (ONES.astype(int), None, TypeError, "int64"),
        (ONES.astype(">f4"), None, TypeError, ">f4"),
        (np.ma.array(ONES), None, TypeError, "mask"),
        (torch.ones(4).to_sparse(), None, TypeError, "sparse"),
        (torch.ones(4, device="meta"), None, ValueError, "meta"),
        (torch.ones(4, dtype=torch.complex64).conj().imag, None, ValueError, "resolve_neg"),
        (ONES, np.ones(4), TypeError, "out has dtype float64"),
        (ONES, np.ones(5, float32), ValueError, "out has shape"),
        (ONES, torch.ones(4), TypeError, "one library"),
        (ONES, np.frombuffer(bytes(16), float32), ValueError, "read-only"),
        (torch.ones(4), torch.ones(1).expand(4), ValueError, "share memory"),
        (torch.ones(4, requires_grad=True), torch.ones(4), ValueError, "differentiated"),
        (torch.ones(4), torch.ones(4, requires_grad=True), ValueError, "differentiated"),
    ],
)
def test_wrong_arguments(op, x, out, error, message):
    with pytest.raises(error, match=message):
        op(x, out=out)


def test_the_host_path_allocates_little_but_its_output(op):
    x = random_values(float16, 2**22)
    op(x[:8])
    tracemalloc.start()
    op(x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.25 * x.nbytes


def test_gradients_match_torch(name, op, device):
    x = as_torch(random_values(np.dtype(float), 9)).to(device).requires_grad_()
    weights = torch.arange(9.0, device=device)
    ours, theirs = (torch.autograd.grad((f(x) * weights).sum(), x)[0] for f in (op, getattr(torch, name)))
    torch.testing.assert_close(ours, theirs)
    assert torch.autograd.gradgradcheck(op, x)


def test_a_parameter_under_no_grad_gives_a_plain_tensor(op, device):
    with torch.no_grad():
        y = op(torch.nn.Parameter(torch.ones(3, device=device)))
    assert (type(y), y.requires_grad) == (torch.Tensor, False)


def test_autograd_notices_that_out_overwrote_a_saved_tensor(op, device):
    weight, saved = torch.ones(3, device=device, requires_grad=True), torch.ones(3, device=device)
    loss = (weight * saved).sum()
    op(saved, out=saved)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_inference_mode(op, device):
    with torch.inference_mode():
        x = torch.ones(3, device=device)
        assert torch.equal(op(x), op(x, out=x))


def test_a_tangent_is_never_dropped(op):
    with torch.autograd.forward_ad.dual_level():
        dual = torch.autograd.forward_ad.make_dual(torch.ones(3), torch.ones(3))
        with pytest.raises(ValueError, match="forward-mode"):
            op(dual)
    compiled = torch.compile(lambda x: torch.func.jvp(op, (x,), (x,))[1], backend="aot_eager")
    with pytest.raises(ValueError, match="forward-mode"):
        compiled(torch.ones(3))


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
def test_tracers_and_vmap_see_the_call(op):
    from torch.fx.experimental.proxy_tensor import make_fx

    example, x = torch.ones(2, 3), as_torch(random_values(float32, (2, 3)))
    for traced in (
        make_fx(lambda x: op(x))(example),
        torch.jit.trace(lambda x: op(x), example),
        torch.vmap(op),
    ):
        assert torch.equal(traced(x), op(x))


def test_torch_compile_in_one_graph(op, device):
    def model(x, out):
        return op(2 * x.T) + op(x.detach(), out=out).T

    # Inductor's CPU back end spends half a minute in g++, and the graph is whole before it starts.
    compiled = torch.compile(model, fullgraph=True, backend="inductor" if device == "cuda" else "aot_eager")
    x = as_torch(random_values(float32, (3, 10))).to(device).requires_grad_()
    results = []
    for f in compiled, model:
        out = torch.zeros(3, 10, device=device)
        y = f(x, out)
        results.append((y, out, *torch.autograd.grad(y.sum(), x)))
    torch.testing.assert_close(*results)


def test_the_custom_op_is_well_formed(name, op, device):
    x = torch.randn(4, 6, device=device, requires_grad=True)
    op(x)  # registers it
    option = {"hardshrink": 0.3, "tanh": False}[name]
    results = torch.library.opcheck(getattr(torch.ops.kernelbook, name).default, (x.T[::2], option))
    assert set(results.values()) == {"SUCCESS"}


@given(st.integers(1, 2**33), st.sampled_from([2, 4, 8]), st.integers(0, 99), st.integers(0, 99))
def test_a_split_covers_the_array_and_reads_nothing_outside(count, itemsize, x_offset, out_offset):
    x, out = 4096 + x_offset * itemsize, 8192 + out_offset * itemsize
    head, packs, threads, shifted = geometry.split(count, itemsize, out, [x])
    assert threads - packs + packs * 16 // itemsize == count
    assert threads - packs <= 176 // itemsize
    if packs:
        first = (x + head * itemsize) // 16 * 16
        assert (out + head * itemsize) % 128 == 0
        assert x <= first
        assert first + 16 * (packs + shifted) <= x + count * itemsize


@gpu
def test_more_than_two_billion_elements(op):
    x = torch.ones(2**31 + 9, dtype=torch.float16, device="cuda")
    x[-9:] = torch.arange(2, 11)
    expected = op(x[-9:].clone())
    assert torch.equal(op(x)[-9:], expected)
    assert torch.equal(op(x[1:])[-9:], expected)
    del x
    torch.cuda.empty_cache()


@gpu
@pytest.mark.parametrize("library", ["torch", "cupy", "numba"])
def test_work_is_queued_on_the_callers_stream_without_waiting(op, library):
    import cupy

    stream, x = torch.cuda.Stream(), torch.zeros(1001, device="cuda")
    given = {"torch": x, "cupy": as_cupy(x), "numba": cuda.as_cuda_array(x)}[library]
    if library == "numba":
        given = given.bind(cuda.external_stream(stream.cuda_stream))
    with torch.cuda.stream(stream), cupy.cuda.Stream.from_external(stream):
        out = op(given)
        x.fill_(1)  # the first use of a kernel loads it, which waits
        stream.synchronize()
        torch.cuda._sleep(10**9)
        x.fill_(3)
        op(given, out=out)
        assert not stream.query()
    stream.synchronize()
    np.testing.assert_allclose(to_host(out), op(np.full(1001, 3, float32)), rtol=1e-6)


@gpu
def test_capture_in_a_cuda_graph(op):
    x, graph = torch.zeros(1001, device="cuda"), torch.cuda.CUDAGraph()
    op(x)
    with torch.cuda.graph(graph):
        y = op(x)
    x.normal_()
    graph.replay()
    assert torch.equal(y, op(x))


@gpu
def test_nothing_is_allocated_but_the_output(op):
    x = torch.ones(2**20 + 1, device="cuda")[1:]
    before = torch.cuda.memory_stats()["allocation.all.allocated"]
    op(x)
    assert torch.cuda.memory_stats()["allocation.all.allocated"] == before + 1


@gpu
def test_a_host_out_for_a_gpu_input_is_refused(op):
    with pytest.raises(ValueError, match="out is on the host"):
        op(torch.ones(3, device="cuda"), out=torch.ones(3))


@gpu
def test_autograds_own_thread_uses_the_launch_cache(op, monkeypatch):
    x = torch.ones(1000, device="cuda", requires_grad=True)
    torch.autograd.grad(op(x), x, x.detach())
    monkeypatch.setattr(LaunchCache, "add", None)  # a miss would call it
    assert torch.autograd.grad(op(x), x, x.detach())[0].all()


@gpu
@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_a_repeated_call_gives_what_the_first_gave(op, dtype):
    for seed in range(3):
        x = as_torch(to_device(random_values(dtype, (64, 130), seed)))
        for each in x, x.T, x[:, ::3], x.flatten()[1:], x[0, 0]:
            y, expected = op(each), op(each, out=torch.empty_like(each))
            assert (y.stride(), y.requires_grad) == (expected.stride(), False)
            assert same_bits(to_host(y), to_host(expected))


@gpu
def test_repeated_calls_keep_their_thresholds_and_their_threads_apart():
    def work(number):
        x = torch.full((1024,), number + 1.0, device="cuda")
        return {kb.hardshrink(x, lambd).sum().item() for lambd in (0.5, 99.0) * 200}

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(work, range(8))) == [{0, 1024 * (number + 1)} for number in range(8)]


@pytest.mark.parametrize("place", [np.asarray, as_torch], ids=["NumPy", "torch"])
@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_many_threads_give_what_one_gives(name, op, place, dtype, monkeypatch):
    monkeypatch.setattr(threads, "thread_count", lambda *_, **__: 3)
    reference = {"hardshrink": hardshrink_reference, "tanh": tanh_reference}[name]
    values = random_values(dtype, (3, 2**16 + 5))
    x = place(values.copy())
    assert same_bits(to_host(op(x)), reference(values))
    assert same_bits(to_host(op(x[:, 1::2])), reference(values[:, 1::2]))
    assert same_bits(to_host(op(x, out=x)), reference(values))


def test_a_fork_does_not_wait_for_its_parents_threads():
    script = """
import os, signal, torch, kernelbook as kb
torch.set_num_threads(2)
x = torch.ones(2**22)
kb.hardshrink(x)
if not os.fork():
    signal.alarm(30)
    os._exit(int(kb.hardshrink(x, 2).numpy().any()))
print(os.wait()[1])
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "0\n"
