"""Joining arrays along an axis."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from fxforms import ops
from fxforms.core.types import Value
from fxforms.numpy._registry import implements
from fxforms.tensor.convert import result_tensor, value_of
from fxforms.tensor.tensor import Tensor


def _joined(values: Sequence[Value], axis: int, dtype: Any, casting: Any) -> Tensor:
    dtypes = {value.dtype for value in values}
    dtype = np.result_type(*dtypes) if dtype is None else np.dtype(dtype)
    for given in dtypes:
        if not np.can_cast(given, dtype, casting):
            raise TypeError(
                f"Cannot cast array data from {given!r} to {dtype!r} according to the rule "
                f"{casting!r}"
            )
    return result_tensor(ops.concatenate(*(ops.astype(v, dtype) for v in values), axis=axis))


@implements(np.concatenate)
def concatenate(
    arrays: Any,
    /,
    axis: int | None = 0,
    out: None = None,
    *,
    dtype: Any = None,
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
