"""Pytrees, by optree. Dicts keep their order, and `None` is a node with no children."""

import dataclasses
import random
from collections import OrderedDict
from collections.abc import (
    Callable,
    Hashable,
    Iterator,
    MutableMapping,
    MutableSequence,
    MutableSet,
    Sequence,
)
from typing import Any, TypeAlias, TypeVar

import numpy as np
import optree

from fxforms.core.errors import TransformError
from fxforms.core.foreign import is_foreign_array, offered_array

Tree: TypeAlias = Any
TreeSpec: TypeAlias = optree.PyTreeSpec
Class = TypeVar("Class", bound=type)

NAMESPACE = "fxforms"
# Most trees are one of these, and need no call to optree. `Tensor` adds itself.
LEAF_TYPES: set[type] = {np.ndarray, float, int}
LEAF = optree.treespec_leaf()
# Signatures, argument patterns and printed source are all built by recursion over a tree.
MAX_DEPTH = 128

# Never exited: the setting holds for our namespace alone, and switching it is not thread-safe.
_insertion_order = optree.dict_insertion_ordered(True, namespace=NAMESPACE)
_insertion_order.__enter__()


def flatten(tree: Tree, is_leaf: Callable[[Any], bool] | None = None) -> tuple[list[Any], TreeSpec]:
    if type(tree) in LEAF_TYPES and is_leaf is None:
        return [tree], LEAF
    try:
        leaves, spec = optree.tree_flatten(tree, is_leaf, namespace=NAMESPACE)
    except RecursionError:
        raise nested_too_deeply() from None
    containers = spec.num_nodes - spec.num_leaves
    if containers <= 1 and type(tree) is not OrderedDict:
        return leaves, spec
    has_ordered_dict = False

    def depth(node_type: type, metadata: object, depths: tuple[int, ...]) -> int:
        nonlocal has_ordered_dict
        has_ordered_dict = has_ordered_dict or node_type is OrderedDict
        return 1 + max(depths) if containers > MAX_DEPTH and depths else 1

    walk: Callable[..., int] = spec.walk
    if walk([0] * len(leaves), depth) > MAX_DEPTH:
        raise nested_too_deeply()
    return _flatten_in_order(tree, is_leaf) if has_ordered_dict else (leaves, spec)


def _flatten_in_order(
    tree: Tree, is_leaf: Callable[[Any], bool] | None
) -> tuple[list[Any], TreeSpec]:
    """optree reads an OrderedDict as a dict, and so misses `move_to_end`. A copy has no moves."""
    root: Tree = OrderedDict(tree) if type(tree) is OrderedDict else tree

    def is_inner_ordered_dict(node: Tree) -> bool:
        return type(node) is OrderedDict and node is not root

    def stops(node: Tree) -> bool:
        return is_inner_ordered_dict(node) or (is_leaf is not None and is_leaf(node))

    outer_leaves, outer = optree.tree_flatten(root, stops, namespace=NAMESPACE)
    parts = [
        _flatten_in_order(node, is_leaf) if is_inner_ordered_dict(node) else ([node], LEAF)
        for node in outer_leaves
    ]
    specs = (spec for _, spec in parts)
    leaves = [leaf for found, _ in parts for leaf in found]
    return leaves, outer.transform(None, lambda _: next(specs))


def nested_too_deeply() -> TransformError:
    return TransformError(
        f"a pytree contains itself, or its containers are nested more than {MAX_DEPTH} deep. Pass "
        f"only the arrays that the function needs, without cycles, and hold a long chain as a list."
    )


def flatten_like(spec: TreeSpec, tree: Tree, what: str, like: str) -> list[Any]:
    """The leaves of `tree` in the order of `spec`, matching dicts by key."""
    leaves, found = flatten(tree)
    if found.num_leaves == spec.num_leaves and spec.is_prefix(found):
        leaves = spec.flatten_up_to(tree)
        if all(flatten(leaf)[1].is_leaf() for leaf in leaves):
            return leaves
    raise TransformError(
        f"{what} must have the structure of {like}, {describe(spec)}, but got {describe(found)}."
    )


