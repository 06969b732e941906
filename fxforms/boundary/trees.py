"""A function's result as flat values, and flat values as what the caller gets back."""

import dataclasses
from collections.abc import Iterable, Sequence
from itertools import chain
from typing import Any

import numpy as np

from fxforms.boundary.advice import leaf_advice
from fxforms.core.errors import TransformError
from fxforms.core.levels import Tracer, live_interpreters, without_dead_levels
from fxforms.core.pytree import Tree, flatten, leaf_paths
from fxforms.core.types import PYTHON_SCALARS, Value
from fxforms.tensor.byte_order import is_swapped
from fxforms.tensor.convert import NUMERIC_KINDS, contains_tensor, is_lookalike, kind_of, value_of
from fxforms.tensor.handle import Kind
from fxforms.tensor.tensor import Tensor

_NUMPY_TYPES = np.ndarray, np.generic
_ARRAY = Kind.ARRAY


def is_numeric(leaf: Any) -> bool:
    """Whether `leaf` is a tensor, a number, or an array of either."""
    if isinstance(leaf, _NUMPY_TYPES):
        return leaf.dtype.kind in NUMERIC_KINDS or contains_tensor(leaf)
    if type(leaf) is int:
        return -(2**63) <= leaf < 2**63
    return type(leaf) is Tensor or type(leaf) in PYTHON_SCALARS


def hidden_tensors(leaf: Any) -> list[Tensor]:
    """The tensors in the attributes or the elements of an object that is not a pytree node."""
    attributes = [*getattr(leaf, "__dict__", {}).values()]
    if dataclasses.is_dataclass(leaf):
        attributes += [getattr(leaf, field.name, None) for field in dataclasses.fields(leaf)]
    if is_lookalike(leaf):
        attributes.append(np.asarray(leaf))
    items = flatten(attributes)[0]
    arrays = [item for item in items if type(item) is np.ndarray and item.dtype.kind == "O"]
    return [item for item in chain(items, *(a.flat for a in arrays)) if type(item) is Tensor]


def strong(kind: Kind) -> Kind:
    """The kind of a derivative, or of a sample: never a Python scalar."""
    return kind if kind is _ARRAY else Kind.SCALAR


class Structure:
    """All of a result but its values: containers, which leaves are scalars, and other objects."""

    __slots__ = ("kinds", "others", "spec", "swapped")

    def __init__(self, tree: Tree, values: list[Value]) -> None:
        """Take `tree` apart, and append the values of its numeric leaves to `values`."""
        leaves, self.spec = flatten(tree)
        self.kinds: list[Kind] = []
        self.others: dict[int, Any] = {}
        self.swapped: tuple[int, ...] = ()  # the values whose byte order is not native
        for position, leaf in enumerate(leaves):
            if type(leaf) is Tensor:
                if leaf._swapped:
                    self.swapped += (len(self.kinds),)
                values.append(leaf._read())
                self.kinds.append(leaf._kind)
            elif is_numeric(leaf):
                if is_swapped(leaf):
                    self.swapped += (len(self.kinds),)
                value = value_of(leaf, saved=False)
                values.append(value.copy() if type(value) is np.ndarray else value)
                self.kinds.append(kind_of(leaf))
            else:
                if hasattr(type(leaf), "__array_function__") and not isinstance(leaf, np.ndarray):
                    np.asarray(leaf)  # x[mask] under vmap or jit explains itself here
                self.others[position] = leaf

    def require_numeric(self, name: str, advice: str = "") -> None:
        for position, leaf in self.others.items():
            raise TransformError(
                f"{name}: the function must return arrays or numbers, in any containers, but "
                f"result{leaf_paths(self.spec)[position]} is a {type(leaf).__name__}. "
                + leaf_advice(self.spec, position, leaf, advice)
            )

    def paths(self) -> list[str]:
        """For each value, the code that reaches it from the result."""
        return [path for i, path in enumerate(leaf_paths(self.spec)) if i not in self.others]

    def build(self, leaves: Iterable[Any]) -> Tree:
        """The result with these in place of its numeric leaves."""
        if self.others:
            leaves = list(leaves)
            for position, leaf in self.others.items():
                leaves.insert(position, leaf)
        return self.spec.unflatten(leaves)


class Exporter:
    """Makes results that share no memory with each other or with the values that it is told of.

    Inside another transform they are tensors, and otherwise ndarrays and NumPy scalars. Either
    way they are C-contiguous, so that a reshape of one is a view in both cases.
    """

    __slots__ = ("_nested", "_taken")

    def __init__(self, shared: Iterable[Value] = ()) -> None:
        self._nested = bool(live_interpreters())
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

    def tree(self, structure: Structure, values: Sequence[Value], copy: bool = False) -> Tree:
        pairs = zip(values, structure.kinds, strict=True)
        leaves = [self.leaf(value, kind, copy) for value, kind in pairs]
        for position in structure.swapped:
            leaves[position] = leaves[position].astype(leaves[position].dtype.newbyteorder())
        return structure.build(leaves)

    def _claim(self, array: Any) -> bool:
        """Whether `array` is all of a writable allocation, in C order, that nothing else has."""
        owner, flags = _owner(array), array.flags
        if id(owner) in self._taken or not (flags.writeable and flags.c_contiguous):
            return False
        if isinstance(array.base, np.ndarray) and array.base.nbytes != array.nbytes:
            return False
        self._taken.add(id(owner))
        return True


def _owner(array: Any) -> Any:
    while (base := getattr(array, "base", None)) is not None:
        array = base
    return array
