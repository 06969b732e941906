"""Inserting data into arrays: the functions that write to their first argument, and `flat`."""

import contextlib
from collections.abc import Iterator
from typing import Any

import numpy as np

from fxforms.numpy._indexing.taking import index_along_axis, writable_diagonal
from fxforms.numpy._shared.arguments import wrapped_indices
from fxforms.numpy._shared.registry import implements, name_of
from fxforms.tensor.assignment import assigned, check_cast, store
from fxforms.tensor.convert import (
    array_of,
    as_tensor,
    kind_of,
    layout_of_any,
    takes_writes,
    weak_kind,
)
from fxforms.tensor.dispatch import register
from fxforms.tensor.handle import Kind
from fxforms.tensor.tensor import AnyArray, ArrayLike, DTypeArg, Tensor


@contextlib.contextmanager
def write_target(target: Any, function: Any) -> Iterator[Any]:
    """`target` as a tensor to write to. A plain array gets the result, if that is not traced."""
    if not takes_writes(target):
        raise TypeError(f"{name_of(function)} writes to its first argument, which must be an array")
    if type(target) is Tensor:
        target._check_writable()
        yield target
    else:
        yield (copy := np.copy(as_tensor(target)))
        store(target, copy, name_of(function))


@contextlib.contextmanager
def flat_target(x: Any) -> Iterator[Any]:
    """The elements of `x` in C order, to write to."""
    if layout_of_any(x) is None and x.ndim:
        yield x.reshape(-1)
    else:
        yield (elements := x.flatten())
        x[...] = elements.reshape(x.shape)


@implements(np.copyto, exact=True)
def copyto(dst: Any, src: ArrayLike, casting: Any = "same_kind", where: ArrayLike = True) -> None:
    with write_target(dst, np.copyto) as x:
        source = weak_kind(src)
        if isinstance(source, type):
            np.copyto(np.empty((), x.dtype), source() if type(src) is Tensor else src, casting)
        else:
            check_cast(source, x.dtype, casting)
        if where is not True:
            if isinstance(where, Tensor | np.ndarray) and where.dtype.kind != "b":
                raise TypeError(f"Cannot cast array data from {where.dtype!r} to dtype('bool')")
            new = Tensor(assigned(src, x.shape, x.dtype))
            src = np.where(np.broadcast_to(where, x.shape), new, x)
        x[...] = src


@implements(np.put, exact=True)
def put(a: AnyArray, ind: ArrayLike, v: ArrayLike, mode: str = "raise") -> None:
    with write_target(a, np.put) as x, flat_target(x) as elements:
        places, values = wrapped_indices(ind, x.size, mode).flatten(), array_of(v)
        if values.size:
            elements[places] = np.resize(values, places.size)


@implements(np.put_along_axis, exact=True)
def put_along_axis(arr: AnyArray, indices: ArrayLike, values: ArrayLike, axis: int | None) -> None:
    taken_as = flat_target if axis is None else contextlib.nullcontext
    with write_target(arr, np.put_along_axis) as x, taken_as(x) as target:
        target[index_along_axis(target.shape, as_tensor(indices), axis or 0)] = values


def _mask_and_values(x: Tensor, mask: Any, values: Any, name: str) -> tuple[Any, Any]:
    """The mask in the shape of `x`, and the values as a vector of its dtype."""
    if (mask := array_of(mask)).size != x.size:
        raise ValueError(f"{name}: mask and data must be the same size")
    if kind_of(values) is Kind.ARRAY and hasattr(values, "dtype"):
        values = array_of(values).astype(x.dtype, casting="safe")
    else:
        values = Tensor(assigned(values, array_of(values).shape, x.dtype))
    return mask.astype(bool).reshape(x.shape), values.flatten()


@implements(np.putmask, exact=True)
def putmask(a: AnyArray, /, mask: ArrayLike, values: ArrayLike) -> None:
    with write_target(a, np.putmask) as x:
        mask, values = _mask_and_values(x, mask, values, "putmask")
        if values.size:
            x[...] = np.where(mask, np.resize(values, x.shape), x)


@implements(np.place, exact=True)
def place(arr: AnyArray, mask: ArrayLike, vals: ArrayLike) -> None:
    with write_target(arr, np.place) as x:
        mask, values = _mask_and_values(x, mask, vals, "place")
        if values.size:
            turns = (np.cumsum(mask).reshape(x.shape) - 1) % values.size
            x[...] = np.where(mask, values[turns], x)
        elif mask.any():
            raise ValueError("Cannot insert from an empty array!")


@implements(np.fill_diagonal, exact=True)
def fill_diagonal(a: AnyArray, val: ArrayLike, wrap: bool = False) -> None:
    with write_target(a, np.fill_diagonal) as x:
        if x.ndim < 2:
            raise ValueError("array must be at least 2-d")
        if x.ndim > 2 and len(set(x.shape)) > 1:
            raise ValueError("All dimensions of input must be of equal length")
        if np.ndim(val) and not np.size(val):
            return
        if wrap and x.ndim == 2:
            x.flat[:: x.shape[1] + 1] = val
            return
        while x.ndim > 1:
            x = writable_diagonal(x)
        x[...] = np.resize(array_of(val), x.size) if np.ndim(val) else val


class FlatView:
    """`tensor.flat`: the elements in C order, whatever the layout."""

    def __init__(self, base: Tensor) -> None:
        self.base = base

    def __len__(self) -> int:
        return self.base.size

    def __iter__(self) -> Iterator[Any]:
        return (self.base[index] for index in np.ndindex(self.base.shape))

    def _place(self, position: int) -> tuple[Any, ...]:
        return np.unravel_index(range(self.base.size)[position], self.base.shape)

    def __getitem__(self, key: Any) -> Any:
        if type(key) is int:
            return self.base[self._place(key)]
        return self.base.flatten()[key].copy()

    def __setitem__(self, key: Any, value: Any) -> None:
        if type(key) is int:
            self.base[self._place(key)] = value
            return
        if not np.size(value):
            return
        elements = self.base.flatten()
        if np.ndim(value):
            # Unlike assignment, this repeats or cuts the values to fit.
            places = elements[key]
            cycle = np.arange(places.size).reshape(places.shape) % np.size(value)
            value = as_tensor(value).reshape(-1)[cycle]
        elements[key] = value
        self.base[...] = elements.reshape(self.base.shape)

    def __array__(self, dtype: DTypeArg = None, copy: bool | None = None) -> Any:
        return self.base.flatten().__array__(dtype, copy)


register(np.flatiter, FlatView)
