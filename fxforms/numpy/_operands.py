"""What the definitions of NumPy's composite functions share."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from fxforms import ops
from fxforms.core.types import Array
from fxforms.numpy._promotion import elementwise_function
from fxforms.numpy._registry import NO_VALUE, Function, implements, static
from fxforms.ops.checks import check
from fxforms.tensor.convert import as_tensor, is_abstract, kind_of, map_nested, value_of
from fxforms.tensor.handle import Kind
from fxforms.tensor.layout import unknown_unless_flat
from fxforms.tensor.tensor import FUNCTIONS, Tensor

# Slices fuse and have cheap derivatives, but each is a node in the graph.
_MOST_RUNS = 3


def array_of(x: Any) -> Any:
    """What `np.asarray` makes of `x`: a scalar becomes a 0-d array, and is no longer weak."""
    tensor = as_tensor(x)
    return tensor if tensor._kind is Kind.ARRAY else Tensor(tensor._read())


def new_array(x: Any) -> Tensor:
    """A result of an `exact` definition that shares no memory, and whose layout is not known."""
    value = value_of(x)
    return Tensor(value, layout=unknown_unless_flat(value.shape))


def implements_array(function: Any, c_order: bool = True) -> Callable[[Function], Function]:
    """`implements`, for a function whose result is an array even when it has no axes."""

    def register(definition: Function) -> Function:
        implements(function, c_order=c_order)(definition)
        entry = FUNCTIONS[function]

        def keeping_arrays(*args: Any, **kwargs: Any) -> Any:
            result = entry(*args, **kwargs)
            return array_of(result) if type(result) is Tensor else result

        FUNCTIONS[function] = keeping_arrays
        return definition

    return register


def in_this_numpy(*names: str) -> list[Any]:
    """Those of the named functions that the installed NumPy has."""
    return [getattr(np, name) for name in names if hasattr(np, name)]


def given(**arguments: Any) -> dict[str, Any]:
    """The keyword arguments that were not left out."""
    return {name: value for name, value in arguments.items() if value is not NO_VALUE}


def stand_in(x: Any, longest: int | None = None) -> Any:
    """`x` with ones in place of any tensors, so that NumPy itself can judge types and arguments.

    They take no memory. With `longest`, axes are cut to that length, so they take no time either.
    """

    def ones(item: Any) -> Any:
        if type(item) is not Tensor:
            return item
        one = item.dtype.type(1)
        if item._kind is not Kind.ARRAY:
            return one.item() if item._kind is Kind.WEAK else one
        return np.broadcast_to(one, [min(size, longest or size) for size in item.shape])

    return map_nested(ones, x)


def known(x: Any) -> Array | None:
    """The plain array that `x` stands for, or `None` under `vmap` or `jit` if it has none."""
    tensor = as_tensor(x)
    return None if is_abstract(tensor) else np.asarray(static(tensor, ""))


def checked(x: Any, valid: Any, message: str, error: type[Exception] = ValueError) -> Any:
    """`x`, if all of `valid` holds. Where that is not known yet, computing the result raises."""
    if is_abstract(valid):
        return Tensor(check(value_of(x), value_of(valid), error=error, message=message), kind_of(x))
    if not np.all(static(valid, "")):
        raise error(message)
    return x


def warn_if(condition: Any, message: str) -> None:
    """Give NumPy's warning, where the values that call for it are known."""
    if (holds := known(condition)) is not None and holds.any():
        warnings.warn(message, RuntimeWarning, stacklevel=5)


# The square root, with slope 0 at zero as `abs` has, where `sqrt` would give NaN.
root_of_squares = elementwise_function(ops.root)


def along(x: Any, axis: int, key: Any) -> Any:
    """`x` indexed by `key` along one axis."""
    return x[(slice(None),) * (axis % x.ndim) + (key,)]


def stretched(x: Any, axis: int, size: int) -> Any:
    """`x`, which has length 1 along `axis`, repeated to `size` there."""
    return np.broadcast_to(x, (*x.shape[:axis], size, *x.shape[axis + 1 :]))


def take_known(x: Any, positions: Array, axis: int) -> Any:
    """`np.take` for a vector of known positions, by slices if they come in a few runs."""
    runs: list[Any] = []
    rest = positions
    while rest.size and len(runs) < _MOST_RUNS:
        steps = np.diff(rest)
        step = int(steps[0]) if steps.size and abs(steps[0]) <= 1 else 1
        length = 1 + int(np.argmax(np.append(steps != step, True)))
        runs.append((int(rest[0]), step, length))
        rest = rest[length:]
    if rest.size or not runs:
        return along(x, axis, positions)
    parts = [
        along(x, axis, slice(start, stop if (stop := start + step * length) >= 0 else None, step))
        if step
        else stretched(along(x, axis, slice(start, start + 1)), axis, length)
        for start, step, length in runs
    ]
    return np.concatenate(parts, axis) if len(parts) > 1 else parts[0]
