"""Diagonals and triangles, and the products of vectors and matrices that are not `matmul`."""

import operator
from typing import Any

import numpy as np

from fxforms.numpy._assembly import with_rank
from fxforms.numpy._operands import array_of, in_this_numpy
from fxforms.numpy._registry import implements
from fxforms.numpy._ufuncs import implements_ufunc
from fxforms.tensor.tensor import Tensor


@implements(np.diagflat)
def diagflat(v: Any, k: int = 0) -> Any:
    x, k = array_of(v).flatten(), operator.index(k)
    size = x.size + abs(k)
    flat = np.zeros_like(x, shape=size * size)
    flat[k if k >= 0 else -k * size :: size + 1][: x.size] = x
    return flat.reshape(size, size)


@implements(np.diag, exact=True)
def diag(v: Any, k: int = 0) -> Any:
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
def tril(m: Any, k: Any = 0) -> Any:
    x = array_of(m)
    return np.where(_lower_triangle(x, k), x, x.dtype.type(0))


@implements(np.triu)
def triu(m: Any, k: Any = 0) -> Any:
    x = array_of(m)
    return np.where(_lower_triangle(x, k - 1), x.dtype.type(0), x)


@implements(np.trace)
def trace(
    a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: Any = None, out: None = None
) -> Any:
    return np.diagonal(a, offset, axis1, axis2).sum(-1, dtype)


@implements(np.vander)
def vander(x: Any, N: int | None = None, increasing: bool = False) -> Any:
    x = array_of(x)
    if x.ndim != 1:
        raise ValueError("x must be a one-dimensional array or sequence.")
    count = len(x) if N is None else operator.index(N)
    factors = np.where(np.indices([count])[0] > 0, x[:, None], np.int_(1))
    return np.cumprod(factors, 1)[:, :: 1 if increasing else -1]


@implements(np.kron, c_order=False)
def kron(a: Any, b: Any) -> Any:
    rank = max(np.ndim(a), np.ndim(b))
    x, y = with_rank(a, rank), with_rank(b, rank)
    left = x.reshape([size for length in x.shape for size in (length, 1)])
    right = y.reshape([size for length in y.shape for size in (1, length)])
    return (left * right).reshape(list(map(operator.mul, x.shape, y.shape)))


@implements(np.cross, exact=True)
def cross(
    a: Any, b: Any, axisa: int = -1, axisb: int = -1, axisc: int = -1, axis: int | None = None
) -> Any:
    if axis is not None:
        axisa = axisb = axisc = axis
    x, y = array_of(a), array_of(b)
    if not x.ndim or not y.ndim:
        raise ValueError("At least one array has zero dimension")
    x, y = np.moveaxis(x, axisa, 0), np.moveaxis(y, axisb, 0)
    if (len(x), len(y)) != (3, 3):
        np.cross(np.ones(len(x)), np.ones(len(y)))  # NumPy decides whether 2-vectors are allowed
    u, v = list(x), list(y)

    def component(i: int, j: int) -> Any:
        """u[i] v[j] - u[j] v[i], without the terms of a third element that is missing."""
        if j >= len(u) or i >= len(v):
            return u[i] * v[j]
        return -(u[j] * v[i]) if i >= len(u) or j >= len(v) else u[i] * v[j] - u[j] * v[i]

    if len(u) == len(v) == 2:
        return array_of(component(0, 1))
    product = np.stack([component(1, 2), component(2, 0), component(0, 1)], -1)
    return np.moveaxis(product.copy(), -1, axisc)


@implements(np.vdot)
def vdot(a: Any, b: Any, /) -> Any:
    return np.dot(array_of(a).flatten().conj(), array_of(b).flatten())


def _core_axes_last(operands: list[Any], axes: Any) -> list[Any]:
    return [
        np.moveaxis(x, core, range(-np.size(core), 0))
        for x, core in zip(operands, axes, strict=False)
    ]


def _check_core_ranks(name: str, operands: list[Tensor], ranks: tuple[int, int]) -> None:
    for position, (x, rank) in enumerate(zip(operands, ranks, strict=True)):
        if x.ndim < rank:
            raise ValueError(f"{name}: Input operand {position} does not have enough dimensions")


@implements_ufunc(np.vecdot)
def vecdot(x: Tensor, y: Tensor, axes: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    if axes is not None and axis is not None:
        raise TypeError("cannot specify both 'axis' and 'axes'")
    _check_core_ranks("vecdot", [x, y], (1, 1))
    axes = axes or [-1 if axis is None else axis] * 3
    left, right = _core_axes_last([x, y], axes)
    product = (left.conj()[..., None, :] @ right[..., None])[..., 0]
    return (
        np.moveaxis(product, -1, axes[2] if len(axes) > 2 else -1) if keepdims else product[..., 0]
    )


@implements_ufunc(*in_this_numpy("matvec"))
def matvec(x: Tensor, y: Tensor, axes: Any = ((-2, -1), -1, -1)) -> Any:
    _check_core_ranks("matvec", [x, y], (2, 1))
    matrix, vector = _core_axes_last([x, y], axes)
    return np.moveaxis((matrix @ vector[..., None])[..., 0], -1, axes[2])


@implements_ufunc(*in_this_numpy("vecmat"))
def vecmat(x: Tensor, y: Tensor, axes: Any = (-1, (-2, -1), -1)) -> Any:
    _check_core_ranks("vecmat", [x, y], (1, 2))
    vector, matrix = _core_axes_last([x, y], axes)
    return np.moveaxis((vector.conj()[..., None, :] @ matrix)[..., 0, :], -1, axes[2])
