"""The vectors and scalars of one solve, and the launches of `iteration.cu` over them."""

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
from kernelbook.runtime.launch.launch_spec import LaunchSpec, PackedLaunch
from kernelbook.spmv import ragged
from kernelbook.spmv.ragged import Array, ceil_div

SOURCE = Path(__file__).with_name("iteration.cu")
KERNELS = ("measure", "advance", "settle", "subtract")
THREADS, SUMMING_THREADS, SUMMING_BLOCKS_AN_SM = 256, 512, 2

_PACK_BYTES, _ALIGNMENT = 16, 256
_EMULATED_THREADS, _EMULATED_MULTIPROCESSORS = 64, 1
_MOST_SUMS = 7  # that one kernel makes
#: Squares are summed at this scale and its inverse too, in case they vanish or overflow in a double.
_MAGNIFIER = 2**600
_STATE = np.dtype(
    [(name, "f8") for name in ("alpha", "beta", "along_p", "along_last", "owed", "unscale", "goal", "sign")]
    + [(name, "i8") for name in ("iterations", "limit", "status")]
)

Status = enum.IntEnum("Status", "RUNNING REACHED OUT_OF_ITERATIONS NOT_DEFINITE NOT_FINITE", start=0)

kernel = functools.partial(instance, SOURCE)


class SquaredNorms(NamedTuple):
    """They are fractions, since a float might not hold them. None stands for infinity or NaN."""

    residual: Fraction | None
    b: Fraction | None


