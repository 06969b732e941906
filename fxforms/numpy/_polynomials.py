"""Polynomials as vectors of coefficients, with the highest power first."""

import warnings
from typing import Any

import numpy as np

from fxforms.core.errors import ConcretizationError, UnsupportedError
from fxforms.core.types import Value
from fxforms.numpy._assembly import with_rank
from fxforms.numpy._dropped_zeros import shortened, with_leading_zeros
from fxforms.numpy._operands import array_of, checked, known, new_array
from fxforms.numpy._registry import implements, static
from fxforms.tensor.convert import is_traced
from fxforms.tensor.tensor import Tensor


def coefficients(p: Any) -> Any:
    if isinstance(p, np.poly1d):
        raise UnsupportedError(
            "an np.poly1d cannot hold tensors, so it cannot be the result here. Pass its .coeffs."
        )
    return with_rank(p, 1)


@implements(np.polyval)
def polyval(p: Any, x: Any) -> Any:
    x = array_of(x)
    total = np.zeros_like(x)
    for coefficient in with_leading_zeros(array_of(p)):
        total = total * x + coefficient
    return total


def _termwise(op: np.ufunc, a1: Any, a2: Any) -> Tensor:
    given = coefficients(a1), coefficients(a2)
    pair = [with_leading_zeros(p) for p in given]
    length = max(map(len, pair))
    total = op(*(p if len(p) == length else np.pad(p, (length - len(p), 0)) for p in pair))
    return shortened(total, max(map(len, given)))


@implements(np.polyadd, exact=True)
def polyadd(a1: Any, a2: Any) -> Any:
    return _termwise(np.add, a1, a2)


@implements(np.polysub, exact=True)
def polysub(a1: Any, a2: Any) -> Any:
    return _termwise(np.subtract, a1, a2)


def _factor(a: Any) -> tuple[Value, int]:
    """A factor's coefficients, and how many of them are leading zeros that NumPy drops."""
    p = with_leading_zeros(coefficients(a))
    if p.ndim > 1:
        raise ValueError("Polynomial must be 1d only.")
    if not len(p):
        return np.zeros_like(p, shape=1), 0
    if (values := known(p)) is not None:
        zeros = len(p) - max(len(np.trim_zeros(values, "f")), 1)
        return (p, zeros) if is_traced(p) else (p[zeros:], 0)
    message = (
        "np.polymul drops leading zeros, but shapes cannot depend on data under vmap or jit. "
        "np.convolve gives the same product and keeps them."
    )
    return checked(p, p[0] != 0, message, ConcretizationError) if len(p) > 1 else p, 0


@implements(np.polymul, exact=True)
def polymul(a1: Any, a2: Any) -> Any:
    (p, m), (q, n) = _factor(a1), _factor(a2)
    product = np.convolve(p[m:], q[n:])
    if not m + n:
        return new_array(product)
    # The terms of the dropped zeros are added apart, so that 0 * inf cannot reach the values.
    whole = np.pad(product, (m + n, 0))
    for zeros, other in ((p[:m], q), (q[:n], np.pad(p[m:], (m, 0)))):
        if len(zeros):
            terms = np.convolve(zeros, np.where(np.isfinite(other), other, other.dtype.type(0)))
            whole = whole + np.pad(terms, (0, len(whole) - len(terms)))
    return shortened(whole, len(product), np.concatenate([p[:m], q[:n]]))


def _order(m: Any) -> int:
    if int(m) < 0:
        raise ValueError("The order of a derivative or an integral cannot be negative")
    return int(m)


@implements(np.polyder, exact=True)
def polyder(p: Any, m: int = 1) -> Any:
    p = given = array_of(p)
    for _ in range(_order(m)):
        p = with_leading_zeros(p)
        p = np.arange(len(p) - 1, 0, -1) * p[:-1]
    return p if p is given else shortened(p, max(len(given) - _order(m), 0))


@implements(np.polyint, exact=True)
def polyint(p: Any, m: int = 1, k: Any = None) -> Any:
    count = _order(m)
    constants = with_rank(np.zeros(count) if k is None else k, 1)
    if len(constants) < count and len(constants) != 1:
        raise ValueError("k must be a scalar or a rank-1 array of length 1 or >m.")
    if len(constants) < count:
        constants = constants * np.ones(count)
    p = given = coefficients(p) if isinstance(p, np.poly1d) else array_of(p)
    for constant in constants[:count]:
        p = with_leading_zeros(p)
        p = np.concatenate([p / np.arange(len(p), 0, -1), constant[None]])
    return p if p is given else shortened(p, len(given) + count)


@implements(np.poly)
def poly(seq_of_zeros: Any) -> Any:
    zeros = with_rank(seq_of_zeros, 1)
    if zeros.ndim == 2 and len(zeros) == zeros.shape[1] != 0:
        dtype, zeros = zeros.dtype, np.linalg.eigvals(zeros)
    elif zeros.ndim == 1:
        zeros = zeros.astype(np.mintypecode(zeros.dtype.char))
        dtype = zeros.dtype
    else:
        raise ValueError("input must be 1d or non-empty square 2d array.")
    if not len(zeros):
        return 1.0
    p = np.ones_like(zeros, shape=1)
    for zero in zeros:
        p = np.pad(p, (0, 1)) - np.pad(zero * p, (1, 0))
    if dtype.kind != "c":
        return p.real
    values = static(zeros, "the dtype of np.poly")
    return p.real if (np.sort(values) == np.sort(values.conj())).all() else p


@implements(np.polyfit, c_order=False)
def polyfit(
    x: Any,
    y: Any,
    deg: int,
    rcond: Any = None,
    full: bool = False,
    w: Any = None,
    cov: Any = False,
) -> Any:
    x, y, terms = array_of(x) + 0.0, array_of(y) + 0.0, int(deg) + 1
    if terms < 1:
        raise ValueError("expected deg >= 0")
    if x.ndim != 1 or not x.size or y.ndim not in (1, 2) or len(x) != len(y):
        raise TypeError(
            f"expected a non-empty vector x, and y with 1 or 2 axes and as many rows, but got "
            f"shapes {x.shape} and {y.shape}"
        )
    rcond = len(x) * np.finfo(x.dtype).eps if rcond is None else rcond
    design = np.vander(x, terms)
    if w is not None:
        if (w := array_of(w) + 0.0).shape != x.shape:
            raise TypeError("expected w to be a vector with the length of y")
        design, y = (design * w[:, None]).astype(design.dtype), (y.T * w).T.astype(y.dtype)
    # Columns of unit length keep the problem well conditioned.
    scale = np.sqrt((design * design).sum(0))
    design = design / scale
    solution, residuals, rank, singular_values = np.linalg.lstsq(design, y, rcond)
    fitted = (solution.T / scale).T
    if full:
        return fitted, residuals, rank, singular_values, rcond
    if (seen := known(rank)) is not None and seen != terms:
        warnings.warn("Polyfit may be poorly conditioned", np.exceptions.RankWarning, stacklevel=4)
    if not cov:
        return fitted
    covariance = np.linalg.inv(design.T @ design) / np.outer(scale, scale)
    if cov != "unscaled" and len(x) <= terms:
        raise ValueError(
            "the number of data points must exceed order to scale the covariance matrix"
        )
    factor = 1 if cov == "unscaled" else residuals / (len(x) - terms)
    return fitted, (covariance if y.ndim == 1 else covariance[..., None]) * factor
