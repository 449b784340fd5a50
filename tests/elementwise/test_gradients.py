"""Inductor's gradients are those of eager mode, to the bit."""

import subprocess
import sys

import pytest
import torch
import torch._inductor.config

import kernelbook as kb
from kernelbook.checks.inputs.values import every_value
from kernelbook.runtime.arrays.dtypes import bfloat16, float16
from kernelbook.runtime.arrays.transfer import as_torch

CALLS = {
    "hardshrink": lambda x: kb.hardshrink(x, 0.3 if x.dtype == torch.float16 else 0.1),  # both round up
    "tanh": kb.tanh,
    "sum then tanh": lambda x: kb.add_n([x], then="tanh"),
    "sum then hardshrink": lambda x: kb.add_n([x], then="hardshrink"),
}


@pytest.fixture(autouse=True)
def inductor():
    # Its caches know nothing of a custom op's backward, and its search for vector instructions is slow.
    torch.compiler.reset()
    with torch._inductor.config.patch({"force_disable_caches": True, "cpp.vec_isa_ok": False}):
        yield


def gradients(f, x, **options):
    grad = torch.randn(x.shape, generator=torch.Generator().manual_seed(0)).to(x.device)
    compiled = torch.compile(f, fullgraph=True, **options)
    found = [torch.autograd.grad(y := each(x), x, grad.to(y.dtype))[0] for each in (compiled, f)]
    return [each.nan_to_num(7) for each in found]


@pytest.mark.filterwarnings("ignore::UserWarning", "ignore::DeprecationWarning")
@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize(("dtype", "dynamic"), [(float16, False), (bfloat16, True)], ids=str)
@pytest.mark.parametrize("name", CALLS)
def test_every_16_bit_value(name, dtype, dynamic, device):
    x = as_torch(every_value(dtype)).to(device).view(128, 512).T.requires_grad_()
    assert torch.equal(*gradients(lambda x: CALLS[name](x), x, dynamic=dynamic))


@pytest.mark.gpu
def test_an_input_that_is_rounded_inside_the_graph():
    x = torch.linspace(0.299, 0.301, 1001, device="cuda", requires_grad=True)
    assert torch.equal(*gradients(lambda x: kb.hardshrink(x.half(), 0.3), x))


def test_the_first_call_ever_may_be_inside_one_graph():
    script = """
import torch, kernelbook as kb
def model(x, index):
    return kb.add_n([kb.tanh(x), kb.Rows(index, kb.hardshrink(x), 2)], then="hardshrink")
x, index = torch.ones(2, 3, requires_grad=True), torch.tensor([1, 1])
compiled = torch.compile(model, fullgraph=True, backend="aot_eager")
ours, eager = (torch.autograd.grad(f(x, index).sum(), x)[0] for f in (compiled, model))
print(torch.equal(ours, eager))
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "True\n"
