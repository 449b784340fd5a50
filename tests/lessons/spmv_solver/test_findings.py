"""Each measured statement in the prose is worked out again from its record, and must stand there so."""

from kernelbook.lessons.kit import verdicts
from kernelbook.lessons.spmv_solver.experiments import (
    CUPY,
    LARGE,
    MIDDLING,
    RTOL,
    SMALL,
    SOLVING,
    VARYING,
    targets,
)
from kernelbook.measure.roof import ROOF

LOOP, GRAPH, FUSED, FAIR = (f"{name}, cuSPARSE" for name in ("loop", "graph", "fused", "kb.spmv.cg"))
BEST, CSR_BYTES = "kb.spmv.cg, plan", 151e6


def findings(book):
    def gain(slower, faster, problem):
        return book.gain("spmv_cg", slower, faster, problem=problem)

    def figure(column, contender, problem):
        return book.figure("spmv_cg", column, contender, problem=problem)

    def loop_us(problem):
        return figure("median_us", LOOP, problem) / figure("iterations", CUPY, problem)

    assert gain(CUPY, f"{CUPY}, plan", LARGE) < 1.5
    yield "the solve gains little"
    assert (RTOL, book.rows("spmv_cg").residual.max() < 1.01 * RTOL) == (1e-6, True)
    yield "an `rtol` of 1e-6"
    assert 0.9 < loop_us(LARGE) / loop_us(SMALL) < 1.1
    yield "170 times the rows an iteration takes about as long"
    yield f"an iteration takes {loop_us(LARGE) / gain(LOOP, GRAPH, LARGE):.0f} µs"
    for problem in LARGE, VARYING:
        assert gain(FUSED, "fused, plan", problem) > gain(GRAPH, "graph, plan", problem) > 1.05
    yield "begins to matter once Python is out of the way, and matters most once the vectors are fused"
    assert all(gain(LOOP, "loop, plan", problem) < 1.15 for problem in (SMALL, LARGE, VARYING))
    yield "the plan does nothing for it"
    assert gain(LOOP, GRAPH, SMALL) > gain(GRAPH, FUSED, SMALL)
    yield "the graph is the largest step on the small system"
    assert gain(GRAPH, FUSED, LARGE) > gain(LOOP, GRAPH, LARGE)
    yield "fusing the vectors is a larger step than the graph was"
    assert figure("plan_bytes", BEST, LARGE) < 10e6
    yield "reads a few megabytes where CSR has 151"
    assert 0.6 < figure("plan_bytes", BEST, VARYING) / CSR_BYTES < 0.72
    yield "a third of the bytes"
    for problem in SMALL, MIDDLING, LARGE, VARYING:
        assert figure("iterations", BEST, problem) <= figure("iterations", CUPY, problem)
    yield "costs no extra iterations"
    assert min(gain(ROOF, BEST, LARGE), gain(ROOF, BEST, VARYING)) > 0.7
    yield "over 70% of the"
    assert gain(FAIR, BEST, SMALL) > 1 > gain(FUSED, "fused, plan", SMALL)
    yield "The plan leads there only because"
    yield "where both are in a graph, the plan is no faster than cuSPARSE"
    assert gain(CUPY, BEST, VARYING) > 4
    yield "is met only narrowly"
    yield f"is {gain(CUPY, BEST, VARYING):.2f} times as fast as CuPy, where we asked for 4"
    assert figure("high_us", CUPY, VARYING) / figure("low_us", CUPY, VARYING) > gain(CUPY, BEST, VARYING) / 4
    yield "vary by more than the gap"
    assert figure("median_us", BEST, SMALL) < 2000
    yield "over in under two milliseconds"
    assert verdicts(targets(SOLVING.recorded())).verdict[:2].tolist() == ["met", "met"]
    assert min(gain(LOOP, FUSED, SMALL), gain(LOOP, FUSED, MIDDLING)) > gain(LOOP, FUSED, LARGE) > 1
    yield "The claim holds, and the gain is largest where its authors said"
    assert all(gain(CUPY, FAIR, problem) > gain(FAIR, BEST, problem) for problem in (LARGE, VARYING))
    yield "Most of the gain over CuPy is the solver's"


def test_the_chapter_says_what_its_record_says(book):
    text = book.prose("spmv_solver")
    assert [words for words in findings(book) if words not in text] == []
