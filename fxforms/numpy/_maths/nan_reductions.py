"""The reductions that skip NaN. Each replaces it with `where`, so it gets no derivative either."""

from typing import Any

import numpy as np

from fxforms.numpy._shared.arguments import NO_VALUE, root_of_squares
from fxforms.numpy._shared.registry import implements
from fxforms.tensor.concrete import checked, warn_if
from fxforms.tensor.convert import array_of
from fxforms.tensor.tensor import AnyArray, ArrayLike, AxisLike, DTypeArg


def _replaced(a: ArrayLike, number: Any) -> Any:
    x = array_of(a)
    return np.where(np.isnan(x), number, x) if x.dtype.kind in "fc" else x


def _with_nan_as(number: int, function: Any) -> Any:
    def definition(
        a: Any, axis: Any = None, dtype: Any = None, out: None = None, *args: Any, **kwargs: Any
    ) -> Any:
        return function(_replaced(a, number), axis, dtype, None, *args, **kwargs)

    return definition


implements(np.nansum)(_with_nan_as(0, np.sum))
implements(np.nanprod)(_with_nan_as(1, np.prod))
implements(np.nancumsum)(_with_nan_as(0, np.cumsum))
implements(np.nancumprod)(_with_nan_as(1, np.cumprod))


def _extreme(function: Any, worst: float) -> Any:
    def extreme(
        a: ArrayLike,
        axis: AxisLike = None,
        out: None = None,
        keepdims: bool = False,
        initial: Any = NO_VALUE,
        where: ArrayLike = True,
    ) -> Any:
        x = array_of(a)
        found = function(_replaced(x, worst), axis, None, keepdims, initial, where)
        if x.dtype.kind not in "fc" or initial is not NO_VALUE:
            return found
        nothing = np.isnan(x).all(axis, keepdims=keepdims)
        warn_if(nothing, "All-NaN slice encountered")
        return np.where(nothing, np.nan, found)

    return extreme


def _position(function: Any, worst: float) -> Any:
    def position(
        a: Any, axis: int | None = None, out: None = None, *, keepdims: bool = False
    ) -> Any:
        x = array_of(a)
        found = function(_replaced(x, worst), axis, keepdims=keepdims)
        if x.dtype.kind not in "fc":
            return found
        return checked(found, ~np.isnan(x).all(axis), "All-NaN slice encountered")

    return position


implements(np.nanmax)(_extreme(np.max, -np.inf))
implements(np.nanmin)(_extreme(np.min, np.inf))
implements(np.nanargmax)(_position(np.argmax, -np.inf))
implements(np.nanargmin)(_position(np.argmin, np.inf))


def _counted(x: Any, where: ArrayLike) -> Any:
    return ~np.isnan(x) if where is True or where is NO_VALUE else ~np.isnan(x) & where


def _ratio(total: Any, count: Any) -> AnyArray:
    """`total / count`. It is NaN where the count is not positive, but its derivative never is."""
    some = count > 0
    return np.where(some, total / np.where(some, count, 1), np.nan).astype(total.dtype)


@implements(np.nanmean)
def nanmean(
    a: ArrayLike,
    axis: AxisLike = None,
    dtype: DTypeArg = None,
    out: None = None,
    keepdims: bool = False,
    *,
    where: ArrayLike = True,
) -> Any:
    x = array_of(a)
    if x.dtype.kind not in "fc":
        return x.mean(axis, dtype, keepdims=keepdims, where=where)
    _check_dtype(dtype)
    counted = _counted(x, where)
    count = counted.sum(axis, keepdims=keepdims)
    warn_if(count == 0, "Mean of empty slice")
    return _ratio(x.sum(axis, dtype, keepdims=keepdims, where=counted), count)


def _check_dtype(dtype: DTypeArg) -> None:
    if dtype is not None and np.dtype(dtype).kind not in "fc":
        raise TypeError("If a is inexact, then dtype must be inexact")


@implements(np.nanvar)
def nanvar(
    a: ArrayLike,
    axis: AxisLike = None,
    dtype: DTypeArg = None,
    out: None = None,
    ddof: float = 0,
    keepdims: bool = False,
    *,
    where: ArrayLike = True,
    mean: Any = NO_VALUE,
    correction: Any = NO_VALUE,
) -> Any:
    x = array_of(a)
    if x.dtype.kind not in "fc":
        return x.var(
            axis, dtype, None, ddof, keepdims, where=where, mean=mean, correction=correction
        )
    _check_dtype(dtype)
    if correction is not NO_VALUE and ddof != 0:
        raise ValueError("ddof and correction can't be provided simultaneously.")
    counted = _counted(x, where)
    if mean is NO_VALUE:
        total = x.sum(axis, dtype, keepdims=True, where=counted)
        mean = _ratio(total, counted.sum(axis, keepdims=True))
    deviations = np.where(counted, x - mean, 0).astype(x.dtype)
    squares = (deviations * deviations.conj()).real
    freedom = counted.sum(axis, keepdims=keepdims) - (
        ddof if correction is NO_VALUE else correction
    )
    warn_if(freedom <= 0, "Degrees of freedom <= 0 for slice.")
    return _ratio(squares.sum(axis, dtype, keepdims=keepdims), freedom)


@implements(np.nanstd)
def nanstd(
    a: ArrayLike, axis: Any = None, dtype: Any = None, out: None = None, *args: Any, **kwargs: Any
) -> Any:
    variance = nanvar(a, axis, dtype, out, *args, **kwargs)
    return root_of_squares(variance).astype(variance.dtype)
