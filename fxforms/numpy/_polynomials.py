"""Polynomials as vectors of coefficients, highest power first, and `trim_zeros`.

NumPy shortens some results by dropping elements that happen to be zero. The slightest change to one
would change the result's shape, so the derivative with respect to it is undefined. But the result
is a view that remembers its leading zeros. A function that reads it as a polynomial puts them back,
and so gets the true derivative.
"""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np

from fxforms import ops
from fxforms.core.errors import ConcretizationError, UnsupportedError
from fxforms.core.types import Array, Value
from fxforms.custom_rules.functions import custom_jvp
from fxforms.numpy._linalg.decompositions import eigenpairs
from fxforms.numpy._shared.arguments import new_array, with_rank
from fxforms.numpy._shared.registry import implements
from fxforms.ops.checks import undefined_in
from fxforms.tensor.concrete import checked, known, static
from fxforms.tensor.convert import array_of, as_tensor, is_traced, result_tensor, value_of
from fxforms.tensor.layout import Strides
from fxforms.tensor.tensor import AnyArray, ArrayLike, Tensor
from fxforms.tensor.views import Slice, ViewStep


@dataclass(slots=True)
class _Trim(ViewStep):
    """A slice whose extent depends on `zeros` being zero."""

    part: Slice
    zeros: Value
    write_count: int  # after another write, the omitted zeros no longer belong with the rest

    def read(self, source: Value) -> Value:
        return undefined_in(self.part.read(source), self.zeros, (0,))

    def write(self, source: Value, new: Value, donate: bool) -> Value:
        return self.part.write(source, new, donate)

    def strides(self, source: Strides) -> Strides:
        return self.part.strides(source)


def _trimmed(x: Tensor, key: tuple[slice, ...], zeros: Tensor | None = None) -> Tensor:
    """`x[key]`, where `zeros` decide the key. By default they are the elements that it omits."""
    x = as_tensor(x)
    window = ops.Window(range(size)[part] for size, part in zip(x.shape, key, strict=True))
    if window.shape == x.shape or x.dtype.kind not in "fc" or not is_traced(x):
        return as_tensor(x[key])
    if zeros is None:
        omitted = np.ones(x.shape, bool)
        omitted[key] = False
        zeros = x[omitted]
    return x._view([_Trim(Slice(window), value_of(zeros), x._write_count())])


def _shortened(p: Any, length: int, zeros: Any = None) -> Tensor:
    """A new polynomial of the `length` that NumPy gives it. What `p` has beyond that is zero."""
    p = new_array(p)
    return p if len(p) == length else _trimmed(p, (slice(len(p) - length, None),), zeros)


def _with_leading_zeros(p: Tensor) -> Tensor:
    """The polynomial `p`, with any leading zeros that were trimmed from it."""
    step = p._last_step() if type(p) is Tensor and p.ndim == 1 else None
    if type(step) is not _Trim or step.write_count != p._write_count():
        return p
    whole = Tensor(p._read_before_last_step())
    return whole if step.part.window == (range(len(whole) - len(p), len(whole)),) else p


@implements(np.trim_zeros, exact=True)
def trim_zeros(filt: Any, trim: str = "fb", *args: Any, **kwargs: Any) -> Any:
    values = np.asarray(static(filt, "np.trim_zeros"))
    # Each nonzero element is replaced by its number, so what is left shows where it lay.
    numbers = np.arange(1, values.size + 1).reshape(values.shape)
    kept = np.trim_zeros(numbers * (values != 0), trim, *args, **kwargs)  # type: ignore[arg-type]
    if not values.ndim:
        return filt
    starts: Any = [0] * values.ndim
    if kept.any():
        inner = np.argwhere(kept)[0]
        starts = np.unravel_index(kept[tuple(inner)] - 1, values.shape) - inner
    key = tuple(slice(start, start + size) for start, size in zip(starts, kept.shape, strict=True))
    return _trimmed(filt, key) if type(filt) is Tensor else filt[key if len(key) > 1 else key[0]]


def _coefficients(p: ArrayLike) -> Any:
    if isinstance(p, np.poly1d):
        raise UnsupportedError(
            "an np.poly1d cannot hold tensors, so it cannot be the result here. Pass its .coeffs."
        )
    return with_rank(p, 1)


@implements(np.polyval)
def polyval(p: Any, x: Any) -> Any:
    x = array_of(x)
    total = np.zeros_like(x)
    for coefficient in _with_leading_zeros(array_of(p)):
        total = total * x + coefficient
    return total


@implements(np.polyadd, using=(np.add,), exact=True)
@implements(np.polysub, using=(np.subtract,), exact=True)
def termwise(op: np.ufunc, a1: Any, a2: Any) -> Tensor:
    given = _coefficients(a1), _coefficients(a2)
    pair = [_with_leading_zeros(p) for p in given]
    length = max(map(len, pair))
    total = op(*(p if len(p) == length else np.pad(p, (length - len(p), 0)) for p in pair))
    return _shortened(total, max(map(len, given)))


