"""A plan on a GPU, through the fake driver: the launch cache, streams, graphs and updates."""

import gc
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace
from unittest.mock import Mock

import numpy as np
import pytest
import scipy.sparse as sparse

from kernelbook.runtime import gpu
from kernelbook.spmv.update.updater import Updater

A = sparse.csr_array([[1.0, 2, 0, 0], [0, 0, 3, 4], [5, 0, 0, 6]])
X = np.array([1.0, 10, 100, 1000])


def plan_on(driver):
    """It has a launch that clears y, and two parts of x."""
    return driver.plan(A, "one_slice", column_cuts=[2], compress=False)


@pytest.fixture
def plan(driver):
    return plan_on(driver)


@pytest.fixture(params=["cupy", "tensor"])
def vector(request, driver):
    return getattr(driver, request.param)


def was_cached(driver, plan):
    """Whether the last product came from the launch cache."""
    (answer,) = {launch.cached for launch in driver.launches[-len(plan.launches) :]}
    return answer


def test_each_product_follows_its_own_vectors_and_their_strides(driver, plan, vector):
    for turn in range(3):
        for x_step in 1, 2:
            x, expected = vector(np.repeat(X + turn, x_step))[::x_step], (A @ (X + turn)).tolist()
            assert driver.read(plan @ x).tolist() == expected
            assert was_cached(driver, plan) == (turn > 0)
            for y_step in 1, 2:
                whole = vector(np.full(3 * y_step, np.nan))
                out = whole[::y_step]
                assert plan(x, out=out) is out
                assert was_cached(driver, plan) == (turn > 0)
                assert driver.read(out).tolist() == expected
                assert np.isnan(driver.read(whole)).sum() == 3 * (y_step - 1)


@pytest.mark.parametrize("name", ["x", "out"])
@pytest.mark.parametrize(
    ("spoil", "error", "words"),
    [
        (lambda values: values.astype(np.int64), TypeError, "float64"),
        (lambda values: values[1:], ValueError, "has shape"),
    ],
)
def test_a_vector_that_differs_in_one_thing_is_checked_again(driver, plan, vector, name, spoil, error, words):
    values = {"x": X, "out": np.zeros(3)}
    plan(**{key: vector(each) for key, each in values.items()})
    values[name] = spoil(values[name])
    with pytest.raises(error, match=words):
        plan(**{key: vector(each) for key, each in values.items()})
    assert len(driver.launches) == len(plan.launches)


def test_a_vector_on_another_gpu_is_checked_again(driver, plan, vector):
    plan @ vector(X)
    driver.device = 1
    far = driver.tensor(X, device=1) if vector == driver.tensor else vector(X)
    driver.device = 0
    with pytest.raises(ValueError, match="x is on GPU 1"):
        plan @ far


def test_a_misaligned_vector_is_checked_again(driver, plan):
    plan @ driver.cupy(X)
    with pytest.raises(ValueError, match="not aligned"):
        plan @ driver.cupy(np.zeros(33, np.uint8))[1:].view(np.float64)


def test_overlap_is_checked_every_time(plan, vector):
    whole = vector(np.zeros(32))
    plan(whole[:4], out=whole[16:19])
    with pytest.raises(ValueError, match="overlaps"):
        plan(whole[:4], out=whole[:3])


def test_nothing_is_cached_for_another_current_gpu(driver, plan, vector):
    x, out = vector(X), vector(np.zeros(3))
    plan(x, out=out)
    driver.device = 1
    plan(x, out=out)
    assert not was_cached(driver, plan)


@pytest.mark.parametrize("name", ["x", "out"])
@pytest.mark.parametrize("left", [0, 8])
def test_freed_storage_is_an_error_every_time(driver, plan, name, left):
    vectors = {"x": driver.tensor(X).clone(), "out": driver.tensor(np.zeros(3)).clone()}  # resizable
    plan(**vectors)
    vectors[name].untyped_storage().resize_(left)
    with pytest.raises(ValueError, match=f"storage of {name}"):
        plan(**vectors)


def test_autograd_hears_of_every_write(driver, plan):
    x, out = driver.tensor(X), driver.tensor(np.zeros(3))
    plan(x, out=out)
    before = out._version
    plan(x, out=out)
    assert out._version > before


@pytest.mark.parametrize("warm", [False, True])
def test_a_plan_may_be_dropped_while_its_work_is_queued(driver, vector, warm):
    plan, x = plan_on(driver), vector(X)
    values = weakref.ref(plan.formats[0].values.array)
    if warm:
        plan @ x
    with driver.stream() as stream, stream.held():
        y = plan @ x
        del plan
        gc.collect()
    assert driver.read(y).tolist() == (A @ X).tolist()
    gc.collect()
    assert values() is None


