"""What only a card can show."""

import gc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.io
import scipy.sparse as sparse

from kernelbook.cli import spmv_command
from kernelbook.runtime.arrays.transfer import as_torch, to_host
from kernelbook.spmv import TEMPLATES, as_matrix, build, load, tune
from kernelbook.spmv.building import Builder
from kernelbook.spmv.matrix.families import FAMILIES, generate
from kernelbook.spmv.race import rival
from kernelbook.spmv.reference import Reference
from kernelbook.spmv.tuning import candidates

pytestmark = pytest.mark.gpu

SANITIZED = """
import pathlib, sys
from kernelbook.spmv import TEMPLATES, as_matrix, build
from kernelbook.spmv.reference import Reference

designs = [(template, {}) for template in TEMPLATES] + [
    ("packed_bands", {"tile": 2, "diagonal": 8, "window": 256, "long_row": 64, "piece": 100}),
    ("packed_bands", {"hot": 500, "hot_blocks": 8, "long_row": 64}),
    ("column_panels", {"panel": 300, "blocks": 5}),
]
for path in sorted(pathlib.Path(sys.argv[1]).glob("*.mtx.gz"))[int(sys.argv[2]) :: 2]:
    matrix = as_matrix(as_matrix(path).to_scipy().astype(sys.argv[3]))
    reference = Reference(matrix)
    for template, parameters in designs:
        reference.check(build(matrix, template, **parameters), f"{template} on {path.name}")
"""


@pytest.fixture(scope="module")
def matrix(uneven):
    return as_matrix(uneven)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("template", TEMPLATES)
def test_real_matrices(shared_data, checked, template, dtype):
    for path in sorted((shared_data / "matrices").glob("*.mtx.gz")):
        A = as_matrix(path).to_scipy().astype(dtype)  # bayer10 has values that vanish in float32
        checked(A, template, compress=True)


@pytest.mark.parametrize("family", FAMILIES)
def test_large_matrices(family):
    matrix = as_matrix(generate(family, 3_000_000))
    reference = Reference(matrix)
    for template in TEMPLATES:
        reference.check(build(matrix, template, sort=True), template)


@pytest.mark.parametrize("half", [0, 1])
@pytest.mark.parametrize(
    ("tool", "dtype"), [("memcheck", "float32"), ("memcheck", "float64"), ("racecheck", "float32")]
)
def test_under_compute_sanitizer(shared_data, sanitize, tool, dtype, half):
    verdict = {"memcheck": ": 0 errors", "racecheck": ": 0 hazards"}[tool]
    assert verdict in sanitize(tool, "multiply|clear", SANITIZED, shared_data / "matrices", half, dtype)


@pytest.mark.parametrize("template", TEMPLATES)
def test_a_first_call_can_be_captured_and_replayed(matrix, template):
    import cupy

    plan, reference = build(matrix, template), Reference(matrix)
    y = cupy.zeros(matrix.shape[0])
    cupy.cuda.runtime.deviceSynchronize()
    with cupy.cuda.Stream(non_blocking=True) as stream:
        stream.begin_capture()
        plan(reference.x, out=y)
        graph = stream.end_capture()
        assert not y.any()
        for _ in range(3):
            graph.launch()
        assert not reference.wrong_rows(y).size


def test_matrices_that_are_already_on_the_gpu(uneven, matrix):
    import cupyx.scipy.sparse
    import torch

    theirs = cupyx.scipy.sparse.csr_matrix(sparse.csr_matrix(uneven))
    tensor = torch.tensor(uneven.toarray(), device="cuda")
    for A in (theirs, theirs.tocoo(), theirs.tocsc(), tensor.to_sparse(), tensor.to_sparse_csr()):
        Reference(matrix).check(build(A, "warp_slices"))


def test_each_kind_of_vector_comes_back_as_itself(matrix):
    import cupy
    import torch

    from kernelbook.runtime.numba_cuda import cuda

    plan, reference = build(matrix, "equal_nonzeros"), Reference(matrix)
    x = reference.x.get()
    with torch.cuda.stream(torch.cuda.Stream()):
        for given in (x, reference.x, cuda.to_device(x), torch.tensor(x), torch.tensor(x, device="cuda")):
            y = plan @ given
            assert type(y) is type(given)
            assert not reference.wrong_rows(cupy.asarray(to_host(y))).size
    with pytest.raises(ValueError, match="the plan is not"):
        build(as_matrix(matrix, host=True), "one_slice") @ reference.x


def test_a_plan_is_an_operator_for_cupy():
    import cupy
    import cupyx.scipy.sparse.linalg

    A = sparse.diags_array([-1.0, 4, -1], offsets=[-1, 0, 1], shape=(5000, 5000))
    solution, failed = cupyx.scipy.sparse.linalg.cg(build(A, "one_slice"), cupy.ones(5000), rtol=1e-10)
    assert not failed
    np.testing.assert_allclose(A @ solution.get(), 1)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_every_cusparse_algorithm_is_right(dtype):
    matrix = as_matrix(generate("geometric", 100_000), dtype)
    rivals = rival.prepare(matrix)
    assert {f"cuSPARSE {name}" for name in ("CSR_ALG1", "CSR_ALG2", "SELL_ALG1")} <= set(rivals)
    for name, prepared in rivals.items():
        Reference(matrix).check(prepared, name, junk=1e30)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("family", FAMILIES)
