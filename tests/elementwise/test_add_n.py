"""The sum's results on both paths: the CPU's, and the GPU's code on a card or else on the emulator."""

import multiprocessing
import os
import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import kernelbook as kb
from kernelbook.checks.compare import same_bits, ulp_distance
from kernelbook.checks.inputs.layouts import Guarded, StridedLayout
from kernelbook.checks.inputs.values import every_value, random_patterns, random_values, special_values
from kernelbook.elementwise.add_n import cpu_sum, gpu_sum, terms
from kernelbook.elementwise.add_n.activations import ACTIVATIONS
from kernelbook.elementwise.add_n.reference import add_n_reference
from kernelbook.elementwise.cpu import threads
from kernelbook.runtime import gpu
from kernelbook.runtime.arrays.dtypes import FLOATS, bfloat16, float16, float32, float64, int32, int64
from kernelbook.runtime.arrays.transfer import aligned_copy, to_device, to_host
from kernelbook.runtime.compile.sass import opcodes


def prepared(xs, out=None, then=None):
    inputs = terms.checked([x.parts if isinstance(x, kb.Rows) else x for x in xs])
    return inputs, terms.output(out, inputs), ACTIVATIONS.get(then)


def emulated(xs, *, out=None, then=None):
    inputs, result, activation = prepared(xs, out, then)
    gpu_sum.run(gpu_sum.launch_spec(inputs, result, activation), gpu_sum.arrays(inputs, result))
    return result.array


class Path(NamedTuple):
    add_n: Any
    place: Any

    def __call__(self, xs, **options):
        return to_host(self.add_n([self.place(x) for x in xs], **options))


CPU, KERNEL = Path(kb.add_n, aligned_copy), Path(kb.add_n if gpu.available() else emulated, to_device)
both_paths = pytest.mark.parametrize("path", [CPU, KERNEL], ids=["cpu", "kernel"])


def values(dtype, shape, seed=0):
    if dtype.kind == "i":  # large enough to overflow
        return random_patterns(dtype, int(np.prod(shape)), seed).reshape(shape)
    return random_values(dtype, shape, seed)


def many(dtype, shape, count):
    return [values(dtype, shape, seed) for seed in range(count)]


def assert_same(actual, expected):
    """To the bit, but for which NaN a NaN is."""
    assert actual.shape == expected.shape
    assert same_bits(actual, expected) or (
        actual.dtype.kind != "i" and not ulp_distance(actual, expected).any()
    )


def check_layouts(path, dtype, layouts, out_layout):
    xs = [  # filled by position, so that elements which share memory have one value
        Guarded(np.asarray(values(dtype, at.max() + 1, seed)[at]), layouts[seed], path.place)
        for seed, at in enumerate(layout.positions() for layout in layouts)
    ]
    out = Guarded(values(dtype, out_layout.shape, 99), out_layout, path.place, fill=0xA5)
    assert path.add_n([x.array for x in xs], out=out.array) is out.array
    for array, expected in [(out, add_n_reference([x.values for x in xs])), *((x, x.values) for x in xs)]:
        now, strays = array.read()
        assert_same(now, expected)
        assert not strays.size


def scattered(parts, shape, dtype):
    """The contract with sparse inputs, which are (index, values) here."""
    start = -0.0 if any(isinstance(part, np.ndarray) for part in parts) else 0.0
    total = np.full(shape, start, float32 if dtype.itemsize == 2 else dtype)
    for part in parts:
        for row, addend in [(..., part)] if isinstance(part, np.ndarray) else zip(*part, strict=True):
            total[row] += addend.astype(total.dtype)
    return total.astype(dtype)


def check_sparse(path, parts, shape, dtype):
    xs = [
        path.place(p) if isinstance(p, np.ndarray) else kb.Rows(*map(path.place, p), shape[0]) for p in parts
    ]
    assert_same(to_host(path.add_n(xs)), scattered(parts, shape, dtype))


def some_rows(dtype, shape, stored, seed=0):
    index = np.random.default_rng(seed).integers(shape[0], size=stored)
    return index, values(dtype, (stored, *shape[1:]), seed + 50)


