"""`kb.Rows`: a row-sparse input of the sum, which stores only the rows that are not zero."""

import numbers
from typing import Any

from kernelbook.elementwise.add_n.sorting import sort_rows
from kernelbook.elementwise.add_n.terms import Sparse
from kernelbook.runtime.launch.lifetimes import KeepAlive
from kernelbook.runtime.torch.modes import needs_torch_op


class Rows:
    """A row-sparse input for `add_n`, such as the gradient of an embedding.

    It stands for `height` rows, of which row `index[k]` receives `values[k]`. Making one checks and sorts a
    copy of `index`, and so waits for the GPU; adding it does not. `values` is not copied.

    Args:
        index: A 1-D int32 or int64 array of row numbers, from 0 to `height - 1`. A row may be named more
            than once, and its values are then added in the order in which they are stored.
        values: An array of the same library and device, with one row for each index.
        height: The number of rows of the dense result.

    >>> import numpy as np
    >>> import kernelbook as kb
    >>> rows = kb.Rows(np.array([2, 0, 2]), np.array([[1, 2], [3, 4], [5, 6]]), height=3)
    >>> kb.add_n([np.full((3, 2), 100), rows])
    array([[103, 104],
           [100, 100],
           [106, 108]])
    """

    values: Any
    _height: int
    lookup: Any  # the sorted index, as `sort_rows` makes it
    _keep_alive: KeepAlive | None = None

    def __init__(self, index: Any, values: Any, height: int) -> None:
        if isinstance(height, bool) or not isinstance(height, numbers.Integral):
            raise TypeError(f"height is a {type(height).__name__}: pass an integer")
        self.values = values
        self._height = int(height)
        if needs_torch_op(index) and needs_torch_op(values):
            from kernelbook.elementwise.add_n.torch_op import sort_rows_op

            self.lookup = sort_rows_op(index, values.detach(), self.height)
        else:
            self.lookup = sort_rows(index, values, self.height)

    @property
    def height(self) -> int:
        """Fixed, because the indices were checked against it."""
        return self._height

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of the dense array that it stands for."""
        return self.height, *self.values.shape[1:]

    @property
    def parts(self) -> Sparse:
        return Sparse(self.values, self.lookup, self.height)

    @property
    def keep_alive(self) -> KeepAlive:
        """Made late, because torch.compile cannot trace that, and again if `values` has been replaced."""
        if self._keep_alive is None or self._keep_alive.arrays[0] is not self.values:
            self._keep_alive = KeepAlive(self.values, self.lookup)
        return self._keep_alive

    def __repr__(self) -> str:
        return f"<Rows: {self.values.shape[0]} stored, for shape {self.shape}>"
