"""Faults beyond those of shared memory, each beside sound kernels that look like it."""

import contextlib
import re
from pathlib import Path

import numpy as np
import pytest

import kernelbook as kb
from kernelbook.runtime import emulator
from kernelbook.runtime.arrays.transfer import aligned_copy, to_host

SOURCE = Path(__file__).with_name("faults.cu")
LINES = {
    found[1]: number
    for number, line in enumerate(SOURCE.read_text().splitlines(), 1)
    if (found := re.match(r" +CASE\((\w+)\)", line))
}
KINDS = {
    "race": "race",
    "barrier": "divergent barrier",
    "deadlock": "deadlock",
    "unset": "unset value",
    "copy": "asynchronous copy",
    "bounds": "out of bounds",
    "assertion": "assertion",
    "trap": "trap",
    "endless": "endless loop",
}


@pytest.fixture(scope="module")
def kernel():
    return kb.Kernel(SOURCE, "faults")


def arrays(place=aligned_copy):
    """x and y, side by side."""
    both = place(np.int32([np.arange(1, 513), np.zeros(512)]))
    return both[0], both[1]


@pytest.mark.parametrize("case", [case for case in LINES if case.partition("_")[0] in KINDS])
def test_a_fault_is_named_with_its_line_and_changes_nothing(kernel, case):
    x, y = arrays()
    with pytest.raises(kb.KernelFault, match=r"^thread \d+ of block \d+: [^\n]*$") as caught:
        kernel(3, 96, (x, y, LINES[case], 3))
    assert caught.value.kind == KINDS[case.partition("_")[0]], caught.value
    assert f"faults.cu:{LINES[case]}" in caught.value.lines, caught.value
    assert not y.any()


@pytest.mark.parametrize("case", [case for case in LINES if case.startswith("fine_")])
def test_a_sound_kernel_is_not_accused(kernel, place, case):
    x, y = arrays(place)
    kernel(3, 96, (x, y, LINES[case], 3))
    assert to_host(y)[511] == 5


def test_a_race_names_the_parameter_both_threads_and_both_lines():
    source = """__global__ void k(float* sums) {
        const float old = sums[1];
        sums[1] = old + 1;
    }"""
    with pytest.raises(kb.KernelFault) as caught:
        kb.Kernel(source, "k")(2, 1, (np.zeros(2, np.float32),))
    assert caught.value._render_traceback_() == [
        "KernelFault: thread 0 of block 1: global-memory race: reads byte 4 of sums at kernel.cu:2, "
        "which thread 0 of block 0 wrote at kernel.cu:3, and nothing orders the two blocks"
    ]


def test_a_race_between_two_names_for_one_array():
    kernel = kb.Kernel("__global__ void k(int* a, int* b) { b[threadIdx.x] = a[threadIdx.x] + 1; }", "k")
    x = np.zeros(9, np.int32)
    kernel(1, 8, (x, x))
    with pytest.raises(kb.KernelFault, match="global-memory race"):
        kernel(1, 8, (x[1:], x[:8]))
    assert x.tolist() == [1] * 8 + [0]


@pytest.mark.parametrize(
    "statement",
    [
        "*(volatile int*)y += 1",
        "__shared__ volatile int s[64]; s[t] = t, s[t + 32] = 1; __syncwarp(); s[t] += s[t + 1]; y[t] = s[t]",
    ],
)
def test_volatile_does_not_excuse_a_race(statement):
    kernel = kb.Kernel(f"__global__ void k(int* y) {{ const int t = threadIdx.x; {statement}; }}", "k")
    with pytest.raises(kb.KernelFault, match="race"):
        kernel(2, 32, (np.zeros(32, np.int32),))


@pytest.mark.parametrize("fenced", [False, True])
@pytest.mark.parametrize(
    ("publish", "is_last", "total"),
    [
        ("parts[b] = b + 1", "!t && atomicInc(count, 2) == 2", "parts[0] + parts[1] + parts[2]"),
        ("parts[b] = b + 1", "!t && atomicAdd(count, 1) + 1 == gridDim.x", "parts[0] + parts[1] + parts[2]"),
        ("parts[b] = b + 1", "shared_ticket(count) == 2", "parts[0] + parts[1] + parts[2]"),
        ("atomicAdd((int*)parts, b + 1)", "!t && atomicInc(count, 2) == 2", "parts[0]"),
    ],
)
def test_volatile_results_still_need_a_fence_before_the_last_block_reads_them(
    publish, is_last, total, fenced
):
    source = f"""
        __device__ unsigned shared_ticket(unsigned* count) {{
          __shared__ unsigned ticket;
          if (!threadIdx.x) ticket = atomicAdd(count, 1);
          __syncthreads();
          return ticket;
        }}
        __global__ void k(volatile int* parts, unsigned* count, int* y) {{
          const int t = threadIdx.x, b = blockIdx.x;
          if (!t) {{ {publish}; {"__threadfence();" * fenced} }}
          if ({is_last}) *y = {total};
        }}"""
    y = np.zeros(1, np.int32)
    with contextlib.nullcontext() if fenced else pytest.raises(kb.KernelFault, match="global-memory race"):
        kb.Kernel(source, "k")(3, 32, (np.zeros(3, np.int32), np.zeros(1, np.uint32), y))
    assert y[0] == 6 * fenced


