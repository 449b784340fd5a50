"""y = alpha A x + beta y."""

import numpy as np
import pytest
import scipy.sparse as sparse

from kernelbook.runtime.arrays.transfer import to_device, to_host
from kernelbook.spmv import TEMPLATES, build
from kernelbook.spmv.templates import CATALOGUE

#: With these, a template that can split a row among writers does.
SPLITTING = {"piece": 32, "long_row": 64, "panel": 100, "blocks": 5}


def check(plan, A, small):
    x, old = small(A.shape[1]), small(A.shape[0])
    for alpha, beta, held in (2, -3, old), (-0.5, 0, np.full_like(old, np.nan)):
        y = plan(to_device(x), out=to_device(held), alpha=alpha, beta=beta)
        assert to_host(y).tolist() == (alpha * (A @ x) + beta * old).tolist()


@pytest.mark.parametrize("template", TEMPLATES)
@pytest.mark.parametrize("split", [False, True])
def test_every_template(whole, small, template, split):
    parameters = {
        name: SPLITTING[name] for name in SPLITTING if split and name in CATALOGUE[template].defaults
    }
    check(build(whole, template, compress=False, **parameters), whole, small)


@pytest.mark.parametrize("template", ["warp_slices", "shared_block_slices", "equal_nonzeros", "packed_bands"])
def test_column_cuts_and_empty_parts(whole, small, template):
    plan = build(whole, template, compress=False, sort=True, row_cuts=[8], column_cuts=[20, 600])
    assert [stored.nonzeros > 0 for stored in plan.formats] == [False, True, True, False, False, False]
    check(plan, whole, small)


@pytest.mark.parametrize("template", TEMPLATES)
def test_with_no_entries_y_is_only_scaled(small, template):
    A = sparse.csr_array((40, 3), dtype=np.float32)
    check(build(A, template, compress=False), A, small)


def test_host_arrays_and_a_new_result(whole, small):
    plan, x, y = build(whole, "warp_per_row", compress=False), small(1220), small(12)
    assert plan(x, alpha=3).tolist() == (3 * (whole @ x)).tolist()
    assert (whole @ x + 2 * y).tolist() == plan(x, out=y, beta=2).tolist()


@pytest.mark.parametrize("name", ["alpha", "beta"])
@pytest.mark.parametrize("value", [1j, "2", None, np.ones(())])
def test_a_scalar_that_is_no_real_number_is_refused(whole, small, name, value):
    out = np.zeros(12, np.float32)
    with pytest.raises(TypeError, match=f"{name} is a"):
        build(whole, "warp_per_row", compress=False)(small(1220), out=out, **{name: value})
    assert not out.any()
