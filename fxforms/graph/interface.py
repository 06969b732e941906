"""How a graph is called: the structure of its arguments and of its result."""

from __future__ import annotations

import inspect
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from fxforms.boundary.call import FlatCall, Key
from fxforms.boundary.naming import name_among, positional_names
from fxforms.boundary.trees import Structure, is_numeric
from fxforms.core.errors import TransformError
from fxforms.core.foreign import is_foreign_array, offered_array
from fxforms.core.pytree import LEAF, Tree, TreeSpec, exact_key, flatten, flatten_like, leaf_paths
from fxforms.core.types import ArrayType, Value, type_of
from fxforms.ir.printer import is_identifier
from fxforms.tensor.byte_order import is_swapped
from fxforms.tensor.convert import check_not_lookalike, own_array, value_of
from fxforms.tensor.handle import Kind
from fxforms.tensor.layout import Layout


class Parameter(NamedTuple):
    name: str
    spec: TreeSpec
    types: dict[int, ArrayType]  # of the leaves that are inputs, by position
    static: dict[int, Any]  # the other leaves
    contents: Mapping[int, Hashable] = {}  # what those that can change held when they were traced


@dataclass(frozen=True)
class Interface:
    name: str
    parameters: dict[Key, Parameter]
    result: Structure
    written: list[int]
    layouts: list[Layout] | None = None  # those of the inputs, if others could change the result

    @classmethod
    def of_call(cls, call: FlatCall, layouts: list[Layout] | None) -> Interface:
        """That of a call which has run."""
        parameters, inputs = {}, call.inputs_by_argument()
        names = positional_names(call.f)
        for key, argument in call.arguments():
            leaves, spec = call.trees.get(key) or flatten(argument)
            types = {i.position: _type_given(i.value, i.swapped) for i in inputs[key]}
            static = {
                position: leaf for position, leaf in enumerate(leaves) if position not in types
            }
            contents = {position: _contents(leaf) for position, leaf in static.items()}
            parameters[key] = Parameter(name_among(names, key), spec, types, static, contents)
        name = getattr(call.f, "_transform_label", None) or getattr(call.f, "__name__", "f")
        return cls(name, parameters, call.result, call.written, layouts)

    @classmethod
    def flat(
        cls, name: str, names: Sequence[str], types: Sequence[ArrayType], count: int
    ) -> Interface:
        """One array for each parameter, and a tuple of `count` results."""
        pairs = enumerate(zip(names, types, strict=True))
        parameters: dict[Key, Parameter] = {
            i: Parameter(n, LEAF, {0: t}, {}) for i, (n, t) in pairs
        }
        return cls(name, parameters, flat_result([Kind.SCALAR] * count), [])

    def inputs(self) -> Iterator[tuple[Key, str]]:
        """For each flat input, the key of its argument, and the code that reaches it from there."""
        for key, parameter in self.parameters.items():
            paths = leaf_paths(parameter.spec)
            yield from ((key, paths[position]) for position in parameter.types)

    def input_names(self) -> list[str]:
        return [self.parameters[key].name + path for key, path in self.inputs()]

    def python_signature(self) -> inspect.Signature:
        found: dict[str, inspect.Parameter] = {}
        for position, (key, parameter) in enumerate(self.parameters.items()):
            usable = is_identifier(parameter.name) and parameter.name not in found
            name = parameter.name if usable else f"arg{position}"
            by_keyword = inspect.Parameter.KEYWORD_ONLY
            kind = by_keyword if isinstance(key, str) else inspect.Parameter.POSITIONAL_OR_KEYWORD
            found[name] = inspect.Parameter(name, kind)
        return inspect.Signature(list(found.values()))

    def bind(self, f: Any, args: Sequence[Tree], kwargs: Mapping[str, Tree]) -> FlatCall:
        """The call with these arguments, once they are known to be like those traced."""
        name = f"the graph of {self.name}"
        by_name = {parameter.name: key for key, parameter in self.parameters.items()}
        given: dict[Key, Tree] = {by_name.get(word, word): arg for word, arg in kwargs.items()}
        given.update(enumerate(args))
        if given.keys() != self.parameters.keys() or len(given) < len(args) + len(kwargs):
            expected = (p.name + "=" * isinstance(key, str) for key, p in self.parameters.items())
            raise TransformError(
                f"{name} takes the arguments ({', '.join(expected)}), but got {len(args)} by "
                f"position and {list(kwargs) or 'none'} by keyword."
            )
        trees = {key: _checked(name, p, given[key]) for key, p in self.parameters.items()}
        is_input = (
            i in p.types for p in self.parameters.values() for i in range(p.spec.num_leaves)
        )
        call = FlatCall(
            name,
            f,
            [tree for key, tree in trees.items() if isinstance(key, int)],
            {key: tree for key, tree in trees.items() if isinstance(key, str)},
            lambda key, leaf: next(is_input),
        )
        for input, layout in zip(call.inputs, self.layouts or (), strict=False):
            if input.layout != layout:
                raise TransformError(
                    f"{name} reshapes and writes to arrays, so it holds for one memory layout, but "
                    f"{call.input_name(input)} is laid out differently from the traced example. "
                    f"Make both contiguous with np.ascontiguousarray, or trace again."
                )
        call.result, call.written = self.result, self.written
        return call


def flat_result(kinds: Sequence[Kind]) -> Structure:
    structure = Structure((0.0,) * len(kinds), [])
    structure.kinds = list(kinds)
    return structure


def _checked(name: str, parameter: Parameter, tree: Tree) -> Tree:
    """`tree`, with its dicts in the order that was traced."""
    leaves = flatten_like(parameter.spec, tree, f"{name}: {parameter.name}", "the traced example")
    for position, leaf in enumerate(leaves):
        check_not_lookalike(leaf)
        if position in parameter.types:
            leaf = own_array(leaf)
            expected: Any = parameter.types[position]
            found: object = type(leaf).__name__
            if is_numeric(leaf):
                found = _type_given(value_of(leaf, saved=False), is_swapped(leaf))
            same = found == expected
        else:
            was = parameter.static[position]
            same = leaf is was or _equal(leaf, was)
            expected, found = repr(was), repr(leaf)
            if same and _contents(leaf) != parameter.contents[position]:
                same, expected = False, "it was then"
        if not same:
            raise TransformError(
                f"{name} was traced with {parameter.name}{leaf_paths(parameter.spec)[position]} as "
                f"{expected}, but got {found}. A graph holds for one shape and dtype of each "
                f"array, and one value of anything else. Trace it again, or use jit."
            )
    return parameter.spec.unflatten(leaves)


def _type_given(value: Value, swapped: bool | None) -> ArrayType:
    """The type of an argument with its byte order, which its value has lost."""
    return ArrayType(value.shape, value.dtype.newbyteorder()) if swapped else type_of(value)


def _contents(leaf: object) -> Hashable:
    """What a static array or set holds now. Comparing the object itself would miss a write."""
    if is_foreign_array(leaf):
        leaf = offered_array(leaf)
    if isinstance(leaf, np.ndarray):
        return repr(leaf.tolist()) if leaf.dtype.kind in "OSU" else leaf.tobytes()
    return frozenset(leaf) if isinstance(leaf, set) else None


def _equal(first: Any, second: Any) -> bool:
    try:
        return bool(exact_key(first) == exact_key(second))
    except ValueError:  # arrays of strings or objects
        return bool(first.shape == second.shape and (first == second).all())
