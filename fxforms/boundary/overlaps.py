"""Finding an argument that shares memory with one that was written to, without trying all pairs."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence, Set

import numpy as np
from numpy.lib.array_utils import byte_bounds

from fxforms.core.types import Array
from fxforms.tensor.tensor import Tensor

# The position of a leaf that was written to, and that of another.
Pair = tuple[int, int]

# NumPy compares two arrays without visiting their elements, which is quicker for a few writes.
_FEW_WRITES = 8


def overlaps_itself(array: Array) -> bool:
    """Whether two elements may lie in one place, as `as_strided` can arrange."""
    reach = array.itemsize
    for stride, size in sorted(zip(map(abs, array.strides), array.shape, strict=True)):
        if size > 1 and stride < reach:
            return bool(array.size)
        reach += stride * (size - 1)
    return False


def find_overlap(leaves: Sequence[object], written: Set[int]) -> Pair | None:
    """Two leaves that may have an element in common, the first of them among those `written`."""
    arrays = {i: x for i, x in enumerate(leaves) if isinstance(x, np.ndarray) and x.size}
    for cluster in _clusters(arrays):
        if len(cluster) > 1 and (pair := _among_arrays(cluster, written)):
            return pair
    groups = defaultdict[int, dict[int, Tensor]](dict)
    for position, leaf in enumerate(leaves):
        if type(leaf) is Tensor:
            groups[leaf._memory_id()][position] = leaf
    for group in groups.values():
        if len(group) > 1 and (pair := _among_tensors(group, written)):
            return pair
    return None


def _clusters(arrays: Mapping[int, Array]) -> Iterator[dict[int, Array]]:
    """The arrays in groups, such that the address ranges of different groups are disjoint."""
    cluster: dict[int, Array] = {}
    end = 0
    for (low, high), position in sorted((byte_bounds(x), i) for i, x in arrays.items()):
        if low >= end:
            yield cluster
            cluster = {}
        cluster[position], end = arrays[position], max(end, high)
    yield cluster


def _among_arrays(arrays: Mapping[int, Array], written: Set[int]) -> Pair | None:
    targets = [i for i in arrays if i in written]
    if len(targets) <= _FEW_WRITES:
        pairs = ((i, j) for i in targets for j in arrays if i != j)
        return next(((i, j) for i, j in pairs if np.shares_memory(arrays[i], arrays[j])), None)
    starts = {i: byte_bounds(x)[0] for i, x in arrays.items()}
    origin = min(starts.values())
    steps = (step for x in arrays.values() for step in (x.itemsize, *x.strides))
    unit = math.gcd(*steps, *(start - origin for start in starts.values()))
    return _common_place({i: _addresses(x, starts[i], unit) for i, x in arrays.items()}, written)


def _addresses(array: Array, start: int, unit: int) -> Array:
    """The address of each run of `unit` bytes that `array` covers. The lowest is `start`."""
    addresses = np.arange(start, start + array.itemsize, unit)
    for size, stride in zip(array.shape, array.strides, strict=True):
        if stride:
            addresses = np.add.outer(abs(stride) * np.arange(size), addresses).ravel()
    return addresses


def _among_tensors(tensors: Mapping[int, Tensor], written: Set[int]) -> Pair | None:
    target = next((i for i in tensors if i in written), None)
    if target is None:
        return None
    places = {}
    covered = tensors[target]._places_in_base(tensors.values())
    for position, found in zip(tensors, covered, strict=True):
        if found is None:  # it could be anywhere
            return target, position if position != target else min(tensors.keys() - {target})
        places[position] = found
    return _common_place(places, written)


def _common_place(places: Mapping[int, Array], written: Set[int]) -> Pair | None:
    """Two leaves that list the same place. One that is written to lists each of its places once."""
    positions = sorted(places, key=lambda position: position not in written)
    listed = np.concatenate([places[position] for position in positions])
    order = np.argsort(listed, kind="stable")  # so a written leaf comes first at each place
    owners = np.repeat(positions, [places[position].size for position in positions])[order]
    repeats = np.flatnonzero(np.diff(listed[order]) == 0)
    clashes = repeats[np.isin(owners[repeats], [i for i in positions if i in written])]
    return (int(owners[clashes[0]]), int(owners[clashes[0] + 1])) if clashes.size else None
