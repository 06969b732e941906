"""Joining arrays along an axis, and splitting one into views."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from fxforms import ops
from fxforms.core.types import Value
from fxforms.numpy._shared.arguments import in_this_numpy, require_rank, with_rank
from fxforms.numpy._shared.registry import implements
from fxforms.tensor.assignment import check_cast
from fxforms.tensor.concrete import static
from fxforms.tensor.convert import array_of, as_tensor, result_tensor, value_of
from fxforms.tensor.tensor import AnyArray, ArrayLike, DTypeArg, Tensor
from fxforms.tensor.views import Slice


def _joined(values: Sequence[Value], axis: int, dtype: DTypeArg, casting: Any) -> Tensor:
    dtypes = {value.dtype for value in values}
    dtype = np.result_type(*dtypes) if dtype is None else np.dtype(dtype)
    for given in dtypes:
        check_cast(given, dtype, casting)
    return result_tensor(ops.concatenate(*(ops.astype(v, dtype) for v in values), axis=axis))


@implements(np.concatenate)
def concatenate(
    arrays: Any,
    /,
    axis: int | None = 0,
    out: None = None,
    *,
    dtype: DTypeArg = None,
    casting: str = "same_kind",
) -> Tensor:
    values = [value_of(array, saved=False) for array in arrays]
    if axis is None:
        values, axis = [ops.reshape_to(value, (value.size,)) for value in values], 0
    if not all(value.shape for value in values):
        raise ValueError("zero-dimensional arrays cannot be concatenated")
    return _joined(values, normalize_axis_index(axis, values[0].ndim), dtype, casting)


@implements(np.stack)
def stack(
    arrays: Any, axis: int = 0, out: None = None, *, dtype: Any = None, casting: str = "same_kind"
) -> Tensor:
    values = [value_of(array, saved=False) for array in arrays]
    shape = values[0].shape
    if any(value.shape != shape for value in values):
        raise ValueError("all input arrays must have the same shape")
    axis = normalize_axis_index(axis, len(shape) + 1)
    shape = (*shape[:axis], 1, *shape[axis:])
    return _joined([ops.reshape(value, shape=shape) for value in values], axis, dtype, casting)


@implements(np.hstack)
def hstack(tup: Any, *, dtype: DTypeArg = None, casting: Any = "same_kind") -> AnyArray:
    parts = [with_rank(part, 1) for part in tup]
    return np.concatenate(parts, int(parts[0].ndim > 1), dtype=dtype, casting=casting)


@implements(np.vstack)
def vstack(tup: Any, *, dtype: DTypeArg = None, casting: Any = "same_kind") -> AnyArray:
    return np.concatenate([with_rank(part, 2) for part in tup], dtype=dtype, casting=casting)


@implements(np.dstack)
def dstack(tup: Any) -> AnyArray:
    return np.concatenate([np.atleast_3d(array_of(part)) for part in tup], 2)


@implements(np.column_stack)
def column_stack(tup: Any) -> AnyArray:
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


@implements(np.block, never_scalar=True)
def block(arrays: Any) -> Any:
    depth, rank = _depth_and_rank(arrays)

    def joined(blocks: Any, levels: int) -> Any:
        if not levels:
            return with_rank(blocks, max(depth, rank))
        return np.concatenate([joined(item, levels - 1) for item in blocks], -levels)

    return joined(arrays, depth)


@implements(np.append)
def append(arr: ArrayLike, values: ArrayLike, axis: int | None = None) -> AnyArray:
    return np.concatenate([array_of(arr), array_of(values)], axis)


def _parts(x: Tensor, bounds: Sequence[Any], axis: int) -> list[Tensor]:
    whole = range(x.shape[axis])
    ranges = [whole[start:stop] for start, stop in itertools.pairwise([0, *bounds, None])]
    sizes = tuple(map(len, ranges))
    tiles = sum(sizes) == len(whole)
    values = ops.split(x._read(), sizes=sizes, axis=axis) if tiles else [None] * len(ranges)
    windows = [
        ops.Window(part if i == axis else range(size) for i, size in enumerate(x.shape))
        for part in ranges
    ]
    return [x._view([Slice(window)], value) for window, value in zip(windows, values, strict=True)]


@implements(np.array_split, exact=True)
def array_split(ary: ArrayLike, indices_or_sections: Any, axis: int = 0) -> list[Tensor]:
    x, where = as_tensor(ary), static(indices_or_sections, "where to split")
    axis = normalize_axis_index(axis, x.ndim)
    if np.ndim(where) == 0:
        if (count := int(where)) <= 0:
            raise ValueError("number sections must be larger than 0.")
        size, longer = divmod(x.shape[axis], count)
        where = [part * size + min(part, longer) for part in range(1, count)]
    return _parts(x, where, axis)


@implements(np.split, exact=True)
def split(ary: ArrayLike, indices_or_sections: Any, axis: int = 0) -> list[Tensor]:
    x, where = as_tensor(ary), static(indices_or_sections, "where to split")
    if np.ndim(where) == 0 and x.shape[axis] % where:
        raise ValueError("array split does not result in an equal division")
    return array_split(x, where, axis)


@implements(np.hsplit, using=("hsplit", 1, 1), exact=True)
@implements(np.vsplit, using=("vsplit", 2, 0), exact=True)
@implements(np.dsplit, using=("dsplit", 3, 2), exact=True)
def split_along(name: str, rank: int, axis: int, ary: ArrayLike, indices_or_sections: Any) -> Any:
    x = require_rank(ary, rank, name)
    return np.split(x, indices_or_sections, min(axis, x.ndim - 1))  # hsplit takes a vector too


@implements(*in_this_numpy("unstack"), exact=True)
def unstack(x: Any, /, *, axis: int = 0) -> tuple[Any, ...]:
    return tuple(np.moveaxis(require_rank(x, 1, "unstack"), axis, 0))
