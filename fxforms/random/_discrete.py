"""Distributions over booleans, integers and orders."""

import operator
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index
from numpy.typing import DTypeLike

from fxforms import ops
from fxforms.core.types import DType, Value
from fxforms.ops.random import KEY_DTYPE
from fxforms.random._arguments import ShapeLike, checked, delivered, real_parameter, shape_for
from fxforms.random._continuous import unit_interval
from fxforms.random._keys import bits, key_value
from fxforms.tensor.convert import as_tensor, released, result_tensor, value_of
from fxforms.tensor.tensor import ArrayLike

_INT64: DType = np.dtype(np.int64)


def bernoulli(key: ArrayLike | None = None, p: Any = 0.5, shape: ShapeLike | None = None) -> Any:
    """Booleans that are true with probability `p`."""
    p = real_parameter("bernoulli", "p", p)
    p = checked("bernoulli", p, (p >= 0) & (p <= 1), "p must be between 0 and 1")
    sizes = shape_for("bernoulli", shape, p.shape)
    # The same as uniform < p, with no conversion of each element.
    threshold = ops.astype(ops.ceil(p * 2.0**53), _INT64)
    leading = ops.right_shift(bits(key_value("bernoulli", key), sizes), 11)
    return delivered(ops.astype(leading, _INT64) < threshold)


def categorical(
    key: ArrayLike | None = None, logits: Any = None, axis: int = -1, shape: ShapeLike | None = None
) -> Any:
    """Indices along `axis`, with probabilities proportional to `exp(logits)`."""
    logits = ops.stop_gradient(real_parameter("categorical", "logits", logits))
    logits = ops.moveaxis(logits, normalize_axis_index(axis, logits.ndim), logits.ndim - 1)
    *batch, classes = logits.shape
    if not classes:
        raise ValueError("random.categorical: there must be at least one class.")
    sizes = shape_for("categorical", shape, tuple(batch))
    peak = ops.reshape(ops.reduce_max(logits, axes=(len(batch),)), shape=(*batch, 1))
    peak = checked("categorical", peak, ops.isfinite(peak), "the largest logit must be finite")
    cumulative = ops.cumsum(ops.exp(logits - peak))
    total = ops.slice_axis(cumulative, len(batch), range(classes - 1, classes))
    point = unit_interval(bits(key_value("categorical", key), (*sizes, 1))) * total
    return delivered(ops.argmax(cumulative > point))


def _high_half_of_product(x: Value, y: Value) -> Value:
    (x_low, x_high), (y_low, y_high) = ((w & 0xFFFFFFFF, ops.right_shift(w, 32)) for w in (x, y))
    middle = x_high * y_low + ops.right_shift(x_low * y_low, 32)
    crossed = x_low * y_high + (middle & 0xFFFFFFFF)
    return x_high * y_high + ops.right_shift(middle, 32) + ops.right_shift(crossed, 32)


def _bound(parameter: str, given: Any, dtype: DType, offset: int) -> Value:
    """`given + offset` as a 64-bit integer, once it is known to fit in `dtype`."""
    info, rule = np.iinfo(dtype), f"the range from minval to maxval must fit in {dtype}"
    if type(given) is int:  # 2 ** 64 is a valid maxval that no array can hold
        fits: Any = np.bool_(info.min <= given + offset <= info.max)
        return value_of(checked("integers", given + offset, fits, rule))
    if given is None or (value := value_of(given)).dtype.kind not in "iu":
        raise TypeError(f"random.integers: {parameter} must be an integer, not {given!r:.60}.")
    wide = ops.astype(value, np.dtype(f"{value.dtype.kind}8"))
    moved = ops.subtract(wide, -offset)
    fits = (moved <= wide) & (moved >= np.int64(info.min)) & (moved <= np.uint64(info.max))
    return checked("integers", moved, fits, rule)


def integers(
    key: ArrayLike | None = None,
    shape: ShapeLike | None = None,
    minval: ArrayLike = 0,
    maxval: ArrayLike | None = None,
    dtype: DTypeLike = np.int64,
) -> Any:
    """Integers spread evenly from `minval` up to `maxval`, which is left out."""
    integral = np.dtype(dtype)
    if integral.kind not in "iu":
        raise TypeError(f"random.integers: dtype must be an integer type, but it is {integral}.")
    if maxval is None:
        raise TypeError(
            "random.integers is missing the argument 'maxval'. The order is (key, shape, minval, "
            "maxval), or pass maxval by name."
        )
    first, last = _bound("minval", minval, integral, 0), _bound("maxval", maxval, integral, -1)
    first = checked("integers", first, first <= last, "minval must be less than maxval")
    sizes = shape_for("integers", shape, first.shape, last.shape)
    first, last = ops.astype(first, KEY_DTYPE), ops.astype(last, KEY_DTYPE)
    count = ops.add(ops.subtract(last, first), 1)  # which wraps to 0 for a range of all 64 bits

    # A fraction of 128 bits times the count. With 64, a large range would be visibly uneven.
    source = key_value("integers", key)
    leading, trailing = bits(source, sizes), bits(source, sizes, KEY_DTYPE.type(1))
    low_half = ops.multiply(leading, count)
    carry = ops.add(low_half, _high_half_of_product(trailing, count)) < low_half
    offset = ops.where(ops.equal(count, 0), leading, _high_half_of_product(leading, count) + carry)
    return delivered(ops.astype(ops.add(first, offset), integral))


def permutation(key: ArrayLike | None = None, x: Any = None, axis: int = 0) -> Any:
    """The array `x` shuffled along `axis`, or for an integer, `arange(x)` shuffled."""
    if x is None:
        raise TypeError("random.permutation is missing the argument 'x'.")
    tensor = as_tensor(x)
    axis = normalize_axis_index(axis, max(tensor.ndim, 1))
    size = shape_for("permutation", tensor.shape[axis] if tensor.ndim else operator.index(x))
    order = np.argsort(result_tensor(bits(key_value("permutation", key), size)), kind="stable")
    return released(np.take(tensor, order, axis) if tensor.ndim else order)
