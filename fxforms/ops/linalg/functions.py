"""The pseudo-inverse and the exponential, which are smooth even where their factors are not."""

from collections.abc import Sequence

import numpy as np

from fxforms import ops
from fxforms.core.primitive import Pullback
from fxforms.core.types import Array, ArrayType, Value
from fxforms.ops.linalg.matrices import (
    adjoint,
    join_columns,
    matrix_function,
    per_matrix,
    product,
    sum_entries,
    transposed,
)


def _pinv_tangent(a: Value, inverse: Value, da: Value) -> Value:
    """Golub and Pereyra's formula, grouped so that no product is larger than `a`."""
    if a.shape[-2] < a.shape[-1]:
        return adjoint(_pinv_tangent(adjoint(a), adjoint(inverse), adjoint(da)))
    projector, moved = product(inverse, a), product(inverse, da)
    outside_range = adjoint(da) - product(adjoint(da), a, inverse)
    outside_rows = adjoint(moved) - product(projector, adjoint(moved))
    return product(inverse, adjoint(inverse), outside_range) + product(
        outside_rows - moved, inverse
    )


def _pinv_jvp(tangents: Sequence[Value], out: Value, a: Value, *, cutoff: float) -> Value:
    return _pinv_tangent(a, out, tangents[0])


def _pinv_vjp(position: int, out: Value, a: Value, *, cutoff: float) -> Pullback:
    return lambda g: _pinv_tangent(transposed(a), transposed(out), g)


# Singular values up to `cutoff` times the largest count as zero, and derivatives assume they are.
pinv = matrix_function(
    "pinv",
    lambda a, *, cutoff: np.linalg.pinv(a, cutoff),
    lambda a, *, cutoff: ArrayType((*a.shape[:-2], a.shape[-1], a.shape[-2]), a.dtype),
    jvp=_pinv_jvp,
    vjp=_pinv_vjp,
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
    whole = expm(ops.concatenate(top, bottom, axis=a.ndim - 2))
    corner = ops.Window((*map(range, a.shape[:-1]), range(size, 2 * size)))
    return ops.take_slice(whole, window=corner) * length


expm = matrix_function(
    "expm",
    _expm,
    lambda a: a,
    jvp=lambda tangents, out, a: _expm_tangent(a, tangents[0]),
    vjp=lambda position, out, a: lambda g: _expm_tangent(transposed(a), g),
)
