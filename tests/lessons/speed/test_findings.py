"""What the page's prose says of its tables."""

import pytest


@pytest.fixture
def races(book):
    rows = book.rows("speed_interfaces").set_index(["group", "case"])
    return rows.assign(gain=rows.rival_us / rows.median_us)


def test_the_ties_are_ties(races):
    assert 0.99 < races.gain["views"].iloc[-1] < 1  # "the miss in the last row is by less than 1%"
    large = races.gain["large"].filter(regex=r"^fp16 \w+(, forward and backward)?$")
    assert large.tolist() == pytest.approx([1] * 4, abs=0.05)
    on_host = races.gain["host"][["float32 hardshrink", "float32 hardshrink with `out=`"]]
    assert on_host.tolist() == pytest.approx([1, 1], abs=0.05)


def test_the_losses_are_as_large_as_it_says(races):
    small, host = (races.xs(group) for group in ("small", "host"))
    in_full = small.median_us["fp16 tanh of two rows, cut to a new width each time"]
    assert in_full / small.median_us["fp16 tanh of half of each row"] == pytest.approx(10, abs=1.5)
    tanh = host.loc["float32 tanh with `out=`"]
    assert tanh.gain < tanh.bar
    assert host.median_us["float32 tanh"] > 2 * tanh.median_us  # mapping the pages costs more than the work
    assert host.gain["float32 hardshrink of 2^20 with `out=`"] == pytest.approx(0.5, abs=0.1)
    assert (host.gain.filter(like="1,024") < 0.25).all()
