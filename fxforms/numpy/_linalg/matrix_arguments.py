"""Turning the arguments of linear algebra functions into what the matrix primitives take."""

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
from numpy.linalg import LinAlgError

from fxforms import ops
from fxforms.core.types import Value
from fxforms.tensor.convert import value_of
from fxforms.tensor.tensor import ArrayLike, Tensor

Matrices = TypeVar("Matrices", bound=Value | Tensor)


def lapack_values(*operands: Any) -> list[Value]:
    """The operands' values in the one dtype that `numpy.linalg` gives its results."""
    values = [value_of(operand) for operand in operands]
    dtypes = [x.dtype if x.dtype.kind in "fc" else np.dtype(float) for x in values]
    for dtype in dtypes:
        if dtype.char not in "fdFD":
            raise TypeError(f"array type {dtype.name} is unsupported in linalg")
    return [ops.astype(x, np.result_type(*dtypes)) for x in values]


def require_matrices(a: Matrices, square: bool = False) -> Matrices:
    if a.ndim < 2:
        raise LinAlgError(
            f"{a.ndim}-dimensional array given. Array must be at least two-dimensional"
        )
    if square and a.shape[-1] != a.shape[-2]:
        raise LinAlgError("Last 2 dimensions of the array must be square")
    return a


def matrices(a: ArrayLike, square: bool = False) -> Value:
    return require_matrices(lapack_values(a)[0], square)


def solve_broadcast(solver: Callable[[Value, Value], Value], a: Value, b: Value) -> Value:
    """`solver(a, b)` for stacks that broadcast, where `b` may also be one vector.

    Right-hand sides that share a matrix become columns of one system, so it is factored once.
    """
    if b.ndim == 0 or b.shape[-min(b.ndim, 2)] != a.shape[-1]:
        raise ValueError(
            f"solve: the matrix has shape {a.shape}, so the right-hand side must have shape "
            f"({a.shape[-1]},) or (..., {a.shape[-1]}, k), but it has shape {b.shape}. For a stack "
            f"of vectors, pass b[..., None]."
        )
    if b.ndim == 1:
        x = solve_broadcast(solver, a, ops.reshape(b, shape=(*b.shape, 1)))
        return ops.reshape(x, shape=x.shape[:-1])
    if a.shape[:-2] == b.shape[:-2]:
        return solver(a, b)
    stack = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    own = (1,) * (len(stack) + 2 - a.ndim) + a.shape[:-2]
    kept = [axis for axis, size in enumerate(stack) if own[axis] == size]
    shared = [axis for axis in range(len(stack)) if axis not in kept]
    order = [*kept, len(stack), *shared, len(stack) + 1]
    moved = ops.permute(ops.broadcast_to(b, (*stack, *b.shape[-2:])), order)
    rows = moved.shape[: len(kept) + 1]
    columns = ops.reshape_to(moved, (*rows, int(np.prod(moved.shape[len(rows) :]))))
    x = solver(ops.reshape_to(a, (*rows, rows[-1])), columns)
    return ops.permute(ops.reshape_to(x, moved.shape), ops.inverse_permutation(order))
