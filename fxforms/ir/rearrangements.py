"""Rules that merge, cancel and move the ops that only rearrange, repeat, part and join arrays."""

import bisect
import itertools
from collections.abc import Sequence

from fxforms import ops
from fxforms.core.types import Shape
from fxforms.ir.program import Atom, Node
from fxforms.ir.rewriter import Replacement, Rewriter, rule


def without_ones(shape: Shape) -> Shape:
    return tuple(size for size in shape if size != 1)


def padded(shape: Shape, rank: int) -> Shape:
    return (1,) * (rank - len(shape)) + shape


def before_broadcast(r: Rewriter, atom: Atom) -> Atom | None:
    """What `atom` repeats, with as many axes, if it is the result of a broadcast."""
    if node := r.source(atom, ops.broadcast):
        return r.reshape(node.inputs[0], padded(node.inputs[0].shape, len(atom.shape)))
    return None


@rule(ops.reshape, ops.transpose, ops.broadcast, ops.take_slice)
def same_elements_in_order_is_reshape(r: Rewriter, node: Node) -> Replacement:
    (x,), (out,) = node.inputs, node.outputs
    if node.primitive is ops.reshape:
        return x if x.shape == out.shape else None
    if node.primitive is ops.transpose:
        moved = [axis for axis in node.params["axes"] if x.shape[axis] != 1]
        in_order = moved == sorted(moved)
    else:
        parts = [part for part in node.params.get("window", ()) if isinstance(part, range)]
        in_order = x.type.size == out.type.size and all(p.step > 0 or len(p) < 2 for p in parts)
    return r.reshape(x, out.shape) if in_order else None


@rule(ops.reshape, ops.transpose, ops.broadcast, ops.take_slice)
def merge_repeated(r: Rewriter, node: Node) -> Replacement:
    inner = r.source(node.inputs[0], node.primitive)
    if inner is None:
        return None
    if node.primitive is ops.transpose:
        return r.transpose(inner.inputs[0], [inner.params["axes"][i] for i in node.params["axes"]])
    if node.primitive is ops.take_slice:
        keys = iter(node.params["window"].key)
        parts = (p if isinstance(p, int) else p[next(keys)] for p in inner.params["window"])
        return r.emit(ops.take_slice, *inner.inputs, window=ops.Window(parts))
    return r.emit(node.primitive, *inner.inputs, **node.params)


@rule("elementwise")
def compute_before_broadcasting(r: Rewriter, node: Node) -> Replacement:
    sources = [r.source(atom, ops.broadcast) for atom in node.inputs]
    if node.primitive is ops.broadcast or not any(sources) or not node.outputs[0].type.size:
        return None
    operands = [s.inputs[0] if s else atom for s, atom in zip(sources, node.inputs, strict=True)]
    return r.broadcast(r.emit(node.primitive, *operands, **node.params), node.outputs[0].shape)


@rule(ops.reshape, ops.transpose, ops.take_slice, ops.split)
def rearrange_before_broadcasting(r: Rewriter, node: Node) -> Replacement:
    x = before_broadcast(r, node.inputs[0])
    if x is None or not node.inputs[0].type.size:
        return None
    if x.type.size == 1:
        return [r.broadcast(r.reshape(x, ()), out.shape) for out in node.outputs]
    whole, shape = node.inputs[0].shape, node.outputs[0].shape
    if node.primitive is ops.transpose:
        return r.broadcast(r.transpose(x, node.params["axes"]), shape)
    if node.primitive is ops.take_slice:
        window = ops.Window(
            part if size != 1 else 0 if isinstance(part, int) else range(1)
            for part, size in zip(node.params["window"], x.shape, strict=True)
        )
        return r.broadcast(r.emit(ops.take_slice, x, window=window), shape)
    if node.primitive is ops.reshape and without_ones(whole) == without_ones(shape):
        sizes = (size for size, full in zip(x.shape, whole, strict=True) if full != 1)
        return r.broadcast(r.reshape(x, [1 if n == 1 else next(sizes) for n in shape]), shape)
    return None


@rule(ops.concatenation)
def drop_empty_parts(r: Rewriter, node: Node) -> Replacement:
    axis = node.params["axis"]
    parts = [part for part in node.inputs if part.shape[axis]] or [node.inputs[0]]
    if len(parts) == 1:
        return parts[0]
    return r.concatenate(parts, axis) if len(parts) < len(node.inputs) else None


def _run_along(window: ops.Window, shape: Shape) -> tuple[int, range] | None:
    """The axis and the positions of a window that narrows one axis to consecutive elements."""
    narrowed = [axis for axis, size in enumerate(shape) if window[axis] != range(size)]
    if len(narrowed) != 1:
        return None
    part = window[narrowed[0]]
    run = range(part, part + 1) if isinstance(part, int) else part
    return (narrowed[0], run) if run and run.start >= 0 and (run.step == 1) else None


