"""A loop over the rows of arrays, with a known number of steps."""

import operator
from collections.abc import Callable, Sequence
from typing import SupportsIndex

import numpy as np

from fxforms import ops
from fxforms.boundary.bodies import no_writes, pair
from fxforms.boundary.carry import Carry, State, traced_or_stepwise
from fxforms.boundary.errors import call_user, leaf_advice
from fxforms.boundary.export import Exporter
from fxforms.boundary.naming import label
from fxforms.boundary.trees import (
    FlatTree,
    Slot,
    is_numeric,
    matched_result,
    numeric_result,
    slot_of,
)
from fxforms.control.scan import scan as scan_program
from fxforms.core.errors import TransformError
from fxforms.core.pytree import Tree
from fxforms.core.types import Value
from fxforms.program_transforms.retrace import traced_if_plain
from fxforms.tensor.convert import is_abstract, own_array, value_of
from fxforms.tensor.handle import Kind
from fxforms.tensor.layout import strided

_LIST_ADVICE = "A list is a container: convert it with np.array to loop over it."


def scan(
    f: Callable[[State, Tree], tuple[State, Tree]],
    init: State,
    xs: Tree = None,
    length: int | None = None,
    reverse: bool = False,
) -> tuple[State, Tree]:
    """Run `carry, y = f(carry, x)` for each row `x` of `xs`. Return the last carry and stacked ys.

    `init`, `xs` and `y` are pytrees. Without `xs`, `x` is `None`, and `length` is the number of
    steps. With `reverse` the rows are taken from last to first, and each `y` stays beside its `x`.

    `f` is traced once, however many steps there are. The carry keeps its shapes and dtypes, though
    a Python scalar in `init` is promoted to match. `f` may write to the carry, which is its own
    copy of `init`.
    """
    name = label("scan", f)
    carry = Carry(name, init)
    arrays: list[Value] = []
    rows = FlatTree(xs, arrays, _take_rows)
    for position, leaf in rows.others.items():
        fault = "has no axes" if is_numeric(own_array(leaf)) else f"is a {type(leaf).__name__}"
        raise TransformError(
            f"{name}: xs must hold arrays with a row for each step, but xs{rows.path(position)} "
            f"{fault}. " + leaf_advice(rows.spec, position, leaf, _LIST_ADVICE)
        )
    steps = _length(name, length, arrays, rows)
    refusal = no_writes(name, "a row of xs")
    found: list[FlatTree] = []

    def step(state: Tree, values: list[Value]) -> tuple[Tree, list[Value]]:
        x = rows.tensors(values, refusal)
        state, y = pair(
            name, call_user(name, f, state, x), "the function", "(carry, y), or (carry, None)"
        )
        ys: list[Value] = []
        found[:] = [
            matched_result(name, y, "y", found[0], "the first step's", ys)
            if found
            else numeric_result(name, y, ys)
        ]
        return state, ys

    def traced() -> tuple[State, Tree]:
        body, closure = carry.trace_body(step, rows.types)
        operands, count = [*closure, *carry.values, *arrays], len(carry.tree.types)
        sizes = {"length": steps, "num_consts": len(closure), "num_carry": count}
        outs = scan_program(
            *map(traced_if_plain, operands), body=body, **sizes, reverse=bool(reverse)
        )
        exporter = Exporter(operands)
        return exporter.tree(carry.tree, outs[:count]), exporter.tree(found[0], outs[count:])

    def stepwise() -> tuple[State, Tree]:
        direction = -1 if reverse else 1
        each = ([ops.slice_axis(x, 0, i) for x in arrays] for i in range(steps)[::direction])
        ys = [carry.advance(step, row) for row in each][::direction]
        exporter, stacked = Exporter(), [*map(_stacked, zip(*ys, strict=True))]
        return exporter.tree(carry.tree, carry.values, copy=True), exporter.tree(found[0], stacked)

    # With no step to run, only a trace can tell what the ys are like.
    return traced_or_stepwise(traced, stepwise if steps else traced)


def _take_rows(leaf: object, arrays: list[Value]) -> Slot | None:
    """Takes an array that has axes, and gives the slot of one of its rows."""
    leaf = own_array(leaf)
    if not is_numeric(leaf) or not (value := value_of(leaf)).shape:
        return None
    arrays.append(value)
    row = slot_of(leaf, value)
    row.shape = value.shape[1:]
    row.kind = Kind.ARRAY if row.shape else Kind.SCALAR
    if isinstance(row.layout, tuple):
        row.layout = strided(row.shape, row.layout[1:])
    if row.swapped:
        row.swapped = bool(row.shape)  # a NumPy scalar is always native
    return row


def _stacked(rows: Sequence[Value]) -> Value:
    dtype = np.result_type(*{row.dtype for row in rows})
    return ops.stack([ops.astype(row, dtype) for row in rows])


def _length(name: str, length: int | None, arrays: Sequence[Value], rows: FlatTree) -> int:
    if length is None and not arrays:
        raise TransformError(f"{name}: give xs or length, to say how many steps there are.")
    if is_abstract(length):
        raise TransformError(
            f"{name}: length must be known when tracing, since it is the size of the ys. For a "
            f"traced number of steps, use fori_loop or while_loop."
        )
    steps: int = arrays[0].shape[0] if length is None else whole_number(name, "length", length)
    if steps < 0:
        raise TransformError(f"{name}: length must not be negative, but it is {steps}.")
    for position, x in enumerate(arrays):
        if x.shape[0] != steps:
            paths = rows.paths()
            source = f"xs{paths[0]} has {steps} rows" if length is None else f"length is {steps}"
            raise TransformError(
                f"{name}: there must be one row for each step, but {source} and "
                f"xs{paths[position]} has {x.shape[0]} rows."
            )
    return steps


def whole_number(name: str, what: str, number: SupportsIndex) -> int:
    try:
        return operator.index(number)
    except TypeError:
        raise TransformError(f"{name}: {what} must be an integer, but it is {number!r}.") from None
