"""Linear systems, inverses and Cholesky factors."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fxforms import ops
from fxforms.core.primitive import Batch, Primitive, Pullback, Rule
from fxforms.core.types import Array, Value
from fxforms.ops.families import add_terms, all_with_batch
from fxforms.ops.linalg.matrices import (
    adjoint,
    half_triangle,
    hermitian_part,
    identity_like,
    matrix_function,
    product,
    transposed,
    triangle,
    triangle_mask,
)

_SUBSTITUTION_BLOCK = 48


def _checked(routine: Callable[..., Array], check: bool, *stacks: Array) -> Array:
    """`routine(*stacks)`, shaped like the last. Unless `check`, a matrix that fails gives NaN."""
    try:
        return routine(*stacks)
    except np.linalg.LinAlgError:
        if check:
            raise
    if stacks[0].ndim == 2:
        return np.full_like(stacks[-1], np.nan)
    return np.stack([_checked(routine, check, *parts) for parts in zip(*stacks, strict=True)])


def _linear_solve(name: str, impl: Rule, entries_read: Rule) -> Primitive:
    """An op `(a, b, transpose, check)` that solves a x = b, or aᵀ x = b, for equal stacks.

    `entries_read(a)` puts zeros in the place of the entries that the op ignores.
    """

    def batch(batch: Batch, a: Value, b: Value, **params: Any) -> Value:
        if batch.mapped[0]:
            return primitive(*all_with_batch(batch, (a, b)), **params)
        # The samples become more columns, so that the matrix is factored once.
        moved = ops.moveaxis(b, 0, -1)
        columns = ops.reshape(moved, shape=(*b.shape[1:-1], b.shape[-1] * batch.size))
        return ops.moveaxis(ops.reshape(primitive(a, columns, **params), shape=moved.shape), -1, 0)

    def jvp(
        tangents: Sequence[Value],
        x: Value,
        a: Value,
        b: Value,
        *,
        transpose: bool,
        check: bool,
        **params: Any,
    ) -> Value:
        da, db = tangents
        if da is not None:
            da = entries_read(da, **params)
            db = add_terms([db, -product(transposed(da) if transpose else da, x)])
        return primitive(a, db, transpose=transpose, check=False, **params)

    def vjp(
        position: int, x: Value, a: Value, b: Value, *, transpose: bool, check: bool, **params: Any
    ) -> Pullback:
        def to_b(g: Value) -> Value:
            return primitive(a, g, transpose=not transpose, check=False, **params)

        def to_a(g: Value) -> Value:
            left, right = (x, -to_b(g)) if transpose else (-to_b(g), x)
            return entries_read(product(left, transposed(right)), **params)

        return to_b if position else to_a

    primitive = Primitive(name, impl, lambda a, b, **params: b, batch, jvp, vjp)
    return primitive


def _solve(a: Array, b: Array, *, transpose: bool, check: bool) -> Array:
    return _checked(np.linalg.solve, check, a.mT if transpose else a, b)


solve = _linear_solve("solve", _solve, lambda a: a)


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

    return _checked(substitute, check, a.mT if transpose else a, b)


# It reads only the `lower` or the upper triangle of `a`, and takes a `unit_diagonal` as read.
triangular_solve = _linear_solve(
    "triangular_solve",
    _triangular_solve,
    lambda a, *, lower, unit_diagonal: triangle(a, lower, strict=unit_diagonal),
)


def divide_by_triangle(a: Value, b: Value, lower: bool, transpose: bool = False) -> Value:
    """a⁻¹ b, or a⁻ᵀ b, as derivatives need it: a singular `a` gives NaN."""
    return triangular_solve(
        a, b, lower=lower, unit_diagonal=False, transpose=transpose, check=False
    )


def _inv_vjp(position: int, out: Value, a: Value, *, check: bool) -> Pullback:
    return lambda g: -product(transposed(out), g, transposed(out))


inv = matrix_function(
    "inv",
    lambda a, *, check: _checked(np.linalg.inv, check, a),
    lambda a, *, check: a,
    jvp=lambda tangents, out, a, *, check: -product(out, tangents[0], out),
    vjp=_inv_vjp,
    decompose=lambda a, *, check: solve(a, identity_like(a), transpose=False, check=check),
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
    lambda a, *, check: _checked(np.linalg.cholesky, check, a),
    lambda a, *, check: a,
    jvp=_cholesky_jvp,
    vjp=_cholesky_vjp,
)
