"""Flat values as what the caller of a transform gets back."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from fxforms.boundary.trees import FlatTree, strong
from fxforms.core.levels import (
    Tracer,
    inherited_interpreters,
    live_interpreters,
    without_dead_levels,
)
from fxforms.core.pytree import LEAF, Tree
from fxforms.core.types import Value
from fxforms.tensor.handle import Kind
from fxforms.tensor.tensor import Tensor

_ARRAY = Kind.ARRAY


class Exporter:
    """Makes results that share no memory with each other or with the values that it is told of.

    Inside another transform they are tensors, and otherwise ndarrays and NumPy scalars. Either
    way they are C-contiguous, so that a reshape of one is a view in both cases.
    """

    __slots__ = ("_nested", "_taken")

    def __init__(self, shared: Iterable[Value] = ()) -> None:
        self._nested = bool(inherited_interpreters() and live_interpreters())
        self._taken = set(map(id, map(_owner, shared)))

    def leaf(self, value: Value, kind: Kind = Kind.SCALAR, copy: bool = False) -> Any:
        """`kind` matters for a value with no axes. `copy` is for one that something else keeps."""
        if value.shape:
            kind = _ARRAY
        if isinstance(value, Tracer) and isinstance(value := without_dead_levels(value), Tracer):
            return Tensor(value, kind)
        if kind is not _ARRAY:
            value = value[()]
        elif copy or type(value) is not np.ndarray or not self._claim(value):
            value = np.array(value, order="C")
        return Tensor(value, kind) if self._nested else value

    def tree(self, tree: FlatTree, values: Sequence[Value], copy: bool = False) -> Tree:
        """`tree`, with the first of `values` in its slots."""
        leaves = []
        for position, slot in enumerate(tree.slots):
            leaf = self.leaf(values[position], slot.kind, copy)
            leaves.append(leaf.astype(leaf.dtype.newbyteorder()) if slot.swapped else leaf)
        return leaves[0] if tree.spec is LEAF and leaves else tree.build(leaves)

    def derivatives(self, tree: FlatTree, values: Sequence[Value]) -> Tree:
        """A tangent or a cotangent of `tree`."""
        return tree.build(map(self.leaf, values, map(strong, tree.kinds)))

    def _claim(self, array: Any) -> bool:
        """Whether `array` is all of a writable allocation, in C order, that nothing else has."""
        base, flags = array.base, array.flags
        owner = array if base is None else _owner(base)
        if id(owner) in self._taken or not (flags.writeable and flags.c_contiguous):
            return False
        if base is not None and isinstance(base, np.ndarray) and base.nbytes != array.nbytes:
            return False
        self._taken.add(id(owner))
        return True


def _owner(array: Any) -> Any:
    while (base := getattr(array, "base", None)) is not None:
        array = base
    return array
