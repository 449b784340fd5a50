import subprocess
import sys
import time

import numpy as np
import pytest

import kernelbook as kb
from kernelbook.measure.benchmark import Benchmark, Entry, _checked_entry
from kernelbook.measure.timer import Timing
from kernelbook.runtime import gpu


def test_with_no_gpu_it_gives_pythons_time_and_says_so(monkeypatch):
    now = [0.0]
    monkeypatch.setattr(gpu, "available", lambda: False)
    monkeypatch.setattr(time, "perf_counter", lambda: now[0])

    def taking(seconds):
        return lambda: now.__setitem__(0, now[0] + seconds)

    result = kb.benchmark({"quick": taking(2e-6), "slow": taking(1)}, nbytes=100)
    assert result["quick"].python.median_us == pytest.approx(2)
    assert result["slow"] == Entry(Timing(*[pytest.approx(1e6)] * 3))
    assert now[0] < 25  # a slow call is not repeated as often as a quick one
    assert "with no GPU" in str(result)
    assert "cold" not in str(result)


def test_the_table_has_each_figure_and_names_stay_text():
    times = Timing(8, 7, 9), Timing(500, 499, 501), Timing(250, 249, 251)
    entries = {"a|`b`\x1b": Entry(*times, 0.5), "<c>": Entry(times[0], note="waits")}
    header, _, first, second, _, method, _, note = (
        Benchmark("Card", 10**9, entries).to_markdown().splitlines()
    )
    cells = [[cell.strip() for cell in line[1:-1].split(" | ")] for line in (header, first)]
    assert dict(zip(*cells, strict=True)) == {
        "call": r"`` a\|`b`\x1b ``",
        "cold, µs": "500.0 (499.0 to 501.0)",
        "warm, µs": "250.0 (249.0 to 251.0)",
        "Python, µs": "8.0 (7.0 to 9.0)",
        "cold, TB/s": "2.00",
        "of the roof": "50.0%",
    }
    assert second.startswith("| `<c>`")
    assert method.endswith("on Card.")
    assert note == "`<c>` waits."


@pytest.mark.parametrize(
    ("calls", "nbytes", "error"),
    [
        ([print], None, TypeError),
        ({}, None, ValueError),
        ({"a": np.ones(3)}, None, TypeError),
        ({"a": print}, "8", TypeError),
        ({"a": print}, 0, ValueError),
        ({"a": print}, np.nan, ValueError),
    ],
)
def test_wrong_arguments(calls, nbytes, error):
    with pytest.raises(error, match=r"calls|nbytes"):
        kb.benchmark(calls, nbytes)


@pytest.mark.gpu
@pytest.mark.alone
def test_a_call_that_cannot_be_timed_on_the_card_costs_the_others_nothing():
    import torch

    x, y = torch.randn(2, 2**26, device="cuda")
    side, other = torch.cuda.Stream(), torch.cuda.Stream()
    torch.cuda.synchronize()

    def elsewhere():
        with torch.cuda.stream(other):
            torch.neg(x, out=y)

    calls = {
        "neg": lambda: torch.neg(x, out=y),
        "item": lambda: x[0].item(),
        "host": dict,
        "other": elsewhere,
    }
    with torch.cuda.stream(side):
        result = kb.benchmark(calls, nbytes=2 * x.nbytes)
    print(result)
    assert [name for name in calls if result[name].cold] == ["neg"]
    assert result["neg"].roof_share
    assert "waits" in result["item"].note
    assert "stream" in result["host"].note
    assert "stream" in result["other"].note


BUSY = """
import cupy
x = cupy.ones(2**26)
for turn in range(10**7):
    x *= 1
    if turn == 100:
        print(flush=True)
"""


@pytest.mark.gpu
@pytest.mark.alone
def test_another_programs_turns_on_the_card_are_not_put_down_to_the_call():
    import torch

    x = torch.randn(2**20, device="cuda")
    with subprocess.Popen([sys.executable, "-c", BUSY], stdout=subprocess.PIPE) as other:
        try:
            assert other.stdout.readline()
            shared = kb.benchmark({"neg": x.neg_})["neg"]
            audited = kb.audit(
                lambda x, out: kb.hardshrink(x, out=out), kb.hardshrink, cases=[(np.arange(9.0),)]
            )
        finally:
            other.kill()
    assert (shared.cold, shared.warm) == (None, None)
    assert "another program" in shared.note
    assert (audited.passed, audited.timings) == (True, [])
    assert "another program" in audited.untimed[0]
    assert kb.benchmark({"neg": x.neg_})["neg"].cold


def test_the_emulator_is_never_timed():
    kernel, x = kb.Kernel("__global__ void one(float* x) { *x = 1; }", "one"), np.zeros(1, np.float32)
    with pytest.raises(ValueError, match="the emulator is never timed"):
        kb.benchmark({"mine": lambda: kernel(1, 1, (x,))})
    kernel(1, 1, (x,))
    assert x[0] == 1


@pytest.mark.parametrize(
    ("finished_us", "copy_us", "note"), [(12, 5, ""), (12, 50, "check nbytes"), (900, 5, "another stream")]
)
def test_times_that_do_not_add_up_get_a_note(finished_us, copy_us, note):
    ten, finished, copy = (Timing(us, us, us) for us in (10, finished_us, copy_us))
    entry = _checked_entry(python=ten, cold=ten, warm=ten, finished=finished, copy=copy)
    assert note in entry.note
    assert (bool(entry.note), entry.cold is None) == (bool(note), note == "another stream")