@both_paths
@pytest.mark.parametrize("dtype", terms.DTYPES, ids=str)
def test_counts_and_lengths(path, dtype):
    for count, length in (1, 9), (2, 1), (3, 7), (4, 64), (5, 1001), (8, 33), (9, 257), (17, 100), (32, 2049):
        check_layouts(path, dtype, [StridedLayout((length,))] * count, StridedLayout((length,)))


@both_paths
@pytest.mark.parametrize("count", [33, 256, 496, 497, 3000])
def test_any_number_of_inputs_is_rounded_once_and_may_hold_out(path, count):
    xs = many(float16, 75, count)
    placed = [path.place(x) for x in xs]
    path.add_n(placed, out=placed[-1])
    assert_same(to_host(placed[-1]), add_n_reference(xs))


@both_paths
@pytest.mark.parametrize(
    ("dtype", "addends", "total"),
    [
        (float16, [2048, 1, 1], 2050),
        (float16, [60000, 60000, -60000], 60000),
        (float16, [60000, 60000], np.inf),
        (bfloat16, [256, 1, 1], 258),
        (float32, [2**24, 1, 1], 2**24),
        (float32, [1, 1, 2**24], 2**24 + 2),
        (float32, [1e-40, 1e-40], 2 * np.float32(1e-40)),
        (float32, [-0.0, -0.0], -0.0),
        (float32, [-0.0, 0.0], 0.0),
        (float64, [-0.0], -0.0),
        (int32, [2**31 - 1, 1], -(2**31)),
        (int64, [2**62, 1], 2**62 + 1),
    ],
)
def test_known_sums(path, dtype, addends, total):
    assert same_bits(path([np.full(75, addend, dtype) for addend in addends]), np.full(75, total, dtype))


@both_paths
@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_awkward_values(path, dtype):
    pairs = [np.ascontiguousarray(side) for side in np.meshgrid(*[special_values(dtype)] * 2)]
    for xs in pairs, [random_patterns(dtype, 4099, seed) for seed in range(3)]:
        assert_same(path(xs), add_n_reference(xs))


@both_paths
@pytest.mark.parametrize("dtype", [float16, bfloat16], ids=str)
def test_every_16_bit_value_with_its_ties(path, dtype):
    every = every_value(dtype)
    with np.errstate(all="ignore"):
        half_step = ((np.roll(every, -1).astype(float32) - every.astype(float32)) / 2).astype(dtype)
    nudge = np.resize(every[[1, 0x8001, 0x8000]], every.size)
    for xs in [every], [every, every], [every, half_step], [every, half_step, nudge]:
        assert_same(path(xs), add_n_reference(xs))


@both_paths
@pytest.mark.parametrize("dtype", [float16, float32, int64], ids=str)
def test_offsets(path, dtype):
    for length in 8, 1025:
        for *offsets, out_offset in (1, 0, 0), (0, 0, 1), (3, 3, 3), (*range(9), 2):
            layouts = [StridedLayout((length,), offset) for offset in offsets]
            check_layouts(path, dtype, layouts, StridedLayout((length,), out_offset))


@both_paths
@pytest.mark.parametrize("dtype", [float16, float32], ids=str)
def test_strides(path, dtype):
    shape = (5, 72)
    plain, transposed, columns = (
        StridedLayout(shape),
        StridedLayout(shape, 0, (1, 5)),
        StridedLayout(shape, 8, (96, 1)),
    )
    ragged, reversed_ = StridedLayout(shape, 1, (75, 1)), StridedLayout(shape, 359, (-72, -1))
    broadcast, every_other = StridedLayout(shape, 0, (0, 1)), StridedLayout(shape, 0, (150, 2))
    for out in plain, transposed, ragged, reversed_:
        check_layouts(path, dtype, [transposed, columns, ragged, reversed_, broadcast, every_other], out)
    check_layouts(path, dtype, [transposed] * 3, transposed)
    check_layouts(path, dtype, [columns, broadcast, plain], columns)


