"""A pytree as one vector, and back, with no value lost on the way."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from fxforms import ops
from fxforms.boundary.errors import leaf_advice
from fxforms.boundary.trees import is_numeric
from fxforms.core.errors import TransformError
from fxforms.core.pytree import Tree, TreeSpec, flatten, leaf_paths
from fxforms.core.types import Array, ArrayType, DType, Value, type_of
from fxforms.ops.checks import check
from fxforms.tensor.convert import as_tensor, own_array, released, value_of
from fxforms.tensor.tensor import Tensor


def ravel_pytree(tree: Tree) -> tuple[Array | Tensor, Callable[[ArrayLike | Tensor], Tree]]:
    """All the leaves of `tree` as one vector, and the function that turns such a vector back.

    The vector has the leaves' common dtype, and each leaf gets its own dtype back. A float may be
    rounded to a narrower float. Any other cast that would change a value raises `ValueError`.
    """
    leaves, spec = flatten(tree)
    values = [_value(leaf, spec, position) for position, leaf in enumerate(leaves)]
    dtype = np.result_type(*{value.dtype for value in values}) if values else np.dtype(float)
    unravel = _Unravel(spec, [*map(type_of, values)])
    rows = [ops.reshape_to(value, (value.size,)) for value in values]
    rows = unravel.cast(rows, [dtype] * len(rows), _NOT_IN_VECTOR)
    return released(Tensor(ops.concatenate(*rows, axis=0) if rows else np.zeros(0))), unravel


_NOT_IN_VECTOR = (
    "ravel_pytree: tree{path} is {source}, and has a value that a {target} vector cannot hold. "
    "Leave random keys and large integers out of the tree."
)
_NOT_IN_LEAF = (
    "unravel: tree{path} is {target}, and cannot hold its part of this {source} vector. Round the "
    "vector or take its real part, or ravel a tree whose leaves have the vector's dtype."
)


def _value(leaf: object, spec: TreeSpec, position: int) -> Value:
    if not is_numeric(leaf := own_array(leaf)):
        raise TransformError(
            f"ravel_pytree: only arrays and numbers fit in a vector, but "
            f"tree{leaf_paths(spec)[position]} is a {type(leaf).__name__}. "
            + leaf_advice(spec, position, leaf, "Leave it out of the tree.")
        )
    return value_of(leaf, saved=False)


@dataclass(frozen=True, eq=False)
class _Unravel:
    spec: TreeSpec
    types: Sequence[ArrayType]

    def __call__(self, vector: ArrayLike | Tensor) -> Tree:
        flat = as_tensor(vector)
        bounds = list(itertools.accumulate((type.size for type in self.types), initial=0))
        if flat.shape != (bounds[-1],):
            raise ValueError(
                f"unravel needs a vector of shape {(bounds[-1],)}, but got shape {flat.shape}."
            )
        parts = [value_of(flat[start:stop]) for start, stop in itertools.pairwise(bounds)]
        parts = self.cast(parts, [type.dtype for type in self.types], _NOT_IN_LEAF)
        shaped = map(ops.reshape_to, parts, (type.shape for type in self.types))
        return self.spec.unflatten(released([*map(Tensor, shaped)]))

    def cast(self, values: list[Value], dtypes: Sequence[DType], complaint: str) -> list[Value]:
        """A value for each leaf in these dtypes, checked once the values exist."""
        results: list[Value] = []
        paths: list[str] = []
        for position, (value, dtype) in enumerate(zip(values, dtypes, strict=True)):
            if _may_lose(value.dtype, dtype):
                paths = paths or leaf_paths(self.spec)
                message = complaint.format(path=paths[position], source=value.dtype, target=dtype)
                value = check(value, _survives(value, dtype), error=ValueError, message=message)
            results.append(ops.astype(value, dtype))
        return results


def _may_lose(source: DType, target: DType) -> bool:
    """Whether a cast can do more than round a float."""
    if source.kind in "iu" and target.kind in "fc":
        return np.iinfo(source).bits > np.finfo(target).nmant + 1
    return not np.can_cast(source, target, "same_kind" if target.kind in "fc" else "safe")


def _survives(value: Value, dtype: DType) -> Value:
    """For each element, whether a cast to `dtype` and back keeps it, a float's rounding aside."""
    if value.dtype.kind == "c" and dtype.kind == "f":
        # Complex arithmetic spreads a NaN to the imaginary part.
        return ops.equal(ops.imag(value), 0) | ops.isnan(ops.real(value))
    with np.errstate(all="ignore"):
        cast = ops.astype(value, dtype)
        same = ops.equal(ops.astype(cast, value.dtype), value)
        # A cast out of range wraps or saturates, and the cast back may undo that.
        integer, other = (value, cast) if value.dtype.kind in "iu" else (cast, value)
        if integer.dtype.kind == "b":
            return same
        wide = ops.astype(other, np.dtype(float))
        limits = np.iinfo(integer.dtype)
        return same & (wide >= float(limits.min)) & (wide < float(limits.max + 1))
