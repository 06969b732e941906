"""Determinants, whose derivatives of every order hold at singular matrices too."""

import itertools
import string
from collections.abc import Sequence

import numpy as np

from fxforms import ops
from fxforms.core.masking import USES
from fxforms.core.primitive import JvpResults, MultiPrimitive, Primitive
from fxforms.core.types import Array, ArrayType, Value
from fxforms.ops.cotangents import Cotangent, VjpResults, dense
from fxforms.ops.families import add_terms, align_ranks
from fxforms.ops.linalg.matrices import (
    diagonal,
    matrix_function,
    only_where_read,
    per_matrix,
    real_dtype,
    real_part,
    sum_entries,
    transposed,
)
from fxforms.ops.linalg.solvers import as_double, inv, lu


def _products_of_others(values: Array, count: int) -> Array:
    """At each `count` distinct positions, the product of the values elsewhere; zero at repeats."""
    positions = np.indices((values.shape[-1],) * count, sparse=True)
    is_zero = values == 0
    logs = np.log(np.where(is_zero, 1, values), dtype=np.float64)

    def sum_of_others(terms: Array) -> Array:
        total: Array = terms.sum(-1).reshape(terms.shape[:-1] + (1,) * count)
        return total - sum(terms[..., position] for position in positions)

    vanishes = sum_of_others(is_zero) > 0
    for first, second in itertools.combinations(positions, 2):
        vanishes = vanishes | (first == second)
    products: Array = np.exp(np.where(vanishes, -np.inf, sum_of_others(logs)))
    return products


def _gradient_at_diagonal(values: Array, directions: Sequence[Array]) -> Array:
    """`det_gradient` at diag(values), by Leibniz's formula on the rows that the directions fill."""
    labels = string.ascii_lowercase[: len(directions) + 1]
    weights = _products_of_others(values, len(labels))
    total = np.zeros(())
    for order in itertools.permutations(labels):
        sign = (-1) ** sum(first > second for first, second in itertools.combinations(order, 2))
        entries = [f"...{row}{column}" for row, column in zip(labels, order, strict=True)]
        operands = ",".join([f"...{labels}", *entries[1:]])
        if order[0] == "a":
            on_diagonal = np.einsum(f"{operands}->...a", weights, *directions)
            term = on_diagonal[..., None] * np.eye(values.shape[-1])
        else:
            term = np.einsum(f"{operands}->{entries[0]}", weights, *directions)
        total = total + sign * term
    return total


def _gradient_by_svd(a: Array, directions: Sequence[Array]) -> Array:
    finite = np.isfinite(a).all((-2, -1), keepdims=True)
    u, values, vh = np.linalg.svd(np.where(finite, a, 0))
    rotated = [u.mT.conj() @ direction @ vh.mT.conj() for direction in directions]
    phase = np.where(finite, (np.linalg.det(u) * np.linalg.det(vh))[..., None, None], np.nan)
    gradient: Array = phase * (u.conj() @ _gradient_at_diagonal(values, rotated) @ vh.conj())
    return gradient.astype(a.dtype)


def _det_gradient(a: Array, *directions: Array) -> Array:
    if directions:
        return _gradient_by_svd(a, directions)
    # Accurate however ill-conditioned `a` is, as both factors come from the same elimination.
    with np.errstate(all="ignore"):
        determinant = np.linalg.det(a)[..., None, None]
        cofactors: Array = determinant * np.asarray(inv(a, check=False)).mT
        usable = np.isfinite(cofactors) & (abs(determinant) >= np.finfo(a.dtype).tiny)
    failed = ~usable.all((-2, -1))
    if failed.any():
        cofactors[failed] = _gradient_by_svd(a[failed], ())
    return cofactors


def _with_direction(position: int, new: Value, a: Value, *directions: Value) -> Value:
    """The derivative of `det_gradient` along `new`, in the operand at `position`."""
    kept = [direction for at, direction in enumerate(directions, 1) if at != position]
    return det_gradient(a, *kept, new)


