"""Repeating, adding, removing and reordering elements."""

import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from fxforms.numpy._shared.arguments import (
    along,
    as_shape,
    flat_unless_axis,
    require_rank,
    stand_in,
    stretched,
    take_known,
    with_rank,
)
from fxforms.numpy._shared.registry import implements
from fxforms.tensor.assignment import assigned
from fxforms.tensor.concrete import static
from fxforms.tensor.convert import array_of, as_tensor
from fxforms.tensor.tensor import AnyArray, ArrayLike, AxisLike, Tensor


@implements(np.tile, never_scalar=True)
def tile(A: ArrayLike, reps: Any) -> AnyArray:
    reps = as_shape(static(reps, "the reps of np.tile"))
    x = with_rank(A, len(reps))
    if not x.size:
        return np.zeros_like(x, shape=np.tile(stand_in(x), reps).shape)
    pairs = list(zip((1,) * (x.ndim - len(reps)) + reps, x.shape, strict=True))
    spaced = x.reshape([size for _, length in pairs for size in (1, length)])
    tiles = np.broadcast_to(spaced, [size for pair in pairs for size in pair])
    return tiles.reshape([count * length for count, length in pairs])


@implements(np.repeat)
def repeat(a: ArrayLike, repeats: ArrayLike, axis: int | None = None) -> Any:
    x, axis = flat_unless_axis(with_rank(a, 1), axis)
    repeats = static(repeats, "the repeats of np.repeat")
    if type(repeats) is not int or repeats < 0:
        return take_known(x, np.repeat(np.arange(x.shape[axis]), repeats), axis)
    copies = stretched(np.expand_dims(x, axis + 1), axis + 1, repeats)
    return copies.reshape(*x.shape[:axis], x.shape[axis] * repeats, *x.shape[axis + 1 :])


@implements(np.resize, never_scalar=True)
def resize(a: ArrayLike, new_shape: Any) -> AnyArray:
    x, shape = array_of(a).flatten(), as_shape(static(new_shape, "the shape for np.resize"))
    if min(shape, default=0) < 0:
        raise ValueError("all elements of `new_shape` must be non-negative")
    if not x.size:
        return np.zeros_like(x, shape=shape)
    size = math.prod(shape)
    return tile(x, -(-size // x.size))[:size].reshape(shape)


def _rolled(x: Any, shift: Any, axis: int) -> Any:
    length = x.shape[axis]
    if not length:
        return x
    if type(shift) is Tensor:
        return along(x, axis, (np.arange(length) - shift.astype(np.intp)) % length)
    cut = -int(shift) % length
    parts = [along(x, axis, slice(cut, None)), along(x, axis, slice(cut))]
    return np.concatenate(parts, axis) if cut else x


@implements(np.roll, never_scalar=True)
def roll(a: ArrayLike, shift: Any, axis: AxisLike = None) -> Any:
    x: Any = array_of(a)
    if axis is None:
        return roll(x.flatten(), shift, 0).reshape(x.shape)
    axes = normalize_axis_tuple(axis, x.ndim, allow_duplicate=True)
    shifts: Sequence[Any] = shift if isinstance(shift, list | tuple) or np.ndim(shift) else [shift]
    if any(map(np.ndim, shifts)):
        raise ValueError("'shift' and 'axis' should be scalars or 1D sequences")
    for which, one_axis in np.broadcast(np.arange(len(shifts)), axes):
        x = _rolled(x, shifts[which], operator.index(one_axis))
    return x


@implements(np.delete, c_order=False)
def delete(arr: ArrayLike, obj: Any, axis: int | None = None) -> Any:
    x, axis = flat_unless_axis(arr, axis)
    kept = np.delete(np.arange(x.shape[axis]), static(obj, "what np.delete removes"))
    return take_known(x, kept, axis)


@implements(np.insert)
def insert(arr: ArrayLike, obj: Any, values: Any, axis: int | None = None) -> Any:
    x, axis = flat_unless_axis(arr, axis)
    obj, length = static(obj, "where np.insert inserts"), x.shape[axis]
    old = np.arange(length)
    count = np.insert(old, obj, 0).size - length
    if count == 1 and np.ndim(values):  # one place takes any number of values
        values = with_rank(values, x.ndim)
        if not isinstance(obj, slice) and np.ndim(obj) == 0:
            values = np.moveaxis(values, 0, axis)
        count = values.shape[axis]
    new = Tensor(assigned(values, (*x.shape[:axis], count, *x.shape[axis + 1 :]), x.dtype))
    order = np.insert(old, obj, length + np.arange(count))
    return take_known(np.concatenate([x, new], axis), order, axis)


@implements(np.flip, exact=True)
def flip(m: ArrayLike, axis: AxisLike = None) -> Any:
    x = as_tensor(m)
    axes = range(x.ndim) if axis is None else normalize_axis_tuple(axis, x.ndim)
    return x[tuple(slice(None, None, -1 if i in axes else 1) for i in range(x.ndim))]


@implements(np.flipud, using=("flipud", 0), exact=True)
@implements(np.fliplr, using=("fliplr", 1), exact=True)
def flip_along(name: str, axis: int, m: ArrayLike) -> Any:
    return along(require_rank(m, axis + 1, name), axis, slice(None, None, -1))


@implements(np.rot90, exact=True)
def rot90(m: ArrayLike, k: int = 1, axes: Any = (0, 1)) -> Any:
    x = array_of(m)
    np.rot90(stand_in(x), 0, axes)
    first, second = axes
    turns = operator.index(k) % 4
    turned = np.flip(x, [(), second, (first, second), first][turns])
    return np.swapaxes(turned, first, second) if turns % 2 else turned
