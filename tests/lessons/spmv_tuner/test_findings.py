"""Each measured figure in the prose is worked out again from its record, and must stand there so."""

import pytest

from kernelbook.lessons.kit import verdicts
from kernelbook.lessons.spmv_tuner import board, experiments, largest_board, replaying, verdict
from kernelbook.spmv.race.benchmark import geometric_mean
from kernelbook.spmv.tuning import refining, search
from kernelbook.spmv.tuning.heuristics.estimates import RATES


def scoreboard_findings():
    result = experiments.recorded_board()
    races = board.races(result.rows)
    assert result.record.hardware == "NVIDIA H200"
    yield "holds on the H200"
    assert 1.45 < board.means(board.large(races.query("values == 'random'")))["fp64"] < 1.5
    yield "the mean is just short"
    small = races[races["set"].str.contains("small|programmes")]["µs"].round()
    assert (small.min(), small.max()) == (1, 6)
    yield "only one to six microseconds"
    yield f"`{races.family[races['speed-up'].idxmin()]}` gains least of all"
    assert (races.cold < 1).sum() == 1
    yield "The one race that is lost with a cold cache"
    yield f"with cuSPARSE on {races.groupby(['set', 'family']).ngroups} matrices"
    yield f"there are {len(races)} races in all"
    yield f"The {len(board.large(races)) // 2} *large* matrices"
    real = result.rows.query("set == 'real' and dtype == 'float32'").groupby("family").fits_l2.all()
    assert (real.sum(), real.size) == (4, 5)
    yield "Four of the five large real matrices also fit in L2 in fp32"
    real_means = board.means(races.query("set == 'real' and values == 'random'")).values()
    yield "the five large real ones gain {:.1f} times in fp32 and {:.1f} times in fp64".format(*real_means)
    assert max(real_means) < 1.6
    yield "with random values alone would miss both of the targets for its means"

    unseen = races.query("set == 'unseen'")
    assert unseen["share of roof"].median() > 0.95
    assert result.rows.query("set == 'unseen' and contender.str.contains('SELL')").roof_share.median() > 0.95
    assert set(unseen[~unseen.rival.str.startswith("SELL")].family) == {"prolongation"}
    yield "already runs at nearly the speed of a copy. Our plans do too"
    assert set(unseen.nsmallest(2, "speed-up").family) == {"similar_documents"}
    yield "`similar_documents` gains least"
    ahead = unseen.loc[unseen["rules over tuned"].idxmax()]
    yield f"On `{ahead.family}` in {ahead['dtype']}, `build` is {ahead['rules over tuned'] - 1:.0%} ahead"
    assert set(unseen.query("family == 'splines'").winner) == {"diagonals"}
    yield 'The winner for `splines`, "diagonals"'
    assert board.means(races.query("set == 'more kinds'")) == pytest.approx(board.means(unseen), abs=0.05)
    yield "Those last two sets gain about equally"
    single, double = board.means(unseen).values()
    yield f"expect about {single:.1f} times cuSPARSE's speed in fp32 and {double:.1f} times in fp64"
    yield "`build` gains {:.1f} times in fp32 and {:.1f} times in fp64".format(
        *board.means(unseen, "by rules").values()
    )

    families = races.query("set == 'eight families'").set_index("family")
    regular = families.loc[["stencil_5", "stencil_27", "geometric", "block_fem"]]
    assert (regular.deterministic == regular["speed-up"]).all()
    yield "costs nothing on the stencils and the meshes"
    scattered = races.query("set == 'scattered'").deterministic
    yield f"scattered set then runs at {scattered.min():.2f} to {scattered.max():.2f} times cuSPARSE's speed"
    assert set(races.query("set == 'scattered' and deterministic < 1").family) == {"social"}
    yield "only `social` loses"
    losing = families.deterministic[["power_law", "wide_lp"]]
    assert losing.max() < 1
    yield f"`power_law` and `wide_lp` lose too, at {losing.min():.2f} to {losing.max():.2f} times"
    assert families.deterministic["circuit"].max() < 0.5
    yield "`circuit` runs at under half of cuSPARSE's speed"

    assert missed(verdict.set_targets(result)) == [
        "Scattered, mean, fp32",
        "Scattered, mean, fp64",
        "More kinds, mean, fp32",
        "More kinds, mean, fp64",
        "Unseen, mean, fp32",
        "Unseen, mean, fp64",
        "Unseen, worst",
        "Real programmes, mean, fp32",
        "Real programmes, mean, fp64",
    ]
    yield "Four sets miss targets"
    largest = experiments.LARGEST.recorded()
    building, model = missed(verdict.method_targets(result, largest, experiments.SEARCHES.recorded()))
    assert building == "Largest matrices: `build` over cuSPARSE, worst"
    assert "cost model" in model
    (short,) = largest_board.races(largest.rows).query("speedup < 1.2").itertuples()
    assert (short.dtype, round(short.speedup, 1)) == ("float64", 1.2)
    yield f"Two of these are missed. Among the largest matrices, `{short.family}` in fp64 gains slightly less"


