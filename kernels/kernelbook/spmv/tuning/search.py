"""The search loop: it builds, compiles, checks and times candidate designs, and keeps the fastest.

It reads time only through a `Clock`, so tests can run it on the emulator with made-up times.
"""

import contextlib
import functools
import json
import logging
import math
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple

import pandas as pd

from kernelbook.measure import timer
from kernelbook.runtime import gpu
from kernelbook.runtime.arrays.views import HOST
from kernelbook.runtime.compile.sass import LISTING_ARCH
from kernelbook.runtime.launch.kernel import Kernel
from kernelbook.spmv import ragged
from kernelbook.spmv.building import Builder
from kernelbook.spmv.design import Design
from kernelbook.spmv.matrix import limits
from kernelbook.spmv.matrix.csr import Matrix, bytes_moved
from kernelbook.spmv.plan import Plan
from kernelbook.spmv.ragged import Array
from kernelbook.spmv.reference import Reference
from kernelbook.spmv.templates import template_named
from kernelbook.spmv.tuning import strategies
from kernelbook.spmv.tuning.candidates import CHOSEN

#: An idea that moves over this many times the bytes of the leanest is never compiled.
MOST_BYTES = 2
#: A smaller gain than this may be noise, and does not renew patience.
GAIN = 0.01
TRIAL_ROUNDS = 5  # of the timer: enough to rank a design. The winner is timed again in full
OUT_OF_TIME = "out of time"
#: A batch's plans are all alive at once. They may take this many bytes, and this share of the card's memory.
_BATCH_BYTES, _BATCH_SHARE = 2**31, 1 / 16

log = logging.getLogger("kernelbook.spmv")


def device_time(plan: Plan, x: Array, rounds: int) -> float:
    """The median time of one product in microseconds, back to back with a warm cache."""
    y = ragged.module(x).empty(plan.shape[0], plan.dtype)
    contenders = {"plan": lambda x, y: functools.partial(plan, x, y)}
    timings = timer.time_device(contenders, lambda: (x, y), "warm", rounds, replay=True)
    return timings["plan"].median_us


class Clock(NamedTuple):
    """How a search tells the time, and how it times a plan."""

    now: Callable[[], float] = time.perf_counter  # in seconds
    time_us: Callable[[Plan, Array, int], float] = device_time  # of one product, over so many rounds


@dataclass(frozen=True)
class SearchOptions:
    """The arguments of `tune`. `seconds` count from the time `started`, or else from the search's start."""

    seconds: float = math.inf
    patience: float = math.inf
    deterministic: bool = False
    strategy: strategies.Strategy = strategies.in_order
    report: Callable[[str], object] = log.info
    started: float | None = None


class BestTrial(NamedTuple):
    time_us: float
    label: int  # of its row in the table of trials
    plan: Plan


