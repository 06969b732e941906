"""Matrix and tensor products, each of which is one contraction."""

import functools
import operator
import string
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from fxforms import ops
from fxforms.core.types import Shape, Value
from fxforms.numpy._operands import implements_array
from fxforms.numpy._registry import implements
from fxforms.numpy._ufuncs import implements_ufunc
from fxforms.tensor.convert import as_tensor, released, result_tensor, value_as
from fxforms.tensor.tensor import FUNCTIONS, Tensor

_LABELS = string.ascii_letters


@functools.lru_cache(maxsize=1024)
def _matmul_plan(x_shape: Shape, y_shape: Shape) -> tuple[Shape, Shape, str]:
    """The operands' shapes without the stack axes that broadcast, and the subscripts."""
    if not x_shape or not y_shape:
        raise ValueError(
            f"matmul: Input operand {int(bool(x_shape))} does not have enough dimensions"
        )
    inner = y_shape[-2] if len(y_shape) > 1 else y_shape[0]
    if x_shape[-1] != inner:
        raise ValueError(
            f"matmul: Input operand 1 has a mismatch in its core dimension 0: shapes {x_shape} and "
            f"{y_shape} (size {inner} is different from {x_shape[-1]})"
        )
    stack = np.broadcast_shapes(x_shape[:-2], y_shape[:-2])
    stack_labels = _LABELS.replace("ijk", "")[: len(stack)]

    def without_broadcasting(shape: Shape, core: str) -> tuple[Shape, str]:
        own = zip(shape[-3::-1], stack[::-1], stack_labels[::-1], strict=False)
        kept = [(size, label) for size, whole, label in own if size == whole][::-1]
        return (*(size for size, _ in kept), *shape[-2:]), "".join(c for _, c in kept) + core

    rows, columns = "i" * (len(x_shape) > 1), "k" * (len(y_shape) > 1)
    x_shape, left = without_broadcasting(x_shape, rows + "j")
    y_shape, right = without_broadcasting(y_shape, "j" + columns)
    return x_shape, y_shape, f"{left},{right}->{stack_labels}{rows}{columns}"


@implements_ufunc(np.matmul)
def matmul(x: Any, y: Any, axes: Any = None) -> Any:
    if axes is not None:
        x, y = (
            np.moveaxis(t, core, range(-np.size(core), 0))
            for t, core in zip((x, y), axes, strict=False)
        )
        product, core = matmul(x, y), axes[2] if len(axes) > 2 else ()
        return np.moveaxis(product, range(-np.size(core), 0), core)
    return _matrix_product(x._read(), y._read())


def _matrix_product(x: Value, y: Value) -> Tensor:
    x_shape, y_shape, subscripts = _matmul_plan(x.shape, y.shape)
    x, y = ops.reshape_to(x, x_shape), ops.reshape_to(y, y_shape)
    return result_tensor(ops.contract(x, y, subscripts=subscripts))


_promoting_matmul = FUNCTIONS[np.matmul]


def _matmul_with_short_cut(x: Any, y: Any, **core: Any) -> Any:
    """Two C-contiguous tensors of one dtype leave nothing to promote, and no layout to work out."""
    if type(x) is type(y) is Tensor and x._layout is y._layout is None and not core:
        left, right = x._read(), y._read()
        if left.dtype is right.dtype:
            return released(_matrix_product(left, right))
    return _promoting_matmul(x, y, **core)


FUNCTIONS[np.matmul] = _matmul_with_short_cut


@functools.lru_cache(maxsize=1024)
def _tensordot_subscripts(x_ndim: int, y_ndim: int, x_axes: Shape, y_axes: Shape) -> str:
    left, right = _LABELS[:x_ndim], list(_LABELS[x_ndim : x_ndim + y_ndim])
    for x_axis, y_axis in zip(x_axes, y_axes, strict=True):
        right[y_axis] = left[x_axis]
    out = [label for label in (*left, *right) if (label in left) != (label in right)]
    return f"{left},{''.join(right)}->{''.join(out)}"


@implements_array(np.tensordot)
def tensordot(a: Any, b: Any, axes: Any = 2) -> Tensor:
    a, b = as_tensor(a), as_tensor(b)
    if not np.iterable(axes):
        axes = range(-operator.index(axes), 0), range(operator.index(axes))
    a_axes, b_axes = normalize_axis_tuple(axes[0], a.ndim), normalize_axis_tuple(axes[1], b.ndim)
    if len(a_axes) != len(b_axes):
        raise ValueError("shape-mismatch for sum")
    dtype = np.promote_types(a.dtype, b.dtype)
    subscripts = _tensordot_subscripts(a.ndim, b.ndim, a_axes, b_axes)
    return result_tensor(
        ops.contract(value_as(a, dtype), value_as(b, dtype), subscripts=subscripts)
    )


@implements(np.dot)
def dot(a: Any, b: Any, out: None = None) -> Tensor:
    a, b = as_tensor(a), as_tensor(b)
    return tensordot(a, b, (-1, max(b.ndim - 2, 0)) if a.ndim and b.ndim else 0)


@implements(np.inner)
def inner(a: Any, b: Any, /) -> Tensor:
    a, b = as_tensor(a), as_tensor(b)
    return tensordot(a, b, (-1, -1) if a.ndim and b.ndim else 0)


@implements(np.outer)
def outer(a: Any, b: Any, out: None = None) -> Tensor:
    return tensordot(as_tensor(a).flatten(), as_tensor(b).flatten(), 0)
