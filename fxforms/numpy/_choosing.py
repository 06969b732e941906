"""Choosing among arrays or functions, applying the user's functions, and converting indices."""

import math
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from fxforms.numpy._indexing import wrapped_indices
from fxforms.numpy._operands import array_of, checked, implements_array, known, new_array
from fxforms.numpy._registry import implements, static
from fxforms.numpy._views import as_shape
from fxforms.tensor.convert import promoted


@implements_array(np.select)
def select(condlist: Any, choicelist: Any, default: Any = 0) -> Any:
    if len(condlist) != len(choicelist):
        raise ValueError("list of cases must be same length as list of conditions")
    if not len(condlist):
        raise ValueError("select with an empty condition list is not possible")
    conditions = list(map(array_of, condlist))
    if any(condition.dtype.kind != "b" for condition in conditions):
        raise TypeError("invalid entry in condlist: should be boolean ndarray")
    result: Any
    *choices, result = promoted(*choicelist, default)
    for condition, choice in zip(conditions[::-1], choices[::-1], strict=True):
        result = np.where(condition, choice, result)
    return result


def _within(indices: Any, size: int, mode: str, message: str) -> Any:
    """Indices under `mode`, where "raise" does not allow counting from the end."""
    indices = wrapped_indices(array_of(indices).astype(np.intp, casting="same_kind"), size, mode)
    return (
        checked(indices, (indices >= 0) & (indices < size), message) if mode == "raise" else indices
    )


@implements(np.choose)
def choose(a: Any, choices: Any, out: None = None, mode: str = "raise") -> Any:
    if not len(choices):
        raise ValueError("0-length sequence.")
    options = promoted(*choices)
    which = _within(a, len(options), mode, "invalid entry in choice array")
    conditions = [which == number for number in range(len(options))]
    return select(conditions, options, options[0].dtype.type(0))


@implements(np.piecewise, exact=True)
def piecewise(x: Any, condlist: Any, funclist: Any, *args: Any, **kw: Any) -> Any:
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
def apply_along_axis(func1d: Any, axis: int, arr: Any, *args: Any, **kwargs: Any) -> Any:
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
def apply_over_axes(func: Any, a: Any, axes: Any) -> Any:
    x = array_of(a)
    for axis in as_shape(axes):
        axis += x.ndim * (axis < 0)
        result = func(x, axis)
        if result.ndim != x.ndim and (result := np.expand_dims(result, axis)).ndim != x.ndim:
            raise ValueError("function is not returning an array of the correct shape")
        x = result
    return x


def _strides(shape: tuple[int, ...], order: str) -> list[int]:
    if order not in ("C", "F"):
        raise ValueError("only 'C' or 'F' order is permitted")
    return [math.prod(shape[i + 1 :] if order == "C" else shape[:i]) for i in range(len(shape))]


@implements(np.ravel_multi_index)
def ravel_multi_index(multi_index: Any, dims: Any, mode: Any = "raise", order: str = "C") -> Any:
    shape = as_shape(static(dims, "the dims of np.ravel_multi_index"))
    modes = [mode] * len(shape) if isinstance(mode, str) else mode
    if len(multi_index) != len(shape) or len(modes) != len(shape):
        raise ValueError(f"multi_index and mode must be sequences of length {len(shape)}")
    axes = zip(multi_index, shape, modes, _strides(shape, order), strict=True)
    message = "invalid entry in coordinates array"
    return sum(_within(index, size, how, message) * stride for index, size, how, stride in axes)


@implements(np.unravel_index, exact=True)
def unravel_index(indices: Any, shape: Any, order: str = "C") -> Any:
    shape = as_shape(static(shape, "the shape for np.unravel_index"))
    size = math.prod(shape)
    flat = _within(indices, size, "raise", f"an index is out of bounds for array with size {size}")
    coordinates = flat[..., None] // np.array(_strides(shape, order), int) % np.array(shape, int)
    return tuple(np.moveaxis(coordinates, -1, 0))
