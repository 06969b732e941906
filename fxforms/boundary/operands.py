"""Pytrees passed by value to a branch, a loop body, a custom rule or an opaque function."""

import itertools
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from fxforms import ops
from fxforms.boundary.naming import clarified
from fxforms.boundary.trees import Structure, is_numeric
from fxforms.core.errors import MutationError, TransformError
from fxforms.core.levels import Interpreter, without_dead_levels
from fxforms.core.primitive import Primitive
from fxforms.core.pytree import Tree, exact_key, flatten, flatten_like, structure_key
from fxforms.core.types import Value, type_of
from fxforms.tensor.byte_order import is_swapped, set_order
from fxforms.tensor.convert import check_not_lookalike, kind_of, layout_of_any, value_of
from fxforms.tensor.handle import Kind, Refusal
from fxforms.tensor.layout import Layout
from fxforms.tensor.tensor import Tensor
from fxforms.tensor.unwrapping import ObjectArrays


class Operands:
    """All of some arguments but the values of their arrays. Python's own scalars stay static."""

    def __init__(self, tree: Tree, values: list[Value]) -> None:
        """Take `tree` apart, and append the values of its arrays and tensors to `values`."""
        self.leaves, self.spec = flatten(tree)
        self.kinds: dict[int, Kind] = {}  # by position among the leaves
        self._layouts: list[Layout] = []
        self._swapped: list[bool] = []
        for position, leaf in enumerate(self.leaves):
            check_not_lookalike(leaf)
            if isinstance(leaf, Tensor | np.ndarray | np.generic) and is_numeric(leaf):
                values.append(without_dead_levels(value_of(leaf)))
                self._layouts.append(layout_of_any(leaf))
                self._swapped.append(is_swapped(leaf))
                self.kinds[position], self.leaves[position] = kind_of(leaf), None

    def build(self, items: Sequence[Any], static: Callable[[Any], Any] | None = None) -> Tree:
        """The tree with these in place of its arrays, and `static` applied to its other leaves."""
        leaves = [*map(static, self.leaves)] if static else self.leaves.copy()
        for position, item in zip(self.kinds, items, strict=True):
            leaves[position] = item
        return self.spec.unflatten(leaves)

    def tensors(self, values: Sequence[Value], refusal: Refusal | None = None) -> Tree:
        tensors = tensors_over(values, [*self.kinds.values()], self._layouts, refusal)
        mark_swapped(tensors, self._swapped)
        return self.build(tensors)

    def key(self) -> Hashable:
        arrays = *self.kinds.items(), *self._layouts, *self._swapped
        return structure_key(self.spec), exact_key(self.leaves), arrays


class Isolated(Interpreter):
    """Holds a body that simply runs to the rule of one that is traced: no writes to its closure."""

    isolates = True

    def process(self, primitive: Primitive, args: Sequence[Value], params: dict[str, Any]) -> Any:
        return primitive(*args, **params)


def tensors_over(
    values: Sequence[Value],
    kinds: Sequence[Kind],
    layouts: Sequence[Layout],
    refusal: Refusal | None = None,
) -> list[Tensor]:
    tensors = [Tensor(*parts) for parts in zip(values, kinds, layouts, strict=True)]
    for tensor in tensors if refusal else ():
        tensor._refusal = refusal
    return tensors


def mark_swapped(tensors: Sequence[Tensor], swapped: Sequence[bool]) -> None:
    for tensor in itertools.compress(tensors, swapped):
        set_order(tensor, swapped=tensor._kind is Kind.ARRAY)


def no_writes(name: str, what: str = "an argument") -> Refusal:
    return Refusal(
        MutationError,
        f"{name}: the function writes to {what}, which would not reach the caller. Write to a "
        f"copy, and return the new value.",
    )


def run(name: str, f: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Call the user's function, with its errors made clear."""
    object_arrays = ObjectArrays.count
    try:
        return f(*args, **kwargs)
    except Exception as error:
        found = clarified(error, name, ObjectArrays.count != object_arrays)
        if found is error:
            raise
        raise found from None


def numeric_result(name: str, tree: Tree, values: list[Value]) -> Structure:
    structure = Structure(tree, values)
    structure.require_numeric(name)
    return structure


def matched_result(
    name: str, tree: Tree, what: str, like: Structure, like_what: str, values: list[Value]
) -> Structure:
    """Take apart a result that must have the structure of another, in the order of that one."""
    leaves = flatten_like(like.spec, tree, f"{name}: {what}", like_what)
    return numeric_result(name, like.spec.unflatten(leaves), values)


def pair(name: str, result: Any, who: str, meaning: str) -> tuple[Any, Any]:
    if not (isinstance(result, tuple | list) and len(result) == 2):
        found = f"{len(result)} items" if isinstance(result, tuple | list) else "one value"
        raise TransformError(
            f"{name}: {who} must return a pair {meaning}, but it returned {found}."
        )
    return result[0], result[1]


def truth(name: str, what: str, pred: Any) -> Value:
    """The boolean that Python's `if` would make of one number."""
    value = value_of(pred, saved=False) if is_numeric(pred) else None
    if value is None or value.size != 1:
        found = type(pred).__name__ if value is None else type_of(value)
        raise TransformError(
            f"{name}: {what} must be one boolean, but it is {found}. Reduce an array with any() or "
            f"all(), or choose element by element with np.where."
        )
    value = ops.reshape_to(value, ())
    return value if value.dtype.kind == "b" else ops.not_equal(value, 0)
