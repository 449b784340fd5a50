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


class Workspace(NamedTuple):
    """Where a solve's arrays lie, which decides every argument of its launches.

    One allocation holds the vectors r, p, q, x, b and any m, each padded with zeros, and then the structs
    `State` and `Totals`.
    """

    size: int
    dtype: np.dtype
    device: int
    preconditioned: bool
    address: int = 0
    mailbox: int = 0  # the address of the host memory that the kernels report to

    @property
    def vector_bytes(self) -> int:
        return _ALIGNMENT * ceil_div(self.size * self.dtype.itemsize, _ALIGNMENT)

    @property
    def state_offset(self) -> int:
        return (5 + self.preconditioned) * self.vector_bytes

    @property
    def totals_offset(self) -> int:
        return self.state_offset + _ALIGNMENT

    @property
    def nbytes(self) -> int:
        return self.totals_offset + 8 + 8 * _MOST_SUMS * self.summing_grid[0]

    @property
    def packs(self) -> int:
        return ceil_div(self.size * self.dtype.itemsize, _PACK_BYTES)

    @property
    def summing_grid(self) -> tuple[int, int]:
        """The blocks and threads of a kernel that sums over the vectors."""
        threads, multiprocessors = _EMULATED_THREADS, _EMULATED_MULTIPROCESSORS
        if self.device != HOST:
            threads, multiprocessors = SUMMING_THREADS, gpu.card(self.device).multiprocessors
        return min(ceil_div(self.packs, threads), SUMMING_BLOCKS_AN_SM * multiprocessors), threads

    def vector_specs(self) -> list[LaunchSpec]:
        """The two launches of an iteration that follow its product."""
        specs = self.specs()
        return [specs["measure"], specs["advance"]]

    def specs(self) -> dict[str, LaunchSpec]:
        r, p, q, x, b, m = (self.address + i * self.vector_bytes for i in range(6))
        state, totals = self.address + self.state_offset, self.address + self.totals_offset
        stop_report, magnifier = self.mailbox + 8 * _MOST_SUMS, np.float64(_MAGNIFIER)
        common = {"m": m if self.preconditioned else 0, "packs": np.int32(self.packs)}
        summing, each = self.summing_grid, (ceil_div(self.packs, THREADS), THREADS)

        def spec(name: str, grid: tuple[int, int], **arguments: Any) -> LaunchSpec:
            return LaunchSpec(kernel(name, self.dtype), *grid, arguments)

        return {
            "measure": spec(
                "measure", summing, r=r, p=p, q=q, **common, state=state, totals=totals, report=stop_report
            ),
            "advance": spec("advance", each, x=x, r=r, p=p, q=q, **common, state=state),
            "settle": spec("settle", each, out=x, x=x, r=r, p=p, **common, state=state),
            "settle into q": spec("settle", each, out=q, x=x, r=r, p=p, **common, state=state),
            "subtract": spec(
                "subtract",
                summing,
                b=b,
                q=q,
                **common,
                magnifier=magnifier,
                totals=totals,
                report=self.mailbox,
            ),
        }


@functools.lru_cache(maxsize=32)
def _packed_launches(workspace: Workspace) -> dict[str, PackedLaunch]:
    """Packing is much of a small solve's time, and CuPy's pools often give the next the same addresses."""
    return {name: PackedLaunch(spec, workspace.device) for name, spec in workspace.specs().items()}


class Iteration:
    """It works on the current device and CuPy's current stream, which must be idle before it is dropped.

    Fill `b`, and `m` if there is one. For a first guess, fill `x` and call `multiply_x`.

    Args:
        multiply: Called as `multiply(x, out=y)`, it queues y = A x.
        size: The number of rows.
        dtype: That of the vectors.
        device: A GPU's index, or `HOST` for the emulator.
        preconditioned: Whether there is an `m`, the diagonal of the preconditioner.
    """

    def __init__(
        self, multiply: Callable[..., Any], *, size: int, dtype: np.dtype, device: int, preconditioned: bool
    ) -> None:
        self._multiply, self.size, self.dtype, self.on_gpu = multiply, size, dtype, device != HOST
        layout = Workspace(size, dtype, device, preconditioned)
        memory, mailbox = self._zeros(layout.nbytes), self._host_zeros(_MOST_SUMS + 2)
        self._views = [view(mailbox), view(memory)]
        self.workspace = layout._replace(mailbox=self._views[0].pointer, address=self._views[1].pointer)
        self._stream = self._views[1].stream()
        self._packed = _packed_launches(self.workspace) if self.on_gpu else None

        vectors = memory[: layout.state_offset].view(dtype).reshape(5 + preconditioned, -1)
        self.r, self.p, self.q, self.x, self.b = (vectors[i, :size] for i in range(5))
        self.m = vectors[5, :size] if preconditioned else None
        self._r_and_p, self._state = vectors[:2], memory[layout.state_offset :][: _STATE.itemsize]
        self._sums, self._report = mailbox[:-2], mailbox[-2:].view(np.int64)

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
        self._launch("subtract")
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
        self._launch("advance")

    def step(self, launch_vector_work: Callable[[int], None] | None = None) -> None:
        """Queue one iteration. Once the solve has stopped, it changes nothing but q.

        `launch_vector_work` may be another way to queue the workspace's `vector_specs`, given the stream.
        """
        self._multiply(self.p, out=self.q)
        if launch_vector_work:
            launch_vector_work(self._stream)
        else:
            self._launch("measure")
            self._launch("advance")

    def current_x(self) -> Array:
        """The solution so far, in an array that the next step overwrites."""
        self._launch("settle into q")
        return self.q

    def settle(self) -> None:
        """Add to x any step that has been put off. Call it once, after a stop."""
        self._launch("settle")

    def wait(self) -> None:
        if self.on_gpu:
            import cupy

            cupy.cuda.runtime.streamSynchronize(self._stream)

    def _launch(self, name: str) -> None:
        if self._packed:
            self._packed[name].launch((), (), self._stream)
        else:
            self.workspace.specs()[name].run(self._views)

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