@rule(ops.concatenation)
def rejoin_parts(r: Rewriter, node: Node) -> Replacement:
    """Consecutive pieces of one array, joined in order, are a piece of it."""
    axis, (out,) = node.params["axis"], node.outputs
    split = r.source(node.inputs[0], ops.split)
    if split and split.outputs == node.inputs and split.params["axis"] == axis:
        return split.inputs[0]
    pieces = []
    for part in node.inputs:
        reshape = r.source(part, ops.reshape)
        piece = r.source(reshape.inputs[0] if reshape else part, ops.take_slice)
        run = piece and _run_along(piece.params["window"], piece.inputs[0].shape)
        if not piece or not run or run[0] != axis:
            return None
        if (whole := piece.inputs[0]).shape[:axis] != part.shape[:axis]:
            return None
        pieces.append((whole, run[1]))
    if any(x is not y or a.stop != b.start for (x, a), (y, b) in itertools.pairwise(pieces)):
        return None
    return r.reshape(r.slice(whole, axis, range(pieces[0][1].start, pieces[-1][1].stop)), out.shape)


def _starts(r: Rewriter, joined: Node) -> Sequence[int]:
    starts, (out,) = r.notes["starts of parts"], joined.outputs
    if out not in starts:
        sizes = (part.shape[joined.params["axis"]] for part in joined.inputs)
        starts[out] = list(itertools.accumulate(sizes, initial=0))
    found: Sequence[int] = starts[out]
    return found


@rule(ops.take_slice)
def slice_one_part(r: Rewriter, node: Node) -> Replacement:
    joined = r.source(node.inputs[0], ops.concatenation)
    if joined is None or not node.outputs[0].type.size:
        return None
    axis, window, starts = joined.params["axis"], list(node.params["window"]), _starts(r, joined)
    part = window[axis]
    ends = (part % starts[-1],) if isinstance(part, int) else (part[0], part[-1])
    position = bisect.bisect_right(starts, min(ends)) - 1
    start = starts[position]
    if max(ends) >= starts[position + 1] or r.source(joined.inputs[position], ops.concatenation):
        return None  # following nested joins could take time quadratic in their number
    if isinstance(part, int):
        window[axis] = ends[0] - start
    else:
        window[axis] = range(part.start - start, max(part.stop - start, -1), part.step)
    return r.emit(ops.take_slice, joined.inputs[position], window=ops.Window(window))


@rule(ops.split)
def undo_join(r: Rewriter, node: Node) -> Replacement:
    if len(node.outputs) == 1:
        return node.inputs
    joined = r.source(node.inputs[0], ops.concatenation)
    if joined and [part.type for part in joined.inputs] == [out.type for out in node.outputs]:
        return joined.inputs if joined.params["axis"] == node.params["axis"] else None
    return None


@rule(ops.take_slice)
def read_what_was_written(r: Rewriter, node: Node) -> Replacement:
    update = r.source(node.inputs[0], ops.update_slice)
    if update and update.params == {"window": node.params["window"], "mode": "set"}:
        return update.inputs[1]
    return None


def _is_zero(r: Rewriter, atom: Atom) -> bool:
    return bool(r.uniform(atom) == 0)


@rule(ops.update_slice)
def update_of_nothing(r: Rewriter, node: Node) -> Replacement:
    return None if node.inputs[1].type.size else node.inputs[0]


@rule(ops.update_slice)
def update_of_everything(r: Rewriter, node: Node) -> Replacement:
    x, new = node.inputs
    parts = [part for part in node.params["window"] if isinstance(part, range)]
    if new.type.size != x.type.size or any(part.step < 0 for part in parts):
        return None
    new = r.reshape(new, x.shape)
    # `0 + new` loses a -0.0, but only a slice's gradient adds into zeros, where that is moot.
    return new if node.params["mode"] == "set" or _is_zero(r, x) else r.emit(ops.add, x, new)


@rule(ops.update_slice)
def updates_that_tile_are_a_join(r: Rewriter, node: Node) -> Replacement:
    """A chain of updates that writes each element once, as the gradient of slicing up gives."""
    x, new = node.inputs
    written = r.notes["elements written"]
    written[node.outputs[0]] = written.get(x, 0) + new.type.size
    if written[node.outputs[0]] != x.type.size:
        return None
    runs, adds = [], False
    update: Node | None = node
    while update is not None:
        x, new = update.inputs
        run = _run_along(update.params["window"], x.shape)
        if run is None or (x in written and r.is_shared(x)):
            return None
        runs.append((*run, new))
        adds |= update.params["mode"] == "add"
        update = r.source(x, ops.update_slice)
    runs.sort(key=lambda run: run[1].start)
    axis = runs[0][0]
    tiles = all(a[0] == b[0] and a[1].stop == b[1].start for a, b in itertools.pairwise(runs))
    if not tiles or (adds and not _is_zero(r, x)):
        return None
    parts = [r.reshape(new, ops.resized(x.shape, axis, len(run))) for _, run, new in runs]
    return r.concatenate(parts, axis)


RULES = (
    same_elements_in_order_is_reshape,
    merge_repeated,
    compute_before_broadcasting,
    rearrange_before_broadcasting,
    drop_empty_parts,
    rejoin_parts,
    slice_one_part,
    undo_join,
    read_what_was_written,
    update_of_nothing,
    update_of_everything,
    updates_that_tile_are_a_join,
)
