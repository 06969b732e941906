"""Reading and writing by index."""

import dataclasses
import math
import operator
import warnings
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from fxforms import ops
from fxforms.core.levels import Tracer, abstract_level, live_interpreters
from fxforms.core.types import PYTHON_SCALARS, DType, Shape, Value
from fxforms.numpy import _index_plans as plans
from fxforms.numpy._registry import implements
from fxforms.numpy._selection import Selection, spread
from fxforms.tensor.byte_order import native
from fxforms.tensor.convert import as_tensor, released, value_as, value_of
from fxforms.tensor.handle import Kind
from fxforms.tensor.layout import is_c_ordered, unknown_unless_flat
from fxforms.tensor.tensor import FUNCTIONS, Tensor
from fxforms.tensor.views import Pick, read_through


def getitem(x: Tensor, key: Any) -> Any:
    plan, mask = plans.basic_plan(key, x._value.shape), None
    if plan is None:
        entries, has_ellipsis = plans.parse(key, x.shape)
        mask = _sole_mask(entries)
        if mask is not None and abstract_level(mask):
            region, axis = _masked_region(x, entries)
            return Selection(region.copy(), mask, axis)
        plan = plans.plan(entries, has_ellipsis, x.shape)
    steps, shape, is_view, is_scalar = plan
    if is_scalar:
        result = Tensor(x._read_part(steps), Kind.SCALAR)
    elif is_view and x._kind is Kind.ARRAY:
        result = x._view(steps)
    else:
        if mask is not None and mask.shape == x.shape and isinstance(x._value, Tracer):
            # So that the elements left out get no gradient, even where their slope is NaN.
            value = read_through(ops.where(mask, x._read(), x.dtype.type(0)), steps)
        else:
            value = x._read_part(steps)
        plain = len(steps) == 1 and is_c_ordered(x.shape, x._layout) and len(shape) <= x.ndim
        result = Tensor(value, layout=None if plain else unknown_unless_flat(shape))
    return result if live_interpreters() else released(result)


def setitem(x: Tensor, key: Any, value: Any) -> None:
    x._check_writable()
    plan = plans.basic_plan(key, x._value.shape)
    if plan is None:
        entries, has_ellipsis = plans.parse(key, x.shape)
        mask = _sole_mask(entries)
        if mask is not None and (abstract_level(mask) or np.ndim(value) == 0):
            region, axis = _masked_region(x, entries)
            new = assigned(spread(value, mask, axis, region.ndim), region.shape, x.dtype)
            mask = ops.reshape_to(mask, mask.shape + (1,) * (region.ndim - axis - mask.ndim))
            region._write(ops.where(mask, new, region._read()))
            return
        plan = plans.plan(entries, has_ellipsis, x.shape)
    steps, shape, _, is_scalar = plan
    if is_scalar and (value.shape if type(value) is Tensor else np.shape(value)):
        np.empty(1)[0] = np.broadcast_to(0.0, np.shape(value))  # older NumPy allows one element
    kept = all(step.whole for step in (*x._steps, *steps))
    x._write(assigned(value, shape, x.dtype, kept), steps)


def add_at(x: Tensor, key: Any, value: Any) -> None:
    """`x[key] += value`, where a place that is named several times is added to as often."""
    entries, has_ellipsis = plans.parse(key, x.shape)
    mask = _sole_mask(entries)
    if mask is None:
        steps, shape, _, _ = plans.plan(entries, has_ellipsis, x.shape)
        if any(isinstance(step, Pick) for step in steps):
            adding = [dataclasses.replace(s, mode="add") if type(s) is Pick else s for s in steps]
            x._write(assigned(value, shape, x.dtype), adding)
            return
    x[key] += value


def _sole_mask(entries: list[Any]) -> Value | None:
    """The boolean array, if the index has one and no other array."""
    arrays = [entry for entry in entries if isinstance(entry, tuple)]
    return arrays[0].value if len(arrays) == 1 and type(arrays[0]) is plans.Mask else None


