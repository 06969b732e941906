"""The matrix exponential."""

import numpy as np

from fxforms import ops
from fxforms.core.types import Array, Value
from fxforms.ops.linalg.matrices import (
    join_columns,
    join_rows,
    matrix_function,
    per_matrix,
    sum_entries,
    transposed,
)


def _expm(a: Array) -> Array:
    import scipy.linalg

    return np.asarray(scipy.linalg.expm(a), a.dtype) if a.size else a


def _expm_tangent(a: Value, da: Value) -> Value:
    """The top right block of the exponential of [[a, da], [0, a]]."""
    size = a.shape[-1]
    # A large direction would force more squarings, and each costs accuracy.
    length = per_matrix(sum_entries(ops.absolute(ops.stop_gradient(da))))
    length = ops.where(ops.equal(length, 0), 1, length)
    top, bottom = join_columns(a, da / length), join_columns(ops.zeros(a), a)
    whole = expm(join_rows(top, bottom))
    corner = ops.Window((*map(range, a.shape[:-1]), range(size, 2 * size)))
    return ops.take_slice(whole, window=corner) * length


expm = matrix_function(
    "expm",
    _expm,
    lambda a: a,
    jvp=lambda tangents, out, a: _expm_tangent(a, tangents[0]),
    vjp=lambda position, out, a: lambda g: _expm_tangent(transposed(a), g),
)
