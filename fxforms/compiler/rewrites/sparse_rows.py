"""Rules that skip the zeros of the identity matrix that a Jacobian transform starts from.

While few elements can be other than zero, and their places are known, only those are computed.
Each result is also emitted in full, which is dropped unless an op that isn't covered here reads it.
These zeros stand for "does not depend on", so they stay zero when they meet an infinity or a NaN.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from fxforms import ops
from fxforms.compiler.llvm.indices import even_step, windows_of_parts
from fxforms.core.primitive import AnyPrimitive
from fxforms.core.types import Array, ArrayType, Shape
from fxforms.ir.flags import chosen
from fxforms.ir.program import Atom, Const, Node
from fxforms.ir.rearrangements import padded
from fxforms.ir.rewriter import Replacement, Rewriter, rule

# An element that is picked out by its place costs about as much as this many in a dense loop.
_COST_OF_PICKING = 32
_LEAST_SIZE = 4096
_MOST_ENTRIES = 1 << 20
_MOST_TERMS = 12


class SparseTerm(NamedTuple):
    """A vector of values, and the position of each in the flattened array."""

    places: Array
    values: Atom


Sparse: TypeAlias = list[SparseTerm]  # the array is their sum, and zero elsewhere


def is_large_identity(node: Node) -> bool:
    """Whether `node` is rows of an identity matrix, large enough to be worth keeping sparse."""
    if node.primitive is not ops.unit_rows or type(node.inputs[0]) is not Const:
        return False
    return node.outputs[0].type.size >= _LEAST_SIZE and node.params["size"] >= _COST_OF_PICKING


def _known(r: Rewriter, atom: Atom) -> Sparse | None:
    terms: Sparse | None = r.notes["sparse"].get(atom)
    return terms


def _all_known(r: Rewriter, atoms: Sequence[Atom]) -> list[Sparse] | None:
    """The terms of operands that are all sparse or zero, and not all zero."""
    found = [[] if r.uniform(atom) == 0 else _known(r, atom) for atom in atoms]
    known = [terms for terms in found if terms is not None]
    return known if len(known) == len(atoms) and any(known) else None


def _progression(places: Array) -> range | None:
    step = even_step(places) if len(places) > 1 else 1
    return range(int(places[0]), int(places[-1]) + 1, step) if step and step > 0 else None


def _pick(r: Rewriter, x: Atom, places: Array) -> Atom:
    """`x[places]`, by the cheapest op that gives it."""
    if (places == places[0]).all():
        return r.broadcast(r.slice(x, 0, int(places[0])), (len(places), *x.shape[1:]))
    if evenly := _progression(places):
        return r.slice(x, 0, evenly)
    return r.emit(ops.gather, x, Const.copy_of(places))


def _add_into(r: Rewriter, x: Atom, places: Array, values: Atom) -> Atom:
    """`x` with `values` added at these places along its first axis."""
    if evenly := _progression(places):
        window = ops.Window((evenly, *map(range, x.shape[1:])))
        return r.emit(ops.update_slice, x, values, window=window, mode="add")
    return r.emit(ops.scatter, x, values, Const.copy_of(places), mode="add")


def _coordinates(term: SparseTerm, shape: Shape) -> list[Array]:
    return list(np.unravel_index(term.places, shape)) if shape else []


def _places(coordinates: Sequence[Array | int], shape: Sequence[int], count: int) -> Array:
    """The flat places of these coordinates. An axis of size 1 broadcasts."""
    places = np.zeros(count, np.intp)
    for coordinate, size in zip(coordinates, shape, strict=True):
        places = places if size == 1 else places * size + coordinate
    return places


def _fits(entries: int, type: ArrayType) -> bool:
    return entries <= min(type.size // _COST_OF_PICKING, _MOST_ENTRIES)


def _disjoint(r: Rewriter, terms: Sparse) -> Sparse:
    """The same array as terms in which no place occurs twice.

    Later ops must meet whole elements: `a * w + b * w` may overflow where `(a + b) * w` does not.
    """
    found: Sparse = []
    for term in terms:
        meets = [bool(np.isin(term.places, other.places).any()) for other in found]
        group = [*chosen(found, meets), term]
        found = chosen(found, [not flag for flag in meets])
        places = np.unique(np.concatenate([member.places for member in group]))
        if len(group) > 1 or len(places) < len(term.places):
            values = r.full(ArrayType(places.shape, term.values.dtype), 0)
            for member in group:
                values = _add_into(r, values, places.searchsorted(member.places), member.values)
            term = SparseTerm(places, values)
        found.append(term)
    return found


def _result(r: Rewriter, terms: Sparse, type: ArrayType, may_overlap: bool = False) -> Atom:
    """Emit the array in full, and note its terms if they are still few."""
    merged: dict[bytes, SparseTerm] = {}
    for places, values in terms:
        if same := merged.get(key := places.tobytes()):
            values = r.emit(ops.add, same.values, values)
        merged[key] = SparseTerm(places, values)
    # What is emitted from here on is dense, though the same ops may have been noted before.
    notes, r.notes["sparse"] = r.notes["sparse"], {}
    terms = _disjoint(r, [*merged.values()]) if may_overlap else [*merged.values()]
    flat = r.full(ArrayType((type.size,), type.dtype), 0)
    for term in terms:
        flat = _add_into(r, flat, *term)
    dense = r.reshape(flat, type.shape)
    r.notes["sparse"] = notes
    entries = sum(len(term.places) for term in terms)
    if 0 < len(terms) <= _MOST_TERMS and _fits(entries, type):
        notes[dense] = terms
    return dense


def _repeated(r: Rewriter, atom: Atom, terms: Sparse, out: ArrayType) -> Sparse | None:
    """The terms of `atom` broadcast to the shape of `out`, unless they would be too many."""
    if not terms or atom.type.size == out.size:
        return terms
    copies, shape = out.size // atom.type.size, padded(atom.shape, out.ndim)
    if not copies or not _fits(copies * sum(len(term.places) for term in terms), out):
        return None
    grid = np.indices([full // size for size, full in zip(shape, out.shape, strict=True)])
    offsets = _places(list(grid.reshape(out.ndim, copies)), out.shape, copies)
    repeated = []
    for term in terms:
        count = len(term.places)
        places = np.add.outer(_places(_coordinates(term, shape), out.shape, count), offsets)
        values = r.broadcast(r.reshape(term.values, (count, 1)), places.shape)
        repeated.append(SparseTerm(places.ravel(), r.reshape(values, (places.size,))))
    return repeated


def _at(r: Rewriter, x: Atom, term: SparseTerm, shape: Shape) -> Atom:
    """The elements of `x`, which broadcasts to `shape`, at a term's places."""
    places = _places(_coordinates(term, shape), padded(x.shape, len(shape)), len(term.places))
    return _pick(r, r.reshape(x, (x.type.size,)), places)