@both_paths
def test_many_inputs_of_three_axes(path):
    layouts = [StridedLayout((4, 2, 3), 0, (1, 16, 5)), StridedLayout((4, 2, 3))]
    check_layouts(path, float16, layouts * 50, layouts[1])


@st.composite
def layouts_of(draw, shape):
    strides, step, offset = [0] * len(shape), draw(st.integers(1, 2)), draw(st.integers(0, 9))
    for axis in draw(st.permutations(range(len(shape)))):
        strides[axis] = step * draw(st.sampled_from([1, 1, -1]))
        offset += step * (shape[axis] - 1) * (strides[axis] < 0)
        step = step * shape[axis] + draw(st.sampled_from([0, 0, 3]))
    return StridedLayout(shape, offset, tuple(strides))


@given(st.data(), st.lists(st.sampled_from([1, 2, 3, 67]), max_size=3).map(tuple), st.integers(1, 10))
def test_any_layouts_on_the_cpu(data, shape, count):
    out, *layouts = (data.draw(layouts_of(shape)) for _ in range(count + 1))
    check_layouts(CPU, data.draw(st.sampled_from(terms.DTYPES)), layouts, out)


@both_paths
@pytest.mark.parametrize("position", range(3))
def test_out_may_be_any_input_even_one_given_twice(path, position):
    xs = many(float32, 1001, 3)
    placed = [path.place(x) for x in xs]
    path.add_n([*placed, *placed * 3], out=placed[position])
    assert_same(to_host(placed[position]), add_n_reference(xs * 4))


@pytest.mark.parametrize("place", [np.asarray, to_device])
@pytest.mark.parametrize("shape", [(), (1, 1), (0,), (3, 0)])
def test_degenerate_shapes(place, shape):
    xs = many(float32, shape, 3)
    assert_same(to_host(kb.add_n(tuple(map(place, xs)))), add_n_reference(xs))


def test_one_input_is_copied_and_its_order_kept():
    x = values(float32, (3, 4)).T
    result = kb.add_n([x])
    assert same_bits(result, x)
    assert result.flags.f_contiguous
    assert not np.shares_memory(result, x)


def test_host_arrays_need_not_be_aligned():
    record = np.zeros(100, [("flag", "u1"), ("value", "f8")])
    record["value"] = x = values(float64, 100)
    odd = np.zeros(801, np.uint8)[1:].view(float64)
    assert_same(kb.add_n([record["value"], x], out=odd), x + x)
    assert_same(kb.add_n([odd, x], out=record["value"]), x + x + x)


@both_paths
@pytest.mark.parametrize(("then", "dtype"), [("tanh", float16), ("tanh", float32), ("hardshrink", bfloat16)])
def test_then_is_the_activation_of_the_rounded_sum(path, then, dtype):
    xs = [*many(dtype, 5001, 2), np.resize(special_values(dtype), 5001)]
    alone = to_host(getattr(kb, then)(path.place(add_n_reference(xs))))
    # The emulator's float32 tanh is the C library's, and kb.tanh on the host has its own.
    slack = 2 if path.add_n is emulated and dtype == float32 else 0
    assert ulp_distance(path(xs, then=then), alone).max() <= slack


@both_paths
def test_then_sees_the_sum_only_after_rounding(path):
    xs = [np.full(75, addend, bfloat16) for addend in (0.5, 2**-12)]
    assert not path(xs, then="hardshrink").any()


@pytest.mark.parametrize("threads", [1, 2, 5])
@pytest.mark.parametrize("then", [None, "tanh", "hardshrink"])
def test_threads_and_blocks_meet_exactly(threads, then):
    xs = many(float32, (333, 401), 9)
    expected = getattr(kb, then)(add_n_reference(xs)) if then else add_n_reference(xs)
    for step in 1, -2:
        first = np.zeros((333, 401 * abs(step)), float32)[:, ::step]
        first[...] = xs[0]
        cpu_sum.run(*prepared([first, *xs[1:]], first, then), threads)
        assert_same(first, expected)


