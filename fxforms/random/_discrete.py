"""Distributions over booleans, integers and orders."""

import operator
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index
from numpy.typing import DTypeLike

from fxforms import ops
from fxforms.core.levels import abstract_level, concrete
from fxforms.core.types import DType, Value
from fxforms.ops.random import KEY_DTYPE
from fxforms.random._arguments import ShapeLike, delivered, real_parameter, require, shape_for
from fxforms.random._continuous import unit_interval
from fxforms.random._keys import bits, key_value
from fxforms.tensor.convert import as_tensor, released, result_tensor, value_of

_INT64: DType = np.dtype(np.int64)


def bernoulli(key: Any = None, p: Any = 0.5, shape: ShapeLike | None = None) -> Any:
    """Booleans that are true with probability `p`."""
    p = real_parameter("bernoulli", "p", p)
    require("bernoulli", (p >= 0) & (p <= 1), "p must be between 0 and 1")
    sizes = shape_for("bernoulli", shape, p.shape)
    # The same as uniform < p, with no conversion of each element.
    threshold = ops.astype(ops.ceil(ops.minimum(p, 1) * 2.0**53), _INT64)
    leading = ops.right_shift(bits(key_value("bernoulli", key), sizes), 11)
    return delivered(ops.astype(leading, _INT64) < threshold)


def categorical(
    key: Any = None, logits: Any = None, axis: int = -1, shape: ShapeLike | None = None
) -> Any:
    """Indices along `axis`, with probabilities proportional to `exp(logits)`."""
    logits = ops.stop_gradient(real_parameter("categorical", "logits", logits))
    logits = ops.moveaxis(logits, normalize_axis_index(axis, logits.ndim), logits.ndim - 1)
    *batch, classes = logits.shape
    require("categorical", classes > 0, "there must be at least one class")
    sizes = shape_for("categorical", shape, tuple(batch))
    peak = ops.reshape(ops.reduce_max(logits, axes=(len(batch),)), shape=(*batch, 1))
    require("categorical", ops.isfinite(peak), "the largest of the logits must be finite")
    cumulative = ops.cumsum(ops.exp(logits - peak))
    total = ops.slice_axis(cumulative, len(batch), range(classes - 1, classes))
    point = unit_interval(bits(key_value("categorical", key), (*sizes, 1))) * total
    return delivered(ops.argmax(cumulative > point))


def _high_half_of_product(x: Value, y: Value) -> Value:
    (x_low, x_high), (y_low, y_high) = ((w & 0xFFFFFFFF, ops.right_shift(w, 32)) for w in (x, y))
    middle = x_high * y_low + ops.right_shift(x_low * y_low, 32)
    crossed = x_low * y_high + (middle & 0xFFFFFFFF)
    return x_high * y_high + ops.right_shift(middle, 32) + ops.right_shift(crossed, 32)


def _bound(parameter: str, given: Any) -> Value:
    if type(given) is int:
        return np.asarray(given, object)  # it may be 2 ** 64
    if given is None or (value := value_of(given)).dtype.kind not in "iu":
        raise TypeError(f"random.integers: {parameter} must be an integer, not {given!r:.60}.")
    return value


def _wrapped(bound: Value) -> Value:
    return np.uint64(bound % 2**64) if bound.dtype == object else ops.astype(bound, KEY_DTYPE)


def _check_range(low: Value, high: Value, dtype: DType) -> None:
    if abstract_level(low) or abstract_level(high):
        return
    low, high = (concrete(bound, "integers", "").astype(object) for bound in (low, high))
    require("integers", low < high, "minval must be less than maxval")
    fits = (low >= np.iinfo(dtype).min) & (high - 1 <= np.iinfo(dtype).max)
    require("integers", fits, f"the range from minval to maxval must fit in {dtype}")


def integers(
    key: Any = None,
    shape: ShapeLike | None = None,
    minval: Any = 0,
    maxval: Any = None,
    dtype: DTypeLike = np.int64,
) -> Any:
    """Integers spread evenly from `minval` up to `maxval`, which is left out."""
    integral = np.dtype(dtype)
    if integral.kind not in "iu":
        raise TypeError(f"random.integers: dtype must be an integer type, but it is {integral}.")
    low, high = _bound("minval", minval), _bound("maxval", maxval)
    _check_range(low, high, integral)
    sizes, first = shape_for("integers", shape, low.shape, high.shape), _wrapped(low)
    count = ops.subtract(_wrapped(high), first)  # which wraps to 0 for a range of all 64 bits

    # A fraction of 128 bits times the count. With 64, a large range would be visibly uneven.
    source = key_value("integers", key)
    leading, trailing = bits(source, sizes), bits(source, sizes, np.uint64(1))
    low_half = ops.multiply(leading, count)
    carry = ops.add(low_half, _high_half_of_product(trailing, count)) < low_half
    offset = _high_half_of_product(leading, count) + carry
    if type(maxval) is int and maxval in (2**63, 2**64):
        offset = ops.where(ops.equal(count, 0), leading, offset)
    return delivered(ops.astype(ops.add(first, offset), integral))


def permutation(key: Any = None, x: Any = None, axis: int = 0) -> Any:
    """The array `x` shuffled along `axis`, or for an integer, `arange(x)` shuffled."""
    if x is None:
        raise TypeError("random.permutation is missing the argument 'x'.")
    tensor = as_tensor(x)
    axis = normalize_axis_index(axis, max(tensor.ndim, 1))
    size = shape_for("permutation", tensor.shape[axis] if tensor.ndim else operator.index(x))
    order = np.argsort(result_tensor(bits(key_value("permutation", key), size)), kind="stable")
    return released(np.take(tensor, order, axis) if tensor.ndim else order)
