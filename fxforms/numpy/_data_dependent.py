"""Functions whose result has a shape or dtype that depends on values: `vmap` and `jit` refuse them.

NumPy finds the answer to a set function on the actual values, and its elements are then picked from
the tensors. A value that occurs several times passes its derivative to its first occurrence.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from fxforms.numpy._assembly import flat_unless_axis, with_rank
from fxforms.numpy._operands import along, array_of
from fxforms.numpy._polynomials import coefficients
from fxforms.numpy._registry import implements, name_of, static, tensor_from_numpy
from fxforms.tensor.convert import map_nested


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
    return filt[key if len(key) > 1 else key[0]]


@implements(np.real_if_close, exact=True)
def real_if_close(a: Any, tol: Any = 100) -> Any:
    x = array_of(a)
    if x.dtype.kind != "c":
        return x
    limit = np.finfo(x.dtype).eps * tol if tol > 1 else tol
    return x.real if static(np.all(abs(x.imag) < limit), "the dtype of np.real_if_close") else x


@implements(np.polydiv)
def polydiv(u: Any, v: Any) -> Any:
    u, v = coefficients(u) + 0.0, coefficients(v) + 0.0
    remainder, scale = u.astype((u[0] + v[0]).dtype), 1.0 / v[0]
    quotient = np.zeros_like(remainder, shape=max(len(u) - len(v) + 1, 1))
    for power in range(len(u) - len(v) + 1):
        quotient[power] = scale * remainder[power]
        remainder[power : power + len(v)] -= quotient[power] * v
    length = len(np.polydiv(*static((u, v), "the remainder of np.polydiv"))[1])
    return quotient, remainder[-length:]


@implements(np.roots)
def roots(p: Any) -> Any:
    p = with_rank(p, 1)
    if p.ndim != 1:
        raise ValueError("Input must be a rank-1 array.")
    present = np.flatnonzero(static(p, "np.roots"))
    if not present.size:
        return np.zeros(0)
    # Zeros at the end are roots at zero, and zeros in front only lower the degree.
    core, at_zero = p[present[0] : present[-1] + 1] * 1.0, len(p) - 1 - present[-1]
    if at_zero == 1:  # a simple root, so every root has a derivative in the constant term
        # With the column of zeros first, LAPACK sets it aside and keeps the other roots' order.
        matrix = np.roll(_companion(p[present[0] :] * 1.0), 1, (0, 1))
        found = np.roll(_eigenvalues(matrix), -1)
        return found if len(core) > 1 else found.real.astype(float)
    if len(core) == 1:
        return np.zeros(at_zero)
    return np.pad(_eigenvalues(_companion(core)), (0, at_zero))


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
