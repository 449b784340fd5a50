"""The guard for tensors, both by torch's private guard and by public calls."""

import warnings

import pytest
import torch

from kernelbook.runtime.arrays.views import view
from kernelbook.runtime.launch.guards import guard_for
from kernelbook.runtime.torch import torch_private


@pytest.fixture(autouse=True, params=["private", "public"])
def route(request, monkeypatch):
    if request.param == "public":
        monkeypatch.setattr(torch_private, "_optional", lambda path: None)


def address_by(example, same_layout):
    guard = guard_for([view(example)], same_layout=same_layout)
    return lambda x: (guard.addresses([x]) or [None])[0]


def test_tensors_are_alike_only_if_one_launch_serves_both():
    x = torch.ones(4, 128)
    read = address_by(x[1], same_layout=True)
    assert read(x[2]) == x[2].data_ptr()
    apart = x[0, :64], x.flatten()[1:129], x[0].view(torch.int32), x.flatten()[:256:2], torch._neg_view(x[0])
    strange = x[0].to_sparse(), torch.nested.nested_tensor([x, x[1:]]), x[0].to("meta"), x[0].numpy(), None
    layouts = x.to_sparse_csr(), x.to_sparse_bsc((2, 2)), x[0].to_mkldnn(), torch._efficientzerotensor(128)
    assert set(map(read, (*apart, *strange, *layouts, x[0].detach().requires_grad_()))) == {None}


def test_nothing_is_alike_while_torch_is_intercepting():
    from torch.utils.flop_counter import FlopCounterMode

    x, seen = torch.ones(4), []
    read = address_by(x, same_layout=False)

    def look(y):
        seen.append(read(x))
        return y + 1

    with FlopCounterMode(display=False):
        look(x)
    torch.vmap(look)(x)
    with warnings.catch_warnings(action="ignore"):
        torch.jit.trace(look, x, check_trace=False)
    look(x)
    assert seen == [None, None, None, x.data_ptr()]
