"""Set routines. The shapes of their results depend on data, so `vmap` and `jit` refuse them.

NumPy finds the answer on the actual values, and its elements are then picked from the tensors. A
value that occurs several times passes its derivative to its first occurrence.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from fxforms.numpy._shared.registry import implements, implements_each, on_actual_values
from fxforms.tensor.concrete import static
from fxforms.tensor.convert import array_of
from fxforms.tensor.tensor import ArrayLike


def _picked(found: Any, *sources: Any) -> Any:
    """The plain array `found`, or the first of several, as the elements of `sources` in it."""
    if isinstance(found, tuple):
        parts = [_picked(found[0], *sources), *found[1:]]
        return type(found)(*parts) if hasattr(found, "_fields") else tuple(parts)
    pool = np.concatenate(sources, axis=None)
    values = static(pool, "")
    order = np.argsort(values, stable=True)
    return pool[order[np.searchsorted(values[order], found)]].astype(found.dtype)


@implements_each(np.unique_all, np.unique_counts, np.unique_inverse, np.unique_values)
def unique_elements(function: Callable[..., Any], x: ArrayLike) -> Any:
    return _picked(on_actual_values(function, x := array_of(x)), x)


@implements_each(np.union1d, np.intersect1d, np.setdiff1d, np.setxor1d)
def combine_sets(function: Any, ar1: ArrayLike, ar2: ArrayLike, *args: Any, **kwargs: Any) -> Any:
    sets = array_of(ar1), array_of(ar2)
    return _picked(on_actual_values(function, *sets, *args, **kwargs), *sets)


@implements(np.unique, c_order=False)
def unique(
    ar: ArrayLike,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
    **kwargs: Any,
) -> Any:
    x = array_of(ar)
    _, first, *others = on_actual_values(
        np.unique, x, True, return_inverse, return_counts, axis, **kwargs
    )
    parts = (np.take(x, first, axis), *[first] * bool(return_index), *others)
    return parts if len(parts) > 1 else parts[0]
