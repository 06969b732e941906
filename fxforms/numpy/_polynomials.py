"""Polynomials as vectors of coefficients, with the highest power first."""

import warnings
from typing import Any

import numpy as np

from fxforms.core.errors import ConcretizationError, UnsupportedError
from fxforms.numpy._assembly import with_rank
from fxforms.numpy._operands import array_of, checked, known
from fxforms.numpy._registry import implements, static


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
    for coefficient in array_of(p):
        total = total * x + coefficient
    return total


def _aligned(a1: Any, a2: Any) -> list[Any]:
    pair = coefficients(a1), coefficients(a2)
    length = max(map(len, pair))
    return [p if len(p) == length else np.pad(p, (length - len(p), 0)) for p in pair]


@implements(np.polyadd)
def polyadd(a1: Any, a2: Any) -> Any:
    return np.add(*_aligned(a1, a2))


@implements(np.polysub)
def polysub(a1: Any, a2: Any) -> Any:
    return np.subtract(*_aligned(a1, a2))


def _without_leading_zeros(p: Any) -> Any:
    if p.ndim > 1:
        raise ValueError("Polynomial must be 1d only.")
    if known(p) is not None or not len(p):
        p = np.trim_zeros(p, "f")
        return p if len(p) else np.zeros_like(p, shape=1)
    message = (
        "np.polymul drops leading zeros, but shapes cannot depend on data under vmap or jit. "
        "np.convolve gives the same product and keeps them."
    )
    return checked(p, p[0] != 0, message, ConcretizationError) if len(p) > 1 else p


@implements(np.polymul)
def polymul(a1: Any, a2: Any) -> Any:
    return np.convolve(*(_without_leading_zeros(coefficients(p)) for p in (a1, a2)))


def _order(m: Any) -> int:
    if int(m) < 0:
        raise ValueError("The order of a derivative or an integral cannot be negative")
    return int(m)


@implements(np.polyder, exact=True)
def polyder(p: Any, m: int = 1) -> Any:
    p = array_of(p)
    for _ in range(_order(m)):
        p = np.arange(len(p) - 1, 0, -1) * p[:-1]
    return p


@implements(np.polyint, exact=True)
def polyint(p: Any, m: int = 1, k: Any = None) -> Any:
    count = _order(m)
    constants = with_rank(np.zeros(count) if k is None else k, 1)
    if len(constants) < count and len(constants) != 1:
        raise ValueError("k must be a scalar or a rank-1 array of length 1 or >m.")
    if len(constants) < count:
        constants = constants * np.ones(count)
    p = coefficients(p) if isinstance(p, np.poly1d) else array_of(p)
    for constant in constants[:count]:
        p = np.concatenate([p / np.arange(len(p), 0, -1), constant[None]])
    return p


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
