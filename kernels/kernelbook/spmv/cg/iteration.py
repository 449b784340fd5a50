"""The vectors and scalars of one solve, and the launches that move them on."""

import enum
import functools
import math
from collections.abc import Callable
from fractions import Fraction
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from kernelbook.runtime import gpu
from kernelbook.runtime.arrays.transfer import aligned_copy
from kernelbook.runtime.arrays.views import HOST, view
from kernelbook.runtime.launch.kernel import instance
from kernelbook.runtime.launch.launch_spec import pack_arguments
from kernelbook.spmv.ragged import Array, ceil_div

SOURCE = Path(__file__).with_name("iteration.cu")
KERNELS = ("measure", "advance", "settle", "subtract")
THREADS, SUMMING_THREADS, SUMMING_BLOCKS_AN_SM = 256, 512, 2

_PACK_BYTES, _ROW_BYTES = 16, 256
_EMULATED_THREADS, _EMULATED_MULTIPROCESSORS = 64, 1
_MOST_SUMS = 7
_MAGNIFIER = 2**600
_STATE = np.dtype(
    [(name, "f8") for name in ("alpha", "beta", "along_p", "along_last", "owed", "unscale", "goal")]
    + [(name, "i8") for name in ("iterations", "limit", "status")]
)

Status = enum.IntEnum("Status", "RUNNING REACHED OUT_OF_ITERATIONS NOT_POSITIVE NOT_FINITE", start=0)

kernel = functools.partial(instance, SOURCE)


class Squares(NamedTuple):
    """Squared lengths, which a float might not hold. None stands for infinity or NaN."""

    residual: Fraction | None
    b: Fraction | None


