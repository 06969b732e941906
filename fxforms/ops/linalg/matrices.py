"""Matrix algebra on stacks, and the rules that the matrix primitives share."""

import functools
import string
from collections.abc import Sequence
from typing import Any

import numpy as np

from fxforms import ops
from fxforms.core.masking import USES
from fxforms.core.primitive import MultiPrimitive, Primitive, Pullback, Rule
from fxforms.core.types import Array, ArrayType, DType, Value
from fxforms.ops.cotangents import Cotangent, dense


def require_square(a: ArrayType) -> ArrayType:
    if a.ndim < 2 or a.shape[-1] != a.shape[-2]:
        raise np.linalg.LinAlgError(f"expected square matrices, but got {a}")
    return a


def transposed(a: Value) -> Value:
    return ops.moveaxis(a, -1, -2)


def adjoint(a: Value) -> Value:
    return ops.conj(transposed(a))


def hermitian_part(a: Value) -> Value:
    return (a + adjoint(a)) * 0.5


def real_part(x: Value) -> Value:
    return ops.real(x) if x.dtype.kind == "c" else x


def real_dtype(dtype: DType) -> DType:
    return np.empty(0, dtype).real.dtype


def product(first: Value, *rest: Value) -> Value:
    """The matrix product, from left to right, of stacks of one length and dtype."""
    stack = string.ascii_uppercase[: first.ndim - 2]
    for factor in rest:
        first = ops.contract(first, factor, subscripts=f"{stack}ij,{stack}jk->{stack}ik")
    return first


def as_row(x: Value) -> Value:
    """Vectors in the shape that scales the columns of matrices."""
    return ops.reshape(x, shape=(*x.shape[:-1], 1, x.shape[-1]))


def as_column(x: Value) -> Value:
    return ops.reshape(x, shape=(*x.shape, 1))


def per_matrix(x: Value) -> Value:
    """Scalars in the shape that scales whole matrices."""
    return ops.reshape(x, shape=(*x.shape, 1, 1))


def sum_rows(a: Value) -> Value:
    return ops.reduce_sum(a, axes=(a.ndim - 2,))


def sum_entries(a: Value) -> Value:
    return ops.reduce_sum(a, axes=(a.ndim - 2, a.ndim - 1))


def split_columns(a: Value, count: int) -> Sequence[Value]:
    """The first `count` columns, and the others."""
    parts: list[Value] = ops.split(a, sizes=(count, a.shape[-1] - count), axis=a.ndim - 1)
    return parts


def join_columns(left: Value, right: Value) -> Value:
    return ops.concatenate(left, right, axis=left.ndim - 1)


@functools.lru_cache(maxsize=32)
def triangle_mask(size: int, lower: bool, strict: bool) -> Array:
    mask = np.tri(size, k=-strict, dtype=bool)
    mask.flags.writeable = False
    return mask if lower else mask.T


def diagonal_mask(size: int) -> Array:
    return np.eye(size, dtype=bool)


def triangle(a: Value, lower: bool, strict: bool = False) -> Value:
    """Square matrices with zeros outside one triangle, and on the diagonal too if `strict`."""
    return ops.where(triangle_mask(a.shape[-1], lower, strict), a, 0)


def half_triangle(a: Value, lower: bool) -> Value:
    """One triangle, with its diagonal halved: for Hermitian `a`, the T with T + Tᴴ = a."""
    return triangle(ops.where(diagonal_mask(a.shape[-1]), a * 0.5, a), lower)


def diagonal(a: Value) -> Value:
    size = a.shape[-1]
    flat = ops.reshape(a, shape=(*a.shape[:-2], size * size))
    return ops.slice_axis(flat, flat.ndim - 1, range(0, size * size, size + 1))


def diagonal_matrix(x: Value) -> Value:
    return ops.where(diagonal_mask(x.shape[-1]), as_row(x), 0)


