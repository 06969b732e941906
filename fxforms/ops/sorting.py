"""Sorting and searching along the last axis, in NumPy's order: NaN comes last."""

from collections.abc import Callable, Sequence
from typing import Any, Literal, TypeAlias

import numpy as np

from fxforms import ops
from fxforms.core.masking import PASSES
from fxforms.core.primitive import Batch, Primitive, Rule
from fxforms.core.types import Array, ArrayType, Value
from fxforms.ops.cotangents import Cotangent, Masked, MaybeMasked, Pullback, mask_of_rows
from fxforms.ops.families import all_with_batch, over_stacks

Side: TypeAlias = Literal["left", "right"]

_INTP = np.dtype(np.intp)


def _row_key(positions: Value) -> list[Value]:
    return [*np.indices(positions.shape, sparse=True)[:-1], positions]


def pick_in_rows(x: Value, positions: Value) -> Value:
    """`take_along_axis` on the last axis of `positions`, whose other axes are the first of `x`."""
    return ops.gather(x, *_row_key(positions))


def place_in_rows(x: Value, order: Value) -> Value:
    """The inverse of `pick_in_rows`, for rows of `order` that are permutations."""
    return ops.scatter(ops.zeros(x), x, *_row_key(order), mode="set")


def _infer_positions(x: ArrayType, **params: Any) -> ArrayType:
    return ArrayType(x.shape, _INTP)


# The parameter, `kind` or a tuple `kth`, goes to NumPy, so ties fall as they do there.
argsort = over_stacks("argsort", np.argsort, _infer_positions)
argpartition = over_stacks("argpartition", np.argpartition, _infer_positions)


def _permuting(function: Rule, sources: Callable[[Value, Value], Value]) -> Primitive:
    """An op that reorders each row. `sources(out, x)` says where each element came from."""

    def jvp(tangents: Sequence[Value], out: Value, x: Value, **params: Any) -> Value:
        return pick_in_rows(tangents[0], sources(out, x))

    def vjp(position: int, out: Value, x: Value, **params: Any) -> Pullback:
        order = sources(out, x)

        def pullback(g: MaybeMasked) -> Cotangent:
            if type(g) is not Masked:
                return place_in_rows(g, order)
            if (mask := mask_of_rows(g, (-1,))) is None:
                mask = place_in_rows(ops.broadcast_to(g.mask, order.shape), order)
            return Masked(mask, place_in_rows(g.value, order), g.clean)

        return pullback

    return over_stacks(
        function.__name__, function, lambda x, **params: x, jvp=jvp, vjp=vjp, masking=PASSES
    )


def _stable_order(x: Value) -> Value:
    return argsort(x, kind="stable")


# NumPy moves values several times faster than positions, so only derivatives pay for positions.
sort = _permuting(np.sort, lambda out, x: _stable_order(x))
partition = _permuting(
    np.partition, lambda out, x: place_in_rows(_stable_order(x), _stable_order(out))
)


def _searchsorted(table: Array, keys: Array, *, side: Side) -> Array:
    if table.ndim == 1:
        return table.searchsorted(keys, side)
    found = np.empty(keys.shape, _INTP)
    for row in np.ndindex(table.shape[:-1]):
        found[row] = table[row].searchsorted(keys[row], side)
    return found


def _searchsorted_batch(batch: Batch, table: Value, keys: Value, *, side: Side) -> Value:
    if batch.mapped[0]:
        return searchsorted(*all_with_batch(batch, (table, keys)), side=side)
    *stack, count = keys.shape[1:]
    merged = ops.reshape_to(ops.moveaxis(keys, 0, -2), (*stack, batch.size * count))
    found = searchsorted(table, merged, side=side)
    return ops.moveaxis(ops.reshape_to(found, (*stack, batch.size, count)), -2, 0)


def _sorts_before(x: Value, y: Value) -> Value:
    if x.dtype.kind != "c":
        less = ops.less(x, y)
        return less | (ops.isnan(y) & ~ops.isnan(x)) if x.dtype.kind == "f" else less
    # Which parts are NaN counts first, then the real part, then the imaginary part.
    parts = [(ops.real(x), ops.real(y)), (ops.imag(x), ops.imag(y))]
    keys = [(ops.isnan(left), ops.isnan(right)) for left, right in parts] + parts
    before = ops.less(*keys.pop())
    for left, right in reversed(keys):
        before = ops.less(left, right) | (~ops.greater(left, right) & before)
    return before


def _bisect(table: Value, keys: Value, *, side: Side) -> Value:
    """Binary search with no branch: every key takes the same number of steps."""
    start, length = ops.full(keys.shape, 0, _INTP), table.shape[-1]
    while length:
        step = max(length // 2, 1)
        probe = pick_in_rows(table, start + (step - 1))
        past = _sorts_before(probe, keys) if side == "left" else ~_sorts_before(keys, probe)
        start, length = ops.where(past, start + step, start), length - step
    return start


# Each row of `keys` is looked up in its row of `table`. The two have one dtype.
searchsorted: Primitive = Primitive(
    "searchsorted",
    _searchsorted,
    infer=lambda table, keys, *, side: ArrayType(keys.shape, _INTP),
    batch=_searchsorted_batch,
    decompose=_bisect,
)
