"""Medians and quantiles. Sorting puts NaN last, so skipping it only shortens a row."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from fxforms.numpy._shared.arguments import stand_in
from fxforms.numpy._shared.registry import implements
from fxforms.numpy._statistics.averages import aligned_weights
from fxforms.ops import kept_shape
from fxforms.tensor.concrete import checked, warn_if
from fxforms.tensor.convert import array_of, as_tensor, contains_tensor
from fxforms.tensor.tensor import AnyArray, ArrayLike, AxisLike, DTypeArg


def _plotting_position(alpha: float, beta: float) -> Callable[[Any, Any], Any]:
    return lambda n, q: n * q + (alpha + q * (1 - alpha - beta)) - 1


# Where the quantile `q` lies among `n` sorted values. A fraction lies between two of them.
_POSITIONS: dict[str, Callable[[Any, Any], Any]] = {
    "linear": lambda n, q: (n - 1) * q,
    "midpoint": lambda n, q: (np.floor((n - 1) * q) + np.ceil((n - 1) * q)) / 2,
    "averaged_inverted_cdf": lambda n, q: (np.ceil(n * q - 1) + np.floor(n * q)) / 2,
    "interpolated_inverted_cdf": _plotting_position(0, 1),
    "hazen": _plotting_position(0.5, 0.5),
    "weibull": _plotting_position(0, 0),
    "median_unbiased": _plotting_position(1 / 3, 1 / 3),
    "normal_unbiased": _plotting_position(3 / 8, 3 / 8),
}
_WHOLE_POSITIONS: dict[str, Callable[[Any, Any], Any]] = {
    "lower": lambda n, q: np.floor((n - 1) * q),
    "higher": lambda n, q: np.ceil((n - 1) * q),
    "nearest": lambda n, q: np.rint((n - 1) * q),
    "inverted_cdf": lambda n, q: np.ceil(n * q - 1),
    "closest_observation": lambda n, q: np.rint(n * q) - 1,
}


class _SortedRows:
    """An array with the reduced axes merged into a last one, which is sorted."""

    def __init__(self, a: Any, axis: Any, keepdims: Any, skip_nan: bool) -> None:
        x = array_of(a)
        self.axes = tuple(range(x.ndim)) if axis is None else normalize_axis_tuple(axis, x.ndim)
        self.unsorted = self.merged(x)
        self.shape = kept_shape(x.shape, self.axes) if keepdims else self.unsorted.shape[:-1]
        self.count: Any = self.unsorted.shape[-1]
        self.undefined: Any = None
        if x.dtype.kind in "fc":
            missing = np.isnan(self.unsorted)
            self.undefined = (np.all if skip_nan else np.any)(missing, -1, keepdims=True)
            if skip_nan:
                warn_if(self.undefined, "All-NaN slice encountered")
                self.count = np.maximum((~missing).sum(-1, keepdims=True), 1)
                self.unsorted = np.where(missing, np.nan, self.unsorted)
        self.sorted = np.sort(self.unsorted)

    def merged(self, x: Any) -> Any:
        moved = np.moveaxis(x, self.axes, range(-len(self.axes), 0))
        split = x.ndim - len(self.axes)
        return moved.reshape(*moved.shape[:split], math.prod(moved.shape[split:]))

    def at(self, positions: Any) -> AnyArray:
        """The sorted values at these positions, which lie along the last axis."""
        positions = np.atleast_1d(positions).astype(np.intp)
        if positions.ndim == 1:
            return self.sorted[..., positions]
        return np.take_along_axis(self.sorted, positions, -1)

    def result(self, found: Any, front: tuple[int, ...]) -> Any:
        if self.undefined is not None:
            found = np.where(self.undefined, np.nan, found)
        return np.moveaxis(found, -1, 0).reshape((*front, *self.shape))


@implements(np.median, using=(False,), c_order=False)
@implements(np.nanmedian, using=(True,), c_order=False)
def median(
    skip_nan: bool,
    a: ArrayLike,
    axis: AxisLike = None,
    out: None = None,
    overwrite_input: bool = False,  # a permission, which is not needed
    keepdims: bool = False,
) -> Any:
    rows = _SortedRows(a, axis, keepdims, skip_nan)
    if not rows.sorted.shape[-1]:
        return rows.result(rows.sorted.mean(-1, keepdims=True), ())
    low, high = rows.at((rows.count - 1) // 2), rows.at(rows.count // 2)
    middle = np.stack([low, high]).mean(0)
    return rows.result(np.where(rows.count % 2 == 1, low, middle), ())


def _weighted_positions(rows: _SortedRows, weights: Any, q: Any, skip_nan: bool) -> Any:
    weights = rows.merged(checked(weights, ~(weights < 0), "Weights must be non-negative."))
    if skip_nan:
        weights = np.where(np.isnan(rows.unsorted), 0, weights)
    running = np.take_along_axis(weights, np.argsort(rows.unsorted), -1).cumsum(-1, float)
    total = running[..., -1:]
    valid = np.isfinite(total) & (total > 0)
    valid = valid | rows.undefined if skip_nan and rows.undefined is not None else valid
    total = checked(total, valid, "Weights included NaN, inf or were all zero.")
    shares = (running / np.where(total > 0, total, 1))[..., None]
    shares = shares.astype(q.dtype) if q.dtype.kind == "f" else shares
    return ((shares < q) | (shares == 0)).sum(-2)


def _interpolated(rows: _SortedRows, q: Any, method: str, dtype: DTypeArg) -> Any:
    position, last = _POSITIONS[method](rows.count, q), rows.count - 1
    position = np.where(position < 0, 0, np.where(position > last, last, position))
    # Which two values a whole position lies between matters if the other one is infinite.
    from_above = method == "averaged_inverted_cdf"
    below = np.maximum(np.ceil(position) - 1, 0) if from_above else np.floor(position)
    low, high = rows.at(below), rows.at(np.minimum(below + 1, last))
    fraction, gap = (position - below).astype(dtype), high - low
    # From the nearer of the two, so that the result never leaves the range between them.
    return np.where(fraction < 0.5, low + gap * fraction, high - gap * (1 - fraction))


@implements(np.quantile, using=(np.quantile, 1, False), c_order=False)
@implements(np.percentile, using=(np.percentile, 100, False), c_order=False)
@implements(np.nanquantile, using=(np.nanquantile, 1, True), c_order=False)
@implements(np.nanpercentile, using=(np.nanpercentile, 100, True), c_order=False)
def quantile(
    function: Any,
    whole: int,
    skip_nan: bool,
    a: ArrayLike,
    q: Any,
    axis: AxisLike = None,
    out: None = None,
    overwrite_input: bool = False,  # a permission, which is not needed
    method: str = "linear",
    keepdims: bool = False,
    *,
    weights: ArrayLike | None = None,
) -> Any:
    x, q = array_of(a), as_tensor(q) if contains_tensor(q) else q
    if x.dtype.kind == "c":
        raise TypeError("a must be an array of real numbers")
    if weights is not None:
        weights = aligned_weights(weights, x, axis)
    # NumPy checks the arguments and picks the dtype, in which its versions differ.
    options = {"method": method, "keepdims": keepdims, "weights": stand_in(weights, 1)}
    model = function(stand_in(x, 1), stand_in(q), axis, **options)
    if not x.size and skip_nan:
        return np.nanmean(x, axis, keepdims=keepdims)
    if contains_tensor(q):
        q = checked(q, (q >= 0) & (q <= whole), f"q must be in the range [0, {whole}]")
    levels = np.ravel(q) / whole if whole > 1 else np.ravel(q)
    rows = _SortedRows(x, axis, keepdims, skip_nan)
    if np.ndim(rows.count) and levels.dtype.kind == "f":
        rows.count = rows.count.astype(levels.dtype)  # positions round in the precision of q
    if weights is not None:
        found = rows.at(
            np.minimum(_weighted_positions(rows, weights, levels, skip_nan), rows.count - 1)
        )
    elif method in _WHOLE_POSITIONS or (method == "linear" and levels.dtype.kind != "f"):
        position = (_WHOLE_POSITIONS | _POSITIONS)[method](rows.count, levels)
        found = rows.at(np.maximum(position, 0))
    else:
        found = _interpolated(rows, levels, method, model.dtype)
    return rows.result(found, np.shape(q)).astype(model.dtype)
