"""Checks the rungs of a chapter's ladder, which are its successive versions of one kernel.

A rung is a function `run(x, out)` that launches the kernel.
"""

import functools
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from kernelbook.checks.failure import Failure
from kernelbook.checks.harness import Function, fault_as_failure, first_failure
from kernelbook.checks.inputs.cases import Case
from kernelbook.checks.reference import Reference
from kernelbook.lessons.kit.exercise import expect
from kernelbook.measure.timer import Contender
from kernelbook.runtime import gpu
from kernelbook.runtime.arrays.transfer import aligned_copy, to_device
from kernelbook.runtime.emulator import KernelFault


@dataclass
class Rung:
    name: str
    dtype: np.dtype
    run: Function

    def __post_init__(self) -> None:
        self.dtype = np.dtype(self.dtype)

    def example(self, count: int = 256) -> tuple[np.ndarray, np.ndarray]:
        """An input and an output on the host, to trace or to compile it with."""
        return aligned_copy(np.ones(count, self.dtype)), aligned_copy(np.zeros(count, self.dtype))


def contenders(rungs: Iterable[Rung], dtype: np.dtype) -> dict[str, Contender]:
    """The rungs of one dtype, for the timer."""
    chosen = [rung for rung in rungs if rung.dtype == dtype]
    named = {rung.name: functools.partial(functools.partial, rung.run) for rung in chosen}
    if len(named) < len(chosen):
        raise ValueError(f"two {dtype} rungs have one name: rename one of them")
    return dict(named)


def check(run: Function, reference: Reference, cases: Iterable[Case], max_ulp: int = 0) -> Failure | None:
    """The first thing that is wrong: on the emulator, where a bad access does no harm, and then on a GPU."""
    cases = list(cases)
    for place in [aligned_copy, to_device] if gpu.available() else [aligned_copy]:
        for case in cases:
            try:
                if failure := first_failure(run, reference, [case], max_ulp, place):
                    return failure
            except KernelFault as fault:
                return fault_as_failure(fault, case)
    return None


def expect_matches(run: Function, reference: Reference, cases: Iterable[Case], max_ulp: int = 0) -> None:
    """`check`, for an exercise's checker."""
    failure = check(run, reference, cases, max_ulp)
    expect(failure is None, str(failure))
