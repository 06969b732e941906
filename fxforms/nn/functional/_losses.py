"""Losses. `reduction` is "mean", "sum" or "none"."""

from typing import Any

import numpy as np

from fxforms import ops
from fxforms.core.types import Operand, Shape, Value
from fxforms.nn.functional._values import (
    before_axes,
    check_shapes,
    floats,
    integers,
    returned,
    rows_at,
    widened,
)
from fxforms.ops import networks
from fxforms.tensor.convert import result_dtype, value_as
from fxforms.tensor.tensor import ArrayLike


def mse_loss(input: ArrayLike, target: ArrayLike, *, reduction: str = "mean") -> Any:
    """The squared error. The two must have one shape."""
    x, y = _pair("mse_loss", input, target)
    return _reduced("mse_loss", ops.square(x - y), reduction)


def l1_loss(input: ArrayLike, target: ArrayLike, *, reduction: str = "mean") -> Any:
    """The absolute error. The two must have one shape."""
    x, y = _pair("l1_loss", input, target)
    return _reduced("l1_loss", ops.absolute(x - y), reduction)


def binary_cross_entropy_with_logits(
    input: ArrayLike,
    target: ArrayLike,
    weight: ArrayLike | None = None,
    *,
    reduction: str = "mean",
    pos_weight: ArrayLike | None = None,
) -> Any:
    """The cross-entropy between the probabilities `target` and `sigmoid(input)`."""
    name = "binary_cross_entropy_with_logits"
    x, positive = _pair(name, input, target)
    negative = 1 - positive
    if pos_weight is not None:
        positive = positive * _factor(name, "pos_weight", pos_weight, x)
    losses = positive * networks.softplus(-x) + negative * networks.softplus(x)
    if weight is not None:
        losses = losses * _factor(name, "weight", weight, x)
    return _reduced(name, losses, reduction)


def nll_loss(
    input: ArrayLike,
    target: ArrayLike,
    weight: ArrayLike | None = None,
    *,
    ignore_index: int = -100,
    reduction: str = "mean",
) -> Any:
    """Like `cross_entropy` with class indices, for an `input` of log-probabilities."""
    x, weights, axis = _scores("nll_loss", input, weight)
    losses, counts, _ = _of_targets("nll_loss", x, target, weights, axis, ignore_index)
    return _reduced("nll_loss", losses, reduction, counts)


def cross_entropy(
    input: ArrayLike,
    target: ArrayLike,
    weight: ArrayLike | None = None,
    *,
    ignore_index: int = -100,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> Any:
    """The cross-entropy between `target` and the softmax of the logits `(C,)` or `(N, C, ...)`.

    `target` holds class indices and lacks the axis `C`, or holds probabilities and has it. `weight`
    has one entry for each class. With indices, the mean divides by the targets' total weight.
    """
    name, smoothing = "cross_entropy", float(label_smoothing)
    if not 0 <= smoothing <= 1:
        raise ValueError(f"{name}: label_smoothing must lie in [0, 1], but got {smoothing}")
    x, weights, axis = _scores(name, input, weight)
    log_p, classes = networks.log_softmax(x, axis=axis), x.shape[axis]

    def expected_under(shares: Operand) -> Value:
        shares = shares * before_axes(weights, x.ndim - axis - 1)
        # A class with no share may be ruled out by a logit of -inf.
        possible = ops.where(ops.equal(shares, 0) & ops.isinf(log_p), 0, log_p)
        return -ops.reduce_sum(shares * possible, axes=(axis,))

    if result_dtype(target).kind == "f" and np.ndim(target) == x.ndim:
        shares = value_as(target, x.dtype)
        check_shapes(name, x.shape, target=shares)
        losses = expected_under(shares * (1 - smoothing) + smoothing / classes)
        return _reduced(name, losses, reduction)
    losses, counts, ignored = _of_targets(name, log_p, target, weights, axis, ignore_index)
    if smoothing:
        losses = losses * (1 - smoothing) + ops.where(
            ignored, 0, expected_under(smoothing / classes)
        )
    return _reduced(name, losses, reduction, counts)


def _scores(name: str, input: ArrayLike, weight: ArrayLike | None) -> tuple[Value, Value, int]:
    """The input's value, a weight for each class, and the axis of the classes."""
    (x,) = floats(name, input)
    axis = int(x.ndim > 1)
    if not x.ndim or not x.shape[axis]:
        raise ValueError(f"{name}: expected an input (C,) or (N, C, ...), but got shape {x.shape}")
    weights = np.ones(x.shape[axis], x.dtype) if weight is None else value_as(weight, x.dtype)
    check_shapes(name, (x.shape[axis],), weight=weights)
    return x, weights, axis


def _of_targets(
    name: str, log_p: Value, target: ArrayLike, weights: Value, axis: int, ignore_index: int
) -> tuple[Value, Value, Value]:
    """For each target: its loss, its weight, and whether it is ignored."""
    labels = integers(name, "a target of class indices", target)
    shape: Shape = log_p.shape[:axis] + log_p.shape[axis + 1 :]
    if labels.shape != shape:
        raise ValueError(
            f"{name}: an input of shape {log_p.shape} needs a target of shape {shape}, but got "
            f"{labels.shape}"
        )
    ignored = ops.equal(labels, ignore_index)
    # Looking up the weights also checks the range, which the comparison below would not.
    counts = ops.where(ignored, 0, rows_at(name, "target", weights, ops.where(ignored, 0, labels)))
    # A comparison fuses with its neighbours, where the gradient of a gather would be a scatter.
    classes = before_axes(np.arange(log_p.shape[axis]), log_p.ndim - axis - 1)
    chosen = ops.equal(ops.reshape_to(labels, ops.kept_shape(log_p.shape, (axis,))), classes)
    picked = ops.reduce_sum(ops.where(chosen, log_p, 0), axes=(axis,))
    return ops.where(ignored, 0, -picked * counts), counts, ignored


def _pair(name: str, input: ArrayLike, target: ArrayLike) -> list[Value]:
    """Integer or boolean targets take the input's precision, rather than make it float64."""
    if result_dtype(target).kind in "biu":
        (x,) = floats(name, input)
        y = value_as(target, x.dtype)
    else:
        x, y = floats(name, input, target)
    check_shapes(name, x.shape, target=y)
    return [x, y]


def _factor(name: str, what: str, factor: ArrayLike, x: Value) -> Value:
    value = value_as(factor, x.dtype)
    if not ops.broadcasts_to(value.shape, x.shape):
        raise ValueError(
            f"{name}: {what} must broadcast to the input's shape, {x.shape}, but has {value.shape}"
        )
    return value


def _total(x: Value) -> Value:
    return ops.reduce_sum(widened(x), axes=tuple(range(x.ndim))) if x.ndim else x


def _reduced(name: str, losses: Value, reduction: str, counts: Value | None = None) -> Any:
    if reduction == "none":
        return returned(losses)
    if reduction not in ("mean", "sum"):
        raise ValueError(f"{name}: reduction must be 'mean', 'sum' or 'none', not {reduction!r}")
    total = _total(losses)
    if reduction == "mean":
        total = total / (losses.size if counts is None else _total(counts))
    return returned(ops.astype(total, losses.dtype))
