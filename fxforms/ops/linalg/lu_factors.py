"""The LU factorisation, and general solves in terms of it.

NumPy keeps its factors to itself, so eager code does not come here. Compiled code does, and then a
solve, its derivatives and the determinant of one matrix all share one factorisation.
"""

from collections.abc import Sequence

import numpy as np

from fxforms import ops
from fxforms.core.types import Array, ArrayType, Value
from fxforms.ops.cotangents import OrZero
from fxforms.ops.linalg.factorisation_rules import Factors, factorisation
from fxforms.ops.linalg.matrices import (
    adjoint,
    diagonal,
    product,
    real_dtype,
    require_square,
    transposed,
    triangle,
)
from fxforms.ops.linalg.triangular import triangular_solve
from fxforms.ops.sorting import pick_in_rows, place_in_rows


def _infer_lu(a: ArrayType) -> list[ArrayType]:
    order = ArrayType(require_square(a).shape[:-1], np.dtype(np.intp))
    return [ArrayType(a.shape, a.dtype), order, ArrayType(a.shape[:-2], real_dtype(a.dtype))]


def _lu(a: Array) -> list[Array]:
    import scipy.linalg

    types = _infer_lu(ArrayType(a.shape, a.dtype))
    if not a.size:
        return [np.ones(*type) for type in types]
    places, lower, upper = scipy.linalg.lu(a, p_indices=True, check_finite=False)
    inversions = np.triu(places[..., :, None] > places[..., None, :]).sum((-2, -1))
    outs = np.tril(lower, -1) + upper, np.argsort(places), 1 - 2 * (inversions % 2)
    return [np.asarray(out, type.dtype) for out, type in zip(outs, types, strict=True)]


def _divide(factors: Value, b: Value, lower: bool, transpose: bool, check: bool = False) -> Value:
    return triangular_solve(
        factors, b, lower=lower, unit_diagonal=lower, transpose=transpose, check=check
    )


def _lower_and_upper(factors: Value) -> tuple[Value, Value]:
    unit = np.eye(factors.shape[-1], dtype=factors.dtype)
    return triangle(factors, lower=True, strict=True) + unit, triangle(factors, lower=False)


class _Elimination(Factors, kind="lu"):
    def pushforward(self, da: Value, wanted: int) -> list[OrZero]:
        factors, order, _ = self.factors
        lower, upper = _lower_and_upper(factors)
        half = _divide(factors, pick_in_rows(da, order), lower=True, transpose=False)
        inner = transposed(_divide(factors, transposed(half), lower=False, transpose=True))
        below, above = triangle(inner, lower=True, strict=True), triangle(inner, lower=False)
        return [product(lower, below) + product(above, upper), None, None]

    def adjoint(self, gs: Sequence[OrZero]) -> Value:
        factors, order, _ = self.factors
        (lower, upper), g = _lower_and_upper(factors), ops.or_zeros(gs[0], factors)
        below = triangle(product(adjoint(lower), g), lower=True, strict=True)
        inner = below + triangle(product(g, adjoint(upper)), lower=False)
        half = transposed(_divide(factors, adjoint(inner), lower=False, transpose=False))
        return place_in_rows(ops.conj(_divide(factors, half, lower=True, transpose=True)), order)


# L below the diagonal and U on and above it, the `order` with a[order] = L U, and its sign.
lu = factorisation("lu", _lu, _infer_lu, _Elimination)


def _as_double(x: Value) -> Value:
    """NumPy eliminates in double precision, whatever the dtype."""
    return ops.astype(x, np.promote_types(x.dtype, np.float64))


def solve_by_lu(a: Value, b: Value, *, transpose: bool, check: bool) -> Value:
    factors, order, _ = lu(_as_double(a))
    x = _as_double(b) if transpose else pick_in_rows(_as_double(b), order)
    for lower in (not transpose, transpose):
        x = _divide(factors, x, lower, transpose, check)
    return ops.astype(place_in_rows(x, order) if transpose else x, b.dtype)


def _sign_and_log(a: Value) -> tuple[Value, Value]:
    factors, _, sign = lu(_as_double(a))
    pivots, last = diagonal(factors), (a.ndim - 2,)
    sizes = ops.absolute(pivots)
    signs = (
        pivots / ops.where(ops.equal(sizes, 0), 1, sizes)
        if a.dtype.kind == "c"
        else ops.sign(pivots)
    )
    return sign * ops.reduce_prod(signs, axes=last), ops.reduce_sum(ops.log(sizes), axes=last)


def slogdet_by_lu(a: Value) -> list[Value]:
    sign, log = _sign_and_log(a)
    return [ops.astype(sign, a.dtype), ops.astype(log, real_dtype(a.dtype))]


def det_by_lu(a: Value) -> Value:
    sign, log = _sign_and_log(a)
    return ops.astype(sign * ops.exp(log), a.dtype)
