"""The QR and singular value decompositions.

With `complete`, the tall factor is square. Its added columns are any basis of what the others leave
out, so they have no derivative unless there is just one, and it is real.
"""

from collections.abc import Sequence

import numpy as np

from fxforms import ops
from fxforms.core.errors import UnsupportedError
from fxforms.core.types import Array, ArrayType, Value
from fxforms.ops.checks import check
from fxforms.ops.families import add_terms
from fxforms.ops.linalg.matrices import (
    Phases,
    adjoint,
    as_column,
    as_row,
    diagonal_mask,
    factorisation,
    half_triangle,
    hermitian_part,
    inverse_gaps,
    join_columns,
    product,
    real_dtype,
    real_part,
    reciprocal_or_nan,
    split_columns,
    sum_rows,
    transposed,
    triangle,
)
from fxforms.ops.linalg.triangles import divide_by_triangle

_ARBITRARY_BASIS = (
    "the result depends on the columns that svd(full_matrices=True) or qr(mode='complete') adds to "
    "make a factor square. They are an arbitrary basis and have no derivative. Use "
    "full_matrices=False or mode='reduced'; the projector onto them is I - Q @ Q.conj().T."
)


class _Basis:
    """Orthonormal columns, parted into those that the matrix determines and those added."""

    def __init__(self, columns: Value, count: int) -> None:
        complete = columns.shape[-1] > count
        parts: Sequence[Value] = split_columns(columns, count) if complete else (columns, None)
        self.thin, self._added = parts
        self._unique = columns.shape[-1] == count + 1 and columns.dtype.kind == "f"

    def complete_tangent(self, tangent: Value) -> Value:
        if self._added is None:
            return tangent
        if self._unique:
            return join_columns(
                tangent, -product(self.thin, product(adjoint(tangent), self._added))
            )
        return join_columns(tangent, ops.full(self._added.shape, np.nan, tangent.dtype))

    def thin_cotangent(self, g: Value) -> Value:
        if self._added is None:
            return g
        g, to_added = split_columns(g, self.thin.shape[-1])
        if self._unique:
            return g - product(self._added, product(adjoint(to_added), self.thin))
        unused = ops.equal(to_added, 0)
        zeros = check(to_added, unused, error=UnsupportedError, message=_ARBITRARY_BASIS)
        # A second derivative must see these zeros too, since theirs may not be zero.
        return g + as_column(sum_rows(transposed(zeros)))


def _infer_qr(a: ArrayType, *, complete: bool) -> list[ArrayType]:
    *stack, rows, columns = a.shape
    inner = rows if complete else columns
    return [ArrayType((*stack, *shape), a.dtype) for shape in ((rows, inner), (inner, columns))]


def _top_square(r: Value) -> Value:
    return ops.slice_axis(r, r.ndim - 2, range(r.shape[-1])) if r.shape[-2] > r.shape[-1] else r


def _qr_pushforward(da: Value, wanted: int, q: Value, r: Value, *, complete: bool) -> list[Value]:
    basis, square = _Basis(q, r.shape[-1]), _top_square(r)
    scaled = transposed(divide_by_triangle(square, transposed(da), lower=False, transpose=True))
    growth = half_triangle(2 * hermitian_part(product(adjoint(basis.thin), scaled)), lower=False)
    dr = product(growth, square)
    if square is not r:
        below = ops.full((*r.shape[:-2], r.shape[-2] - r.shape[-1], r.shape[-1]), 0, r.dtype)
        dr = ops.concatenate(dr, below, axis=r.ndim - 2)
    return [basis.complete_tangent(scaled - product(basis.thin, growth)), dr]


def _qr_adjoint(gs: Sequence[Value], q: Value, r: Value, *, complete: bool) -> Value:
    basis, square = _Basis(q, r.shape[-1]), _top_square(r)
    gq, gr = gs
    terms = []
    if gr is not None:
        terms.append(product(triangle(_top_square(gr), lower=False), adjoint(square)))
    if gq is not None:
        gq = basis.thin_cotangent(gq)
        terms.append(-product(adjoint(basis.thin), gq))
    rotated = 2 * hermitian_part(half_triangle(add_terms(terms), lower=False))
    scaled = add_terms([gq, product(basis.thin, rotated)])
    return adjoint(divide_by_triangle(square, adjoint(scaled), lower=False))


