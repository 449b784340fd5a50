"""Calls that torch is tracing, compiling or differentiating in forward mode."""

import io
import types

import numpy as np
import pytest
import torch
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx

import kernelbook as kb
from kernelbook.runtime.torch import torch_private

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")

FUNCTIONS = {"tanh": kb.tanh, "hardshrink": kb.hardshrink, "add_n": lambda x: kb.add_n([x, x], then="tanh")}


def exported(function, x):
    module = type("Model", (torch.nn.Module,), {"forward": lambda self, x: function(x)})()
    torch.export.save(torch.export.export(module, (x,)), file := io.BytesIO())
    return torch.export.load(file).module()


TRACERS = {"export": exported, "jit": torch.jit.trace, "make_fx": lambda function, x: make_fx(function)(x)}


@pytest.mark.parametrize("tracer", TRACERS)
@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_traced_program_has_its_gradient_and_refuses_a_tangent(name, tracer):
    def model(x):
        return FUNCTIONS[name](x) + x

    x = torch.tensor([0.25, 2.0])
    program = TRACERS[tracer](model, x)
    leaf = x.clone().requires_grad_()
    assert torch.equal(*(torch.autograd.grad(each(leaf).sum(), leaf)[0] for each in (program, model)))
    with pytest.raises((ValueError, RuntimeError), match="forward-mode"):
        torch.func.jvp(program, (x,), (x,))
    with forward_ad.dual_level(), pytest.raises((ValueError, RuntimeError), match="forward-mode"):
        program(forward_ad.make_dual(x, x))


def test_torch_compile_breaks_its_graph_at_a_launch_and_at_numpy_arrays():
    kernel = kb.Kernel("__global__ void twice(float* x) { x[threadIdx.x] *= 2; }", "twice")
    host = np.ones(4, np.float32)

    def model(x):
        y = x + 1
        kernel(1, 4, (y,))
        kb.launch(kernel, 1, 4, (y,))
        kernel.bind(1, 4, (y,))()
        return y + torch.from_numpy(kb.add_n([host, kb.hardshrink(host)]))

    assert torch.compile(model, backend="eager")(torch.zeros(4)).tolist() == [10] * 4


@pytest.mark.parametrize(
    "name", ["_C._increment_version", "_C._len_torch_dispatch_stack", "autograd._enable_record_function"]
)
def test_a_private_name_that_is_gone_changes_no_result(name, monkeypatch):
    x = torch.tensor([0.25, 2.0])
    kb.hardshrink(x.clone().requires_grad_())  # torch's own code uses these names to define an op
    library = types.SimpleNamespace(**vars(torch))
    owner, attribute = name.split(".")
    kept = {key: value for key, value in vars(getattr(torch, owner)).items() if key != attribute}
    setattr(library, owner, types.SimpleNamespace(**kept))
    monkeypatch.setattr(torch_private, "sys", types.SimpleNamespace(modules={"torch": library}))
    assert torch_private.is_intercepting(library) == ("dispatch" in name)
    with torch_private.unprofiled():
        assert kb.hardshrink(x, out=x).tolist() == [0, 2]
    assert x._version > 0