@pytest.mark.parametrize("warm", [False, True])
def test_a_plan_may_be_dropped_while_a_graph_holds_it(driver, vector, warm):
    plan, x, y = plan_on(driver), vector(X), vector(np.zeros(3))
    values = weakref.ref(plan.formats[0].values.array)
    if warm:
        plan(x, out=y)
    with driver.stream().capture() as graph:
        plan(x, out=y)
    del plan
    gc.collect()
    driver.read(x)[:] *= 2
    graph.replay()
    assert driver.read(y).tolist() == (A @ (2 * X)).tolist()
    del graph
    gc.collect()
    assert values() is None


def test_one_plan_serves_two_streams(driver, plan, vector):
    xs, ys, streams = [vector(X), vector(-X)], [], [driver.stream(), driver.stream()]
    with streams[0].held(), streams[1].held():
        for turn in range(4):
            with streams[turn % 2] as stream:
                ys.append(plan @ xs[turn % 2])
            assert driver.launches[-1].stream == stream.ptr
    assert [driver.read(y).tolist() for y in ys] == [(A @ X).tolist(), (A @ -X).tolist()] * 2


def test_a_thread_cannot_change_the_arguments_that_another_is_launching(driver, plan, vector, monkeypatch):
    launch, mine, theirs, others = driver.launch_packed, vector(X), vector(-X), []

    def interrupted(*arguments):
        if threading.current_thread() is threading.main_thread():
            other = threading.Thread(target=lambda: others.extend([plan @ theirs, plan @ theirs]))
            other.start()
            other.join()
        launch(*arguments)

    monkeypatch.setattr(driver, "launch_packed", interrupted)
    plan @ mine
    assert driver.read(plan @ mine).tolist() == (A @ X).tolist()
    assert [driver.read(y).tolist() for y in others] == [(A @ -X).tolist()] * 2 * len(plan.launches)


def test_numba_vectors_on_two_streams_are_waited_for(driver, plan):
    writing, reading = driver.stream(), driver.stream()
    x, out = driver.numba(np.zeros(4), writing), driver.numba(np.zeros(3), reading)
    with writing.held():
        writing.add(lambda: np.copyto(driver.read(x), X))
        plan(x, out=out)
        writing.add(lambda: driver.read(x).fill(np.nan))
    assert driver.read(out).tolist() == (A @ X).tolist()


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_cached_product_takes_each_calls_own_alpha_and_beta(driver, vector, dtype):
    plan = driver.plan(A, "one_slice", column_cuts=[2], compress=False, dtype=dtype)
    x, out, expected = vector(X.astype(dtype)), vector(np.full(3, np.nan, dtype)), np.zeros(3)
    for turn, (alpha, beta) in enumerate([(1, 0), (0.5, 2), (np.float32(-3), -1.0), (np.int64(2), 0.0)]):
        plan(x, out=out, alpha=alpha, beta=beta)
        expected = alpha * (A @ X) + beta * expected
        assert was_cached(driver, plan) == (turn > 0)
        assert driver.read(out).tolist() == expected.tolist()
    plan @ x
    with pytest.raises(ValueError, match="no out"):
        plan(x, beta=1.0)


def test_cached_columns_get_new_scratch_and_a_graph_keeps_its_own(driver, plan, vector):
    columns = np.arange(12.0).reshape(4, 3)  # rows of 24 bytes have to be packed
    x, out = vector(columns), vector(np.zeros((3, 3)))
    with driver.stream().capture(), pytest.raises(ValueError, match="before the capture"):
        plan(x, out=out)
    for turn in range(2):
        plan(x, out=out, alpha=turn + 1.0)
        assert driver.launches[-1].cached == (turn > 0)
        assert driver.read(out).tolist() == ((turn + 1) * A @ columns).tolist()
    with driver.stream().capture() as graph:
        plan(x, out=out)
    gc.collect()
    plan.update(-A)
    graph.replay()
    assert driver.read(out).tolist() == (-A @ columns).tolist()


def test_a_graph_and_cached_launches_follow_an_update(driver, plan, vector):
    x, y = vector(X), vector(np.zeros(3))
    plan(x, out=y)
    with driver.stream().capture() as graph:
        plan(x, out=y)
        for waits in lambda: plan.update(A), lambda: plan.T:
            with pytest.raises(ValueError, match="capture"):
                waits()
    plan.update(2 * A)
    graph.replay()
    assert driver.read(y).tolist() == (2 * A @ X).tolist()
    plan.update(3 * A)
    assert driver.read(plan(x, out=y)).tolist() == (3 * A @ X).tolist()
    assert was_cached(driver, plan)


def test_values_do_not_move_from_under_a_graph_or_a_launch_that_another_thread_has_cached(driver):
    ones = sparse.csr_array(A != 0, dtype=float)
    plan, x, y = driver.plan(ones, "warp_per_row"), driver.cupy(X), driver.cupy(np.zeros(3))

    def product():
        return driver.read(plan(x, out=y)).tolist()

    with ThreadPoolExecutor(1) as other:
        other.submit(product).result()
        with driver.stream().capture() as graph:
            product()
        with pytest.raises(ValueError, match="CUDA graph would go on reading"):
            plan.update(A)
        assert product() == (ones @ X).tolist()
        del graph
        plan.update(A)
        assert product() == other.submit(product).result() == (A @ X).tolist()


