import subprocess
import sys

import numpy as np
import pytest

from kernelbook.spmv.tuning import forest


def test_it_finds_the_two_features_that_matter_among_twenty():
    x = np.random.default_rng(0).random((400, 20))
    y = 3 * (x[:, 4] > 0.5) + x[:, 11]
    error = forest.predict(x[:300], y[:300], x[300:]) - y[300:]
    assert error.std() < y.std() / 3


def test_examples_that_no_feature_tells_apart_give_their_mean():
    x = np.array([[0.0, 1], [0, 1], [5, 1]])
    assert forest.predict(x, np.array([1.0, 3, 10]), x) == pytest.approx([2, 2, 10])


def test_one_example_and_no_query():
    x, y = np.ones((1, 3)), np.array([4.0])
    assert forest.predict(x, y, np.zeros((2, 3))).tolist() == [4, 4]
    assert forest.predict(x, y, x[:0]).size == 0


def test_the_same_data_give_the_same_prediction():
    x = np.random.default_rng(0).random((30, 5))
    first, second = (forest.predict(x[:20], x[:20].sum(axis=1), x[20:]) for _ in range(2))
    assert first.tolist() == second.tolist()


def test_the_search_needs_no_scikit_learn():
    script = """
import sys
sys.modules["sklearn"] = None
import pandas as pd, scipy.sparse
from kernelbook.spmv import as_matrix
from kernelbook.spmv.tuning import band_search, strategies
band_search.divisions(as_matrix(scipy.sparse.eye_array(500), host=True))
timed = pd.DataFrame({"idea": "a", "threads": [32, 1024], "time_us": [9.0, 1.0]})
print(list(strategies.CostModel((timed,))(timed.drop(columns="time_us"), timed)))
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "[1, 0]\n"
