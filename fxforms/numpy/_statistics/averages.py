"""Weighted means and covariances."""

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from fxforms.numpy._shared.arguments import with_rank
from fxforms.numpy._shared.registry import implements
from fxforms.tensor.concrete import checked, warn_if
from fxforms.tensor.convert import array_of
from fxforms.tensor.tensor import ArrayLike, AxisLike, DTypeArg


@implements(np.ptp)
def ptp(a: ArrayLike, axis: AxisLike = None, out: None = None, keepdims: bool = False) -> Any:
    return np.subtract(np.max(a, axis, keepdims=keepdims), np.min(a, axis, keepdims=keepdims))


def aligned_weights(weights: Any, x: Any, axis: Any) -> Any:
    """`weights`, which have the shape of `x` or of its axes `axis`, broadcast to `x`."""
    weights = array_of(weights)
    if weights.shape == x.shape:
        return weights
    if axis is None:
        raise TypeError("Axis must be specified when shapes of a and weights differ.")
    axes = normalize_axis_tuple(axis, x.ndim)
    if weights.shape != tuple(x.shape[i] for i in axes):
        raise ValueError(
            "Shape of weights must be consistent with shape of a along specified axis."
        )
    return np.broadcast_to(
        np.moveaxis(with_rank(weights, x.ndim), range(-len(axes), 0), axes), x.shape
    )


@implements(np.average)
def average(
    a: Any, axis: Any = None, weights: Any = None, returned: bool = False, *, keepdims: bool = False
) -> Any:
    x = array_of(a)
    axis = None if axis is None else normalize_axis_tuple(axis, x.ndim)
    if weights is None:
        mean = x.mean(axis, keepdims=keepdims)
        return (mean, np.full_like(mean, x.size / mean.size)) if returned else mean
    weights = aligned_weights(weights, x, axis)
    dtype = np.result_type(x.dtype, weights.dtype, x.dtype if x.dtype.kind in "fc" else float)
    total = weights.sum(axis, dtype, keepdims=keepdims)
    total = checked(
        total, total != 0, "Weights sum to zero, can't be normalized", ZeroDivisionError
    )
    mean = np.multiply(x, weights, dtype=dtype).sum(axis, keepdims=keepdims) / total
    return (mean, total) if returned else mean


def _observation_weights(weights: Any, count: int, name: str) -> Any:
    weights = array_of(weights).astype(float)
    if name == "fweights":
        weights = checked(
            weights, weights == np.rint(weights), f"{name} must be integer", TypeError
        )
    if weights.shape != (count,):
        raise RuntimeError(f"{name} must be a vector with one weight for each of {count} samples")
    return checked(weights, ~(weights < 0), f"{name} cannot be negative")


@implements(np.cov, never_scalar=True)
def cov(
    m: ArrayLike,
    y: ArrayLike | None = None,
    rowvar: bool = True,
    bias: bool = False,
    ddof: float | None = None,
    fweights: ArrayLike | None = None,
    aweights: ArrayLike | None = None,
    *,
    dtype: DTypeArg = None,
) -> Any:
    if ddof is not None and ddof != int(ddof):
        raise ValueError("ddof must be integer")
    ddof = int(not bias) if ddof is None else ddof
    tables = [array_of(table) for table in (m, y) if table is not None]
    if max(table.ndim for table in tables) > 2:
        raise ValueError("m and y cannot have more than 2 dimensions")
    dtype = np.result_type(*tables, float) if dtype is None else dtype
    rows = [with_rank(table, 2).astype(dtype) for table in tables]
    if not rowvar:
        upright = [tables[0].ndim == 1, len(rows[-1]) == 1]
        rows = [table if keep else table.T for table, keep in zip(rows, upright, strict=False)]
    if not len(rows[0]):
        return np.zeros((0, 0))
    x = np.concatenate(rows)
    count = x.shape[1]

    weights: Any = None
    freedom = count - ddof
    if fweights is not None or aweights is not None:
        trust = 1 if aweights is None else _observation_weights(aweights, count, "aweights")
        repeats = 1 if fweights is None else _observation_weights(fweights, count, "fweights")
        weights = repeats * trust
        freedom = weights.sum() - ddof * (weights * trust).sum() / weights.sum()
    warn_if(freedom <= 0, "Degrees of freedom <= 0 for slice")
    x = (x - average(x, 1, weights, keepdims=True)).astype(x.dtype)
    products = x @ (x if weights is None else x * weights).conj().T
    return (products * (1 / np.maximum(freedom, 0))).astype(products.dtype).squeeze()


@implements(np.corrcoef)
def corrcoef(x: ArrayLike, y: Any = None, rowvar: bool = True, *, dtype: DTypeArg = None) -> Any:
    covariance = cov(x, y, rowvar, dtype=dtype)
    if not covariance.ndim:
        return covariance / covariance
    spread = np.sqrt(covariance.diagonal().real)
    ratios = covariance / spread[:, None] / spread
    # Not np.clip, which would halve the derivative where a bound is reached.
    for part in (ratios.real, ratios.imag) if ratios.dtype.kind == "c" else (ratios,):
        part[...] = np.where(abs(part) > 1, np.sign(part), part)
    return ratios