def _masked_region(x: Tensor, entries: list[Any]) -> tuple[Tensor, int]:
    """The view of `x` that the index's mask picks from, and the mask's first axis in that view."""
    place = next(i for i, entry in enumerate(entries) if type(entry) is plans.Mask)
    before, mask, after = entries[:place], entries[place], entries[place + 1 :]
    plans.check_mask(mask, x.shape, sum(map(plans.axes_used, before)))
    steps = plans.plan([*before, *[slice(None)] * mask.value.ndim, *after], True, x.shape).steps
    return x._view(steps), sum(entry is None or type(entry) is slice for entry in before)


def assigned(value: Any, shape: Shape, dtype: DType, kept: bool = False) -> Value:
    """`value`, cast and broadcast as assignment does it. If `kept`, it is nobody else's memory."""
    if type(value) in PYTHON_SCALARS:
        new = np.array(value, dtype)[()]
    else:
        new = cast_with_warning(value_of(value, saved=False), dtype)
        if kept and type(new) is np.ndarray and (type(value) is not Tensor or value._root._memory):
            new = new.copy()
    extra = new.ndim - len(shape)
    if extra > 0 and new.size == math.prod(new.shape[extra:]):
        new = ops.reshape(new, shape=new.shape[extra:])
    if not ops.broadcasts_to(new.shape, shape):
        raise ValueError(
            f"could not broadcast input array from shape {new.shape} into shape {shape}"
        )
    return ops.broadcast_to(new, shape)


def cast_with_warning(value: Value, dtype: DType) -> Value:
    if value.dtype.kind == "c" and dtype.kind not in "cb":
        message = "Casting complex values to real discards the imaginary part"
        warnings.warn(message, np.exceptions.ComplexWarning, stacklevel=5)
    return ops.astype(value, native(dtype))


FUNCTIONS[operator.getitem] = getitem
FUNCTIONS[operator.setitem] = setitem


def wrapped_indices(indices: Any, size: int, mode: str) -> Any:
    """Indices as `take` and `put` read them under `mode`."""
    indices = as_tensor(indices)
    if indices.size and not np.can_cast(indices.dtype, np.intp, "same_kind"):
        raise TypeError(f"Cannot cast array data from {indices.dtype!r} to {np.dtype(np.intp)!r}")
    indices = Tensor(value_as(indices, np.dtype(np.intp)))
    if mode not in ("raise", "wrap", "clip"):
        raise ValueError(f"clipmode must be one of 'clip', 'raise', or 'wrap' (got {mode!r})")
    if mode == "raise" or size == 0:
        return indices
    return indices % size if mode == "wrap" else indices.clip(0, size - 1)


@implements(np.take)
def take(a: Any, indices: Any, axis: Any = None, out: None = None, mode: str = "raise") -> Any:
    a = as_tensor(a)
    if axis is None or not a.ndim:
        a, axis = a.reshape(-1), 0
    axis = normalize_axis_index(axis, a.ndim)
    return a[(slice(None),) * axis + (wrapped_indices(indices, a.shape[axis], mode),)]


def index_along_axis(shape: Shape, indices: Any, axis: int) -> tuple[Any, ...]:
    """The index that picks `indices` along `axis`, and every position along the other axes."""
    if indices.dtype.kind not in "iu":
        raise IndexError("`indices` must be an integer array")
    if indices.ndim != len(shape):
        raise ValueError("`indices` and `arr` must have the same number of dimensions")
    key: list[Any] = list(np.indices(shape, sparse=True))
    key[normalize_axis_index(axis, len(shape))] = indices
    return tuple(key)


@implements(np.take_along_axis)
def take_along_axis(arr: Any, indices: Any, axis: int | None = -1) -> Any:
    arr = as_tensor(arr)
    if axis is None:
        arr, axis = arr.reshape(-1), 0
    return arr[index_along_axis(arr.shape, as_tensor(indices), axis)]