def test_every_candidate_is_right(family, dtype):
    matrix = as_matrix(generate(family, 3_000_000), dtype)
    reference, builder = Reference(matrix), Builder(matrix)
    for designs in candidates.ideas(matrix).values():
        for design in designs:
            reference.check(builder.plan(design), repr(design))


def test_a_tuned_plan_is_right_repeatable_and_can_be_saved(uneven, matrix, tmp_path, capsys):
    plan, reference = tune(uneven, seconds=3, deterministic=True), Reference(matrix)
    assert "best so far" in capsys.readouterr().err
    assert "failed" not in set(plan.trials.status)
    assert plan.trials.fresh_us.count() == 1
    reference.check(plan)
    plan.save(tmp_path / "plan.json")
    again = load(tmp_path / "plan.json", uneven)
    assert all((again @ reference.x == plan @ reference.x).all() for _ in range(20))


def test_bands_are_tuned_apart_and_their_plan_is_right(monkeypatch):
    monkeypatch.setattr("kernelbook.spmv.tuning.band_search.WORTH_SEARCHING", np.inf)
    matrix = as_matrix(sparse.block_diag([generate(each, 300_000) for each in ("stencil_5", "block_fem")]))
    trials = tune(matrix, seconds=300, patience=4).trials
    assert "failed" not in set(trials.status)
    # The rules' choices for the bands, and then the winners. What is timed was checked.
    assert trials.status[trials.idea == "bands in place"].tolist() == ["timed", "timed"]
    assert trials.band[trials.status == "band"].nunique() == 2


def test_the_command_races_cusparse(uneven, tmp_path, capsys):
    scipy.io.mmwrite(tmp_path / "A.mtx", uneven)
    options = ["--seconds", "1", "--dtype", "float64", "--save", str(tmp_path)]
    assert spmv_command.main([str(tmp_path / "A.mtx"), *options]) == 0
    printed = capsys.readouterr().out
    assert "speed-up" in printed
    assert f"cuSPARSE {rival.version()}" in printed
    assert (tmp_path / "A.float64.json").exists()


@pytest.mark.parametrize("library", ["cupy", "torch"])
def test_repeated_products_follow_their_own_vectors(uneven, library):
    import cupy

    plan = build(uneven, "equal_nonzeros", column_cuts=[5000])  # a clearing launch, and two parts of x
    wrap = as_torch if library == "torch" else cupy.asarray
    for seed in range(3):
        wide = np.random.default_rng(seed).uniform(-1, 1, 2 * uneven.shape[1])
        both, outs = wrap(cupy.asarray(wide)), wrap(cupy.full(2 * uneven.shape[0], np.nan))
        for taken in slice(uneven.shape[1]), slice(None, None, 2):
            for y in plan @ both[taken], plan(both[taken], out=outs[::2]):
                np.testing.assert_allclose(to_host(y), uneven @ wide[taken], atol=1e-11)
    x = both[: uneven.shape[1]]
    plan(x, out=outs[: uneven.shape[0]])
    with pytest.raises(ValueError, match="out overlaps x"):
        plan(x, out=x[: uneven.shape[0]])


def overwrite_freed(cupy, sizes):
    """Take the memory that CuPy's pool has had back, if it is of these sizes, and fill it with zeros."""
    gc.collect()
    return [cupy.zeros(size, np.uint8) for size in sizes * 4]


@pytest.mark.parametrize("held_by", ["a stream", "a graph"])
def test_a_dropped_plan_still_gives_its_product(matrix, held_by):
    import cupy

    source = 'extern "C" __global__ void spin() { for (auto t = clock64(); clock64() - t < 2000000000;); }'
    plan, reference = build(matrix, "equal_nonzeros"), Reference(matrix)
    sizes, y = [array.nbytes for array in plan.formats[0].arrays.values()], plan @ reference.x
    y.fill(np.nan)
    overwrite_freed(cupy, sizes)
    cupy.cuda.runtime.deviceSynchronize()
    with cupy.cuda.Stream(non_blocking=True) as stream:
        if held_by == "a graph":
            stream.begin_capture()
        else:
            cupy.RawKernel(source, "spin")((1,), (1,), ())
        plan(reference.x, out=y)
        graph = stream.end_capture() if held_by == "a graph" else None
    held = {array.data.ptr for array in plan.formats[0].arrays.values()}
    del plan
    later = overwrite_freed(cupy, sizes)
    if graph or not stream.done:
        assert not held & {array.data.ptr for array in later}
    if graph:
        cupy.cuda.runtime.deviceSynchronize()
        graph.launch(stream)
    stream.synchronize()
    assert not reference.wrong_rows(y).size


def test_one_plan_serves_threads_that_each_have_a_stream(uneven, matrix):
    import cupy

    plan = build(matrix, "column_panels", panel=5000)  # with more shared memory than comes unasked

    def work(scale):
        with cupy.cuda.Stream(non_blocking=True):
            x = cupy.full(plan.shape[1], float(scale))
            return cupy.stack([plan @ x for _ in range(50)]).get()

    with ThreadPoolExecutor(4) as threads:
        for scale, products in enumerate(threads.map(work, range(4))):
            np.testing.assert_allclose(products, np.tile(scale * uneven.sum(axis=1), (50, 1)), atol=1e-9)