def test_a_volatile_flag_may_end_a_search_that_takes_its_work_from_a_queue():
    source = """
        __global__ void k(const int* x, unsigned* next, volatile int* found) {
          const int value = x[atomicAdd(next, 1)];
          if (!*found && value == 40) *found = value;
        }"""
    found = np.zeros(1, np.int32)
    kb.Kernel(source, "k")(3, 32, (np.arange(96, dtype=np.int32), np.zeros(1, np.uint32), found))
    assert found[0] == 40


@pytest.mark.parametrize("reader", [0, 40])
def test_a_load_that_the_compiler_takes_out_of_its_branch_counts_only_where_it_is_kept(reader):
    source = """
        __global__ void k(int* y, int reader, int n) {
          __shared__ int carry;
          const int t = threadIdx.x;
          if (t == 0) carry = n;
          for (int i = 0; i < n; ++i) {
            const int value = t == reader ? carry : 7;
            y[t] += value;
            if (t == 0) carry = y[0];
          }
        }
    """
    kernel, y = kb.Kernel(source, "k"), np.zeros(64, np.int32)
    with pytest.raises(kb.KernelFault, match="race") if reader else contextlib.nullcontext():
        kernel(1, 64, (y, reader, 3))
        assert y.tolist() == [12] + [21] * 63


@pytest.mark.parametrize(
    "statement",
    [
        "if (t < 40) { s[t] = t; __syncthreads(); y[t] = s[39 - t]; }",
        "s[t] = t; __syncthreads(); for (int d = 32; d; d /= 2) if (t < d) s[t] += s[t + d], __syncthreads();"
        "if (!t) *y = *s;",
    ],
)
def test_a_barrier_inside_a_branch_that_ends_the_kernel(statement):
    source = f"__global__ void k(int* y) {{ __shared__ int s[64]; const int t = threadIdx.x;\n{statement} }}"
    with pytest.raises(kb.KernelFault, match=r"waits at kernel.cu:2, but thread \d+ skipped that barrier$"):
        kb.Kernel(source, "k")(1, 64, (np.zeros(64, np.int32),))


def test_recursion_has_an_end(kernel):
    with pytest.raises(kb.KernelFault, match="stack overflow"):
        kernel(1, 1, (*arrays(), LINES["other_deep_recursion"], 3))


def test_a_barrier_made_of_atomics_is_not_blamed_on_the_kernel(kernel):
    with pytest.raises(emulator.UnsupportedInstructionError, match=r"grid-wide barriers \(block 0 waits"):
        kernel(3, 96, (*arrays(), LINES["other_wait_for_a_later_block"], 3))


def test_work_is_counted_and_limited(kernel):
    x, y = arrays()
    with emulator.step_budget(None) as once:
        kernel(3, 96, (x, y, LINES["fine_barrier"], 3))
    before = y.copy()
    with emulator.step_budget(100 * once.used) as budget:
        kernel(3, 96, (x, y, LINES["fine_barrier"], 3))
        assert budget.used == once.used > 0
        with pytest.raises(emulator.TooMuchWorkError, match=f"still running after {99 * once.used:,} steps"):
            kernel(3, 96, (x, y, LINES["other_long_loop"], 3))
    assert (budget.launches, type(budget.error)) == (2, emulator.TooMuchWorkError)
    assert (y == before).all()


def test_with_no_budget_a_launch_is_only_checked(kernel):
    with emulator.step_budget(0) as budget:
        kernel(2**20, 96, (*arrays(), LINES["trap_is_reached"], 3))
        with pytest.raises(ValueError, match="shared_mem is 232448: it must be from 0 to 232048"):
            kernel(1, 96, (*arrays(), 0, 3), shared_mem=emulator.MAX_SHARED_BYTES)
    assert (budget.launches, budget.blocks, budget.used, budget.error) == (1, 2**20, 0, None)


@pytest.mark.parametrize(
    ("attribute", "statement", "named"),
    [
        ("__cluster_dims__(2)", "*y = 1", r"clusters \(__cluster_dims__\)"),
        (
            "",
            'asm volatile("barrier.cluster.arrive;")',
            r"clusters \(barrier.cluster.arrive\) at kernel.cu:3",
        ),
        ("", 'asm volatile("cp.async.bulk.commit_group;")', r"TMA \(cp.async.bulk.commit_group\)"),
        ("", "cooperative_groups::this_grid().sync()", "grid-wide barriers"),
        ("", "*y = tex1Dfetch<int>(*y, 0)", r"textures and surfaces \(tex\."),
        ("", 'asm("vshl.u32.u32.u32.wrap %0, %0, %0;" : "+r"(*y))', r"vshl\.u32\.u32\.u32\.wrap"),
    ],
)
def test_what_the_emulator_lacks_is_named(attribute, statement, named):
    header = "#include <cooperative_groups.h>" * ("groups" in statement)
    source = f"{header}\n__global__ void {attribute} k(int* y) {{\n{statement}; }}"
    with pytest.raises(emulator.UnsupportedInstructionError, match=f"lacks {named}.*, so k runs only on GPU"):
        kb.Kernel(source, "k")(2, 1, (np.zeros(1, np.int32),))


def test_launch_bounds_are_kept():
    kernel = kb.Kernel("__global__ void __launch_bounds__(64) k(int* y) { *y = 1; }", "k")
    with pytest.raises(ValueError, match="65 threads, but the kernel's launch bounds allow 64"):
        kernel(1, 65, (np.zeros(1, np.int32),))