@pytest.mark.parametrize("count", [2, 9])
@pytest.mark.parametrize("dtype", [float16, float64], ids=str)
def test_a_large_result_is_streamed_from_any_offset(dtype, count):
    size = 2**23 // dtype.itemsize + 77
    xs = [np.resize(values(dtype, 10007, seed), size) for seed in range(count)]
    expected = add_n_reference(xs)
    for offset in 0, 1, 3 * dtype.itemsize:
        raw = aligned_copy(np.zeros(size * dtype.itemsize + 200, np.uint8))
        out = raw[offset:][: size * dtype.itemsize].view(dtype)
        assert same_bits(kb.add_n(xs, out=out), expected)
        assert not raw[:offset].any()
        assert not raw[offset + out.nbytes :].any()


@pytest.mark.parametrize("then", [None, "hardshrink"])
def test_the_cpu_makes_no_temporary_like_an_input(then):
    x = values(float16, 2**20)
    inputs = prepared([x] * 256, None, then)
    cpu_sum.run(*prepared([x[:9]], None, then))  # compiles
    tracemalloc.start()
    cpu_sum.run(*inputs, threads=2)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < x.nbytes / 2


def threaded_sum_is_right(seed):
    xs = [values(float32, 100_001, seed + k) for k in range(3)]
    inputs, out, _ = prepared(xs)
    cpu_sum.run(inputs, out, None, threads=4)
    return same_bits(out.array, add_n_reference(xs))


def test_several_python_threads_at_once():
    with ThreadPoolExecutor(6) as callers:
        assert all(callers.map(threaded_sum_is_right, range(24)))


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_threads_work_after_a_fork():
    assert threaded_sum_is_right(0)
    with multiprocessing.get_context("fork").Pool(2) as children:
        assert all(children.map_async(threaded_sum_is_right, range(4)).get(timeout=60))


def test_a_thread_may_outlive_the_main_one():
    script = """
import threading, numpy as np, kernelbook as kb
xs = [np.ones(2**22, np.float16)] * 3
kb.add_n(xs)
threading.Thread(target=lambda: (threading.main_thread().join(), print(kb.add_n(xs).min()))).start()
"""
    assert printed(script, NUMBA_NUM_THREADS="2") == "3.0\n"


def test_float16_is_right_on_a_processor_with_no_instructions_for_it():
    script = f"import runpy; t = runpy.run_path({__file__!r})"
    script += "; t['test_every_16_bit_value_with_its_ties'](t['CPU'], t['float16']); print('same')"
    assert printed(script, NUMBA_CPU_NAME="generic") == "same\n"