class Search:
    """One matrix's search, with its table of `trials`. Call `run` once, on the matrix's device."""

    def __init__(
        self, matrix: Matrix, ideas: Mapping[str, list[Design]], options: SearchOptions, clock: Clock
    ) -> None:
        self.matrix, self.options, self.clock = matrix, options, clock
        self._started = clock.now() if options.started is None else options.started
        self.builder = Builder(matrix, remember=1)
        self._designs = dict(enumerate(design for designs in ideas.values() for design in designs))
        self.trials = _table(matrix, ideas)
        self._arch = LISTING_ARCH if matrix.device == HOST else gpu.card().arch
        # NVRTC releases the GIL, so kernels compile in parallel. The threads end when the search is dropped.
        self._pool = ThreadPoolExecutor()
        self._compiling: dict[Kernel, Future[Any]] = {}
        self.best: BestTrial | None = None
        self._count = self._since_gain = 0
        self._trial_seconds = 0.0

    def run(self, explore: Callable[["Search"], str] | None = None) -> Plan:
        """Search, and return the winner. `explore` replaces the method of that name, to add later stages."""
        try:
            reason = explore(self) if explore else self.explore()
        except KeyboardInterrupt:
            if self.best is None:
                raise
            reason = "interrupted"
        if self.best is None:
            raise self._no_winner()
        time_us, label, plan = self.best
        plan.trials = self.trials
        with contextlib.suppress(KeyboardInterrupt):
            plan.make_ready()
            # The least of many noisy times is too low, so the winner's is taken again.
            time_us = self.clock.time_us(plan, self._reference.x, timer.ROUNDS)
            self.trials.loc[label, "fresh_us"] = time_us
        self._say(f"{reason}: {self.trials.idea[label]} takes {time_us:.2f} us")
        return plan

    def explore(self) -> str:
        """Try candidates, and return the reason for stopping."""
        self._reference = Reference(self.matrix)
        self.survey()
        try:
            return self._try_all()
        finally:
            self._compiling = {kernel: job for kernel, job in self._compiling.items() if not job.cancel()}

    def survey(self) -> None:
        """Count each idea's bytes from its first design, then prune the table and put it in order."""
        trials, first = self.trials, ~self.trials.idea.duplicated()
        for label in trials.index[first]:
            if self.elapsed > self.options.seconds / 2 and trials.bytes_over_csr.notna().any():
                break  # the other ideas get no count of bytes, and so are tried last
            if plan := self._build(label):
                trials.loc[trials.idea == trials.idea[label], "bytes_over_csr"] = self._over_csr(plan)
        usable = trials.status == "untried"
        others = trials.idea != CHOSEN
        too_large = others & (trials.bytes_over_csr > MOST_BYTES * trials.bytes_over_csr[usable].min())
        trials.loc[usable & too_large, ["status", "reason"]] = "pruned", "too many bytes"
        ranked = trials.assign(others=others, later=~first)
        order = ranked.sort_values(["others", "later", "bytes_over_csr"], kind="stable").index
        self.trials = trials.loc[order].copy()

    @property
    def elapsed(self) -> float:
        return self.clock.now() - self._started

    @property
    def seconds_left(self) -> float:
        """The seconds left for trials, with some kept back for the winner's last, longer timing."""
        return self.options.seconds - self.elapsed - self._trial_seconds * timer.ROUNDS / TRIAL_ROUNDS

    def append(self, rows: pd.DataFrame) -> None:
        """Add to the table of trials."""
        labels = len(self.trials) + pd.RangeIndex(len(rows))
        self.trials = pd.concat([self.trials, rows.set_axis(labels)])

    def try_others(self, idea: str, designs: list[Design]) -> None:
        """Try designs that were not among the ideas."""
        others = dict(enumerate(designs, len(self.trials)))
        self._designs |= others
        self.append(_table(self.matrix, {idea: designs}))
        for label, plan in self._prepared(others):
            self.trials.loc[label, "bytes_over_csr"] = self._over_csr(plan)
            self._try(label, plan)

    def _try_all(self) -> str:
        room = min(_BATCH_BYTES, int(_BATCH_SHARE * limits.target_card(self.matrix.device).memory_bytes))
        size = min(max(room // self.matrix.nbytes, 1), strategies.BATCH)
        for batch in strategies.batches(self.trials, self.options.strategy, size):
            for label, plan in self._prepared(batch):
                self._try(label, plan)
                if reason := self._reason_to_stop():
                    return reason
            if reason := self._reason_to_stop():
                return reason
        return "no candidates left"

    def _reason_to_stop(self) -> str | None:
        """Why the search must stop now, or None. It never stops before it has a plan to return."""
        if self.best is None:
            return None
        if self._since_gain >= self.options.patience:
            return "out of patience"
        return OUT_OF_TIME if self.seconds_left <= 0 else None

    def _prepared(self, batch: Iterable[int]) -> list[tuple[int, Plan]]:
        """The batch's labels and plans. Each plan's kernels compile while the next plans are built."""
        plans, deadline = [], (self.elapsed + self.options.seconds) / 2  # half of what is left is for timing
        for label in batch:
            if plan := self._build(label):
                plans.append((label, plan))
                self._start_compiling(plan, strided_x=False)
            if self.elapsed > deadline:
                break
        return plans

    def _start_compiling(self, plan: Plan, strided_x: bool) -> None:
        for kernel in {launch.kernel_for(strided_x) for launch in plan.launches} - self._compiling.keys():
            self._compiling[kernel] = self._pool.submit(kernel.compile, self._arch)

    def _build(self, label: int) -> Plan | None:
        with self._logging_failure(label):
            plan = self.builder.plan(self._designs[label])
            self.trials.loc[label, "bytes"] = bytes_moved(plan)
            if plan.deterministic or not self.options.deterministic:
                return plan
            self.trials.loc[label, ["status", "reason"]] = "pruned", "it adds atomically"
        return None

    def _try(self, label: int, plan: Plan) -> None:
        self._count += 1
        with self._logging_failure(label):
            for launch in plan.launches:
                self._compiling[launch.kernel].result()
            self._reference.check(plan, "its product")
            before = self.elapsed
            time_us = self.clock.time_us(plan, self._reference.x, TRIAL_ROUNDS)
            self._trial_seconds = self.elapsed - before
            gflops = 2 * self.matrix.nonzeros / time_us / 1000 if time_us else 0
            outcome = {"trial": self._count, "seconds": self.elapsed, "time_us": time_us, "gflops": gflops}
            self.trials.loc[label, ["status", *outcome]] = ["timed", *outcome.values()]
            best_us = self.best.time_us if self.best else math.inf
            self._since_gain = 0 if time_us < (1 - GAIN) * best_us else self._since_gain + 1
            if time_us < best_us:
                self.best = BestTrial(time_us, label, plan)
                self._start_compiling(plan, strided_x=True)  # the winner needs these too
                self._say(f"best so far: {self.trials.idea[label]} takes {time_us:.2f} us")

    @contextlib.contextmanager
    def _logging_failure(self, label: int) -> Iterator[None]:
        try:
            yield
        except limits.SharedMemoryError:  # nothing is amiss: the candidates include shapes for larger cards
            self.trials.loc[label, ["status", "reason"]] = "pruned", "too much shared memory for this card"
        except Exception as error:  # whatever is wrong with one candidate, the next may be sound
            self.trials.loc[label, ["status", "reason"]] = "failed", f"{type(error).__name__}: {error}"
            log.warning("skipped a design for %s: %s", self.trials.idea[label], error)

    def _over_csr(self, plan: Plan) -> float:
        return bytes_moved(plan) / bytes_moved(self.matrix)

    def _say(self, news: str) -> None:
        self.options.report(f"{self.elapsed:5.1f} s, trial {self._count:3}, {news}")

    def _no_winner(self) -> Exception:
        failures = self.trials.reason[self.trials.status == "failed"]
        if failures.empty:
            return ValueError("every candidate adds atomically: allow other templates, or drop deterministic")
        return RuntimeError(f"all {len(failures)} candidates failed, the first with {failures.iloc[0]}")


def _table(matrix: Matrix, ideas: Mapping[str, list[Design]]) -> pd.DataFrame:
    """A row for each design. Of a design with several parts, the columns of parameters are the last one's."""
    return pd.DataFrame(
        {"idea": name, "status": "untried", "reason": "", "band": ""}
        | dict.fromkeys([*strategies.OUTCOME, "band_us", "bytes", "bytes_over_csr"], math.nan)
        | {"design": json.dumps(asdict(design)), "value_bytes": matrix.dtype.itemsize}
        | asdict(matrix.statistics)
        | {"template": design.choices[-1].template}
        | template_named(design.choices[-1].template).resolve(
            design.choices[-1].parameters, matrix.statistics, limits.target_card(matrix.device)
        )
        for name, designs in ideas.items()
        for design in designs
    )
