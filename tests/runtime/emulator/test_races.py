import re
from pathlib import Path

import numpy as np
import pytest

import kernelbook as kb

SOURCE = Path(__file__).with_name("races.cu")
KERNEL = kb.Kernel(SOURCE, "races")
LINES = {
    found[1]: number
    for number, line in enumerate(SOURCE.read_text().splitlines(), 1)
    if (found := re.match(r" +CASE\((\w+)\)", line))
}
FINE = [case for case in LINES if case.startswith("fine_")]


def run(case, writer=0):
    y = np.zeros(64, np.int32)
    KERNEL(2, 64, (y, LINES[case], writer), shared_mem=16)
    return y


@pytest.mark.parametrize("writer", [0, 31, 63])
@pytest.mark.parametrize("case", [case for case in LINES if case not in (*FINE, "overrun")])
def test_a_race_is_found_whichever_thread_writes(case, writer):
    place = f"at races.cu:{LINES[case]}"
    message = rf"thread (\d+) of block 0: shared-memory race: .* {place}, which thread (\d+) .* {place}, with"
    with pytest.raises(kb.KernelFault, match=message) as caught:
        run(case, writer)
    threads = set(map(int, re.match(message, str(caught.value)).groups()))
    assert len(threads) == 2
    assert writer in threads or case == "within_a_warp"


@pytest.mark.parametrize("case", FINE)
def test_ordered_and_harmless_accesses_are_no_race(case):
    assert run(case, writer=63).tolist() == [5] * 64


def test_a_race_in_a_string_names_its_lines():
    source = """__global__ void k(int* y) {
        __shared__ int s;
        if (threadIdx.x == 0) s = y[2];
        y[threadIdx.x] = s;
    }"""
    with pytest.raises(
        kb.KernelFault, match=r"__shared__ s at kernel.cu:3, which thread 1 read at kernel.cu:4"
    ):
        kb.Kernel(source, "k")(1, 2, (np.zeros(3, np.int32),))


def test_a_pointer_cannot_leave_its_shared_array():
    with pytest.raises(kb.KernelFault, match=r"thread 63 .* at byte 256 of __shared__ row, which has 256"):
        run("overrun")


def test_shared_variables_may_be_declared_in_any_way():
    source = """
        template <class T, int N> struct Tile { T at[N]; };
        #define SHARED(name) __shared__ int name[1 << 2]
        template <class T> __global__ void k(T* y) {
          __shared__ Tile<T, (4 > 2) << 1> tile, *pointer,
              grid[2][3] __attribute__((aligned(32)));
          __shared__ union { int whole; char part[4]; } both;
          __shared__ T (*rows)[2];
          extern __shared__ __align__(sizeof(T)) unsigned char raw[];
          SHARED(by_macro);
          const char* text = "__shared__ int x;";
          [=] { by_macro[3] = 1; }();
          pointer = &tile, pointer->at[1] = 2, grid[1][2].at[0] = 3, both.whole = 4, raw[0] = 5;
          rows = &tile.at;
          y[0] = by_macro[3], y[1] = (*rows)[1], y[2] = grid[1][2].at[0], y[3] = both.part[0], y[4] = raw[0];
          y[5] = sizeof grid, y[6] = text[0];
        }
    """
    y = np.zeros(7, np.int32)
    kb.Kernel(source, "k<int>")(1, 1, (y,), shared_mem=1)
    assert y.tolist() == [1, 2, 3, 4, 5, 48, ord("_")]
