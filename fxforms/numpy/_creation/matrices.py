"""Building matrices: diagonals, triangles and Vandermonde matrices."""

import operator
from typing import Any

import numpy as np

from fxforms.numpy._shared.registry import implements
from fxforms.tensor.convert import array_of
from fxforms.tensor.tensor import AnyArray, ArrayLike, Tensor


@implements(np.diagflat)
def diagflat(v: ArrayLike, k: int = 0) -> Any:
    x, k = array_of(v).flatten(), operator.index(k)
    size = x.size + abs(k)
    flat = np.zeros_like(x, shape=size * size)
    flat[k if k >= 0 else -k * size :: size + 1][: x.size] = x
    return flat.reshape(size, size)


@implements(np.diag, exact=True)
def diag(v: ArrayLike, k: int = 0) -> AnyArray:
    x = array_of(v)
    if x.ndim not in (1, 2):
        raise ValueError("Input must be 1- or 2-d.")
    return np.diagflat(x, k) if x.ndim == 1 else np.diagonal(x, k)


def _lower_triangle(x: Tensor, k: Any) -> Any:
    if not x.ndim:
        raise TypeError("a triangle needs an array with at least one axis")
    rows, columns = (x.shape * 2)[-2:]
    return np.arange(rows)[:, None] + k >= np.arange(columns)


@implements(np.tril)
def tril(m: ArrayLike, k: Any = 0) -> Any:
    x = array_of(m)
    return np.where(_lower_triangle(x, k), x, x.dtype.type(0))


@implements(np.triu)
def triu(m: ArrayLike, k: Any = 0) -> Any:
    x = array_of(m)
    return np.where(_lower_triangle(x, k - 1), x.dtype.type(0), x)


@implements(np.vander)
def vander(x: ArrayLike, N: int | None = None, increasing: bool = False) -> AnyArray:
    x = array_of(x)
    if x.ndim != 1:
        raise ValueError("x must be a one-dimensional array or sequence.")
    count = len(x) if N is None else operator.index(N)
    factors = np.where(np.indices([count])[0] > 0, x[:, None], np.int_(1))
    return np.cumprod(factors, 1)[:, :: 1 if increasing else -1]
