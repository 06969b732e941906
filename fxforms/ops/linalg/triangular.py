"""Triangular systems and Cholesky factors."""

from collections.abc import Sequence

import numpy as np

from fxforms.core.types import Array, Value
from fxforms.ops.cotangents import Pullback
from fxforms.ops.linalg.matrices import (
    adjoint,
    half_triangle,
    hermitian_part,
    matrix_function,
    product,
    require_square,
    transposed,
    triangle,
    triangle_mask,
)
from fxforms.ops.linalg.solver_rules import checked, linear_solve

_SUBSTITUTION_BLOCK = 48


def _back_substitute(a: Array, b: Array, unit_diagonal: bool) -> Array:
    """Solve with the upper triangle of `a`.

    NumPy's general solver never pivots on such a matrix. Unlike SciPy's triangular one, it loops
    over a stack in C and wakes no second pool of BLAS threads.
    """
    size = a.shape[-1]
    if size <= _SUBSTITUTION_BLOCK:
        outside = np.eye(size, dtype=a.dtype) if unit_diagonal else 0
        return np.linalg.solve(np.where(triangle_mask(size, False, unit_diagonal), a, outside), b)
    top, bottom = slice(size // 2), slice(size // 2, size)
    last = _back_substitute(a[..., bottom, bottom], b[..., bottom, :], unit_diagonal)
    rest = b[..., top, :] - np.ascontiguousarray(a[..., top, bottom]) @ last
    return np.concatenate([_back_substitute(a[..., top, top], rest, unit_diagonal), last], -2)


def _triangular_solve(
    a: Array, b: Array, *, lower: bool, unit_diagonal: bool, transpose: bool, check: bool
) -> Array:
    def substitute(a: Array, b: Array) -> Array:
        if lower == transpose:
            return _back_substitute(a, b, unit_diagonal)
        return _back_substitute(a[..., ::-1, ::-1], b[..., ::-1, :], unit_diagonal)[..., ::-1, :]

    # Not left to the solver, which may also take NaN for a zero pivot.
    if check and not unit_diagonal and not a.diagonal(0, -2, -1).all():
        raise np.linalg.LinAlgError("Singular matrix")
    return checked(substitute, False, a.mT if transpose else a, b)


# It reads only the `lower` or the upper triangle of `a`, and takes a `unit_diagonal` as read.
triangular_solve = linear_solve(
    "triangular_solve",
    _triangular_solve,
    lambda a, *, lower, unit_diagonal: triangle(a, lower, strict=unit_diagonal),
)


def divide_by_triangle(a: Value, b: Value, lower: bool, transpose: bool = False) -> Value:
    """a⁻¹ b, or a⁻ᵀ b, as derivatives need it: a singular `a` gives NaN."""
    return triangular_solve(
        a, b, lower=lower, unit_diagonal=False, transpose=transpose, check=False
    )


def _cholesky_jvp(tangents: Sequence[Value], factor: Value, a: Value, *, check: bool) -> Value:
    half = divide_by_triangle(factor, hermitian_part(tangents[0]), lower=True)
    whitened = divide_by_triangle(factor, adjoint(half), lower=True)
    return product(factor, half_triangle(whitened, lower=True))


def _cholesky_vjp(position: int, factor: Value, a: Value, *, check: bool) -> Pullback:
    def pullback(g: Value) -> Value:
        whitened = half_triangle(product(transposed(factor), triangle(g, lower=True)), lower=True)
        half = divide_by_triangle(factor, whitened, lower=True, transpose=True)
        return hermitian_part(divide_by_triangle(factor, adjoint(half), lower=True, transpose=True))

    return pullback


# The lower factor, from the lower triangle. Its derivatives take the matrix to stay Hermitian.
cholesky = matrix_function(
    "cholesky",
    lambda a, *, check: checked(np.linalg.cholesky, check, a),
    lambda a, *, check: require_square(a),
    jvp=_cholesky_jvp,
    vjp=_cholesky_vjp,
)
