"""Generating index arrays, and converting between flat and nested positions."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from fxforms.numpy._creation.ranges import each_on_its_axis
from fxforms.numpy._indexing.taking import indices_within
from fxforms.numpy._shared.arguments import as_shape, viewable
from fxforms.numpy._shared.registry import implements, on_actual_values
from fxforms.tensor.concrete import static, tensor_from_numpy
from fxforms.tensor.convert import map_nested
from fxforms.tensor.tensor import AnyArray, ArrayLike


@implements(np.ix_, exact=True)
def ix_(*args: Any) -> tuple[Any, ...]:
    def indices(arg: Any) -> AnyArray:
        x = viewable(arg)
        if x.ndim != 1:
            raise ValueError("Cross index must be 1 dimensional")
        if x.dtype.kind == "b":
            return np.flatnonzero(x)
        return x if x.size or x is arg else x.astype(np.intp)

    return each_on_its_axis(list(map(indices, args)), list(range(len(args))))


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
    return sum(
        indices_within(index, size, how, message) * stride for index, size, how, stride in axes
    )


@implements(np.unravel_index, exact=True)
def unravel_index(indices: ArrayLike, shape: Any, order: str = "C") -> Any:
    shape = as_shape(static(shape, "the shape for np.unravel_index"))
    size = math.prod(shape)
    flat = indices_within(
        indices, size, "raise", f"an index is out of bounds for array with size {size}"
    )
    coordinates = flat[..., None] // np.array(_strides(shape, order), int) % np.array(shape, int)
    return tuple(np.moveaxis(coordinates, -1, 0))


def _gives_positions(function: Callable[..., Any]) -> None:
    implements(function, exact=True)(
        lambda a: map_nested(tensor_from_numpy, on_actual_values(function, a))
    )


for _function in (np.nonzero, np.flatnonzero, np.argwhere):
    _gives_positions(_function)
