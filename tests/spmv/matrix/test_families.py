import pytest

from kernelbook.spmv import as_matrix
from kernelbook.spmv.matrix.families import FAMILIES, generate


def on_host(A):
    return as_matrix(A, host=True)


@pytest.mark.parametrize("family", FAMILIES)
def test_families_are_seeded_and_near_the_size_asked_for(family):
    A = generate(family, 50_000)
    assert 0.55 < A.nnz / 50_000 < 1.8
    assert (generate(family, 50_000) != A).nnz == 0 < (generate(family, 50_000, seed=1) != A).nnz
    assert generate(family, 100).nnz > 0


def test_families_have_their_shapes():
    rows = {family: on_host(generate(family, 200_000)).statistics for family in FAMILIES}
    assert (rows["stencil_5"].longest, rows["stencil_27"].longest) == (5, 27)
    assert 12 < rows["geometric"].mean < 14
    assert rows["power_law"].empty_rows > rows["power_law"].rows / 5
    assert rows["circuit"].longest > 300 * rows["circuit"].mean
    assert rows["wide_lp"].columns == 250 * rows["wide_lp"].rows
    blocks = generate("block_fem", 20_000)
    assert (blocks.tobsr((3, 3)).data != 0).all()
    graph = abs(generate("mycielski", 142))
    assert (graph.shape, graph.nnz) == ((23, 23), 142)
    assert (graph @ graph @ graph).trace() == 0  # a Mycielski graph has no triangle


@pytest.mark.parametrize(
    ("family", "nonzeros", "words"),
    [
        ("stencil", 1000, "choose from stencil_5"),
        ("circuit", 99, "from 100 to"),
        ("circuit", 2**31, "from 100 to"),
    ],
)
def test_an_unknown_family_or_size_is_refused(family, nonzeros, words):
    with pytest.raises(ValueError, match=words):
        generate(family, nonzeros)
