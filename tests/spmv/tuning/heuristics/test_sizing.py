import numpy as np
import pytest

from kernelbook.spmv import as_matrix
from kernelbook.spmv.matrix.families import generate
from kernelbook.spmv.tuning import candidates
from kernelbook.spmv.tuning.heuristics import Heuristics
from kernelbook.spmv.tuning.heuristics.sizing import Sizing

MIB = 2**20


def stencil(nonzeros):
    return as_matrix(generate("stencil_5", nonzeros), np.float32, host=True)


@pytest.mark.parametrize(
    ("l2_mib", "residents"),
    [
        (2, [0, 0, 0]),
        (4, [0, 1, 1]),
        (40, [9, 12, 19]),
        (50, [12, 16, 24]),
        (60, [12, 16, 24]),
        (96, [19, 25, 38]),
    ],
)
def test_what_stays_in_l2_is_a_share_of_the_cards(matrix, on_card, l2_mib, residents):
    on_card(l2_bytes=l2_mib * MIB)
    assert [Sizing(matrix).resident(mib) for mib in (12, 16, 24)] == residents


@pytest.mark.parametrize(
    ("nonzeros", "l2_mib", "resident"),
    [(100_000, 50, 24), (100_000, 4, 1), (180_000, 4, 1), (1_000_000, 50, 24), (1_000_000, 4, 0)],
)
def test_the_rules_keep_a_matrix_in_l2_only_where_its_vectors_leave_room(on_card, nonzeros, l2_mib, resident):
    on_card(l2_bytes=l2_mib * MIB)
    assert Heuristics(stencil(nonzeros)).design().choices[0].parameters["resident"] == resident


@pytest.mark.parametrize("family", ["stencil_27", "geometric", "block_fem", "circuit"])
def test_no_candidate_asks_for_half_of_a_small_l2(on_card, family):
    on_card(l2_bytes=4 * MIB, shared_bytes=2**16, multiprocessors=40)
    ideas = candidates.ideas(as_matrix(generate(family, 50_000), host=True))
    assert max(each.choices[0].parameters.get("resident", 0) for idea in ideas.values() for each in idea) == 1
