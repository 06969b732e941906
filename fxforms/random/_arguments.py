"""What the distributions share in reading their arguments and returning their results."""

import operator
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from fxforms import ops
from fxforms.core.types import DType, Operand, Shape, Value
from fxforms.ops.checks import check
from fxforms.ops.shapes import broadcasts_to
from fxforms.tensor.convert import released, result_tensor, value_of
from fxforms.tensor.tensor import DTypeArg

ShapeLike: TypeAlias = int | Sequence[int]


def shape_for(name: str, shape: Any, *parameters: Shape) -> Shape:
    """The shape of the draw, which for `None` is the one that the parameters broadcast to."""
    if shape is None:
        return np.broadcast_shapes(*parameters)
    sizes = tuple(map(operator.index, shape if np.iterable(shape) else [shape]))
    if min(sizes, default=0) < 0:
        raise ValueError(f"random.{name}: sizes cannot be negative, but the shape is {sizes}.")
    for parameter in parameters:
        if not broadcasts_to(parameter, sizes):
            raise ValueError(
                f"random.{name}: a parameter of shape {parameter} does not broadcast to the "
                f"shape {sizes}. Leave the shape out to draw once for each element."
            )
    return sizes


def floating_dtype(name: str, dtype: DTypeArg) -> DType:
    found: DType = np.dtype(dtype)
    if found not in (np.float32, np.float64):
        raise TypeError(
            f"random.{name}: dtype must be float32 or float64, but it is {found}. Convert the "
            f"result with astype."
        )
    return found


def real_parameter(name: str, parameter: str, given: Any, dtype: DTypeArg = np.float64) -> Value:
    if given is None:
        raise TypeError(f"random.{name} is missing the argument {parameter!r}.")
    value = value_of(given)
    if value.dtype.kind == "c":
        raise TypeError(f"random.{name}: {parameter} must be real, but it is {value.dtype}.")
    return ops.astype(value, np.dtype(dtype))


def checked(name: str, value: Operand, holds: Value, rule: str) -> Value:
    """`value`, unless the condition fails anywhere. Compiled code raises when it runs."""
    return check(value, holds, error=ValueError, message=f"random.{name}: {rule}.")


def delivered(value: Value) -> Any:
    """A tensor inside a transform, and otherwise a plain array or scalar."""
    return released(result_tensor(value))