class Iteration:
    """It works on the plan's device and CuPy's current stream, which must be idle before it is dropped.

    Fill `b`, and `m` if there is one. For a first guess, fill `x` and call `multiply`.
    """

    def __init__(self, plan: Any, preconditioned: bool) -> None:
        self._plan, self.dtype, self.size = plan, np.dtype(plan.dtype), plan.shape[0]
        self.on_gpu = plan.device != HOST
        row_bytes = _ROW_BYTES * ceil_div(self.size * self.dtype.itemsize, _ROW_BYTES)
        packs = ceil_div(self.size * self.dtype.itemsize, _PACK_BYTES)
        threads = SUMMING_THREADS if self.on_gpu else _EMULATED_THREADS
        multiprocessors = gpu.card(plan.device).multiprocessors if self.on_gpu else _EMULATED_MULTIPROCESSORS
        summing = min(ceil_div(packs, threads), SUMMING_BLOCKS_AN_SM * multiprocessors), threads
        mapping = ceil_div(packs, THREADS), THREADS

        rows = self._zeros((5 + preconditioned) * row_bytes).view(self.dtype)
        self._rows = rows.reshape(5 + preconditioned, -1)
        self.r, self.p, self.q, self.x, self.b, *ms = (row[: self.size] for row in self._rows)
        self.m = ms[0] if ms else None
        self._state, totals = self._zeros(_STATE.itemsize), self._zeros(8 + 8 * _MOST_SUMS * summing[0])
        mailbox = self._mailbox(_MOST_SUMS + 2)
        self._sums, self._report = mailbox[:-2], mailbox[-2:].view(np.int64)
        self._views = [view(each) for each in (rows, self._state, totals, mailbox)]

        r, p, q, x, b, state, report = (
            view(each).pointer for each in (self.r, self.p, self.q, self.x, self.b, self._state, self._report)
        )
        m, sums, space = view(ms[0]).pointer if ms else 0, view(mailbox).pointer, view(totals).pointer
        count, magnifier = np.int32(packs), np.float64(_MAGNIFIER)
        self._measure = self._bound("measure", *summing, (r, p, q, m, count, state, space, report))
        self._advance = self._bound("advance", *mapping, (x, r, p, q, m, count, state))
        self._settle = self._bound("settle", *mapping, (x, x, r, p, m, count, state))
        self._peek = self._bound("settle", *mapping, (q, x, r, p, m, count, state))
        self._subtract = self._bound("subtract", *summing, (b, q, m, count, magnifier, space, sums))

    @property
    def status(self) -> Status:
        """It can be read at any time, with no wait, and may then be behind the queue."""
        return Status(int(self._report[0]))

    @property
    def iterations(self) -> int:
        """As of the last stop."""
        return int(self._report[1])

    def multiply(self) -> None:
        self._plan(self.x, out=self.q)

    def squares(self) -> Squares:
        """Of b, and of the true residual, which takes the place of A x in q. This waits."""
        self._subtract()
        self.wait()
        if self.m is not None and (wrong := self.size - int(self._sums[6])):
            raise ValueError(
                f"{wrong:,} of the entries of M's diagonal are not positive and finite in {self.dtype}. "
                "If M is 1 / A.diagonal(), then A is not positive definite: use another solver"
            )
        return Squares(_square(*self._sums[:3]), _square(*self._sums[3:6]))

    def start(self, square: Fraction, goal: Fraction, limit: int) -> None:
        """From the residual that `squares` left, until its `square` falls to `goal`."""
        info = np.finfo(self.dtype)
        exponent = (square.numerator.bit_length() - square.denominator.bit_length()) // 2
        unscale = Fraction(2) ** min(max(exponent, info.minexp), -info.minexp)
        state = np.zeros(1, _STATE)
        # From r = p = 0, a step with this alpha makes r the scaled residual, and p its z.
        state["alpha"], state["unscale"] = -1 / unscale, unscale
        # Further down, r would have lost touch with the true residual.
        state["goal"] = max(goal, square * Fraction(float(info.eps)) ** 2) / unscale**2
        state["iterations"], state["limit"] = self.iterations, limit
        self._report[0] = Status.RUNNING
        self._rows[:2].fill(0)
        if self.on_gpu:
            self._state.set(state.view(np.uint8))
        else:
            self._state[:] = state.view(np.uint8)
        self._advance()

    def step(self) -> None:
        """One iteration. After a stop it changes nothing but q."""
        self._plan(self.p, out=self.q)
        self._measure()
        self._advance()

    def peek(self) -> Array:
        """The solution so far, valid until the next step."""
        self._peek()
        return self.q

    def settle(self) -> None:
        """Bring x up to date, once, after a stop."""
        self._settle()

    def wait(self) -> None:
        if self.on_gpu:
            import cupy

            cupy.cuda.get_current_stream().synchronize()

    def _bound(self, name: str, blocks: int, threads: int, values: tuple[Any, ...]) -> Callable[[], None]:
        """A launch whose arguments are laid out once, since that costs more than the launch."""
        chosen = kernel(name, self.dtype)
        if not self.on_gpu:
            return functools.partial(chosen.run, (blocks,), (threads,), values, self._views)
        import cupy

        loaded, (words, addresses) = chosen.load(self._plan.device), pack_arguments(values)
        self._views.append(view(words))  # to keep them alive
        launch = functools.partial(loaded.launch_packed, loaded.handle, blocks, 1, 1, threads, 1, 1, 0)
        return lambda: launch(cupy.cuda.get_current_stream().ptr, addresses.ctypes.data, 0)

    def _zeros(self, nbytes: int) -> Array:
        if not self.on_gpu:
            return aligned_copy(np.zeros(nbytes, np.uint8))
        import cupy

        return cupy.zeros(nbytes, np.uint8)

    def _mailbox(self, words: int) -> np.ndarray:
        """Host memory that a kernel can write, so that no copy has to be queued between two graphs."""
        if not self.on_gpu:
            return np.zeros(words)
        import cupyx

        return cupyx.zeros_pinned(words)


def _square(magnified: float, plain: float, shrunk: float) -> Fraction | None:
    if plain < 2.0**-900:
        return Fraction(magnified) / _MAGNIFIER**2
    if math.isfinite(plain):
        return Fraction(plain)
    return Fraction(shrunk) * _MAGNIFIER**2 if math.isfinite(shrunk) else None
