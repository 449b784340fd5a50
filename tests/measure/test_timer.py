import functools
import time
from types import SimpleNamespace

import pytest

import kernelbook as kb
from kernelbook.measure import roof, timer
from kernelbook.measure.inputs import random_pair
from kernelbook.runtime import gpu
from kernelbook.runtime.arrays.dtypes import float32
from kernelbook.runtime.arrays.transfer import to_host


def test_rivals_take_turns_and_each_gets_to_go_first():
    order = []
    timer.interleave({name: lambda name=name: order.append(name) or 1.0 for name in "abc"}, rounds=3)
    assert "".join(order) == "abcbcacab"


def test_an_outlier_moves_neither_the_median_nor_the_spread():
    samples = iter([*range(1, 11), 1000])
    assert timer.interleave({"a": lambda: next(samples)}, rounds=11) == {"a": timer.Timing(6, 2, 10)}


def test_python_time_is_per_call_and_leaves_out_the_first(monkeypatch):
    now, costs = [0.0], iter([5.0, *[3e-6] * 100])
    monkeypatch.setattr(time, "perf_counter", lambda: now[0])

    def call():
        now[0] += next(costs)

    assert timer.time_python({"a": call}, repeats=10, rounds=3)["a"].high_us == pytest.approx(3)


@pytest.mark.parametrize(("footprint", "sets"), [(1000, 1), (400, 1), (399, 2), (10, 40), (1, 64)])
def test_a_cold_run_rotates_through_four_times_the_cache(footprint, sets):
    assert timer.cold_sets(footprint, l2_bytes=100) == sets


def test_scores_are_in_decimal_terabytes():
    timings = {"slow": timer.Timing(400, 399, 401), roof.ROOF: timer.Timing(100, 99, 101)}
    slow, _ = roof.score(timings, 10**8, dtype="float16")
    assert (slow["tb_per_s"], slow["roof_share"], slow["dtype"]) == (0.25, 0.25, "float16")


def test_nothing_is_timed_without_a_gpu(monkeypatch):
    monkeypatch.setattr(gpu, "available", lambda: False)
    with pytest.raises(kb.NoGPUError, match="Timing"):
        timer.time_device({}, tuple)


def test_the_instruments_compile_for_every_card():
    for kernel in roof.COPY, timer.GATE, timer.EVICT:
        assert all(kernel.compile(arch).cubin for arch in (75, 120))
    assert "LDG" in timer.EVICT.sass  # the read must not have been optimised away


@pytest.mark.gpu
@pytest.mark.alone
def test_the_roof_copies_and_a_cold_run_uses_many_arrays():
    seen = []

    def contender(x, y):
        seen.append((x, y))
        return roof.copy(x, y)

    rows = roof.against_roof({"again": contender}, functools.partial(random_pair, float32, 4096), 8 * 4096)
    assert [row["contender"] for row in rows] == ["again", roof.ROOF]
    assert len({x.data.ptr for x, _ in seen}) > 8
    assert all((to_host(x) == to_host(y)).all() for x, y in seen)


@pytest.mark.gpu
@pytest.mark.alone
def test_a_replayed_batch_runs_without_python():
    x, y = random_pair(float32, 4096)
    launch, calls = roof.copy(x, y), []
    contenders = {"copy": lambda *arrays: lambda: calls.append(launch())}
    timer.time_device(contenders, lambda: (x, y), "warm", rounds=100, replay=True)
    assert len(calls) < 300  # launched one by one, a hundred batches would make at least that many
    assert (to_host(x) == to_host(y)).all()


@pytest.mark.gpu
@pytest.mark.alone
def test_a_call_that_synchronises_is_refused():
    with pytest.raises(RuntimeError, match="waits for the GPU"):
        timer.time_device({"eager": lambda *arrays: gpu.synchronize}, lambda: random_pair(float32, 4), "warm")


def test_an_unknown_cache_state_is_refused():
    with pytest.raises(ValueError, match="pass 'cold' or 'warm'"):
        timer.time_device({}, tuple, "hot")


@pytest.mark.parametrize(("calls_before_it_waits", "gates"), [(0, 3), (1, 25)])
def test_a_batch_gives_up_on_a_gate_that_is_always_open(monkeypatch, calls_before_it_waits, gates):
    holds, answers = [], iter([False] * calls_before_it_waits)
    monkeypatch.setattr(timer, "Gate", lambda: SimpleNamespace(hold=holds.append))
    monkeypatch.setattr(
        "cupy.cuda.Event", lambda: SimpleNamespace(record=dict, synchronize=dict, done=next(answers, True))
    )
    with pytest.raises(timer.SynchronizingCallError, match="mine waits for the GPU"):
        timer.BatchSampler("mine", [dict])()
    assert len(holds) == gates
