"""The columns that `complete` adds to the tall factor of `qr` or `svd`, to make it square.

They are any basis of what the others leave out, so they have no derivative unless there is just
one, and it is real.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fxforms import ops
from fxforms.core.errors import UnsupportedError
from fxforms.core.types import Value
from fxforms.ops.checks import check
from fxforms.ops.linalg.matrices import (
    adjoint,
    as_column,
    as_row,
    join_columns,
    product,
    split_columns,
    sum_rows,
    transposed,
)

_ARBITRARY_BASIS = (
    "the result depends on the columns that svd(full_matrices=True) or qr(mode='complete') adds to "
    "make a factor square. They are an arbitrary basis and have no derivative. Use "
    "full_matrices=False or mode='reduced'; the projector onto them is I - Q @ Q.conj().T."
)


class Basis:
    """Orthonormal columns, parted into those that the matrix determines and those added."""

    def __init__(self, columns: Value, count: int) -> None:
        complete = columns.shape[-1] > count
        parts: Sequence[Any] = split_columns(columns, count) if complete else (columns, None)
        self.thin: Value = parts[0]
        self._added: Value | None = parts[1]
        self._unique = columns.shape[-1] == count + 1 and columns.dtype.kind == "f"

    def complete_mask(self, thin: Value, added: Value) -> Value:
        """A row of flags for all columns, from those of the thin ones and one for the added."""
        if self._added is None:
            return as_row(thin)
        shape = (*thin.shape[:-1], self._added.shape[-1])
        return as_row(join_columns(thin, ops.broadcast_to(added, shape)))

    def complete_tangent(self, tangent: Value) -> Value:
        if self._added is None:
            return tangent
        if self._unique:
            return join_columns(
                tangent, -product(self.thin, product(adjoint(tangent), self._added))
            )
        return join_columns(tangent, ops.full(self._added.shape, np.nan, tangent.dtype))

    def thin_cotangent(self, g: Value) -> Value:
        if self._added is None:
            return g
        g, to_added = split_columns(g, self.thin.shape[-1])
        if self._unique:
            return g - product(self._added, product(adjoint(to_added), self.thin))
        unused = ops.equal(to_added, 0)
        zeros = check(to_added, unused, error=UnsupportedError, message=_ARBITRARY_BASIS)
        # A second derivative must see these zeros too, since theirs may not be zero.
        return g + as_column(sum_rows(transposed(zeros)))