def _factor(a: Any) -> tuple[Any, int]:
    """A factor's coefficients, and how many of them are leading zeros that NumPy drops."""
    p = _with_leading_zeros(_coefficients(a))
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
def polymul(a1: ArrayLike, a2: ArrayLike) -> Tensor:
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
    return _shortened(whole, len(product), np.concatenate([p[:m], q[:n]]))


def _order(m: Any) -> int:
    if int(m) < 0:
        raise ValueError("The order of a derivative or an integral cannot be negative")
    return int(m)


@implements(np.polyder, exact=True)
def polyder(p: Any, m: int = 1) -> Tensor:
    p = given = array_of(p)
    for _ in range(_order(m)):
        p = _with_leading_zeros(p)
        p = np.arange(len(p) - 1, 0, -1) * p[:-1]
    return p if p is given else _shortened(p, max(len(given) - _order(m), 0))


@implements(np.polyint, exact=True)
def polyint(p: Any, m: int = 1, k: Any = None) -> AnyArray:
    count = _order(m)
    constants = with_rank(np.zeros(count) if k is None else k, 1)
    if len(constants) < count and len(constants) != 1:
        raise ValueError("k must be a scalar or a rank-1 array of length 1 or >m.")
    if len(constants) < count:
        constants = constants * np.ones(count)
    p = given = _coefficients(p) if isinstance(p, np.poly1d) else array_of(p)
    for constant in constants[:count]:
        p = _with_leading_zeros(p)
        p = np.concatenate([p / np.arange(len(p), 0, -1), constant[None]])
    return p if p is given else _shortened(p, len(given) + count)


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
    x: ArrayLike,
    y: Any,
    deg: int,
    rcond: Any = None,
    full: bool = False,
    w: ArrayLike | None = None,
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


@implements(np.polydiv, exact=True)
def polydiv(u: Any, v: ArrayLike) -> Any:
    given, v = _coefficients(u), _coefficients(v) + 0.0
    lengths = [*map(len, np.polydiv(*static((given, v), "the remainder of np.polydiv")))]
    u = _with_leading_zeros(given) + 0.0
    remainder, scale = u.astype((u[0] + v[0]).dtype), 1.0 / v[0]
    quotient = np.zeros_like(remainder, shape=max(len(u) - len(v) + 1, 1))
    for power in range(len(u) - len(v) + 1):
        quotient[power] = scale * remainder[power]
        remainder[power : power + len(v)] -= quotient[power] * v
    # Coefficients as high as the divisor's have cancelled, whatever the operands are.
    remainder = remainder[-max(len(v) - 1, lengths[1]) :]
    # NumPy also drops leading coefficients that are merely close to zero.
    dropped = remainder[: len(remainder) - lengths[1]]
    dropped -= static(dropped, "")
    return _shortened(quotient, lengths[0]), _shortened(remainder, lengths[1])


@implements(np.roots)
def roots(p: Any) -> AnyArray:
    p = _with_leading_zeros(with_rank(p, 1))
    if p.ndim != 1:
        raise ValueError("Input must be a rank-1 array.")
    values = static(p, "np.roots")
    if len(p) > 1 and values[0] and values[-1]:
        p = p * 1.0
        companion = np.vstack([-p[1:] / p[0], np.eye(len(p) - 2, len(p) - 1, dtype=p.dtype)])
        # Unlike those of `eigvals`, these are real if they can be in every version of NumPy.
        return result_tensor(eigenpairs(companion, False, real_if_possible=True)[0])
    # NumPy takes zeros off both ends before it finds the roots, but the roots do depend on them.
    found = np.roots(values)
    return _as_roots_of(p, found) if found.size and p.dtype.kind in "fc" else found


def _as_roots_of(p: Tensor, found: Array) -> Any:
    """The roots `found`, with the derivatives in `p` that follow from `polyval(p, root) == 0`."""
    is_repeated = np.polyval(np.polyder(static(p, "")), found) == 0
    simple = custom_jvp(lambda p: found[~is_repeated])

    def rule(primals: tuple[Tensor], tangents: tuple[Tensor]) -> tuple[Value, Value]:
        x = simple(*primals)
        slopes = -np.polyval(tangents[0], x) / np.polyval(np.polyder(primals[0]), x)
        return x, (slopes if x.dtype.kind == "c" else slopes.real).astype(x.dtype)

    result = np.zeros_like(p, found.dtype, shape=found.shape)
    result[~is_repeated] = simple.defjvp(rule)(p)
    # A repeated root splits at an infinite rate. One at zero stays put while the last terms are 0.
    at_zero = found == 0
    for chosen, causes in ((at_zero, p[len(p) - at_zero.sum() :]), (~at_zero, p)):
        if (places := chosen & is_repeated).any():
            result[places] = Tensor(undefined_in(found[places], value_of(causes), (0,)))
    return result
