"""Functions whose result has a shape or dtype that depends on values: `vmap` and `jit` refuse them.

NumPy finds the answer to a set function on the actual values, and its elements are then picked from
the tensors. A value that occurs several times passes its derivative to its first occurrence.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from fxforms.core.types import Array, Value
from fxforms.custom_rules.functions import custom_jvp
from fxforms.numpy._assembly import flat_unless_axis, with_rank
from fxforms.numpy._dropped_zeros import shortened, trimmed, with_leading_zeros
from fxforms.numpy._operands import along, array_of
from fxforms.numpy._polynomials import coefficients
from fxforms.numpy._registry import implements, name_of, static, tensor_from_numpy
from fxforms.ops.undefined import undefined_in
from fxforms.tensor.convert import map_nested, value_of
from fxforms.tensor.tensor import Tensor


def _on_values(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    return function(*static(args, name_of(function)), **kwargs)


def _gives_positions(function: Callable[..., Any]) -> None:
    implements(function, exact=True)(
        lambda a: map_nested(tensor_from_numpy, _on_values(function, a))
    )


def _picked(found: Any, *sources: Any) -> Any:
    """The plain array `found`, as the elements of `sources` that it was taken from."""
    pool = np.concatenate([array_of(source) for source in sources], axis=None)
    values = static(pool, "")
    order = np.argsort(values, stable=True)
    return pool[order[np.searchsorted(values[order], found)]].astype(found.dtype)


def _gives_elements(function: Callable[..., Any], sources: tuple[str, ...]) -> None:
    """For a function whose first result holds elements of its first arguments, named `sources`."""

    @implements(function)
    def definition(*args: Any, **kwargs: Any) -> Any:
        args = (*args, *(kwargs.pop(name) for name in sources[len(args) :]))
        arrays = list(map(array_of, args[: len(sources)]))
        result = _on_values(function, *arrays, *args[len(sources) :], **kwargs)
        if not isinstance(result, tuple):
            return _picked(result, *arrays)
        parts = [_picked(result[0], *arrays), *result[1:]]
        return type(result)(*parts) if hasattr(result, "_fields") else tuple(parts)


_function: Any
for _function in (np.nonzero, np.flatnonzero, np.argwhere):
    _gives_positions(_function)
for _function in (np.unique_all, np.unique_counts, np.unique_inverse, np.unique_values):
    _gives_elements(_function, ("x",))
for _function in (np.union1d, np.intersect1d, np.setdiff1d, np.setxor1d):
    _gives_elements(_function, ("ar1", "ar2"))


@implements(np.unique, c_order=False)
def unique(
    ar: Any,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: Any = None,
    **kwargs: Any,
) -> Any:
    x = array_of(ar)
    _, first, *others = _on_values(
        np.unique, x, True, return_inverse, return_counts, axis, **kwargs
    )
    parts = (np.take(x, first, axis), *[first] * bool(return_index), *others)
    return parts if len(parts) > 1 else parts[0]


@implements(np.compress)
def compress(condition: Any, a: Any, axis: Any = None, out: None = None) -> Any:
    x, axis = flat_unless_axis(with_rank(a, 1), axis)
    return along(x, axis, _on_values(np.compress, condition, np.arange(x.shape[axis])))


@implements(np.extract)
def extract(condition: Any, arr: Any) -> Any:
    return compress(np.ravel(condition), arr)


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
    return trimmed(filt, key) if type(filt) is Tensor else filt[key if len(key) > 1 else key[0]]


@implements(np.real_if_close, exact=True)
def real_if_close(a: Any, tol: Any = 100) -> Any:
    x = array_of(a)
    if x.dtype.kind != "c":
        return x
    limit = np.finfo(x.dtype).eps * tol if tol > 1 else tol
    return x.real if static(np.all(abs(x.imag) < limit), "the dtype of np.real_if_close") else x


@implements(np.polydiv, exact=True)
def polydiv(u: Any, v: Any) -> Any:
    given, v = coefficients(u), coefficients(v) + 0.0
    lengths = [*map(len, np.polydiv(*static((given, v), "the remainder of np.polydiv")))]
    u = with_leading_zeros(given) + 0.0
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
    return shortened(quotient, lengths[0]), shortened(remainder, lengths[1])


@implements(np.roots)
def roots(p: Any) -> Any:
    p = with_leading_zeros(with_rank(p, 1))
    if p.ndim != 1:
        raise ValueError("Input must be a rank-1 array.")
    values = static(p, "np.roots")
    if len(p) > 1 and values[0] and values[-1]:
        return _eigenvalues(_companion(p * 1.0))
    # NumPy takes zeros off both ends before it finds the roots, but the roots do depend on them.
    found = np.roots(values)
    return _as_roots_of(p, found) if found.size and p.dtype.kind in "fc" else found


def _as_roots_of(p: Tensor, found: Array) -> Value:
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


def _eigenvalues(matrix: Any) -> Any:
    """Real if they can be. From NumPy 2.5 on, `roots` still narrows them and `eigvals` does not."""
    found = np.linalg.eigvals(matrix)
    is_real = matrix.dtype.kind == "f" and not static(found, "np.roots").imag.any()
    return found.real if is_real else found


def _companion(p: Any) -> Any:
    shift = np.eye(len(p) - 2, len(p) - 1, dtype=p.dtype)
    return np.vstack([-p[1:] / p[0], shift])


def _complex_if_need_be(function: Any, formula: Callable[..., Any]) -> None:
    @implements(function)
    def definition(*args: Any) -> Any:
        dtype = _on_values(function, *args).dtype
        return formula(*(array_of(x).astype(dtype) for x in args))


for _name in ("sqrt", "log", "log2", "log10", "power", "arccos", "arcsin", "arctanh"):
    _complex_if_need_be(getattr(np.emath, _name), getattr(np, _name))
_complex_if_need_be(np.emath.logn, lambda n, x: np.log(x) / np.log(n))