def identity_like(a: Value) -> Value:
    return ops.broadcast_to(np.eye(a.shape[-1], dtype=a.dtype), a.shape)


def reciprocal_or_nan(x: Value) -> Value:
    """1 / x, with NaN and no warning at zero: the result may well go unused."""
    zero = ops.equal(x, 0)
    return ops.where(zero, np.nan, 1 / ops.where(zero, 1, x))


def inverse_gaps(x: Value) -> Value:
    """1 / (x[j] - x[i]) at [i, j]: zero on the diagonal, and NaN where two values are equal."""
    on_diagonal = diagonal_mask(x.shape[-1])
    gaps = ops.where(on_diagonal, 1, as_row(x) - as_column(x))
    return ops.where(on_diagonal, 0, reciprocal_or_nan(gaps))


class Phases:
    """Keeps complex unit columns in LAPACK's phase, in which one entry of each column is real."""

    def __init__(self, vectors: Value, anchors: Value) -> None:
        parts = ops.real(vectors)
        # An entry near zero fixes no phase, and dividing by it would only magnify rounding.
        usable = anchors & ops.greater(ops.absolute(parts), np.finfo(parts.dtype).eps ** 0.5)
        self._weights = ops.where(usable, 1 / ops.where(usable, parts, 1), 0)

    @classmethod
    def by_row(cls, vectors: Value, row: int) -> "Phases":
        return cls(vectors, (np.arange(vectors.shape[-2]) == row)[:, None])

    def turn(self, tangent: Value) -> Value:
        """The multiple of each column to add to `tangent`, so that its real entry stays real."""
        return as_row(sum_rows(ops.imag(tangent) * self._weights)) * -1j

    def turn_adjoint(self, overlap: Value) -> Value:
        """What turning adds to the cotangent, given the entrywise conj(cotangent) * columns."""
        return self._weights * as_row(sum_rows(ops.imag(overlap))) * 1j


def factorisation(
    name: str, impl: Rule, infer: Rule, *, pushforward: Rule, adjoint: Rule, **complete: Any
) -> MultiPrimitive:
    """An op that gives several factors of each matrix in one stack.

    Its derivatives are `pushforward(tangent, wanted, *factors)`, which gives the first `wanted`
    tangents, and `adjoint(cotangents, *factors)`, which is the conjugate transpose, as in the
    literature. They get the factors that the op gives with the parameters `complete`.
    """

    def factors(a: Value, params: dict[str, Any]) -> tuple[list[Value], int]:
        return primitive(a, **{**params, **complete}), len(infer(a, **params))

    def batch(batch: Any, a: Value, **params: Any) -> tuple[list[Value], list[bool]]:
        outs = primitive(a, **params)
        return outs, [True] * len(outs)

    def jvp(tangents: Sequence[Value], a: Value, **params: Any) -> tuple[Any, Any]:
        outs, wanted = factors(a, params)
        return outs[:wanted], pushforward(tangents[0], wanted, *outs, **others(params))

    def vjp(needed: Sequence[bool], a: Value, **params: Any) -> tuple[Any, Pullback]:
        outs, wanted = factors(a, params)

        def pullback(gs: Sequence[Cotangent]) -> list[Value]:
            conjugates = [None if g is None else ops.conj(dense(g)) for g in gs]
            conjugates += [None] * (len(outs) - wanted)
            return [ops.conj(adjoint(conjugates, *outs, **others(params)))]

        return outs[:wanted], pullback

    def others(params: dict[str, Any]) -> dict[str, Any]:
        return {key: value for key, value in params.items() if key not in complete}

    primitive = MultiPrimitive(name, impl, infer, batch, jvp, vjp, masking=USES)
    return primitive


def matrix_function(name: str, impl: Rule, infer: Rule, **rules: Any) -> Primitive:
    """An op with one operand and one result, for which a batch is just a longer stack."""
    primitive = Primitive(name, impl, infer, lambda batch, a, **p: primitive(a, **p), **rules)
    return primitive