# For matrices with no more columns than rows. Its derivatives need the columns to be independent.
qr = factorisation(
    "qr",
    lambda a, *, complete: list(np.linalg.qr(a, "complete" if complete else "reduced")),
    _infer_qr,
    pushforward=_qr_pushforward,
    adjoint=_qr_adjoint,
)


def _svd(a: Array, *, complete: bool, vectors: bool) -> list[Array]:
    if not vectors:
        return [np.linalg.svd(a, compute_uv=False)]
    u, s, vh = np.linalg.svd(a, full_matrices=complete)
    return [s, u, vh.mT.conj()]


def _infer_svd(a: ArrayType, *, complete: bool, vectors: bool) -> list[ArrayType]:
    stack, count = a.shape[:-2], min(a.shape[-2:])
    bases = [ArrayType((*stack, n, n if complete else count), a.dtype) for n in a.shape[-2:]]
    return [ArrayType((*stack, count), real_dtype(a.dtype)), *(bases if vectors else [])]


def _inverse_sums(s: Value, is_complex: bool) -> Value:
    sums = as_row(s) + as_column(s)
    if is_complex:
        return reciprocal_or_nan(sums)
    # A real vector cannot change its phase, so one singular value of zero does no harm.
    return reciprocal_or_nan(ops.where(diagonal_mask(s.shape[-1]), 1, sums))


def _svd_pushforward(
    da: Value, wanted: int, s: Value, u: Value, v: Value, *, complete: bool
) -> list[Value]:
    if u.shape[-2] < v.shape[-2]:
        ds, *swapped = _svd_pushforward(adjoint(da), wanted, s, v, u, complete=complete)
        return [ds, *swapped[::-1]]
    basis = _Basis(u, s.shape[-1])
    u, moved = basis.thin, product(da, v)
    ds = real_part(sum_rows(ops.conj(u) * moved))
    if wanted == 1:
        return [ds]
    rotated = product(adjoint(u), moved)
    even = hermitian_part(rotated)
    together = even * inverse_gaps(s)
    apart = (rotated - even) * _inverse_sums(s, u.dtype.kind == "c")
    du, dv = product(u, together + apart), product(v, together - apart)
    if u.shape != v.shape:
        du = du + (moved - product(u, rotated)) * as_row(reciprocal_or_nan(s))
    if u.dtype.kind == "c":
        turn = Phases.by_row(v, 0).turn(dv)
        du, dv = du + u * turn, dv + v * turn
    return [ds, basis.complete_tangent(du), dv]


def _svd_adjoint(gs: Sequence[Value], s: Value, u: Value, v: Value, *, complete: bool) -> Value:
    to_s, gu, gv = gs
    if u.shape[-2] < v.shape[-2]:
        return adjoint(_svd_adjoint([to_s, gv, gu], s, v, u, complete=complete))
    basis = _Basis(u, s.shape[-1])
    terms = [None if to_s is None else basis.thin * as_row(to_s)]
    if gu is not None or gv is not None:
        gu = None if gu is None else basis.thin_cotangent(gu)
        terms.append(_singular_vectors_adjoint(gu, ops.or_zeros(gv, v), s, basis.thin, v))
    return product(add_terms(terms), adjoint(v))


def _singular_vectors_adjoint(gu: Value, gv: Value, s: Value, u: Value, v: Value) -> Value:
    """The cotangent of `da @ v` that comes from those of the vectors; `gu` may be `None`."""
    if u.dtype.kind == "c":
        overlaps = [
            as_row(sum_rows(ops.conj(g) * x)) for g, x in ((gu, u), (gv, v)) if g is not None
        ]
        gv = gv + Phases.by_row(v, 0).turn_adjoint(add_terms(overlaps))
    left = None if gu is None else product(adjoint(u), gu)
    right = product(adjoint(v), gv)
    together = add_terms([left, right]) * inverse_gaps(s)
    apart = add_terms([left, -right]) * _inverse_sums(s, u.dtype.kind == "c")
    inside = product(u, apart + hermitian_part(together - apart))
    if gu is None or u.shape == v.shape:
        return inside
    return inside + (gu - product(u, left)) * as_row(reciprocal_or_nan(s))


# The singular values s, then if `vectors` u and v, where a = u diag(s) vᴴ.
svd = factorisation(
    "svd", _svd, _infer_svd, pushforward=_svd_pushforward, adjoint=_svd_adjoint, vectors=True
)
