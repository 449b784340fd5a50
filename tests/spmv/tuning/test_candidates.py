import pytest
import scipy.sparse as sparse

from kernelbook.spmv import TEMPLATES, as_matrix
from kernelbook.spmv.building import Builder
from kernelbook.spmv.matrix.families import FAMILIES, generate
from kernelbook.spmv.reference import Reference
from kernelbook.spmv.tuning import candidates

SPECIAL = {"whole diagonals", "tiles", "column panels", "column sweeps"}


@pytest.mark.parametrize(
    ("family", "codings", "copies"),
    [
        ("stencil_5", {"whole diagonals"}, set()),
        ("block_fem", {"tiles"}, {"column panels"}),
        ("wide_lp", set(), {"column panels", "column sweeps"}),
    ],
)
def test_ideas_follow_the_structure_and_shared_memory_must_have_work_to_repay_it(family, codings, copies):
    matrix = as_matrix(generate(family, 100_000))
    assert set(candidates.ideas(matrix, multiprocessors=1)) & SPECIAL == codings | copies
    assert set(candidates.ideas(matrix, multiprocessors=1000)) & SPECIAL == codings


def test_panels_are_not_offered_if_each_entry_would_need_its_own_atomic_add():
    assert "column panels" not in candidates.ideas(
        as_matrix(sparse.eye_array(200_000, format="csr")[::-1]), multiprocessors=1
    )


@pytest.mark.parametrize("family", [*FAMILIES, (0, 0), (5, 0), (7, 7)], ids=str)
def test_every_candidate_can_be_built_and_some_are_deterministic(family):
    matrix = as_matrix(
        generate(family, 3000) if family in FAMILIES else sparse.csr_array(family, dtype=float)
    )
    builder = Builder(matrix)
    for deterministic in False, True:
        ideas = candidates.ideas(matrix, deterministic=deterministic, multiprocessors=1)
        plans = {name: list(map(builder.plan, designs)) for name, designs in ideas.items()}
    idea = "whole diagonals" if family == "stencil_5" else "16-bit columns"
    assert all(plan.deterministic for plan in plans[idea])


@pytest.mark.parametrize("template", TEMPLATES)
def test_a_named_template_is_tried_and_no_other(matrix, template):
    ideas = candidates.ideas(matrix, [template]).values()
    assert {choice.template for designs in ideas for each in designs for choice in each.choices} == {template}


def test_runs_of_four_are_offered_only_for_a_small_matrix_and_give_its_product():
    matrix = as_matrix(generate("geometric", 20_000))

    def with_runs_of_four(multiprocessors):
        designs = candidates.ideas(matrix, multiprocessors=multiprocessors)["column lists"]
        return [each for each in designs if each.choices[0].parameters["run"] == 4]

    assert not with_runs_of_four(1)
    designs = with_runs_of_four(10)
    assert designs
    for design in designs:
        Reference(matrix).check(Builder(matrix).plan(design))
