"""A matrix and its transpose, which are used apart and updated together."""

import secrets
import weakref
from types import SimpleNamespace
from typing import Any

import numpy as np

from kernelbook.runtime import gpu, profiler_hook
from kernelbook.runtime.arrays.dtypes import bits
from kernelbook.runtime.arrays.views import View, view
from kernelbook.runtime.launch import lifetimes
from kernelbook.runtime.launch.cache_entries import CheckedCall
from kernelbook.runtime.launch.launch_cache import LaunchCache
from kernelbook.spmv import ragged
from kernelbook.spmv.launching import Launch
from kernelbook.spmv.matrix.csr import using
from kernelbook.spmv.product import vectors
from kernelbook.spmv.product.product import Product
from kernelbook.spmv.product.transposing import transposed_matrix
from kernelbook.spmv.product.turns import turns
from kernelbook.spmv.stages import Stages
from kernelbook.spmv.tuning.heuristics import choose
from kernelbook.spmv.update.updating import Updater

_PAIRS: weakref.WeakValueDictionary[int, "Pair"] = weakref.WeakValueDictionary()


class Pair:
    """What a plan and its `T` share. A side is False for the matrix, and True for its transpose."""

    def __init__(self, product: Product) -> None:
        self.shape, self.dtype, self.device = (
            product.matrix.shape,
            product.matrix.dtype,
            product.matrix.device,
        )
        self.updates = 0
        self.key = secrets.randbits(62)  # so that a program exported by torch never finds another's plan
        self._products = [product]
        self._updater: Updater | None = None
        self._turns, self._launch_cache = turns(), LaunchCache()
        _PAIRS[self.key] = self

    def product(self, side: bool) -> Product:
        """The transpose is built on first use."""
        if side and len(self._products) == 1:
            lifetimes.refuse_capture(
                self.device, "the transpose cannot be built during a capture: use plan.T first"
            )
            with self._turns.everyone(), using(self.device):
                if len(self._products) == 1:
                    self._products = [*self._products, _transposed(self._products[0])]
        return self._products[side]

    def again(self, side: bool, x: Any, out: Any, alpha: float, beta: float) -> Any:
        """The product, if it is like one that has been checked, or else None."""
        with self._turns.mine:
            return self._launch_cache.launch(side, (x,), out, (alpha, beta))

    def multiply(self, side: bool, x: Any, out: Any = None, alpha: float = 1.0, beta: float = 0.0) -> Any:
        given, result = vectors.checked(
            x, out, self.shape[::-1] if side else self.shape, self.dtype, self.device
        )
        product = self.product(side)
        nbytes = product.nbytes if vectors.is_one(given) else product.matrix.nbytes
        read = SimpleNamespace(shape=(nbytes,), dtype=np.dtype(np.uint8))
        announce = profiler_hook.range_maker("spmv", "SpMV", inputs=1, stored=[read])
        with self._turns.mine, announce(given, result):
            product = self._products[side]  # only now is it safe from an update
            if given.device == self.device:
                steps, keeper, scratch = product.run(given, result, alpha, beta)
                call = CheckedCall(
                    (given, result), out is None, steps, announce, keep_alive=keeper, scratch=scratch
                )
                self._launch_cache.add(side, call)
            else:
                self._run_from_host(product, given, result, alpha, beta)
        return result.array

    def update(self, side: bool, A: Any) -> None:
        lifetimes.refuse_capture(
            self.device, "an update cannot be captured: call it between the graph's replays"
        )
        self.product(side)
        with self._turns.everyone(), using(self.device):
            gpu.synchronize()  # any stream may be reading the old values, or writing A
            self._updater = self._updater or Updater(self._products[0])
            products = self._updater.update(self._products, side, A)
            self.updates += 1
            if products != self._products:
                self._products, self._launch_cache = products, LaunchCache()
            gpu.synchronize()

    def own(self) -> None:
        with self._turns.everyone():
            if not self._products[0].owner:
                self._products, self._launch_cache = [self._products[0].owned()], LaunchCache()

    def relaunch(self, side: bool, launches: tuple[Launch, ...]) -> None:
        self.product(side).launches, self._launch_cache = launches, LaunchCache()

    def _run_from_host(self, product: Product, x: View, y: View, alpha: float, beta: float) -> None:
        import cupy

        def sent(given: View) -> Any:
            return cupy.asarray(np.ascontiguousarray(given.numpy()))

        with using(self.device):
            result = sent(y) if beta else cupy.empty(y.shape, y.dtype)
            product.run(view(sent(x)), view(result), alpha, beta)
            y.numpy()[...] = result.get()


def pair_of(key: int) -> Pair:
    """For torch, whose graphs and ops cannot hold an object."""
    if (pair := _PAIRS.get(key)) is None:
        raise RuntimeError("the plan that this program was traced with is gone: keep it, or trace again")
    return pair


def _transposed(product: Product) -> Product:
    """A symmetric matrix is its own. One whose pattern alone is symmetric still lends its design."""
    matrix = product.matrix
    turned = transposed_matrix(matrix)
    if not (
        matrix.shape == turned.shape
        and _same(matrix.starts, turned.starts)
        and _same(matrix.columns, turned.columns)
    ):
        stored = choose(turned, product.deterministic)
    elif _same(bits(matrix.values), bits(turned.values)):
        return product.borrowed()
    else:
        stored = Stages(turned, remember=0).resolved(product.design)
    made = Product(turned, *stored, owner=True)
    made.make_ready()
    return made


def _same(one: ragged.Array, other: ragged.Array) -> bool:
    return not ragged.some(one != other)
