"""Which eigenvalues or singular values repeat, up to the noise that rounding left in each.

A few steps at the size of the largest value bound the noise for any matrix. The small values of a
diagonal or badly scaled one can be far more accurate than that. So the error is measured: from the
sizes of the entries that a value's vectors meet, and from the residual that LAPACK left there.
"""

import functools
import math
from typing import Any

import numpy as np

from fxforms import ops
from fxforms.core.types import Array, ArrayType, DType, Value
from fxforms.ops.families import over_stacks
from fxforms.ops.linalg.higher_order import may_hold
from fxforms.ops.linalg.matrices import (
    adjoint,
    as_column,
    as_row,
    largest_size,
    real_dtype,
    reciprocal_where,
    triangle_mask,
)
from fxforms.ops.linalg.solvers import inv

_NOISE_STEPS = 16


def noise_floor(w: Value) -> Value:
    """How far rounding may move any of the values: a few steps at the size of the largest."""
    return largest_size(w) * (_NOISE_STEPS * float(np.finfo(w.dtype).eps))


def relative_tolerance(dtype: DType) -> float:
    """Dividing by a relative gap smaller than this would leave under a quarter of the digits."""
    return math.pow(np.finfo(dtype).eps, 0.75)


def rounding_reach(w: Value, noise: Value) -> Value:
    """For each value, the distance within which another counts as a repeat of it."""
    return noise + ops.absolute(w) * relative_tolerance(w.dtype)


def within_reach(w: Value, reach: Value) -> Value:
    gaps = ops.absolute(as_row(w) - as_column(w))
    return ops.less_equal(gaps, ops.minimum(as_row(reach), as_column(reach)))


def _label(w: Array, reach: Array) -> Array:
    size = w.shape[-1]
    near = within_reach(w, reach) | np.eye(size, dtype=bool)
    labels = np.broadcast_to(np.arange(size, dtype=np.intp), w.shape)
    if np.count_nonzero(near) == w.size:
        return labels
    while True:
        lowest = np.where(near, labels[..., None, :], size).min(axis=-1)
        if np.array_equal(lowest, labels):
            return labels
        labels = np.take_along_axis(lowest, lowest, axis=-1)


# For each value, the first position that a chain of values within reach of each other leads to.
cluster_labels = over_stacks(
    "cluster_labels", _label, lambda w, reach: ArrayType(w.shape, np.dtype(np.intp))
)


class Clusters:
    """The values of each matrix, in groups that have one label."""

    def __init__(self, labels: Value) -> None:
        self.same = ops.equal(as_row(labels), as_column(labels))

    @classmethod
    def of_sorted(cls, w: Value, noise: Value) -> "Clusters":
        """Among real values in order, only neighbours need comparing."""
        apart = ops.greater(ops.absolute(w - ops.shift_in(w, 0)), rounding_reach(w, noise))
        starts = apart | (np.arange(w.shape[-1]) == 0)
        if may_hold(~starts):
            return cls(ops.cumsum(ops.astype(starts, np.dtype(np.int32))))
        clusters = cls(np.arange(w.shape[-1]))
        clusters.repeated = np.zeros(w.shape, bool)
        return clusters

    @functools.cached_property
    def repeated(self) -> Value:
        return self.any(~np.eye(self.same.shape[-1], dtype=bool))

    def any(self, rows: Value) -> Value:
        """For each value, whether its row is true at some member of its cluster."""
        members = self.same & rows
        return ops.reduce_any(members, axes=(members.ndim - 1,))

    def total(self, x: Value) -> Value:
        """For each value, the sum of `x` over its cluster."""
        return ops.reduce_sum(ops.where(self.same, as_row(x), 0), axes=(x.ndim,))

    def mean(self, x: Value) -> Value:
        return self.total(x) / self.total(ops.full(x.shape, 1, x.dtype))

    def inverse_gaps(self, w: Value) -> Value:
        """1 / (w[j] - w[i]) at [i, j], and zero within a cluster."""
        return reciprocal_where(~self.same, as_row(w) - as_column(w))


def _error_bound(a: Any, w: Array, right: Array, image: Array, left: Array) -> Array:
    """A first-order bound for each value, where `a @ right` should be `image * w`."""
    rounding = abs(a) @ (abs(right) * np.finfo(w.dtype).eps)
    residual = abs(a @ right - image * w[..., None, :])
    noise = _NOISE_STEPS * np.sum(abs(left) * (rounding + residual), axis=-2)
    return np.asarray(np.fmin(noise, np.inf))  # NaN means that there is no bound


def _with_neighbours(w: Array, noise: Array) -> Array:
    """A value that lies within the noise of another is no better separated than that one."""
    reaches = abs(w[..., None] - w[..., None, :]) <= noise[..., None, :]
    return np.asarray(np.where(reaches, noise[..., None, :], noise[..., None]).max(axis=-1))


def _eigh_noise(a: Array, w: Array, v: Array, *, lower: bool) -> Array:
    floor: Array = np.broadcast_to(noise_floor(w), w.shape)
    if not np.any(np.diff(w) <= floor[..., 1:]):
        return floor.copy()
    whole = np.where(triangle_mask(a.shape[-1], lower, False), a, adjoint(a))
    return _with_neighbours(w, np.minimum(floor, _error_bound(whole, w, v, v, v)))


def _svd_noise(a: Array, s: Array, u: Array, v: Array, *, complete: bool) -> Array:
    floor: Array = np.broadcast_to(noise_floor(s), s.shape)
    if not np.any(-np.diff(s, append=0) <= floor):
        return floor.copy()
    u, v = u[..., : s.shape[-1]], v[..., : s.shape[-1]]
    both_sides = _error_bound(a, s, v, u, u) + _error_bound(adjoint(a), s, u, v, v)
    return _with_neighbours(s, np.minimum(floor, both_sides))


def _eig_noise(a: Array, w: Array, v: Array) -> Array:
    """It can be above the floor, since an ill-conditioned value magnifies rounding."""
    return _with_neighbours(w, _error_bound(a, w, v, v, np.asarray(inv(v, check=False)).mT))


def _noise(a: Array, *factors: Array, kind: str, **options: bool) -> Array:
    measure: Any = {"eigh": _eigh_noise, "svd": _svd_noise, "eig": _eig_noise}[kind]
    with np.errstate(all="ignore"):
        return np.asarray(measure(a, *factors, **options))


# (a, values, *vectors): a real bound for each value.
value_noise = over_stacks(
    "value_noise", _noise, lambda a, w, *vectors, **params: ArrayType(w.shape, real_dtype(w.dtype))
)
