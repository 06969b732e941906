"""Distinct arrays of a module that share memory, as a weight and its transpose do."""

import copy
import operator
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, TypeAlias, TypeVar

import numpy as np
from numpy.lib.array_utils import byte_bounds

from fxforms.core.types import Array

Name = TypeVar("Name")
Named: TypeAlias = tuple[Name, Array]

CONTAINERS = (list, tuple, dict)
MAY_HOLD_ARRAYS = (np.ndarray, *CONTAINERS)
_PLAIN_SETTINGS = frozenset({bool, int, float, str, type(None)})


def arrays_inside(name: str, value: Any, enclosing: tuple[int, ...] = ()) -> list[Named[str]]:
    """`value` if it is an array, or the arrays in its nested lists, tuples and dicts, by path."""
    if isinstance(value, np.ndarray):
        return [(name, value)] if type(value) is np.ndarray else []
    is_dict = isinstance(value, dict)
    items = value.values() if is_dict else value
    if _PLAIN_SETTINGS.issuperset(map(type, items)) or id(value) in enclosing:
        return []
    return [
        found
        for key, item in (value.items() if is_dict else enumerate(value))
        if isinstance(item, MAY_HOLD_ARRAYS)
        for found in arrays_inside(f"{name}[{key!r}]", item, (*enclosing, id(value)))
    ]


def with_replacements(value: Any, by_id: Mapping[int, Any], enclosing: tuple[int, ...] = ()) -> Any:
    """`value` with the arrays in `by_id` replaced. Only containers that hold one are copied."""
    if not isinstance(value, CONTAINERS) or id(value) in enclosing:
        return by_id.get(id(value), value)
    old = value.values() if isinstance(value, dict) else value
    if _PLAIN_SETTINGS.issuperset(map(type, old)):
        return value
    new = [with_replacements(item, by_id, (*enclosing, id(value))) for item in old]
    if all(map(operator.is_, old, new)):
        return value
    if isinstance(value, tuple):
        return tuple.__new__(type(value), new)  # a named tuple's own constructor takes no list
    result = copy.copy(value)
    for key, item in zip(value if isinstance(value, dict) else range(len(new)), new, strict=True):
        result[key] = item
    return result


def overlapping_pairs(arrays: Iterable[Named[Name]]) -> Iterator[tuple[Named[Name], Named[Name]]]:
    """The pairs that share memory. An array with several names counts once, under its first."""
    distinct: dict[int, Named[Name]] = {}
    for named in arrays:
        if isinstance(named[1], np.ndarray):
            distinct.setdefault(id(named[1]), named)
    owners = [array if array.base is None else array.base for _, array in distinct.values()]
    separate = {id(o) for o in owners if isinstance(o, np.ndarray) and o.base is None}
    if len(separate) == len(owners):
        return
    spans = [(*byte_bounds(named[1]), named) for named in distinct.values()]
    reaching: list[tuple[int, Named[Name]]] = []
    for start, stop, named in sorted(spans, key=lambda span: span[0]):
        reaching = [(end, other) for end, other in reaching if end > start]
        yield from ((other, named) for _, other in reaching if np.shares_memory(other[1], named[1]))
        reaching.append((stop, named))


def writes_agree(first: Array, first_value: Array, second: Array, second_value: Array) -> bool:
    """Whether `first` would still hold its value after both were written. Neither is changed."""
    lows, highs = zip(byte_bounds(first), byte_bounds(second), strict=True)
    scratch = np.empty(max(highs) - min(lows), np.uint8)
    one, other = (
        np.ndarray(a.shape, a.dtype, scratch, a.ctypes.data - min(lows), a.strides)
        for a in (first, second)
    )
    one[...], other[...] = first_value, second_value
    return np.array_equal(one, first_value, equal_nan=True)


def tied_through_view(caller: str, first: str, second: str) -> ValueError:
    return ValueError(
        f"{caller}: {first!r} and {second!r} share memory, as a weight does with its transpose, "
        f"slice or reshape, and would come apart here. Keep one as the parameter and take the view "
        f"in forward, as in F.linear(x, self.encoder.weight.T). For two separate arrays, assign a "
        f".copy()."
    )
