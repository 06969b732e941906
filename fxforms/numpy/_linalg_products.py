"""The products and views that `numpy.linalg` offers beside those of `numpy` itself."""

import functools
from typing import Any

import numpy as np

from fxforms.numpy._operands import implements_array
from fxforms.numpy._registry import implements
from fxforms.tensor.convert import as_tensor


@implements(np.linalg.matmul)
def matmul(x1: Any, x2: Any, /) -> Any:
    return np.matmul(x1, x2)


@implements(np.linalg.vecdot)
def vecdot(x1: Any, x2: Any, /, *, axis: int = -1) -> Any:
    return np.vecdot(np.moveaxis(x1, axis, -1), np.moveaxis(x2, axis, -1))


@implements_array(np.linalg.tensordot)
def tensordot(x1: Any, x2: Any, /, *, axes: Any = 2) -> Any:
    return np.tensordot(as_tensor(x1), x2, axes)


@implements(np.linalg.outer)
def outer(x1: Any, x2: Any, /) -> Any:
    x1, x2 = as_tensor(x1), as_tensor(x2)
    if x1.ndim != 1 or x2.ndim != 1:
        raise ValueError(f"Input arrays must be one-dimensional, but {x1.ndim=} and {x2.ndim=}.")
    return np.outer(x1, x2)


@implements(np.linalg.cross, c_order=False)
def cross(x1: Any, x2: Any, /, *, axis: int = -1) -> Any:
    x1, x2 = as_tensor(x1), as_tensor(x2)
    if x1.shape[axis] != 3 or x2.shape[axis] != 3:
        raise ValueError(
            f"Both input arrays must be (arrays of) 3-dimensional vectors, but they have "
            f"{x1.shape[axis]} and {x2.shape[axis]} components."
        )
    return np.cross(x1, x2, axis=axis)


@implements(np.linalg.trace)
def trace(x: Any, /, *, offset: int = 0, dtype: Any = None) -> Any:
    return np.sum(diagonal(x, offset=offset), axis=-1, dtype=dtype)


@implements(np.linalg.diagonal, exact=True)
def diagonal(x: Any, /, *, offset: int = 0) -> Any:
    return np.diagonal(x, offset, -2, -1)


@implements(np.linalg.matrix_transpose, exact=True)
def matrix_transpose(x: Any, /) -> Any:
    return np.matrix_transpose(x)


@implements(np.linalg.multi_dot)
def multi_dot(arrays: Any, *, out: None = None) -> Any:
    factors = [as_tensor(array) for array in arrays]
    if len(factors) < 2:
        raise ValueError("Expecting at least two arrays.")
    if len(factors) == 2:
        return np.dot(factors[0], factors[1])
    for position, factor in enumerate(factors):
        if factor.ndim != 2 and not (factor.ndim == 1 and position in (0, len(factors) - 1)):
            raise np.linalg.LinAlgError(
                f"{factor.ndim}-dimensional array given. Array must be two-dimensional"
            )
    sizes = [factors[0].size // max(factors[0].shape[-1], 1)]
    sizes += [factor.shape[0] for factor in factors[1:]]
    sizes += [factors[-1].size // max(factors[-1].shape[0], 1)]

    @functools.cache
    def cheapest(start: int, stop: int) -> tuple[int, int]:
        """The least cost of the product of factors[start:stop], and where it parts them."""
        costs = [
            (cheapest(start, at)[0] + cheapest(at, stop)[0] + sizes[start] * size * sizes[stop], at)
            for at, size in enumerate(sizes[start + 1 : stop], start + 1)
        ]
        return min(costs, default=(0, start))

    def multiply(start: int, stop: int) -> Any:
        at = cheapest(start, stop)[1]
        return factors[start] if at == start else np.dot(multiply(start, at), multiply(at, stop))

    return multiply(0, len(factors))
