"""New arrays modelled on a tensor: copies, conversions and the `*_like` functions."""

from typing import Any

import numpy as np

from fxforms.core.errors import UnsupportedError
from fxforms.core.types import DType, Shape, Value
from fxforms.numpy._indexing import assigned, cast_with_warning
from fxforms.numpy._registry import implements
from fxforms.numpy._views import as_shape
from fxforms.tensor.byte_order import set_order
from fxforms.tensor.convert import NUMERIC_KINDS, as_tensor
from fxforms.tensor.handle import Kind
from fxforms.tensor.layout import (
    UNKNOWN,
    Layout,
    axis_order,
    is_f_contiguous,
    packed,
    unknown_unless_flat,
)
from fxforms.tensor.tensor import Tensor


def numeric_dtype(dtype: Any) -> DType:
    """A `dtype` argument, which must be one that a tensor can have."""
    resolved: DType = np.dtype(dtype)
    if resolved.kind not in NUMERIC_KINDS:
        raise UnsupportedError(
            f"a tensor holds booleans or numbers, so it cannot have dtype {resolved}. Convert the "
            f"result outside the transform."
        )
    return resolved


def _new(value: Value, dtype: DType, kind: Kind, layout: Layout) -> Tensor:
    """A tensor that has the byte order of `dtype`, unless it is a scalar."""
    tensor = Tensor(value, kind, layout)
    set_order(tensor, swapped=kind is Kind.ARRAY and not dtype.isnative)
    return tensor


def _copied(x: Tensor, order: str | None, kind: Kind) -> Tensor:
    tensor = Tensor(x._read(), kind, layout_like(x, order, x.shape))
    tensor._swapped = x._swapped
    return tensor


def layout_like(model: Tensor, order: str | None, shape: Shape) -> Layout:
    """The layout of a new array of `shape`, made from `model` with this `order` argument."""
    order, layout = (order or "K").upper(), model._layout
    if order not in ("C", "F", "A", "K"):
        raise ValueError(f"order must be one of 'C', 'F', 'A', or 'K' (got {order!r})")
    if (
        order == "C"
        or (order != "F" and layout is None)
        or (order == "K" and len(shape) != model.ndim)
    ):
        return None
    if order != "F" and layout is UNKNOWN:
        return unknown_unless_flat(shape)
    if order == "F" or (isinstance(layout, tuple) and is_f_contiguous(model.shape, layout)):
        return packed(shape, range(len(shape))[::-1])
    return packed(shape, axis_order(layout)) if order == "K" and isinstance(layout, tuple) else None


@implements(np.copy, exact=True)
def copy(a: Any, order: str | None = "K", subok: bool = False) -> Tensor:
    return _copied(as_tensor(a), order, Kind.ARRAY)


@implements(np.ndarray.copy, exact=True)
def _copy_method(x: Tensor, order: str = "C") -> Tensor:
    return _copied(x, order, Kind.SCALAR if x._kind is Kind.WEAK else x._kind)


@implements(np.ndarray.astype, exact=True)
def astype(
    x: Tensor,
    dtype: Any,
    order: str | None = "K",
    casting: Any = "unsafe",
    subok: bool = True,
    copy: bool = True,
) -> Tensor:
    dtype = numeric_dtype(dtype)
    if not np.can_cast(x.dtype, dtype, casting):
        raise TypeError(
            f"Cannot cast array data from {x.dtype!r} to {dtype!r} according to the rule "
            f"{casting!r}"
        )
    layout = layout_like(x, order, x.shape)
    if not copy and dtype == x.dtype and x._kind is not Kind.WEAK:
        if order in ("K", None) or (layout == x._layout and layout is not UNKNOWN):
            return x
        if x._layout is UNKNOWN:
            return x._view_or_copy([])
    kind = Kind.SCALAR if x._kind is Kind.WEAK else x._kind
    return _new(cast_with_warning(x._read(), dtype), dtype, kind, layout)


@implements(np.astype, exact=True)
def _astype_function(x: Tensor, dtype: Any, /, *, copy: bool = True, device: Any = None) -> Tensor:
    return astype(x.to_device(device or "cpu"), dtype, copy=copy)


@implements(np.full_like, exact=True)
def full_like(
    a: Any,
    fill_value: Any,
    dtype: Any = None,
    order: str | None = "K",
    subok: bool = True,
    shape: Any = None,
    *,
    device: Any = None,
) -> Tensor:
    model = as_tensor(a).to_device(device or "cpu")
    shape = model.shape if shape is None else as_shape(shape)
    if min(shape, default=0) < 0:
        raise ValueError("negative dimensions are not allowed")
    dtype = model.dtype if dtype is None else numeric_dtype(dtype)
    value = assigned(fill_value, shape, dtype, kept=True)
    return _new(value, dtype, Kind.ARRAY, layout_like(model, order, shape))


@implements(np.zeros_like, np.empty_like, exact=True)
def zeros_like(a: Any, *args: Any, **kwargs: Any) -> Tensor:
    return full_like(a, 0, *args, **kwargs)


@implements(np.ones_like, exact=True)
def ones_like(a: Any, *args: Any, **kwargs: Any) -> Tensor:
    return full_like(a, 1, *args, **kwargs)