def test_a_transpose_is_not_parted_from_its_symmetric_matrix_under_a_graph(driver):
    square = A[:, :3] + A[:, :3].T
    plan, x, y = driver.plan(square, "warp_per_row", compress=False), driver.cupy(X[:3]), driver.cupy(X[:3])
    turned = plan.T
    with driver.stream().capture() as graph:
        turned(x, out=y)
    plan.update(2 * square)
    with pytest.raises(ValueError, match="CUDA graph"):
        plan.update(square.multiply(X[:3]))
    graph.replay()
    assert driver.read(y).tolist() == (2 * square @ X[:3]).tolist()


def test_an_update_waits_for_a_thread_that_is_between_two_launches(driver, plan, monkeypatch):
    launch, x, updater = (
        driver.launch_packed,
        driver.cupy(X),
        threading.Thread(target=plan.update, args=[-A]),
    )
    plan.update(A)
    plan @ x

    def interrupted(*arguments):
        launch(*arguments)
        if updater.ident is None:
            updater.start()
            updater.join(0.5)

    monkeypatch.setattr(driver, "launch_packed", interrupted)
    assert driver.read(plan @ x).tolist() == (A @ X).tolist()
    updater.join()
    assert driver.read(plan @ x).tolist() == (-A @ X).tolist()


@pytest.mark.parametrize("transpose_first", [False, True])
def test_columns_that_were_used_once_can_be_captured_after_any_update(driver, transpose_first):
    ones, columns = sparse.csr_array(np.ones((3, 3))), np.arange(6.0).reshape(3, 2)
    plan, x, y = driver.plan(ones, "warp_per_row"), driver.cupy(columns), driver.cupy(columns)
    (plan.T if transpose_first else plan) @ x
    assert plan.T.formats == plan.formats
    plan.update(new := sparse.csr_array(np.arange(1.0, 10).reshape(3, 3)))
    with driver.stream().capture() as graph:
        plan.T(between := plan @ x, out=y)
    graph.replay()
    assert driver.read(between).tolist() == (new @ columns).tolist()
    assert driver.read(y).tolist() == (new.T @ new @ columns).tolist()


def test_a_float64_product_is_cached_apart_from_the_plans_own(driver, vector):
    plan, x = driver.plan(A, "warp_per_row", dtype="f4"), vector(X + 2.0**-30)
    for turn in range(2):
        assert driver.read(plan.matvec(x)).tolist() == (A @ (X + 2.0**-30)).tolist()
        assert driver.launches[-1].cached == (turn > 0)
    with pytest.raises(TypeError, match="float32"):
        plan @ x


def test_a_product_with_a_host_array_is_not_left_out_of_a_graph_in_silence(driver, plan):
    with driver.stream().capture(), pytest.raises(ValueError, match="host array cannot be captured"):
        plan @ X


def test_an_update_synchronises_the_device_only_if_a_graph_may_be_reading(driver, plan, monkeypatch):
    x, y, waits = driver.cupy(X), driver.cupy(np.zeros(3)), []
    monkeypatch.setattr(gpu, "synchronize", lambda: waits.append("device"))
    with driver.stream() as stream:
        plan(x, out=y)
    monkeypatch.setattr(stream, "synchronize", lambda: waits.append("stream"))
    plan.update(2 * A)
    assert waits == ["stream"]
    with driver.stream().capture() as graph:
        plan(x, out=y)
    plan.update(3 * A)
    assert waits == ["stream", "device"]
    del graph


@pytest.mark.parametrize(
    ("streams", "expected"), [("borrowed", "event"), ("too many", "device"), ("capturing", "device")]
)
def test_an_update_waits_for_streams_that_it_cannot_synchronise(driver, plan, monkeypatch, streams, expected):
    import cupy

    x, y, waits = driver.cupy(X), driver.cupy(np.zeros(3)), []
    monkeypatch.setattr(gpu, "synchronize", lambda: waits.append("device"))
    monkeypatch.setattr(cupy.cuda.runtime, "eventSynchronize", lambda event: waits.append("event"))
    for _ in range(65 if streams == "too many" else 1):
        with driver.stream(external=streams == "borrowed") as stream:
            plan(x, out=y)
    stream.graph = streams == "capturing" and SimpleNamespace(number=1)  # as if by another thread
    plan.update(A)
    stream.graph = None
    assert waits == [expected]


def test_a_half_written_update_is_not_finished_inside_a_capture(driver, plan, monkeypatch):
    x, y = driver.cupy(X), driver.cupy(np.zeros(3))
    plan(x, out=y)
    with monkeypatch.context() as patch:
        patch.setattr(Updater, "write", Mock(side_effect=MemoryError))
        with pytest.raises(MemoryError):
            plan.update(-A)
    with driver.stream().capture(), pytest.raises(ValueError, match="interrupted update"):
        plan(x, out=y)
    assert driver.read(plan(x, out=y)).tolist() == (-A @ X).tolist()
