"""The functions that give views where NumPy does: reshaping, reordering axes, and splitting."""

import functools
import itertools
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from fxforms import ops
from fxforms.core.types import Shape
from fxforms.numpy._registry import implements, static, unsupported_argument
from fxforms.tensor.byte_order import check_order_is_known, set_order
from fxforms.tensor.convert import as_tensor, result_tensor
from fxforms.tensor.handle import READ_ONLY, Kind
from fxforms.tensor.layout import UNKNOWN, is_f_contiguous, iteration_order, reshaped_strides
from fxforms.tensor.tensor import Tensor
from fxforms.tensor.unwrapping import known_strides
from fxforms.tensor.views import (
    Broadcast,
    Diagonal,
    Reshape,
    Slice,
    SwapBytes,
    Transpose,
    ViewStep,
    read_through,
)


def as_shape(shape: Any) -> Shape:
    """A shape argument, which may be one int, as a tuple of Python ints."""
    if isinstance(shape, tuple | list) or np.ndim(shape):
        return tuple(map(operator.index, shape))
    return (operator.index(shape),)


def view_of(x: Tensor, *steps: ViewStep) -> Tensor:
    """The view that `steps` lead to. A scalar has no views, so it gives a new tensor."""
    if x._kind is Kind.ARRAY:
        return x._view(steps)
    value = read_through(x._read(), steps)
    return x if x._kind is Kind.ELEMENT and not value.shape else result_tensor(value)


@functools.lru_cache(maxsize=1024)
def _completed(old: Shape, new: Shape) -> Shape:
    """`new` with its -1 filled in. NumPy checks it, on an array that takes no memory."""
    return np.broadcast_to(False, old).reshape(new).shape


def _is_fortran(x: Tensor, order: str | None) -> bool:
    if order not in (None, *"CFAcfa"):
        raise ValueError(f"order must be one of 'C', 'F' or 'A' here, but got {order!r}")
    if order in ("A", "a"):
        return is_f_contiguous(x.shape, known_strides(x, "order='A'")) and x._layout is not None
    return order in ("F", "f")


@implements(np.reshape, exact=True)
def reshape(a: Any, /, shape: Any, order: str | None = "C", *, copy: bool | None = None) -> Tensor:
    x = as_tensor(a)
    new = _completed(x.shape, as_shape(shape))
    if order != "C" and _is_fortran(x, order):
        return transpose(reshape(transpose(x), new[::-1], copy=copy))
    step = Reshape(x.shape, new)
    if not copy:
        layout = x._layout
        if layout is None or [n for n in x.shape if n != 1] == [n for n in new if n != 1]:
            return view_of(x, step)
        if layout is UNKNOWN and copy is None:
            return x._view_or_copy([step])
        if reshaped_strides(x.shape, known_strides(x, "reshape(copy=False)"), new) is not None:
            return view_of(x, step)
        if copy is not None:
            raise ValueError("Unable to avoid creating a copy while reshaping.")
    return Tensor(step.read(x._read()))


def _in_order(x: Tensor, order: str | None) -> Tensor:
    """The view of `x` whose C order is `order`."""
    if order in ("K", "k"):
        return transpose(x, iteration_order(x.shape, known_strides(x, "order='K'")))
    return transpose(x) if _is_fortran(x, order) else x


@implements(np.ravel, exact=True)
def ravel(a: Any, order: str | None = "C") -> Tensor:
    x = _in_order(as_tensor(a), order)
    if x._layout is UNKNOWN:
        return x._view_or_copy([Reshape(x.shape, (x.size,))])
    return reshape(x, -1, copy=None if x._layout is None else True)


@implements(np.ndarray.flatten, exact=True)
def flatten(a: Tensor, order: str | None = "C") -> Tensor:
    return reshape(_in_order(a, order), -1, copy=True)


@implements(np.ndarray.view, exact=True)
def view(a: Tensor, dtype: Any = None) -> Tensor:
    if dtype is None or dtype is np.ndarray:
        return view_of(a)
    check_order_is_known(a, "view(dtype)")
    wanted = np.dtype(dtype)
    if wanted == a.dtype:
        return view_of(a)
    if wanted != a.dtype.newbyteorder() or wanted.kind not in "iu":
        advice = "Use astype to convert, or .real and .imag for the parts of a complex tensor."
        raise unsupported_argument(np.ndarray.view, "dtype", advice)
    result = view_of(a, SwapBytes())
    if result._kind is Kind.ARRAY:
        set_order(result, swapped=not wanted.isnative)
    return result


@implements(np.transpose, exact=True)
def transpose(a: Any, axes: Any = None) -> Tensor:
    x = as_tensor(a)
    if axes is None:
        return view_of(x, Transpose(tuple(range(x.ndim))[::-1]))
    if len(axes := as_shape(axes)) != x.ndim:
        raise ValueError("axes don't match array")
    return view_of(x, Transpose(normalize_axis_tuple(axes, x.ndim)))


@implements(np.swapaxes, exact=True)
def swapaxes(a: Any, axis1: int, axis2: int) -> Tensor:
    x = as_tensor(a)
    first, second = (normalize_axis_index(axis, x.ndim) for axis in (axis1, axis2))
    axes = list(range(x.ndim))
    axes[first], axes[second] = second, first
    return transpose(x, axes)


