"""Running sums, products and recurrences along the last axis. They keep the operand's dtype."""

import numpy as np

from fxforms import ops
from fxforms.core.masking import USES
from fxforms.core.primitive import Primitive, Tangents
from fxforms.core.types import Array, ArrayType, Value
from fxforms.ops.cotangents import Cotangent, Masked, MaybeMasked
from fxforms.ops.families import add_terms, linear, over_stacks, per_argument

# The gradient of a running sum with more terms than this is added up in more precision.
_PLAIN_TERMS, _PLAIN_HALF_TERMS = 1 << 12, 8


def flip(x: Value) -> Value:
    """`x` with its last axis reversed."""
    return ops.slice_axis(x, x.ndim - 1, range(x.shape[-1])[::-1])


def shift_in(x: Value, fill: int) -> Value:
    """`x` moved one place along its last axis, with `fill` coming in at the front."""
    if x.shape[-1] == 0:
        return x
    front = ops.full((*x.shape[:-1], 1), fill, x.dtype)
    last = x.ndim - 1
    return ops.concatenate(front, ops.slice_axis(x, last, range(x.shape[-1] - 1)), axis=last)


def _sum_backwards(g: Value) -> Value:
    is_long = g.shape[-1] > (_PLAIN_HALF_TERMS if g.dtype == np.float16 else _PLAIN_TERMS)
    terms = ops.astype(g, ops.wider_dtype(g.dtype)) if is_long else g
    return ops.astype(flip(cumsum(flip(terms))), g.dtype)


def _up_to_last_read(g: Masked) -> Value:
    """The mask of a running op's operand, from that of its result."""
    mask = g.aligned_mask()
    return mask if mask.shape[-1] == 1 else _sum_backwards(mask)


cumsum: Primitive = linear(
    "cumsum",
    lambda x: np.add.accumulate(x, -1, x.dtype.type),
    lambda x: x,
    transpose=lambda g, x: _sum_backwards(g),
    batch=lambda batch, x: cumsum(x),
    transpose_masked=lambda g, x: Masked(_up_to_last_read(g), _sum_backwards(g.dense()), True),
)


def _recurrence(factors: Array, terms: Array) -> Array:
    # One step at a time: a doubling scheme multiplies factors together, which can overflow.
    out = np.array(terms)
    steps, scales = np.moveaxis(out, -1, 0), np.moveaxis(factors, -1, 0)
    for i in range(1, len(steps)):
        steps[i] += scales[i] * steps[i - 1]
    return out


def _infer_recurrence(factors: ArrayType, terms: ArrayType) -> ArrayType:
    if factors != terms:
        raise ValueError(f"recurrence: the factors are {factors}, but the terms are {terms}")
    return terms


def _run_backwards(factors: Value, g: Value) -> Value:
    return flip(recurrence(shift_in(flip(factors), 0), flip(g)))


def _recurrence_jvp(tangents: Tangents, out: Value, factors: Value, terms: Value) -> Value:
    from_factors = None if tangents[0] is None else tangents[0] * shift_in(out, 0)
    return recurrence(factors, add_terms([from_factors, tangents[1]]))


# out[i] = factors[i] * out[i - 1] + terms[i], from out[0] = terms[0], for operands of one type.
# It gives `cumprod` derivatives of every order without dividing, so zeros do no harm.
recurrence: Primitive = over_stacks(
    "recurrence",
    _recurrence,
    infer=_infer_recurrence,
    jvp=_recurrence_jvp,
    vjp=per_argument(
        lambda g, out, factors, terms: _run_backwards(factors, g) * shift_in(out, 0),
        lambda g, out, factors, terms: _run_backwards(factors, g),
    ),
)


def _cumprod_pullback(g: MaybeMasked, out: Value, x: Value) -> Cotangent:
    if type(g) is not Masked:
        return _run_backwards(x, g) * shift_in(out, 1)
    mask = _up_to_last_read(g)
    with np.errstate(all="ignore"):
        return Masked(mask, _run_backwards(ops.where(mask, x, 0), g.dense()) * shift_in(out, 1))


cumprod = over_stacks(
    "cumprod",
    lambda x: np.multiply.accumulate(x, -1, x.dtype.type),
    infer=lambda x: x,
    jvp=lambda tangents, out, x: recurrence(x, tangents[0] * shift_in(out, 1)),
    vjp=per_argument(_cumprod_pullback),
    masking=USES,
)
