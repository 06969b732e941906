"""New arrays made of the elements of others: stacked, repeated, rolled, cut and spliced."""

import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from fxforms.numpy._indexing import assigned
from fxforms.numpy._operands import (
    along,
    array_of,
    implements_array,
    stand_in,
    stretched,
    take_known,
)
from fxforms.numpy._registry import implements, static
from fxforms.numpy._views import as_shape
from fxforms.tensor.tensor import Tensor


def with_rank(x: Any, rank: int) -> Any:
    """`x` as an array, with new axes in front until it has at least `rank`."""
    x = array_of(x)
    return x.reshape((1,) * (rank - x.ndim) + x.shape) if x.ndim < rank else x


def flat_unless_axis(a: Any, axis: Any) -> tuple[Any, int]:
    """The array and the axis that a function works along, where `None` means all the elements."""
    x = array_of(a)
    return (x.flatten(), 0) if axis is None else (x, normalize_axis_index(axis, x.ndim))


@implements(np.hstack)
def hstack(tup: Any, *, dtype: Any = None, casting: Any = "same_kind") -> Any:
    parts = [with_rank(part, 1) for part in tup]
    return np.concatenate(parts, int(parts[0].ndim > 1), dtype=dtype, casting=casting)


@implements(np.vstack)
def vstack(tup: Any, *, dtype: Any = None, casting: Any = "same_kind") -> Any:
    return np.concatenate([with_rank(part, 2) for part in tup], dtype=dtype, casting=casting)


@implements(np.dstack)
def dstack(tup: Any) -> Any:
    return np.concatenate([np.atleast_3d(array_of(part)) for part in tup], 2)


@implements(np.column_stack)
def column_stack(tup: Any) -> Any:
    parts = map(array_of, tup)
    return np.concatenate([x if x.ndim > 1 else x.reshape(x.size, 1) for x in parts], 1)


def _depth_and_rank(blocks: Any) -> tuple[int, int]:
    if isinstance(blocks, tuple):
        raise TypeError("np.block arranges blocks by lists only, but got a tuple")
    if not isinstance(blocks, list):
        return 0, np.ndim(blocks)
    if not blocks:
        raise ValueError("the lists given to np.block cannot be empty")
    depths, ranks = zip(*map(_depth_and_rank, blocks), strict=True)
    if len(set(depths)) > 1:
        raise ValueError(f"List depths are mismatched: np.block got blocks at depths {depths}")
    return depths[0] + 1, max(ranks)


@implements_array(np.block)
def block(arrays: Any) -> Any:
    depth, rank = _depth_and_rank(arrays)

    def joined(blocks: Any, levels: int) -> Any:
        if not levels:
            return with_rank(blocks, max(depth, rank))
        return np.concatenate([joined(item, levels - 1) for item in blocks], -levels)

    return joined(arrays, depth)


@implements(np.append)
def append(arr: Any, values: Any, axis: Any = None) -> Any:
    return np.concatenate([array_of(arr), array_of(values)], axis)


@implements_array(np.tile)
def tile(A: Any, reps: Any) -> Any:
    reps = as_shape(static(reps, "the reps of np.tile"))
    x = with_rank(A, len(reps))
    if not x.size:
        return np.zeros_like(x, shape=np.tile(stand_in(x), reps).shape)
    pairs = list(zip((1,) * (x.ndim - len(reps)) + reps, x.shape, strict=True))
    spaced = x.reshape([size for _, length in pairs for size in (1, length)])
    tiles = np.broadcast_to(spaced, [size for pair in pairs for size in pair])
    return tiles.reshape([count * length for count, length in pairs])


@implements(np.repeat)
def repeat(a: Any, repeats: Any, axis: Any = None) -> Any:
    x, axis = flat_unless_axis(with_rank(a, 1), axis)
    repeats = static(repeats, "the repeats of np.repeat")
    if type(repeats) is not int or repeats < 0:
        return take_known(x, np.repeat(np.arange(x.shape[axis]), repeats), axis)
    copies = stretched(np.expand_dims(x, axis + 1), axis + 1, repeats)
    return copies.reshape(*x.shape[:axis], x.shape[axis] * repeats, *x.shape[axis + 1 :])


@implements_array(np.resize)
def resize(a: Any, new_shape: Any) -> Any:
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


@implements_array(np.roll)
def roll(a: Any, shift: Any, axis: Any = None) -> Any:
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
def delete(arr: Any, obj: Any, axis: Any = None) -> Any:
    x, axis = flat_unless_axis(arr, axis)
    kept = np.delete(np.arange(x.shape[axis]), static(obj, "what np.delete removes"))
    return take_known(x, kept, axis)


@implements(np.insert)
def insert(arr: Any, obj: Any, values: Any, axis: Any = None) -> Any:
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
