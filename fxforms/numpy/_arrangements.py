"""Views that are built on the basic ones: added axes, turns, grids and sliding windows."""

import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple
from numpy.lib.stride_tricks import sliding_window_view as numpy_sliding_window_view

from fxforms import ops
from fxforms.core.types import Value
from fxforms.numpy._operands import array_of, in_this_numpy, stand_in
from fxforms.numpy._registry import implements, unsupported_argument
from fxforms.numpy._views import as_shape
from fxforms.tensor.convert import contains_tensor
from fxforms.tensor.handle import READ_ONLY
from fxforms.tensor.layout import Strides
from fxforms.tensor.views import ViewStep

# Up to this width, a window is read by one slice per place in it. Wider ones are gathered.
_WIDEST_SLICED_WINDOW = 8


def _viewable(x: Any) -> Any:
    """`x` as an array. A plain one stays plain, so that views of it are NumPy's own."""
    return x if isinstance(x, np.ndarray) and not contains_tensor(x) else array_of(x)


def _at_least(function: Callable[..., Any]) -> None:
    def one(x: Any) -> Any:
        shape = function(stand_in(x)).shape
        return x if shape == x.shape else x.reshape(shape)

    @implements(function, exact=True)
    def at_least(*arys: Any) -> Any:
        results = tuple(one(_viewable(x)) for x in arys)
        return results[0] if len(results) == 1 else results


for _function in (np.atleast_1d, np.atleast_2d, np.atleast_3d):
    _at_least(_function)


def _having_rank(x: Any, rank: int, name: str) -> Any:
    if np.ndim(x) < rank:
        raise ValueError(f"{name} only works on arrays of {rank} or more dimensions")
    return array_of(x)


@implements(np.hsplit, exact=True)
def hsplit(ary: Any, indices_or_sections: Any) -> Any:
    x = _having_rank(ary, 1, "hsplit")
    return np.split(x, indices_or_sections, int(x.ndim > 1))


@implements(np.vsplit, exact=True)
def vsplit(ary: Any, indices_or_sections: Any) -> Any:
    return np.split(_having_rank(ary, 2, "vsplit"), indices_or_sections, 0)


@implements(np.dsplit, exact=True)
def dsplit(ary: Any, indices_or_sections: Any) -> Any:
    return np.split(_having_rank(ary, 3, "dsplit"), indices_or_sections, 2)


@implements(*in_this_numpy("unstack"), exact=True)
def unstack(x: Any, /, *, axis: int = 0) -> tuple[Any, ...]:
    return tuple(np.moveaxis(_having_rank(x, 1, "unstack"), axis, 0))


@implements(np.flipud, exact=True)
def flipud(m: Any) -> Any:
    return _having_rank(m, 1, "flipud")[::-1]


@implements(np.fliplr, exact=True)
def fliplr(m: Any) -> Any:
    return _having_rank(m, 2, "fliplr")[:, ::-1]


@implements(np.rot90, exact=True)
def rot90(m: Any, k: int = 1, axes: Any = (0, 1)) -> Any:
    x = array_of(m)
    np.rot90(stand_in(x), 0, axes)
    first, second = axes
    turns = operator.index(k) % 4
    turned = np.flip(x, [(), second, (first, second), first][turns])
    return np.swapaxes(turned, first, second) if turns % 2 else turned


@implements(np.rollaxis, exact=True)
def rollaxis(a: Any, axis: int, start: int = 0) -> Any:
    np.rollaxis(stand_in(a), axis, start)
    axis, start = normalize_axis_index(axis, a.ndim), start + a.ndim * (start < 0)
    return np.moveaxis(a, axis, start - (axis < start))


@implements(np.broadcast_arrays, exact=True)
def broadcast_arrays(*args: Any, subok: bool = False) -> tuple[Any, ...]:
    arrays = list(map(_viewable, args))
    shape = np.broadcast_shapes(*(x.shape for x in arrays))
    return tuple(x if x.shape == shape else np.broadcast_to(x, shape) for x in arrays)


def _each_on_its_axis(vectors: list[Any], axes: list[int]) -> tuple[Any, ...]:
    return tuple(
        x.reshape([x.size if other == axis else 1 for other in range(len(axes))])
        for x, axis in zip(vectors, axes, strict=True)
    )


@implements(np.meshgrid, exact=True)
def meshgrid(*xi: Any, copy: bool = True, sparse: bool = False, indexing: str = "xy") -> Any:
    if indexing not in ("xy", "ij"):
        raise ValueError("Valid values for `indexing` are 'xy' and 'ij'.")
    axes = list(range(len(xi)))
    if indexing == "xy":
        axes[:2] = axes[1::-1]
    if copy:  # a tensor's copy shares its value, which must not be the user's memory
        xi = tuple(x.copy() if isinstance(x, np.ndarray) else x for x in xi)
    grids = _each_on_its_axis(list(map(array_of if copy else _viewable, xi)), axes)
    if not sparse:
        grids = broadcast_arrays(*grids)
    if copy:
        return tuple(grid.copy() for grid in grids)
    container: Any = type(np.meshgrid(copy=False, sparse=sparse))  # a list, in some versions
    return container(grids)


@implements(np.ix_, exact=True)
def ix_(*args: Any) -> tuple[Any, ...]:
    def indices(arg: Any) -> Any:
        x = _viewable(arg)
        if x.ndim != 1:
            raise ValueError("Cross index must be 1 dimensional")
        if x.dtype.kind == "b":
            return np.flatnonzero(x)
        return x if x.size or x is arg else x.astype(np.intp)

    return _each_on_its_axis(list(map(indices, args)), list(range(len(args))))


@dataclass(slots=True)
class _Windows(ViewStep):
    """Every run of `width` elements along `axis`, laid along a new last axis. It is read-only."""

    axis: int
    width: int

    def read(self, source: Value) -> Value:
        count = source.shape[self.axis] - self.width + 1
        if 0 < self.width <= _WIDEST_SLICED_WINDOW:
            starts = range(self.width)
            shifted = [ops.slice_axis(source, self.axis, range(i, i + count)) for i in starts]
            return ops.moveaxis(ops.stack(shifted), 0, -1)
        places = np.add.outer(np.arange(self.width), np.arange(count))
        windows = ops.gather(ops.moveaxis(source, self.axis, 0), places)
        return ops.moveaxis(ops.moveaxis(windows, 0, -1), 0, self.axis)

    def strides(self, source: Strides) -> Strides:
        return (*source, source[self.axis])


@implements(numpy_sliding_window_view, exact=True)
def sliding_window_view(
    x: Any, window_shape: Any, axis: Any = None, *, subok: bool = False, writeable: bool = False
) -> Any:
    if writeable:
        advice = "Windows overlap, so write to the array itself."
        raise unsupported_argument(numpy_sliding_window_view, "writeable=True", advice)
    x, widths = array_of(x), as_shape(window_shape)
    numpy_sliding_window_view(stand_in(x), widths, axis)
    axes = range(x.ndim) if axis is None else normalize_axis_tuple(axis, x.ndim, None, True)
    view = x._view(list(map(_Windows, axes, widths)))
    view._refusal = READ_ONLY
    return view
