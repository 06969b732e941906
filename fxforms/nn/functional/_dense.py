"""Linear maps and look-up tables."""

import string
from typing import Any

import numpy as np

from fxforms import ops
from fxforms.core.types import Value
from fxforms.nn.functional._values import (
    before_axes,
    check_shapes,
    floats,
    integers,
    returned,
    rows_at,
)
from fxforms.ops.cotangents import add_into
from fxforms.tensor.tensor import ArrayLike


def linear(input: ArrayLike, weight: ArrayLike, bias: ArrayLike | None = None) -> Any:
    """`input @ weight.T + bias`, for `input` `(..., in)` and `weight` `(out, in)`."""
    return returned(affine("linear", *floats("linear", input, weight, bias)))


def affine(name: str, x: Value, weight: Value, bias: Value | None) -> Value:
    if weight.ndim != 2 or x.shape[-1:] != weight.shape[1:]:
        raise ValueError(
            f"{name}: expected an input (..., in_features) and a weight (out_features, "
            f"in_features), but got shapes {x.shape} and {weight.shape}"
        )
    check_shapes(name, weight.shape[:1], bias=bias)
    front = string.ascii_uppercase[: x.ndim - 1]
    out = ops.contract(x, weight, subscripts=f"{front}i,oi->{front}o")
    return out if bias is None else add_into(out, bias)


def embedding(input: ArrayLike, weight: ArrayLike, padding_idx: int | None = None) -> Any:
    """The rows of `weight` that `input` names. Row `padding_idx` gets no gradient."""
    indices, (table,) = integers("embedding", "input", input), floats("embedding", weight)
    if table.ndim != 2:
        raise ValueError(f"embedding: weight must have 2 axes, but its shape is {table.shape}")
    rows = rows_at("embedding", "input", table, indices)
    if padding_idx is not None:
        padding = ops.equal(indices, padding_row(padding_idx, table.shape[0]))
        rows = ops.where(before_axes(padding, 1), ops.stop_gradient(rows), rows)
    return returned(rows)


def padding_row(padding_idx: int, count: int) -> int:
    if not -count <= padding_idx < count:
        raise ValueError(f"embedding: padding_idx {padding_idx} is outside the {count} rows")
    return padding_idx % count


def one_hot(input: ArrayLike, num_classes: int) -> Any:
    """Integers with a new last axis: 1 at the position that `input` names, and 0 elsewhere."""
    if num_classes < 1:
        raise ValueError(f"one_hot: num_classes must be positive, but got {num_classes}")
    classes = np.arange(num_classes)
    checked = rows_at("one_hot", "input", classes, integers("one_hot", "input", input))
    return returned(ops.astype(ops.equal(before_axes(checked, 1), classes), classes.dtype))