@implements(np.matrix_transpose, exact=True)
def matrix_transpose(x: Any, /) -> Tensor:
    if (ndim := np.ndim(x)) < 2:
        raise ValueError(f"Input array must be at least 2-dimensional, but it is {ndim}")
    return swapaxes(x, -1, -2)


@implements(np.moveaxis, exact=True)
def moveaxis(a: Any, source: Any, destination: Any) -> Tensor:
    x = as_tensor(a)
    source = normalize_axis_tuple(source, x.ndim, "source")
    destination = normalize_axis_tuple(destination, x.ndim, "destination")
    if len(source) != len(destination):
        raise ValueError(
            "`source` and `destination` arguments must have the same number of elements"
        )
    moved = dict(zip(destination, source, strict=True))
    others = (axis for axis in range(x.ndim) if axis not in source)
    return transpose(x, [moved[axis] if axis in moved else next(others) for axis in range(x.ndim)])


@implements(np.squeeze, exact=True)
def squeeze(a: Any, axis: Any = None) -> Tensor:
    x = as_tensor(a)
    return reshape(x, np.broadcast_to(False, x.shape).squeeze(axis).shape)


@implements(np.expand_dims, exact=True)
def expand_dims(a: Any, axis: Any) -> Tensor:
    x = as_tensor(a)
    return reshape(x, np.expand_dims(np.broadcast_to(False, x.shape), axis).shape)


@implements(np.broadcast_to, exact=True)
def broadcast_to(array: Any, shape: Any, subok: bool = False) -> Tensor:
    x, shape = as_tensor(array), as_shape(shape)
    if not ops.broadcasts_to(x.shape, shape) or min(shape, default=0) < 0:
        raise ValueError(f"an array of shape {x.shape} could not be broadcast to shape {shape}")
    result = x._view([Broadcast(x.shape, shape)])
    result._refusal = READ_ONLY
    return result


@implements(np.flip, exact=True)
def flip(m: Any, axis: Any = None) -> Any:
    x = as_tensor(m)
    axes = range(x.ndim) if axis is None else normalize_axis_tuple(axis, x.ndim)
    return x[tuple(slice(None, None, -1 if i in axes else 1) for i in range(x.ndim))]


def writable_diagonal(x: Tensor, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Tensor:
    if x.ndim < 2:
        raise ValueError("diag requires an array of at least two dimensions")
    if normalize_axis_index(axis1, x.ndim) == normalize_axis_index(axis2, x.ndim):
        raise ValueError("axis1 and axis2 cannot be the same")
    x, offset = moveaxis(x, (axis1, axis2), (-2, -1)), operator.index(offset)
    rows, columns = range(max(-offset, 0), x.shape[-2]), range(max(offset, 0), x.shape[-1])
    size = min(len(rows), len(columns))
    square = ops.BasicIndex((*map(range, x.shape[:-2]), rows[:size], columns[:size]))
    return x._view([Slice(square), Diagonal(size)] if square.shape != x.shape else [Diagonal(size)])


@implements(np.diagonal, exact=True)
def diagonal(a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Tensor:
    result = writable_diagonal(as_tensor(a), offset, axis1, axis2)
    result._refusal = READ_ONLY
    return result


def _parts(x: Tensor, bounds: Sequence[Any], axis: int) -> list[Tensor]:
    whole = range(x.shape[axis])
    ranges = [whole[start:stop] for start, stop in itertools.pairwise([0, *bounds, None])]
    sizes = tuple(map(len, ranges))
    tiles = sum(sizes) == len(whole)
    values = ops.split(x._read(), sizes=sizes, axis=axis) if tiles else [None] * len(ranges)
    windows = [
        ops.BasicIndex(part if i == axis else range(size) for i, size in enumerate(x.shape))
        for part in ranges
    ]
    return [x._view([Slice(window)], value) for window, value in zip(windows, values, strict=True)]


@implements(np.array_split, exact=True)
def array_split(ary: Any, indices_or_sections: Any, axis: int = 0) -> list[Tensor]:
    x, where = as_tensor(ary), static(indices_or_sections, "where to split")
    axis = normalize_axis_index(axis, x.ndim)
    if np.ndim(where) == 0:
        if (count := int(where)) <= 0:
            raise ValueError("number sections must be larger than 0.")
        size, longer = divmod(x.shape[axis], count)
        where = [part * size + min(part, longer) for part in range(1, count)]
    return _parts(x, where, axis)


@implements(np.split, exact=True)
def split(ary: Any, indices_or_sections: Any, axis: int = 0) -> list[Tensor]:
    x, where = as_tensor(ary), static(indices_or_sections, "where to split")
    if np.ndim(where) == 0 and x.shape[axis] % where:
        raise ValueError("array split does not result in an equal division")
    return array_split(x, where, axis)


@implements(np.shape, exact=True)
def shape(a: Tensor) -> Shape:
    return a.shape


@implements(np.ndim, exact=True)
def ndim(a: Tensor) -> int:
    return a.ndim


@implements(np.size, exact=True)
def size(a: Tensor, axis: Any = None) -> int:
    return a.size if axis is None else np.size(np.broadcast_to(False, a.shape), axis)
