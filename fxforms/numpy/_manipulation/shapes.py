"""Changing the shape, the order of axes or their number. These give views where NumPy does."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from fxforms import ops
from fxforms.core.types import Shape
from fxforms.numpy._shared.arguments import as_shape, stand_in, viewable
from fxforms.numpy._shared.registry import implements, implements_each, unsupported_argument
from fxforms.tensor.byte_order import check_order_is_known, set_order
from fxforms.tensor.convert import as_tensor, kind_of, layout_of_any, view_of
from fxforms.tensor.handle import Kind
from fxforms.tensor.layout import UNKNOWN, is_f_contiguous, iteration_order, reshaped_strides
from fxforms.tensor.tensor import ArrayLike, AxisLike, DTypeArg, Tensor
from fxforms.tensor.views import Broadcast, Reshape, SwapBytes, Transpose


@functools.lru_cache(maxsize=1024)
def _completed(old: Shape, new: Shape) -> Shape:
    """`new` with its -1 filled in. NumPy checks it, on an array that takes no memory."""
    return np.broadcast_to(False, old).reshape(new).shape


def _is_fortran(x: Tensor, order: str | None) -> bool:
    if order not in (None, *"CFAcfa"):
        raise ValueError(f"order must be one of 'C', 'F' or 'A' here, but got {order!r}")
    if order in ("A", "a"):
        return (
            is_f_contiguous(x.shape, x._known_strides("order='A'")) and layout_of_any(x) is not None
        )
    return order in ("F", "f")


@implements(np.reshape, exact=True)
def reshape(a: Any, /, shape: Any, order: str | None = "C", *, copy: bool | None = None) -> Tensor:
    x = as_tensor(a)
    old = x.shape
    new = _completed(old, as_shape(shape))
    if order != "C" and _is_fortran(x, order):
        return transpose(reshape(transpose(x), new[::-1], copy=copy))
    step = Reshape(old, new)
    if not copy:
        layout = layout_of_any(x)
        if layout is None or [n for n in old if n != 1] == [n for n in new if n != 1]:
            return view_of(x, step)
        if layout is UNKNOWN and copy is None:
            return x._view_or_copy([step])
        if reshaped_strides(old, x._known_strides("reshape(copy=False)"), new) is not None:
            return view_of(x, step)
        if copy is not None:
            raise ValueError("Unable to avoid creating a copy while reshaping.")
    return Tensor(step.read(x._read()))


def _in_order(x: Tensor, order: str | None) -> Tensor:
    """The view of `x` whose C order is `order`."""
    if order in ("K", "k"):
        return transpose(x, iteration_order(x.shape, x._known_strides("order='K'")))
    return transpose(x) if _is_fortran(x, order) else x


@implements(np.ravel, exact=True)
def ravel(a: ArrayLike, order: str | None = "C") -> Tensor:
    x = _in_order(as_tensor(a), order)
    if (layout := layout_of_any(x)) is UNKNOWN:
        return x._view_or_copy([Reshape(x.shape, (x.size,))])
    return reshape(x, -1, copy=None if layout is None else True)


@implements(np.ndarray.flatten, exact=True)
def flatten(a: Tensor, order: str | None = "C") -> Tensor:
    return reshape(_in_order(a, order), -1, copy=True)


@implements(np.ndarray.view, exact=True)
def view(a: Tensor, dtype: DTypeArg = None) -> Tensor:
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
    if kind_of(result) is Kind.ARRAY:
        set_order(result, swapped=not wanted.isnative)
    return result


@implements(np.transpose, exact=True)
def transpose(a: ArrayLike, axes: Any = None) -> Tensor:
    x = as_tensor(a)
    if axes is None:
        return view_of(x, Transpose(tuple(range(x.ndim))[::-1]))
    if len(axes := as_shape(axes)) != x.ndim:
        raise ValueError("axes don't match array")
    return view_of(x, Transpose(normalize_axis_tuple(axes, x.ndim)))


@implements(np.swapaxes, exact=True)
def swapaxes(a: ArrayLike, axis1: int, axis2: int) -> Tensor:
    x = as_tensor(a)
    first, second = (normalize_axis_index(axis, x.ndim) for axis in (axis1, axis2))
    axes = list(range(x.ndim))
    axes[first], axes[second] = second, first
    return transpose(x, axes)


@implements(np.matrix_transpose, np.linalg.matrix_transpose, exact=True)
def matrix_transpose(x: ArrayLike, /) -> Tensor:
    if (ndim := np.ndim(x)) < 2:
        raise ValueError(f"Input array must be at least 2-dimensional, but it is {ndim}")
    return swapaxes(x, -1, -2)


@implements(np.moveaxis, exact=True)
def moveaxis(a: ArrayLike, source: Any, destination: Any) -> Tensor:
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
def squeeze(a: ArrayLike, axis: AxisLike = None) -> Tensor:
    x = as_tensor(a)
    return reshape(x, np.broadcast_to(False, x.shape).squeeze(axis).shape)


@implements(np.expand_dims, exact=True)
def expand_dims(a: ArrayLike, axis: Any) -> Tensor:
    x = as_tensor(a)
    return reshape(x, np.expand_dims(np.broadcast_to(False, x.shape), axis).shape)


@implements(np.broadcast_to, exact=True)
def broadcast_to(array: ArrayLike, shape: Any, subok: bool = False) -> Tensor:
    x, shape = as_tensor(array), as_shape(shape)
    if not ops.broadcasts_to(x.shape, shape) or min(shape, default=0) < 0:
        raise ValueError(f"an array of shape {x.shape} could not be broadcast to shape {shape}")
    return x._view([Broadcast(x.shape, shape)])._refuse_writes()


@implements_each(np.atleast_1d, np.atleast_2d, np.atleast_3d, exact=True)
def at_least(function: Callable[..., Any], *arys: Any) -> Any:
    results = []
    for x in map(viewable, arys):
        shape = function(stand_in(x)).shape
        results.append(x if shape == x.shape else x.reshape(shape))
    return results[0] if len(results) == 1 else tuple(results)


@implements(np.rollaxis, exact=True)
def rollaxis(a: Any, axis: int, start: int = 0) -> Any:
    np.rollaxis(stand_in(a), axis, start)
    axis, start = normalize_axis_index(axis, a.ndim), start + a.ndim * (start < 0)
    return np.moveaxis(a, axis, start - (axis < start))


@implements(np.broadcast_arrays, exact=True)
def broadcast_arrays(*args: Any, subok: bool = False) -> tuple[Any, ...]:
    arrays = list(map(viewable, args))
    shape = np.broadcast_shapes(*(x.shape for x in arrays))
    return tuple(x if x.shape == shape else np.broadcast_to(x, shape) for x in arrays)