def broadcast_prefix(prefix: Tree, spec: TreeSpec, what: str, like: str) -> list[Any]:
    """One entry of `prefix` for each leaf of `spec`. Here `None` is an entry like any other."""
    if prefix is None or type(prefix) is int:
        return [prefix] * spec.num_leaves
    _, prefix_spec = flatten(prefix, is_leaf=lambda entry: entry is None)
    entries: list[Any] = [None] * spec.num_leaves
    try:
        groups = prefix_spec.flatten_up_to(spec.unflatten(range(spec.num_leaves)))
    except ValueError:
        raise TransformError(
            f"{what} must have the structure of {like}, {describe(spec)}, or of its outer "
            f"containers, but got {prefix!r}."
        ) from None
    for entry, group in zip(prefix_spec.flatten_up_to(prefix), groups, strict=True):
        for position in tree_leaves(group):
            entries[position] = entry
    return entries


def describe(spec: TreeSpec) -> str:
    """A structure as Python would print it, with `*` for each leaf."""
    return str(spec).removeprefix("PyTreeSpec(").removesuffix(")").split(", namespace=")[0]


def leaf_paths(spec: TreeSpec) -> list[str]:
    """For each leaf, the code that reaches it from the root, such as `['layer'][0].bias`."""
    return [accessor.codify("") for accessor in spec.accessors()]


class _Unhashed:
    """A part of a key that counts by `==` alone, since its hash may be missing or may change."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Unhashed) and (self.value,) == (other.value,)

    def __hash__(self) -> int:
        return 0


_PLAIN_VALUES = frozenset({int, bool, str, bytes, type(None)})
_MUTABLE_COLLECTIONS = MutableMapping, MutableSequence, MutableSet


def changes_in_place(value: object) -> bool:
    """Whether `value` has a hash, although it is of a kind that is there to be changed."""
    if type(value).__hash__ is None:
        return False
    return isinstance(value, _MUTABLE_COLLECTIONS) or _is_stream(value) or is_foreign_array(value)


def _is_stream(value: object) -> bool:
    generators = np.random.Generator, np.random.RandomState, np.random.BitGenerator, random.Random
    return isinstance(value, (Iterator, np.random.SeedSequence, *generators))


def _present_state(value: Any) -> object:
    """The key of a value that `changes_in_place`."""
    if _is_stream(value):
        return object()  # using it moves it on, so no two calls are alike
    if is_foreign_array(value):
        array = offered_array(value)
        contents = array.shape, array.dtype, array.tobytes()
    else:
        contents = exact_key(list(value.items() if isinstance(value, MutableMapping) else value))
    return type(value), value, contents


def exact_key(value: Any) -> Any:
    """A key that tells apart what `==` does, and also 1, 1.0 and True, or 0.0 and -0.0."""
    cls = type(value)
    if cls in _PLAIN_VALUES:
        return cls, value
    if changes_in_place(value):
        return _present_state(value)
    is_scalar = getattr(value, "shape", None) == ()
    contents: Any
    if isinstance(value, tuple | list):
        contents = tuple(map(exact_key, value))
    elif isinstance(value, slice):
        contents = exact_key((value.start, value.stop, value.step))
    elif isinstance(value, frozenset | set):
        contents = frozenset(map(exact_key, value))
    elif is_scalar and (isinstance(value, np.generic) or cls is np.ndarray):
        contents = value.dtype, _exactly(value)
    elif is_scalar and hasattr(cls, "__array__"):
        # A tensor, or another library's scalar. One with no hash may change, so matches nothing.
        return (cls, repr(value), value) if _has_hash(value) else object()
    elif isinstance(value, float | complex):
        contents = repr(complex(value)), repr(value)
    elif dataclasses.is_dataclass(value) and type(value).__hash__ not in (None, object.__hash__):
        fields = [field.name for field in dataclasses.fields(value) if field.compare]
        contents = exact_key([getattr(value, name) for name in fields])
    elif is_scalar:
        contents = repr(value)
    else:
        return cls, value
    return cls, contents, _Unhashed(value) if _has_own_equality(cls) else None


def _has_own_equality(cls: Any) -> bool:
    """Whether `==` may look at more than the items or the fields."""
    code = getattr(cls.__eq__, "__code__", None)
    if code is None:
        return cls.__eq__ is object.__eq__
    return "__create_fn__" not in code.co_qualname  # which is where dataclasses write theirs


def _has_hash(value: Any) -> bool:
    try:
        hash(value)
    except TypeError:
        return False
    return True


def _exactly(scalar: Any) -> Hashable:
    """Not `repr`, which follows the print options, nor a long double's bytes, which are padded."""
    if scalar.dtype.kind in "fc":
        return tuple(np.format_float_scientific(part[()]) for part in (scalar.real, scalar.imag))
    return repr(scalar.item()) if scalar.dtype.hasobject else bytes(scalar.tobytes())