# The gradient of the determinant's mixed derivative along the given directions; with none, the
# matrix of cofactors. Derivatives are symmetric in their directions, so this op is its own JVP and
# VJP. The stacks broadcast.
det_gradient: Primitive = Primitive(
    "det_gradient",
    _det_gradient,
    infer=lambda *types: ArrayType(np.broadcast_shapes(*(t.shape for t in types)), types[0].dtype),
    batch=lambda batch, *args: det_gradient(*align_ranks(batch, args)),
    jvp=lambda tangents, out, *args: add_terms(
        [_with_direction(at, t, *args) for at, t in enumerate(tangents) if t is not None]
    ),
    vjp=lambda position, out, *args: lambda g: _with_direction(position, g, *args),
)


def _cofactors(a: Value) -> Value:
    """`det_gradient(a)`, written out for the sizes at which that is cheaper, and fuses."""
    size = a.shape[-1]

    def shifted(rows: int, columns: int) -> Value:
        x = a
        for axis, shift in ((a.ndim - 2, rows), (a.ndim - 1, columns)):
            front, back = ops.split(x, sizes=(shift, size - shift), axis=axis)
            x = ops.concatenate(back, front, axis=axis)
        return x

    if size == 2:
        return shifted(1, 1) * np.array([[1, -1], [-1, 1]], a.dtype)
    if size == 3:
        return shifted(1, 1) * shifted(2, 2) - shifted(1, 2) * shifted(2, 1)
    return det_gradient(a)


def _sign_and_log(a: Value) -> tuple[Value, Value]:
    factors, _, sign = lu(as_double(a))
    pivots, last = diagonal(factors), (a.ndim - 2,)
    sizes = ops.absolute(pivots)
    signs = ops.over_nonzero(pivots, sizes) if a.dtype.kind == "c" else ops.sign(pivots)
    return sign * ops.reduce_prod(signs, axes=last), ops.reduce_sum(ops.log(sizes), axes=last)


def _slogdet_by_lu(a: Value) -> list[Value]:
    sign, log = _sign_and_log(a)
    return [ops.astype(sign, a.dtype), ops.astype(log, real_dtype(a.dtype))]


def _det_by_lu(a: Value) -> Value:
    sign, log = _sign_and_log(a)
    return ops.astype(sign * ops.exp(log), a.dtype)


det = matrix_function(
    "det",
    np.linalg.det,
    lambda a: ArrayType(a.shape[:-2], a.dtype),
    jvp=lambda tangents, out, a: sum_entries(_cofactors(a) * tangents[0]),
    vjp=lambda position, out, a: lambda g: per_matrix(g) * _cofactors(a),
    decompose=_det_by_lu,
)


def _log_det_gradient(a: Value) -> Value:
    return transposed(inv(a, check=False))


def _slogdet_jvp(tangents: Sequence[Value], a: Value) -> JvpResults:
    outs = slogdet(a)
    change = sum_entries(_log_det_gradient(a) * tangents[0])
    turn = outs[0] * ops.imag(change) * 1j if a.dtype.kind == "c" else None
    return outs, [turn, real_part(change)]


def _slogdet_vjp(needed: Sequence[int], a: Value) -> VjpResults:
    outs = slogdet(a)

    def pullback(gs: Sequence[Cotangent]) -> list[Cotangent]:
        to_sign, scale = map(dense, gs)
        if to_sign is not None and a.dtype.kind == "c":
            scale = add_terms([scale, ops.imag(to_sign * outs[0]) * 1j])
        if scale is None:
            return [None]
        return [only_where_read(gs, a.ndim - 2, per_matrix(scale) * _log_det_gradient(a))]

    return outs, pullback


# The determinant's sign or phase, and the logarithm of its magnitude.
slogdet: MultiPrimitive = MultiPrimitive(
    "slogdet",
    lambda a: list(np.linalg.slogdet(a)),
    lambda a: [ArrayType(a.shape[:-2], dtype) for dtype in (a.dtype, real_dtype(a.dtype))],
    batch=lambda batch, a: (slogdet(a), [True, True]),
    jvp=_slogdet_jvp,
    vjp=_slogdet_vjp,
    decompose=_slogdet_by_lu,
    masking=USES,
)
