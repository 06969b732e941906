"""Applying the user's own function to parts of an array."""

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from fxforms.numpy._shared.arguments import as_shape, new_array
from fxforms.numpy._shared.registry import implements
from fxforms.tensor.concrete import known
from fxforms.tensor.convert import array_of
from fxforms.tensor.tensor import ArrayLike, Tensor


@implements(np.piecewise, exact=True)
def piecewise(x: ArrayLike, condlist: Any, funclist: Any, *args: Any, **kw: Any) -> Any:
    x = array_of(x)
    if not (isinstance(condlist, list | tuple) or np.ndim(condlist)) or (
        x.ndim and not np.ndim(condlist[0])
    ):
        condlist = [condlist]
    masks = [array_of(condition).astype(bool) for condition in condlist]
    if len(funclist) == len(masks) + 1:
        masks.append(~np.stack(masks).any(0))
    if len(funclist) != len(masks):
        count = len(masks)
        raise ValueError(
            f"with {count} condition(s), either {count} or {count + 1} functions are expected"
        )
    result = np.zeros_like(x)
    for mask, piece in zip(masks, funclist, strict=True):
        if not callable(piece):
            result[mask] = piece
        elif (seen := known(mask)) is None or seen.any():
            result[mask] = piece(x[mask], *args, **kw)
    return result


@implements(np.apply_along_axis, exact=True)
def apply_along_axis(func1d: Any, axis: int, arr: ArrayLike, *args: Any, **kwargs: Any) -> Tensor:
    axis = normalize_axis_index(axis, np.ndim(arr))
    rows = np.moveaxis(array_of(arr), axis, -1)
    outer = rows.shape[:-1]
    if 0 in outer:
        raise ValueError("Cannot apply_along_axis when any iteration dimensions are 0")
    first, *others = (
        np.copy(array_of(func1d(rows[i], *args, **kwargs))) for i in np.ndindex(outer)
    )
    results = [first, *(np.full_like(first, other) for other in others)]
    stacked = np.stack(results).reshape((*outer, *first.shape))
    own_axes = range(len(outer), stacked.ndim)
    return new_array(np.moveaxis(stacked, own_axes, range(axis, axis + first.ndim)))


@implements(np.apply_over_axes, exact=True)
def apply_over_axes(func: Any, a: ArrayLike, axes: Any) -> Any:
    x = array_of(a)
    for axis in as_shape(axes):
        axis += x.ndim * (axis < 0)
        result = func(x, axis)
        if result.ndim != x.ndim and (result := np.expand_dims(result, axis)).ndim != x.ndim:
            raise ValueError("function is not returning an array of the correct shape")
        x = result
    return x