def structure_key(spec: TreeSpec) -> Hashable:
    """An exact key for a structure. optree's own equality ignores the order and type of keys."""
    walk: Callable[..., Hashable] = spec.walk
    return walk(
        [None] * spec.num_leaves,
        lambda node_type, metadata, children: (node_type, exact_key(metadata), children),
    )


def tree_leaves(tree: Tree) -> list[Any]:
    """The leaves of `tree`, in the order of a graph's flat inputs."""
    return flatten(tree)[0]


def tree_map(f: Callable[..., Any], tree: Tree, *rest: Tree) -> Tree:
    """`tree` with each leaf replaced by `f` of it and of the matching parts of `rest`."""
    leaves, spec = flatten(tree)
    return spec.unflatten([*map(f, leaves, *map(spec.flatten_up_to, rest))])


def register_dataclass(
    cls: Class, data_fields: Sequence[str] | None = None, meta_fields: Sequence[str] | None = None
) -> Class:
    """Make a dataclass a pytree node. It can be used as a decorator.

    Fields named in `meta_fields`, or declared with `field(metadata={"static": True})`, are part of
    the structure and must be hashable. The others are children. Instances are rebuilt without
    calling `__init__`, since transforms put other things than arrays in their fields.
    """
    if not (isinstance(cls, type) and dataclasses.is_dataclass(cls)):
        raise TypeError(f"register_dataclass needs a class made by @dataclass, but got {cls!r}.")
    fields = dataclasses.fields(cls)
    names = [field.name for field in fields]
    if meta_fields is None and data_fields is None:
        meta_fields = [field.name for field in fields if field.metadata.get("static")]
    if data_fields is None:
        data_fields = [name for name in names if name not in (meta_fields or ())]
    if meta_fields is None:
        meta_fields = [name for name in names if name not in data_fields]
    data, meta = tuple(data_fields), tuple(meta_fields)
    if sorted(data + meta) != sorted(names):
        raise ValueError(
            f"register_dataclass({cls.__name__}): data_fields and meta_fields must name each of "
            f"{names} once, but got {list(data)} and {list(meta)}."
        )

    def take_apart(node: Any) -> tuple[list[Any], tuple[Any, ...], tuple[str, ...]]:
        children = [getattr(node, name) for name in data]
        return children, tuple(getattr(node, name) for name in meta), data

    def rebuild(metadata: Any, children: Any) -> Any:
        node = object.__new__(cls)
        for name, value in zip(data + meta, (*children, *metadata), strict=True):
            object.__setattr__(node, name, value)
        return node

    node_type: Any = cls
    optree.register_pytree_node(
        node_type, take_apart, rebuild, path_entry_type=optree.GetAttrEntry, namespace=NAMESPACE
    )
    return cls
