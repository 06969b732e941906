"""Eigenvalues and, if `vectors`, eigenvectors.

Only the vectors' derivatives divide by the gaps between the values, so the values' own first
derivatives are finite where values repeat.
"""

from collections.abc import Sequence

import numpy as np

from fxforms import ops
from fxforms.core.types import Array, ArrayType, Value
from fxforms.ops.families import add_terms
from fxforms.ops.linalg.matrices import (
    Phases,
    adjoint,
    as_column,
    as_row,
    diagonal,
    diagonal_mask,
    diagonal_matrix,
    factorisation,
    hermitian_part,
    inverse_gaps,
    per_matrix,
    product,
    real_dtype,
    real_part,
    sum_rows,
    transposed,
)
from fxforms.ops.linalg.solves import solve

_PARALLEL = 1 - 1e-6  # the cosine of an angle between two eigenvectors


def _eigh(a: Array, *, lower: bool, vectors: bool) -> list[Array]:
    if vectors:
        return list(np.linalg.eigh(a, "L" if lower else "U"))
    return [np.linalg.eigvalsh(a, "L" if lower else "U")]


def _infer_eigh(a: ArrayType, *, lower: bool, vectors: bool) -> list[ArrayType]:
    return [ArrayType(a.shape[:-1], real_dtype(a.dtype)), a][: 1 + vectors]


def _hermitian_phases(v: Value, lower: bool) -> Phases:
    return Phases.by_row(v, 0 if lower else v.shape[-1] - 1)


def _eigh_pushforward(da: Value, wanted: int, w: Value, v: Value, *, lower: bool) -> list[Value]:
    moved = product(hermitian_part(da), v)
    dw = real_part(sum_rows(ops.conj(v) * moved))
    if wanted == 1:
        return [dw]
    dv = product(v, inverse_gaps(w) * product(adjoint(v), moved))
    if v.dtype.kind == "c":
        dv = dv + v * _hermitian_phases(v, lower).turn(dv)
    return [dw, dv]


def _eigh_adjoint(gs: Sequence[Value], w: Value, v: Value, *, lower: bool) -> Value:
    gw, gv = gs
    terms = [None if gw is None else v * as_row(gw)]
    if gv is not None:
        if v.dtype.kind == "c":
            gv = gv + _hermitian_phases(v, lower).turn_adjoint(ops.conj(gv) * v)
        terms.append(product(v, inverse_gaps(w) * product(adjoint(v), gv)))
    return hermitian_part(product(add_terms(terms), adjoint(v)))


# It reads the `lower` or the upper triangle. Its derivatives take the matrix to stay Hermitian.
eigh = factorisation(
    "eigh", _eigh, _infer_eigh, pushforward=_eigh_pushforward, adjoint=_eigh_adjoint, vectors=True
)


def _infer_eig(a: ArrayType, *, vectors: bool) -> list[ArrayType]:
    dtype = np.promote_types(a.dtype, np.complex64)
    return [ArrayType(a.shape[:-1], dtype), ArrayType(a.shape, dtype)][: 1 + vectors]


def _eig(a: Array, *, vectors: bool) -> list[Array]:
    outs = np.linalg.eig(a) if vectors else [np.linalg.eigvals(a)]
    return [out.astype(np.promote_types(a.dtype, np.complex64), copy=False) for out in outs]


def _general_phases(v: Value) -> Phases:
    # LAPACK makes the largest entry real. Of entries that tie for largest, this finds that one.
    largest = ops.argmax(transposed(ops.absolute(ops.real(v))))
    return Phases(v, ops.equal(np.arange(v.shape[-1])[:, None], as_row(largest)))


def _nan_if_defective(w: Value, v: Value) -> Value:
    """`v`, unless a repeated value has parallel vectors: slopes are then infinite, yet cancel."""
    repeats = ops.equal(as_row(w), as_column(w)) & ~diagonal_mask(w.shape[-1])
    parallel = ops.greater(ops.absolute(product(adjoint(v), v)), _PARALLEL)
    defective = ops.reduce_any(repeats & parallel, axes=(v.ndim - 2, v.ndim - 1))
    return v * ops.where(per_matrix(defective), np.nan, v.dtype.type(1))


def _eig_pushforward(da: Value, wanted: int, w: Value, v: Value) -> list[Value]:
    v = _nan_if_defective(w, v)
    rotated = solve(v, product(ops.astype(da, v.dtype), v), transpose=False, check=False)
    dw = diagonal(rotated)
    if wanted == 1 or not w.size:
        return [dw, None][:wanted]
    dv = product(v, inverse_gaps(w) * rotated)
    stretch = as_row(sum_rows(ops.real(ops.conj(v) * dv)))
    return [dw, dv + v * (_general_phases(v).turn(dv) - stretch)]


def _eig_adjoint(gs: Sequence[Value], w: Value, v: Value) -> Value:
    gw, gv = gs
    if not w.size:
        return v
    v = _nan_if_defective(w, v)
    terms = [None if gw is None else diagonal_matrix(gw)]
    if gv is not None:
        overlap = ops.conj(gv) * v
        gv = gv + _general_phases(v).turn_adjoint(overlap) - v * as_row(sum_rows(ops.real(overlap)))
        terms.append(ops.conj(inverse_gaps(w)) * product(adjoint(v), gv))
    return solve(ops.conj(v), product(add_terms(terms), adjoint(v)), transpose=True, check=False)


# Its results are complex, whatever their values.
eig = factorisation(
    "eig", _eig, _infer_eig, pushforward=_eig_pushforward, adjoint=_eig_adjoint, vectors=True
)
