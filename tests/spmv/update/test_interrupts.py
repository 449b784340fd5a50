"""An update that an exception cuts short, at each line in turn, leaves the plan all old or all new."""

import itertools
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse as sparse
import torch

from kernelbook.runtime import gpu
from kernelbook.spmv import build, plan_state
from kernelbook.spmv.plan import state_of
from kernelbook.spmv.ragged import on_host
from kernelbook.spmv.update.gather import GatherQueue

SPMV = Path(plan_state.__file__).parent
#: The code that changes a plan. What it calls elsewhere only returns a result or raises.
WATCHED = tuple(str(SPMV / name) for name in ("plan_state.py", "update", "product"))
ONES = sparse.csr_array(np.array([[1.0, 1, 0], [1, 1, 1], [0, 1, 1]]))
SKEWED = sparse.csr_array((np.arange(2.0, 9), ONES.indices, ONES.indptr))
X = np.array([[1.0, 2], [10, 20], [100, 200]])

#: The updates that come first, and the one that is interrupted.
CASES = {
    "like the last": ([SKEWED], 2 * SKEWED),
    "unpacks and ends a symmetry, after a wrong guess": ([2 * ONES], SKEWED),
}


@pytest.fixture
def quick_kernels(monkeypatch):
    """NumPy in place of the update's kernels, as hundreds of updates are too many for the emulator."""

    def launch(queue, kernel, count, first, second, third=None):
        flag, values = queue._flag.array, first.array
        if kernel.name.startswith("compare"):
            flag |= (values != second.array).any()
        elif kernel.name.startswith("agree"):
            flag |= (values != values[second.array]).any()
        elif not flag[0]:
            third.array[:] = np.where(second.array < 0, 0, values[second.array]) if second else values

    if not gpu.available():
        monkeypatch.setattr(GatherQueue, "_launch", launch)


def used_plan(earlier):
    plan = build(ONES, "warp_per_row")
    state, _ = state_of(plan)
    for operator in state.operator(False), state.operator(True):
        operator.prepare_spmm()
    for A in earlier:
        plan.update(A)
    return plan


def stored_values(plan):
    """The version, and for the plan and its T what the kernels for a vector and for columns would read."""
    state, found = state_of(plan)[0], []
    for operator in state.operator(False), state.operator(True):
        values = operator.formats[0].values
        in_slots = on_host(values.array)[np.arange(values.slots) // (values.line or 1)]
        found += [in_slots.tolist(), on_host(operator.spmm.views[2].array).tolist()]
    return state.version(), found


def interrupted(call, error, number, events):
    """Raise `error` at the event of that number. False if the call has fewer."""
    count = itertools.count()

    def watch(frame, event, _):
        if not frame.f_code.co_filename.startswith(WATCHED):
            return None
        if event in events and next(count) == number:
            raise error
        return watch

    install, before = (
        (sys.settrace, sys.gettrace()) if "line" in events else (sys.setprofile, sys.getprofile())
    )
    install(watch)
    try:
        call()
    except error:
        return True
    finally:
        install(before)
    return False


@pytest.mark.usefixtures("quick_kernels")
@pytest.mark.parametrize("case", CASES)
def test_at_every_line(case):
    earlier, A = CASES[case]
    plan, outcomes = used_plan(earlier), set()
    old = stored_values(plan)
    plan.update(A)
    new = stored_values(plan)
    for line in itertools.count():
        plan, error = used_plan(earlier), (KeyboardInterrupt, MemoryError)[line % 2]
        if not interrupted(lambda: plan.update(A), error, line, {"line"}):  # noqa: B023
            break
        assert not state_of(plan)[0]._pending  # so that a CUDA graph, which runs no Python, is right too
        outcomes.add([old, new].index(stored_values(plan)))
        plan.update(A)
        assert stored_values(plan)[1] == new[1]
    assert outcomes == {0, 1}


@pytest.mark.usefixtures("quick_kernels")
@pytest.mark.parametrize("events", [{"line"}, {"call", "c_return"}], ids=["lines", "calls"])
def test_no_other_thread_is_left_locked_out(events):
    """Python delivers a signal as a function starts, or as a call into C returns."""
    plan = used_plan([SKEWED])
    lock = state_of(plan)[0]._lock
    locks = [lock.shared, lock._registry_lock]

    def take_each():
        taken.extend(each.acquire(blocking=False) and not each.release() for each in locks)

    for call in itertools.count():
        if not interrupted(lambda: plan.update(SKEWED), KeyboardInterrupt, call, events):
            break
        taken = []
        other = threading.Thread(target=take_each)
        other.start()
        other.join()
        assert taken == [True, True]
    assert call > 20


@pytest.mark.parametrize("first_use", ["product", "backward", "update"])
def test_an_update_that_fails_again_is_finished_by_the_next_use(monkeypatch, first_use):
    plan, calls, gather = used_plan([SKEWED]), itertools.count(), GatherQueue.gather
    y = plan @ torch.ones(3, dtype=torch.float64, requires_grad=True)

    def fail_after_two(*arguments):
        if next(calls) >= 2:
            raise MemoryError
        gather(*arguments)

    with monkeypatch.context() as patch, pytest.raises(MemoryError):  # noqa: PT012
        patch.setattr(GatherQueue, "gather", fail_after_two)
        plan.update(2 * SKEWED)
    if first_use == "backward":
        with pytest.raises(RuntimeError, match="has been updated"):
            y.sum().backward()
    if first_use == "update":
        with pytest.raises(ValueError, match="another pattern"):
            plan.update(sparse.eye_array(3))
    for each, A in (plan.T, 2 * SKEWED.T), (plan, 2 * SKEWED):
        assert ((each @ X[:, 0]).tolist(), (each @ X).tolist()) == ((A @ X[:, 0]).tolist(), (A @ X).tolist())
