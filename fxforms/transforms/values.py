"""Small functions on the values inside a transform."""

import itertools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from fxforms import ops
from fxforms.core.errors import TransformError
from fxforms.core.levels import Tracer
from fxforms.core.pytree import Tree, flatten, tree_map
from fxforms.core.types import accumulator_dtype
from fxforms.tensor.convert import as_tensor, is_traced, released, value_as, value_of
from fxforms.tensor.tensor import FUNCTIONS, Tensor
from fxforms.transforms.boundary import is_array
from fxforms.transforms.results import REGISTER_ADVICE, hidden_tensors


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


def ravel_pytree(tree: Tree) -> tuple[Any, Callable[[Any], Tree]]:
    """All the leaves of `tree` as one vector, and the function that turns such a vector back."""
    leaves, spec = flatten(tree)
    values = [value_of(leaf, saved=False) for leaf in leaves]
    shapes, dtypes = [v.shape for v in values], [v.dtype for v in values]
    bounds = list(itertools.accumulate((value.size for value in values), initial=0))
    dtype = np.result_type(*set(dtypes)) if values else np.dtype(float)
    rows = [ops.reshape_to(ops.astype(value, dtype), (value.size,)) for value in values]
    flat = Tensor(ops.concatenate(*rows, axis=0) if rows else np.zeros(0))

    def unravel(vector: Any) -> Tree:
        vector = as_tensor(vector)
        if vector.shape != (bounds[-1],):
            raise ValueError(
                f"unravel needs a vector of shape {(bounds[-1],)}, but got shape {vector.shape}."
            )
        parts = [vector[start:stop] for start, stop in itertools.pairwise(bounds)]
        rebuilt = map(ops.reshape_to, map(value_as, parts, dtypes), shapes)
        return spec.unflatten(released([Tensor(value) for value in rebuilt]))

    return released(flat), unravel