def printed(script, **variables):
    done = subprocess.run(
        [sys.executable, "-c", script], env=os.environ | variables, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize("failing", [0, 2])
def test_an_error_in_any_share_reaches_the_caller(failing):
    def work(start, stop):
        if start == failing:
            raise MemoryError

    with pytest.raises(MemoryError):
        threads.in_threads(work, 3, 3)


@both_paths
@pytest.mark.parametrize(
    ("dtype", "shape"),
    [(float16, (9, 40)), (float16, (9, 5, 7)), (float32, (9, 72)), (int64, (50,))],
    ids=str,
)
def test_rows_add_in_their_place_and_order(path, dtype, shape):
    dense, (few, repeated) = values(dtype, shape), (some_rows(dtype, shape, k, k) for k in (3, 40))
    none = few[0][:0], few[1][:0]
    with np.errstate(over="ignore"):
        for parts in [dense, repeated], [repeated, dense, few], [few, repeated], [few], [none], [none, dense]:
            check_sparse(path, parts, shape, dtype)


@both_paths
def test_rows_keep_the_order_of_repeats_and_the_sign_of_zero(path):
    index = np.array([1, 0] * 40, int32)
    addends = np.ones((80, 40), float32)
    addends[0] = addends[-1] = 2**24
    zeros = np.full((3, 40), -0.0, float32)
    rows = kb.Rows(path.place(index), path.place(addends), 3)
    total = to_host(path.add_n([path.place(zeros), rows]))
    assert same_bits(total[:, 0], np.array([2**24 + 40, 2**24, -0.0], float32))
    assert same_bits(to_host(path.add_n([rows]))[2], -zeros[2])


@both_paths
def test_rows_with_strides_into_a_transposed_input(path):
    shape, dtype = (9, 40), float32
    index, addends = some_rows(dtype, shape, 20)
    dense = Guarded(values(dtype, shape), StridedLayout(shape, 0, (1, 9)), path.place)
    backwards = Guarded(addends, StridedLayout((20, 40), 19 * 80, (-80, 2)), path.place)
    path.add_n([dense.array, kb.Rows(path.place(index), backwards.array, 9)], out=dense.array)
    assert_same(dense.read()[0], scattered([dense.values, (index, addends)], shape, dtype))


@given(
    st.sampled_from([(1,), (1, 1), (1, 33), (7, 1), (6, 70), (90,), (90, 3)]),
    st.lists(st.integers(-1, 30), min_size=1),
)
def test_any_mixture_of_rows_on_the_cpu(shape, counts):
    parts = [
        values(bfloat16, shape, seed) if count < 0 else some_rows(bfloat16, shape, count, seed)
        for seed, count in enumerate(counts)
    ]
    check_sparse(CPU, parts, shape, bfloat16)


@pytest.mark.parametrize("columns", [np.s_[:], np.s_[:5]], ids=["adjoining", "apart"])
def test_long_gaps_between_rows_on_several_threads(columns):
    dense = values(float32, (40_000, 7))[:, columns]
    index, addends = some_rows(float32, dense.shape, 9)
    inputs, out, _ = prepared([dense, kb.Rows(index, addends, len(dense))])
    cpu_sum.run(inputs, out, None, threads=3)
    assert_same(out.array, scattered([dense, (index, addends)], dense.shape, float32))


def test_rows_cannot_be_made_shorter_than_their_indices():
    rows = kb.Rows(np.array([0, 2]), ONES, 3)
    with pytest.raises(AttributeError):
        rows.height = 2


def test_rows_keep_their_own_index_and_no_table_of_the_height():
    index = np.array([0, 1])
    rows = kb.Rows(index, np.ones((2, 1)), 2)
    index[:] = 10**9
    assert kb.add_n([rows]).tolist() == [[1], [1]]
    assert repr(kb.Rows(index, np.ones(2), 2**40)) == f"<Rows: 2 stored, for shape ({2**40},)>"


ONES = np.ones((2, 3), float32)
ROWS = kb.Rows(np.array([1, 0]), ONES, 2)


@pytest.mark.parametrize(
    ("index", "addends", "height", "error", "message"),
    [
        (np.array([0, 2]), ONES, 2, ValueError, r"index\[1\] is 2"),
        (np.array([-1, 0]), ONES, 2, ValueError, r"index\[0\] is -1"),
        (np.array([0.0, 1]), ONES, 2, TypeError, "index has dtype float64"),
        (np.array([[0, 1]]), ONES, 2, ValueError, "flatten"),
        (np.array([0]), ONES, 2, ValueError, "a row for each of 1"),
        (np.array([0]), np.array(1.0), 2, ValueError, "a row for each of 1"),
        ([0, 1], ONES, 2, TypeError, "index is a list"),
        (np.array([0, 1]), ONES, 2.0, TypeError, "height is a float"),
        (np.array([0, 1]), ONES, -1, ValueError, "height is -1"),
    ],
)
def test_rows_are_checked_when_made(index, addends, height, error, message):
    with pytest.raises(error, match=message):
        kb.Rows(index, addends, height)


@pytest.mark.parametrize(
    ("xs", "then", "error", "message"),
    [
        ([], None, ValueError, "xs is empty"),
        (ONES, None, TypeError, "pass a list"),
        ([ONES, 1.0], None, TypeError, r"xs\[1\] is a float"),
        ([ONES, ONES, ONES[:0]], None, ValueError, r"xs\[2\] has shape \(0, 3\)"),
        ([ONES, ONES[0]], None, ValueError, r"xs\[1\] has shape \(3,\)"),
        ([ONES, ONES.astype(float64)], None, TypeError, r"xs\[1\] has dtype float64"),
        ([ONES.astype(np.uint8)], None, TypeError, r"xs\[0\] has dtype uint8"),
        ([ONES.astype(">f4")], None, TypeError, r"xs\[0\] has dtype >f4"),
        ([ONES, kb.Rows(np.array([1, 0]), ONES, 5)], None, ValueError, r"xs\[1\] has shape \(5, 3\)"),
        ([ONES], "relu", ValueError, "then is 'relu'"),
        ([ONES], ["tanh"], ValueError, "pass None"),
        ([ONES.astype(int32)], "tanh", TypeError, "needs floats"),
    ],
)
def test_bad_arguments_are_refused_before_anything_is_written(xs, then, error, message):
    out = np.zeros_like(ONES)
    with pytest.raises(error, match=message):
        kb.add_n(xs, out=out, then=then)
    assert not out.any()


def test_bad_outputs_are_refused():
    line = np.ones(7, float32)
    early, late = line[:6].reshape(2, 3), line[1:].reshape(2, 3)
    for xs, out, message in [
        ([ONES, early], late, r"out partly overlaps xs\[1\]"),
        ([ROWS, early], late, r"out partly overlaps xs\[1\]"),
        ([early, ROWS], ONES, r"out overlaps the values of xs\[1\]"),
        ([ROWS], line, "out has shape"),
        ([ROWS], np.broadcast_to(line[:3], (2, 3)), "read-only"),
    ]:
        with pytest.raises(ValueError, match=message):
            kb.add_n(xs, out=out)
    assert (line == 1).all()
    assert (ONES == 1).all()


def plan_for(xs, then=None):
    return gpu_sum.launch_spec(*prepared(xs, aligned_copy(np.zeros(xs[0].shape, xs[0].dtype)), then))


def test_four_kernels_serve_every_count():
    x = aligned_copy(np.ones(64, float32))
    assert len({plan_for([x] * count).kernel for count in (*range(1, 40), 256, 496, 497, 5000)}) == 4


@pytest.mark.parametrize(("count", "offset"), [(4, 0), (256, 0), (4, 1)])
def test_the_machine_code_loads_packs_and_does_not_spill(count, offset):
    x = aligned_copy(np.ones(65, float16))[offset:][:64]
    counts = opcodes(plan_for([x] * count).kernel.sass)
    assert counts["LDG.E.128"] >= 4
    assert counts["STG.E.128"] == 1
    assert not [name for name in counts if name.startswith(("LDL", "STL", "LD.", "ST.")) or ".FTZ" in name]


def test_a_table_in_memory_loads_packs_too():
    counts = opcodes(plan_for([aligned_copy(np.ones(64, float16))] * 497).kernel.sass)
    assert counts["LDG.E.128"] + counts["LD.E.128"] == 4  # its pointers may be taken for generic ones


def test_rows_and_column_slices_load_packs_too():
    x = aligned_copy(np.ones((9, 64), float32))[:, 8:48]
    counts = opcodes(plan_for([x, kb.Rows(np.arange(9), x, 9)]).kernel.sass)
    assert counts["LDG.E.128"] >= 2
    assert counts["STG.E.128"] == 1
    assert not [name for name in counts if name.startswith(("LDL", "STL"))]


@pytest.mark.parametrize("arch", [75, 120])
def test_it_compiles_for_old_and_new_cards(arch):
    x = aligned_copy(np.ones((8, 8), bfloat16))
    for launch in plan_for([x] * 256, "hardshrink"), plan_for([x, x.T] * 40, "tanh"):
        assert launch.kernel.compile(arch).cubin


def test_the_short_cut_for_contiguous_arrays_makes_the_same_table():
    inputs, out, _ = prepared([np.ones((3, 5), np.float32) for _ in range(2)], None, None)
    addresses = [term.values.pointer for term in inputs]
    assert terms.dense_table(addresses, out.pointer, 15, 4) == terms.table(inputs, out)