@rule(ops.unit_rows)
def start_from_ones(r: Rewriter, node: Node) -> Replacement:
    (rows,), (out,), size = node.inputs, node.outputs, node.params["size"]
    if not isinstance(rows, Const) or not is_large_identity(node):
        return None
    columns = np.ravel(rows.value).astype(np.intp)
    places = (np.arange(columns.size) * size + columns)[(columns >= 0) & (columns < size)]
    ones = r.full(ArrayType(places.shape, out.dtype), 1)
    return _result(r, [SparseTerm(places, ones)] if places.size else [], out.type)


# For each op, the operands in which it is linear.
_LINEAR_IN: dict[AnyPrimitive, tuple[int, ...]] = {
    ops.negative: (0,),
    ops.broadcast: (0,),
    ops.cast: (0,),
    ops.copy: (0,),
    ops.multiply: (0, 1),
    ops.divide: (0,),
    ops.maximum_backward: (0,),
    ops.tanh_backward: (0,),
    ops.where: (1, 2),
}


@rule(*_LINEAR_IN)
def scale_entries(r: Rewriter, node: Node) -> Replacement:
    (out,) = node.outputs
    side = next((i for i in _LINEAR_IN[node.primitive] if _known(r, node.inputs[i])), None)
    if side is None or out.dtype.kind != "f" or node.inputs[side].dtype.kind != "f":
        return None
    if node.primitive is ops.where and r.uniform(node.inputs[3 - side]) != 0:
        return None
    terms = _repeated(r, node.inputs[side], _known(r, node.inputs[side]) or [], out.type)
    if not terms or node.primitive is ops.broadcast:
        return _result(r, terms, out.type) if terms else None
    scaled = []
    for term in terms:
        pairs = enumerate(node.inputs)
        operands = [term.values if i == side else _at(r, x, term, out.shape) for i, x in pairs]
        scaled.append(SparseTerm(term.places, r.emit(node.primitive, *operands, **node.params)))
    return _result(r, scaled, out.type)


@rule(ops.add, ops.subtract)
def add_entries(r: Rewriter, node: Node) -> Replacement:
    (out,), known = node.outputs, _all_known(r, node.inputs)
    if known is None:
        return None
    first, second = (_repeated(r, *pair, out.type) for pair in zip(node.inputs, known, strict=True))
    if first is None or second is None:
        return None
    if node.primitive is ops.subtract:
        second = [SparseTerm(places, r.emit(ops.negative, values)) for places, values in second]
    return _result(r, first + second, out.type, may_overlap=True)