class Iteration:
    """It works on the current device and CuPy's current stream, which must be idle before it is dropped.

    Fill `b`, and `m` if there is one. For a first guess, fill `x` and call `multiply_x`.

    Args:
        multiply: Called as `multiply(x, out=y)`, it queues y = A x.
        size: The number of rows.
        dtype: That of the vectors.
        device: A GPU's index, or `HOST` for the emulator.
        preconditioned: Whether there is an `m`, the diagonal of the preconditioner.

    Attributes:
        vector_specs: The two launches of an iteration that follow its product, q = A p.
    """

    def __init__(
        self, multiply: Callable[..., Any], *, size: int, dtype: np.dtype, device: int, preconditioned: bool
    ) -> None:
        self._multiply, self.size, self.dtype, self.device = multiply, size, dtype, device
        self.on_gpu = device != HOST
        packs = ceil_div(size * dtype.itemsize, _PACK_BYTES)
        threads = SUMMING_THREADS if self.on_gpu else _EMULATED_THREADS
        multiprocessors = gpu.card(device).multiprocessors if self.on_gpu else _EMULATED_MULTIPROCESSORS
        summing_grid = min(ceil_div(packs, threads), SUMMING_BLOCKS_AN_SM * multiprocessors), threads
        elementwise_grid = ceil_div(packs, THREADS), THREADS

        # One allocation holds the vectors, each padded with zeros, and then the structs State and Totals.
        vector_bytes = _ALIGNMENT * ceil_div(size * dtype.itemsize, _ALIGNMENT)
        vectors = 5 + preconditioned
        state_offset = vectors * vector_bytes
        totals_offset = state_offset + _ALIGNMENT
        memory = self._zeros(totals_offset + 8 + 8 * _MOST_SUMS * summing_grid[0])
        rows = memory[:state_offset].view(dtype).reshape(vectors, -1)
        self.r, self.p, self.q, self.x, self.b = (rows[i, :size] for i in range(5))
        self.m = rows[5, :size] if preconditioned else None
        self._r_and_p, self._state = memory[: 2 * vector_bytes], memory[state_offset:][: _STATE.itemsize]
        mailbox = self._host_zeros(_MOST_SUMS + 2)
        self._sums, self._report = mailbox[:-2], mailbox[-2:].view(np.int64)
        self._views = [view(mailbox), view(memory)]
        self._stream = self._views[-1].stream()

        sums, first = (each.pointer for each in self._views)
        r, p, q, x, b, m = (first + i * vector_bytes if i < vectors else 0 for i in range(6))
        state, totals, report = first + state_offset, first + totals_offset, sums + 8 * _MOST_SUMS
        common = {"m": m, "packs": np.int32(packs)}

        def spec(name: str, grid: tuple[int, int], **arguments: Any) -> LaunchSpec:
            return LaunchSpec(kernel(name, dtype), *grid, arguments)

        self.vector_specs = (
            spec("measure", summing_grid, r=r, p=p, q=q, **common, state=state, totals=totals, report=report),
            spec("advance", elementwise_grid, x=x, r=r, p=p, q=q, **common, state=state),
        )
        self._measure, self._advance = map(self._launcher, self.vector_specs)
        self._settle, self._settle_into_q = (
            self._launcher(spec("settle", elementwise_grid, out=out, x=x, r=r, p=p, **common, state=state))
            for out in (x, q)
        )
        magnifier = np.float64(_MAGNIFIER)
        self._subtract = self._launcher(
            spec(
                "subtract", summing_grid, b=b, q=q, **common, magnifier=magnifier, totals=totals, report=sums
            )
        )

    @property
    def status(self) -> Status:
        """It can be read at any time, with no wait, and may then lag behind the queued work."""
        return Status(int(self._report[0]))

    @property
    def running(self) -> bool:
        """Whether `status` is RUNNING. It is quicker."""
        return not self._report[0]

    @property
    def iterations(self) -> int:
        """The number made when the solve last stopped."""
        return int(self._report[1])

    def multiply_x(self) -> None:
        """q = A x."""
        self._multiply(self.x, out=self.q)

    def squared_norms(self) -> SquaredNorms:
        """Turn q from A x into the true residual b - A x, and wait for its norm and that of b."""
        self._subtract()
        self.wait()
        if self.m is not None and abs(self._sums[6]) != self.size:
            raise self._preconditioner_error()
        return SquaredNorms(_square(*self._sums[:3]), _square(*self._sums[3:6]))

    def start(self, square: Fraction, goal: Fraction, limit: int) -> None:
        """Start or restart from the residual that `squared_norms` left in q.

        Args:
            square: That residual's squared norm.
            goal: The squared norm at which to stop.
            limit: The most iterations, counting those before any restart.
        """
        info = np.finfo(self.dtype)
        exponent = (square.numerator.bit_length() - square.denominator.bit_length()) // 2
        unscale = Fraction(2) ** min(max(exponent, info.minexp), -info.minexp)
        state = np.zeros(1, _STATE)
        # From r = p = 0, `advance` with this alpha makes r the scaled residual, and p the preconditioned r.
        state["alpha"], state["unscale"] = -1 / unscale, unscale
        # Below eps times its first norm, r no longer says anything about the true residual.
        state["goal"] = max(goal, square * Fraction(float(info.eps)) ** 2) / unscale**2
        state["iterations"], state["limit"] = self.iterations, limit
        self._report[0] = Status.RUNNING
        self._r_and_p.fill(0)
        if self.on_gpu:
            self._state.set(state.view(np.uint8))
        else:
            self._state[:] = state.view(np.uint8)
        self._advance()

    def step(self) -> None:
        """Queue one iteration. Once the solve has stopped, it changes nothing but q."""
        self._multiply(self.p, out=self.q)
        self._measure()
        self._advance()

    def current_x(self) -> Array:
        """The solution so far, in an array that the next step overwrites."""
        self._settle_into_q()
        return self.q

    def settle(self) -> None:
        """Add to x any step that has been put off. Call it once, after a stop."""
        self._settle()

    def wait(self) -> None:
        if self.on_gpu:
            import cupy

            cupy.cuda.runtime.streamSynchronize(self._stream)

    def _launcher(self, spec: LaunchSpec) -> Callable[[], None]:
        """A function that makes the launch. Packing the arguments is the slow part, so it is done once."""
        if not self.on_gpu:
            return functools.partial(spec.run, self._views)
        return functools.partial(PackedLaunch(spec, self.device).launch, (), (), self._stream)

    def _zeros(self, nbytes: int) -> Array:
        if not self.on_gpu:
            return aligned_copy(np.zeros(nbytes, np.uint8))
        import cupy

        return cupy.zeros(nbytes, np.uint8)

    def _host_zeros(self, doubles: int) -> np.ndarray:
        """Host memory that a kernel can write, so that the host can read a result with no copy queued."""
        if not self.on_gpu:
            return np.zeros(doubles)
        import cupyx

        return cupyx.zeros_pinned(doubles)

    def _preconditioner_error(self) -> ValueError:
        m = ragged.on_host(self.m)
        finite = m[np.isfinite(m)]
        wrong = self.size - max(np.count_nonzero(finite > 0), np.count_nonzero(finite < 0))
        return ValueError(
            f"{wrong:,} of the entries of M's diagonal are zero, not finite in {self.dtype}, or of the other "
            "sign than the rest. If M is 1 / A.diagonal(), then A is not definite: use another solver"
        )


def _square(magnified: float, plain: float, shrunk: float) -> Fraction | None:
    """A sum of squares, from whichever of its three scales is in range."""
    if plain < 2.0**-900:
        return Fraction(magnified) / _MAGNIFIER**2
    if math.isfinite(plain):
        return Fraction(plain)
    return Fraction(shrunk) * _MAGNIFIER**2 if math.isfinite(shrunk) else None
