"""Which eigenvalues or singular values repeat, up to rounding."""

import functools
import math

import numpy as np

from fxforms import ops
from fxforms.core.primitive import Primitive
from fxforms.core.types import Array, ArrayType, DType, Value
from fxforms.ops.families import all_with_batch
from fxforms.ops.linalg.higher_order import may_hold
from fxforms.ops.linalg.matrices import as_column, as_row, largest_size, reciprocal_where

NOISE_STEPS = 16


def noise_floor(w: Value) -> Value:
    """How far rounding may move any of the values: a few steps at the size of the largest."""
    return largest_size(w) * (NOISE_STEPS * float(np.finfo(w.dtype).eps))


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
cluster_labels: Primitive = Primitive(
    "cluster_labels",
    _label,
    lambda w, reach: ArrayType(w.shape, np.dtype(np.intp)),
    lambda batch, *args: cluster_labels(*all_with_batch(batch, args)),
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
