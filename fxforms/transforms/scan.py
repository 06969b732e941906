"""A loop over the rows of arrays, with a known number of steps."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fxforms import ops
from fxforms.boundary.advice import leaf_advice
from fxforms.boundary.carry import Carry, traced_or_stepwise
from fxforms.boundary.naming import label
from fxforms.boundary.operands import (
    mark_swapped,
    matched_result,
    no_writes,
    numeric_result,
    pair,
    run,
    tensors_over,
)
from fxforms.boundary.trees import Exporter, Structure, is_numeric
from fxforms.control.scan import scan as scan_program
from fxforms.core.errors import TransformError
from fxforms.core.pytree import Tree, flatten, leaf_paths
from fxforms.core.types import ArrayType, Value
from fxforms.program_transforms.retrace import recorded
from fxforms.tensor.byte_order import is_swapped
from fxforms.tensor.convert import is_abstract, layout_of_any, own_array, value_of
from fxforms.tensor.handle import Kind
from fxforms.tensor.layout import Layout, strided

_LIST_ADVICE = "A list is a container: convert it with np.array to loop over it."


def scan(
    f: Callable[[Any, Any], tuple[Any, Any]],
    init: Tree,
    xs: Tree = None,
    length: int | None = None,
    reverse: bool = False,
) -> tuple[Any, Any]:
    """Run `carry, y = f(carry, x)` for each row `x` of `xs`. Return the last carry and stacked ys.

    `init`, `xs` and `y` are pytrees. Without `xs`, `x` is `None`, and `length` is the number of
    steps. With `reverse` the rows are taken from last to first, and each `y` stays beside its `x`.

    `f` is traced once, however many steps there are. The carry keeps its shapes and dtypes, though
    a Python scalar in `init` is promoted to match. `f` may write to the carry, which is its own
    copy of `init`.
    """
    name = label("scan", f)
    carry = Carry(name, init)
    leaves, spec = flatten(xs)
    leaves = [*map(own_array, leaves)]
    arrays = [_with_rows(name, leaf, spec, position) for position, leaf in enumerate(leaves)]
    steps = _length(name, length, arrays, spec)
    rows = [ArrayType(x.shape[1:], x.dtype) for x in arrays]
    kinds = [Kind.ARRAY if row.shape else Kind.SCALAR for row in rows]
    layouts = [*map(_row_layout, leaves)]
    refusal = no_writes(name, "a row of xs")
    found: list[Structure] = []

    def step(state: Tree, values: list[Value]) -> tuple[Tree, list[Value]]:
        tensors = tensors_over(values, kinds, layouts, refusal)
        mark_swapped(tensors, [*map(is_swapped, leaves)])
        x = spec.unflatten(tensors)
        state, y = pair(
            name, run(name, f, state, x), "the function", "(carry, y), or (carry, None)"
        )
        ys: list[Value] = []
        found[:] = [
            matched_result(name, y, "y", found[0], "the first step's", ys)
            if found
            else numeric_result(name, y, ys)
        ]
        return state, ys

    def traced() -> tuple[Any, Any]:
        body, closure = carry.trace_body(step, rows)
        operands, count = [*closure, *carry.values, *arrays], len(carry.types)
        sizes = {"length": steps, "num_consts": len(closure), "num_carry": count}
        outs = scan_program(*map(recorded, operands), body=body, **sizes, reverse=bool(reverse))
        exporter = Exporter(operands)
        return carry.export(exporter, outs[:count]), exporter.tree(found[0], outs[count:])

    def stepwise() -> tuple[Any, Any]:
        direction = -1 if reverse else 1
        each = ([ops.slice_axis(x, 0, i) for x in arrays] for i in range(steps)[::direction])
        ys = [carry.advance(step, row) for row in each][::direction]
        exporter, stacked = Exporter(), [*map(_stacked, zip(*ys, strict=True))]
        return carry.export(exporter, carry.values, copy=True), exporter.tree(found[0], stacked)

    # With no step to run, only a trace can tell what the ys are like.
    result: tuple[Any, Any] = traced_or_stepwise(traced, stepwise if steps else traced)
    return result


def _row_layout(x: Any) -> Layout:
    layout = layout_of_any(x)
    return strided(x.shape[1:], layout[1:]) if isinstance(layout, tuple) else layout


def _stacked(rows: Sequence[Value]) -> Value:
    dtype = np.result_type(*{row.dtype for row in rows})
    return ops.stack([ops.astype(row, dtype) for row in rows])


def _with_rows(name: str, leaf: Any, spec: Any, position: int) -> Value:
    if not is_numeric(leaf) or not (value := value_of(leaf)).shape:
        found = "has no axes" if is_numeric(leaf) else f"is a {type(leaf).__name__}"
        raise TransformError(
            f"{name}: xs must hold arrays with a row for each step, but "
            f"xs{leaf_paths(spec)[position]} {found}. "
            + leaf_advice(spec, position, leaf, _LIST_ADVICE)
        )
    return value


def _length(name: str, length: Any, arrays: Sequence[Value], spec: Any) -> int:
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
            paths = leaf_paths(spec)
            source = f"xs{paths[0]} has {steps} rows" if length is None else f"length is {steps}"
            raise TransformError(
                f"{name}: there must be one row for each step, but {source} and "
                f"xs{paths[position]} has {x.shape[0]} rows."
            )
    return steps


def whole_number(name: str, what: str, number: Any) -> int:
    try:
        return operator.index(number)
    except TypeError:
        raise TransformError(f"{name}: {what} must be an integer, but it is {number!r}.") from None
