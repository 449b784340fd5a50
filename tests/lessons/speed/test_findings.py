"""What the page's prose says of its tables."""

import pytest


@pytest.fixture
def races(book):
    rows = book.rows("speed_interfaces").set_index(["group", "case"])
    return rows.assign(gain=rows.rival_us / rows.median_us)


def test_the_ties_are_ties(races):
    assert 0.99 < races.gain["views"].iloc[-1] < 1  # "the miss in the last row is by less than 1%"
    large = races.gain["large"]
    assert large[["fp16 hardshrink", "fp16 tanh"]].tolist() == pytest.approx([1, 1], abs=0.01)
    assert large.filter(regex=r"^fp16 \w+, forward and backward$").between(0.9, 1).all()  # "several percent"
    assert races.gain["host", "float32 hardshrink"] == pytest.approx(1, abs=0.05)
    assert 0.85 < races.gain["host", "float32 hardshrink with `out=`"] < 1  # "close to a tie", and a miss


def test_torch_compile_is_as_good_on_views(races):
    over_compiled = (races.compiled_us / races.median_us).dropna().xs("views")
    assert len(over_compiled) == 11
    assert over_compiled.between(0.8, 1.2).mean() > 0.8
    assert (over_compiled.filter(regex="rows of 127|3 columns|NHWC") < 0.9).sum() == 3


def test_the_losses_are_as_large_as_it_says(races):
    small, host = (races.xs(group) for group in ("small", "host"))
    assert 1 / small.gain["fp16 tanh of two rows, cut to a new width each time"] == pytest.approx(3, abs=0.3)
    tanh = host.loc["float32 tanh with `out=`"]
    assert tanh.gain < tanh.bar
    assert host.median_us["float32 tanh"] > 2 * tanh.median_us  # mapping the pages costs more than the work
    assert host.gain["float32 hardshrink of 2^20 with `out=`"] < 0.5  # the checks outlast torch's work
    assert (host.gain.filter(like="1,024") < 0.25).all()
