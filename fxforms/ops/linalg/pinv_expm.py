"""The pseudo-inverse and the exponential, which are smooth even where their factors are not."""

import functools
from collections.abc import Sequence

import numpy as np

from fxforms import ops
from fxforms.core.types import Array, Value
from fxforms.ops.cotangents import OrZero
from fxforms.ops.linalg.clusters import Clusters
from fxforms.ops.linalg.eigenvalues import HermitianEigen
from fxforms.ops.linalg.factorisation_rules import Factors, known_factors
from fxforms.ops.linalg.higher_order import may_hold
from fxforms.ops.linalg.matrices import (
    adjoint,
    as_column,
    as_row,
    join_columns,
    largest_size,
    matrix_function,
    per_matrix,
    product,
    reciprocal_where,
    sum_entries,
    transposed,
)
from fxforms.ops.linalg.singular_values import svd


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


class _PseudoInverse(Factors, kind="pinv"):
    """The pseudo-inverse of a matrix whose rank stays as it is."""

    def pushforward(self, da: Value, wanted: int) -> list[Value]:
        return [_pinv_tangent(self.a, self.factors[0], da)]

    def adjoint(self, gs: Sequence[OrZero]) -> Value:
        return _pinv_tangent(adjoint(self.a), adjoint(self.factors[0]), gs[0])


class _TwoEigenspaces(HermitianEigen, kind="eigenspaces"):
    """Eigenvectors in just two clusters, whose labels take the place of the noise."""

    @functools.cached_property
    def clusters(self) -> Clusters:
        return Clusters(self.constants[2])


def pinv(a: Value, cutoff: Value) -> Value:
    """The pseudo-inverse without the singular values up to `cutoff` times the largest.

    Its derivatives need only the space of the vectors that are dropped, which is smooth whatever
    values repeat on either side of the cutoff.
    """
    if not a.size:
        return adjoint(a)
    if a.shape[-2] < a.shape[-1]:
        return adjoint(pinv(adjoint(a), cutoff))
    s, u, v = svd(ops.stop_gradient(a), complete=False, vectors=True)
    largest = largest_size(s)
    kept = ops.greater(s, as_column(cutoff) * largest)
    inverse = product(v * as_row(reciprocal_where(kept, s)), adjoint(u))
    if may_hold(~kept):
        unit = reciprocal_where(ops.greater(largest, 0), largest)  # the squares might overflow
        scaled = a * as_row(unit)
        gram, squares = product(adjoint(scaled), scaled), ops.square(s * unit)
        _, v, _ = known_factors(gram, squares, v, kept, kind=_TwoEigenspaces.kind, lower=True)
        a = a - product(a, ops.where(as_row(kept), 0, v), adjoint(v))
    return known_factors(a, inverse, kind=_PseudoInverse.kind)[0]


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