@rule(ops.reshape, ops.transpose, ops.reduce_sum)
def move_entries(r: Rewriter, node: Node) -> Replacement:
    (x,), (out,) = node.inputs, node.outputs
    terms = _known(r, x)
    if not terms or node.primitive is ops.reshape:
        return _result(r, terms, out.type) if terms else None
    axes = node.params["axes"]
    if node.primitive is ops.reduce_sum:
        axes = [axis for axis in range(len(x.shape)) if axis not in axes]
    moved = []
    for term in terms:
        coordinates = _coordinates(term, x.shape)
        places = _places([coordinates[axis] for axis in axes], out.shape, len(term.places))
        moved.append(SparseTerm(places, term.values))
    return _result(r, moved, out.type, may_overlap=node.primitive is ops.reduce_sum)


def _within(r: Rewriter, terms: Sparse, shape: Shape, window: ops.Window) -> Sparse:
    """The terms of a window onto an array."""
    found = []
    for term in terms:
        inside, coordinates = np.ones(len(term.places), bool), []
        for part, old, size in zip(window, _coordinates(term, shape), shape, strict=True):
            if isinstance(part, int):
                inside &= old == part % size
            else:
                new, remainder = np.divmod(old - part.start, part.step)
                inside &= (remainder == 0) & (new >= 0) & (new < len(part))
                coordinates.append(new)
        if inside.any():
            places = _places(coordinates, window.shape, len(inside))[inside]
            found.append(SparseTerm(places, _pick(r, term.values, np.flatnonzero(inside))))
    return found


def _placed(terms: Sparse, window: ops.Window, shape: Shape) -> Sparse:
    """The terms of an array that is zero but for a window, given the terms of that."""
    placed = []
    for term in terms:
        old = iter(_coordinates(term, window.shape))
        new = [
            part % size if isinstance(part, int) else part.start + part.step * next(old)
            for part, size in zip(window, shape, strict=True)
        ]
        placed.append(SparseTerm(_places(new, shape, len(term.places)), term.values))
    return placed


@rule(ops.take_slice, ops.split)
def select_entries(r: Rewriter, node: Node) -> Replacement:
    (x,) = node.inputs
    if not (terms := _known(r, x)):
        return None
    if node.primitive is ops.split:
        windows = list(windows_of_parts(node.outputs, node.params["axis"]))
    else:
        windows = [node.params["window"]]
    pairs = zip(windows, node.outputs, strict=True)
    return [_result(r, _within(r, terms, x.shape, window), out.type) for window, out in pairs]


@rule(ops.concatenation, ops.update_slice)
def place_entries(r: Rewriter, node: Node) -> Replacement:
    (out,), known = node.outputs, _all_known(r, node.inputs)
    if known is None:
        return None
    if node.primitive is ops.concatenation:
        pairs = zip(known, windows_of_parts(node.inputs, node.params["axis"]), strict=True)
        return _result(r, [term for pair in pairs for term in _placed(*pair, out.shape)], out.type)
    if known[0] and node.params["mode"] == "set":
        return None
    terms = known[0] + _placed(known[1], node.params["window"], out.shape)
    return _result(r, terms, out.type, may_overlap=True)


@rule(ops.contract)
def contract_by_picking_rows(r: Rewriter, node: Node) -> Replacement:
    """Each entry picks a row of the other operand, scales it, and adds it into the result."""
    side = next((i for i in (0, 1) if _known(r, node.inputs[i])), None)
    if side is None:
        return None
    x, y, (result,) = node.inputs[side], node.inputs[1 - side], node.outputs
    *operands, out = ops.parse_subscripts(node.params["subscripts"])
    own, others = operands[side], operands[1 - side]
    sizes = dict(zip(own + others, x.shape + y.shape, strict=True))
    shared, free = ([c for c in others if (c in own) == wanted] for wanted in (True, False))
    kept = [label for label in out if label in own]
    if len(kept) == len(own) or not y.type.size:
        return None  # nothing is summed, so there is no work to save

    def extent(labels: Sequence[str]) -> int:
        return math.prod(sizes[label] for label in labels)

    table = r.transpose(y, [others.index(label) for label in shared + free])
    table = r.reshape(table, (extent(shared), extent(free)))
    total = r.full(ArrayType((extent(kept), extent(free)), result.dtype), 0)
    for term in _known(r, x) or []:
        coordinates = dict(zip(own, _coordinates(term, x.shape), strict=True))
        count = len(term.places)
        source, target = (
            _places([coordinates[c] for c in labels], [sizes[c] for c in labels], count)
            for labels in (shared, kept)
        )
        rows = r.emit(ops.multiply, _pick(r, table, source), r.reshape(term.values, (count, 1)))
        total = _add_into(r, total, target, rows)
    total = r.reshape(total, [sizes[label] for label in kept + free])
    return r.transpose(total, [(kept + free).index(label) for label in out])


RULES = (
    start_from_ones,
    scale_entries,
    add_entries,
    move_entries,
    select_entries,
    place_entries,
    contract_by_picking_rows,
)
