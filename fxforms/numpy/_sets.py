"""Set routines. The shapes of their results depend on data, so `vmap` and `jit` refuse them.

NumPy finds the answer on the actual values, and its elements are then picked from the tensors. A
value that occurs several times passes its derivative to its first occurrence.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from fxforms.numpy._shared.registry import implements, on_actual_values
from fxforms.tensor.concrete import static
from fxforms.tensor.convert import array_of
from fxforms.tensor.tensor import ArrayLike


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
        result = on_actual_values(function, *arrays, *args[len(sources) :], **kwargs)
        if not isinstance(result, tuple):
            return _picked(result, *arrays)
        parts = [_picked(result[0], *arrays), *result[1:]]
        return type(result)(*parts) if hasattr(result, "_fields") else tuple(parts)


_function: Any
for _function in (np.unique_all, np.unique_counts, np.unique_inverse, np.unique_values):
    _gives_elements(_function, ("x",))
for _function in (np.union1d, np.intersect1d, np.setdiff1d, np.setxor1d):
    _gives_elements(_function, ("ar1", "ar2"))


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