def missed(targets):
    return verdicts(targets).query("verdict != 'met'").question.tolist()


def rule_findings():
    yield f"a step takes {RATES['a thread a row of tiles'].step} ns"
    yield f"{RATES['a team a row of tiles'].step} ns for tiles with a team"
    yield f"{RATES['jagged lines'].step} ns for jagged lines"


def search_findings():
    timed = experiments.SEARCHES.recorded().rows.set_index("family")
    shown = replaying.trials_of(timed.loc["geometric"]).sort_values("trial")
    candidates = shown[shown.idea != refining.RESIDENT]
    first, best = candidates.iloc[0], candidates.loc[candidates.time_us.idxmin()]
    assert first.template == best.template == "column_lists"
    yield f"lists, but another design of that layout takes {1 - best.time_us / first.time_us:.0%} less time"
    yield f"in L2 saves a further {1 - shown.time_us.min() / best.time_us:.0%}"
    assert round(timed.tuning_s["geometric"]) == 2
    assert (shown.status == "timed").all()
    yield "over in about two seconds, because no candidates are left"

    rows = experiments.recorded_board().rows
    searches = replaying.trials_by_family(rows)
    assert not any((table.status == "untried").any() for each in searches.values() for table in each)
    yield "timed every candidate that it had not dropped"
    curves = replaying.compare_recorded(rows)
    yield f"only {curves['in order'][1] - 1:.0%} slower than the best"
    yield f"After eight trials the gap is about {curves['in order'][8] - 1:.0%}"
    means = curves.apply(geometric_mean)
    assert means["cost model"] < means["in order"] < (1 + search.GAIN) * means["cost model"]
    yield "less than the 1% that we count as a gain"
    assert means.idxmax() == "at random"
    assert means["cost model with history"] > means["cost model"]
    yield "Random order is the worst on average. History from other matrices does harm"


def test_the_chapter_says_what_its_records_say(book):
    text = book.prose("spmv_tuner")
    findings = *rule_findings(), *scoreboard_findings(), *search_findings()
    assert [words for words in findings if words not in text] == []


def test_the_front_page_says_what_the_records_say(book):
    races, text = board.races(experiments.recorded_board().rows), book.prose("index")
    large = board.large(races)
    assert f"also counts {(races['non-zeros'] < board.LARGE).sum() // 2} smaller matrices" in text
    assert f"[{len(large) // 2} large matrices]" in text
    matrices = large.query("dtype == 'fp32'")
    assert ((matrices["set"] == "real").sum(), (matrices["values"] == "true").sum()) == (5, 12)
    assert "five are from real applications" in text
    assert "Twelve of the 51 have many equal values" in text
    assert races["set"][races["speed-up"].idxmin()] == "real programmes"
    assert "is one of those 19, and comes from a real optimisation problem" in text
    single, double = board.means(large[large["set"] == "unseen"]).values()
    assert f"gain about {single:.1f} times in fp32 and {double:.1f} times in fp64" in text
