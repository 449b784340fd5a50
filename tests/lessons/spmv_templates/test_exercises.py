import math

import numpy as np
import pytest

from kernelbook.lessons.kit.exercise import WrongAnswerError
from kernelbook.lessons.spmv_templates.exercises import (
    count_busy_lanes,
    repair_block_per_row,
    write_transposed,
)
from kernelbook.runtime.emulator import KernelFault
from kernelbook.runtime.numba_cuda import cuda


@pytest.mark.parametrize(
    "exercise",
    [
        count_busy_lanes,
        repair_block_per_row,
        write_transposed,
    ],
    ids=repr,
)
def test_the_solution_passes(exercise):
    assert exercise.check(exercise.solution).state == "correct"


def test_the_stub_is_really_broken():
    with pytest.raises((WrongAnswerError, KernelFault)):
        repair_block_per_row.checker(repair_block_per_row.stub)


@cuda.jit
def races(starts, columns, values, x, y):
    if cuda.grid(1) == 0:  # one thread, so that the emulator's answer is right on every run
        for row in range(x.size):
            for i in range(starts[row], starts[row + 1]):
                y[columns[i]] += values[i] * x[row]


@cuda.jit
def overwrites(starts, columns, values, x, y):
    row = cuda.grid(1)
    if row < x.size:
        for i in range(starts[row], starts[row + 1]):
            y[columns[i]] = values[i] * x[row]


@cuda.jit
def has_an_idle_atomic(starts, columns, values, x, y):
    row = cuda.grid(1)
    if row < x.size:
        for i in range(starts[row], starts[row + 1]):
            y[columns[i]] += values[i] * x[row]
        cuda.atomic.add(y, 0, np.float32(0))


@cuda.jit
def alone(starts, columns, values, x, y):
    if cuda.grid(1) == 0:
        for row in range(x.size):
            for i in range(starts[row], starts[row + 1]):
                cuda.atomic.add(y, columns[i], values[i] * x[row])


def sorts_the_rows(lengths, lanes):
    lengths.sort()
    return count_busy_lanes.solution(lengths, lanes)


EVERY_WARP_DOES_IT_ALL = (
    repair_block_per_row.solution.replace("+ threadIdx.x;", "+ threadIdx.x % 32;")
    .replace("i += blockDim.x", "i += 32")
    .replace("y[row] = sum", "y[row] = sum / 3")
)


def block_sum_with(old, new):
    assert old in repair_block_per_row.solution
    return repair_block_per_row.solution.replace(old, new)


@pytest.mark.parametrize(
    ("exercise", "answer", "reason"),
    [
        (
            count_busy_lanes,
            lambda rows, lanes: sum(rows) / sum(math.ceil(n / lanes) * lanes for n in rows),
            "share",
        ),
        (count_busy_lanes, sorts_the_rows, "share"),
        (count_busy_lanes, lambda rows, lanes: np.mean(rows) / max(rows), "share"),
        (repair_block_per_row, block_sum_with("__syncthreads();", ""), "shared-memory race"),
        (repair_block_per_row, block_sum_with("if (threadIdx.x % 32 == 0) ", ""), "shared-memory race"),
        (
            repair_block_per_row,
            block_sum_with(
                "+ threadIdx.x; i < starts[row + 1]; i += blockDim.x",
                "; !threadIdx.x && i < starts[row + 1]; ++i",
            ),
            "only 1 of",
        ),
        (write_transposed, races, "at once"),
        (write_transposed, has_an_idle_atomic, "global-memory race"),
        (write_transposed, alone, "one thread"),
        (write_transposed, overwrites, "global-memory race"),
    ],
)
def test_plausible_wrong_answers(exercise, answer, reason):
    verdict = exercise.check(answer)
    assert verdict.state == "wrong"
    assert reason in verdict.reason
