"""Small functions on the values inside a transform."""

import operator
from typing import Any

import numpy as np

from fxforms import ops
from fxforms.boundary.call import is_array
from fxforms.boundary.errors import REGISTER_ADVICE
from fxforms.boundary.trees import (
    hidden_tensors,
)
from fxforms.core.errors import TransformError
from fxforms.core.levels import Tracer
from fxforms.core.pytree import Tree, tree_map
from fxforms.core.types import accumulator_dtype
from fxforms.tensor.convert import as_tensor, is_traced, released, value_of
from fxforms.tensor.tensor import FUNCTIONS, Tensor


def stop_gradient(x: Tree) -> Tree:
    """A copy of `x` that every derivative treats as a constant. `x` may be a pytree."""

    def constant(leaf: Any) -> Any:
        if not is_array(leaf):
            if any(map(is_traced, hidden_tensors(leaf))):
                raise TransformError(
                    f"stop_gradient: a {type(leaf).__name__} is not a pytree, so the tensors in it "
                    f"would keep their derivatives. {REGISTER_ADVICE}"
                )
            return leaf
        if type(leaf) is not Tensor and leaf.dtype.kind != "O":
            return leaf.copy()
        tensor = as_tensor(leaf)
        value = ops.stop_gradient(tensor._read())
        return released(Tensor(value, tensor._kind, tensor._layout))

    return tree_map(constant, x)


def sum_to_size(x: Any, *shape: Any) -> Any:
    """`x` summed over the axes along which `shape` broadcasts to its own, undoing a broadcast."""
    target = tuple(map(operator.index, np.ravel(shape)))
    value = value_of(x)
    if not ops.broadcasts_to(target, value.shape):
        raise TransformError(
            f"sum_to_size: the shape {target} must broadcast to that of the array, {value.shape}."
        )
    if value.dtype.kind not in "fc":
        value = ops.astype(value, accumulator_dtype(value.dtype))
    summed = ops.sum_to_size(value, target)
    result = Tensor(summed) if target else Tensor(summed)[()]
    return released(result)


FUNCTIONS["sum_to_size"] = sum_to_size


def dlevel(x: Any) -> int:
    """How many transforms deep `x` is traced: 0 for a plain value, and -1 for an escaped one."""
    value = x._root._value if type(x) is Tensor else None
    if type(x) is Tensor and isinstance(x._value, Tracer) and not isinstance(value, Tracer):
        value = x._value
    if not isinstance(value, Tracer):
        return 0
    return len(value.interpreter.outer) + 1 if value.interpreter.live else -1
