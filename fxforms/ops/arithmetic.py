"""Elementwise arithmetic, rounding, conversion and the parts of complex numbers."""

import math
from typing import Any

import numpy as np

from fxforms import ops
from fxforms.core.levels import Tracer
from fxforms.core.masking import COMPARES, KEEPS_ZEROS, SCALES, Masking
from fxforms.core.primitive import Effect, Primitive
from fxforms.core.types import (
    Array,
    ArrayType,
    DType,
    Operand,
    PromotionKind,
    Value,
    is_complex,
    shape_of,
)
from fxforms.ops.cotangents import Cotangent, Masked, MaybeMasked
from fxforms.ops.families import common_dtype, elementwise, over_stacks, resolve_floating

_REAL_NUMBERS = frozenset({float, np.float32, np.float64})


def _masking_of_product(x: Operand, y: Operand) -> Masking:
    """A product with a finite constant cannot turn zeros into NaN."""
    number: Any = x if type(x) in _REAL_NUMBERS else y
    return KEEPS_ZEROS if type(number) in _REAL_NUMBERS and math.isfinite(number) else SCALES


add = elementwise(np.add, lambda g: g, lambda g: g, masking=KEEPS_ZEROS)
subtract = elementwise(np.subtract, lambda g: g, lambda g: -g, masking=KEEPS_ZEROS)
negative = elementwise(np.negative, lambda g: -g, masking=KEEPS_ZEROS)
multiply = elementwise(
    np.multiply, lambda g, y: g * y, lambda g, x: g * x, refine_masking=_masking_of_product
)
divide = elementwise(np.divide, lambda g, y: g / y, lambda g, out, y: -g * (out / y))
reciprocal = elementwise(np.reciprocal, lambda g, out: -g * out * out)
square: Primitive = elementwise(np.square, lambda g, x: g * (2 * x))
sqrt: Primitive = elementwise(np.sqrt, lambda g, out: g / (2 * out))
cbrt = elementwise(np.cbrt, lambda g, out: g / (3 * out * out))


def _power_by_base(g: Value, x: Value, y: Operand) -> Value | None:
    if isinstance(y, Tracer) or shape_of(y):
        # Only 0 ** 0 is replaced: elsewhere the exponent keeps its own derivative.
        return g * y * power(x, ops.where(ops.equal(x, 0) & ops.equal(y, 0), 1, y - 1))
    if y == 0:
        return None
    return g * y * (x if y == 2 else power(x, y - 1))


power = elementwise(
    np.power,
    _power_by_base,
    lambda g, out, x: g * out * ops.log(ops.where(ops.equal(x, 0), 1, x)),
    effects=Effect.CAN_FAIL,  # for a negative power of an integer
)

floor = elementwise(np.floor)
ceil = elementwise(np.ceil)
trunc = elementwise(np.trunc)
rint = elementwise(np.rint)
floor_divide = elementwise(np.floor_divide)
remainder = elementwise(np.remainder, lambda g: g, lambda g, x, y: -g * floor_divide(x, y))
fmod = elementwise(np.fmod, lambda g: g, lambda g, out, x, y: -g * rint((x - out) / y))
gcd = elementwise(np.gcd)
lcm = elementwise(np.lcm)

nextafter = elementwise(np.nextafter, lambda g: g, None)
spacing = elementwise(np.spacing)
ldexp: Primitive = elementwise(np.ldexp, lambda g, y: ldexp(g, y), None)
binary_exponent = elementwise(
    lambda x: np.frexp(x)[1],
    name="binary_exponent",
    resolve=lambda dtype: np.frexp.resolve_dtypes((dtype, None, None))[::2],
)

# For real operands only: the sign of a complex number has a derivative.
sign = elementwise(np.sign)
copysign = elementwise(np.copysign, lambda g, out, x: g * sign(x) * sign(out), None)


def _absolute_partial(g: Value, out: Value, x: Value) -> Value:
    if is_complex(x):
        return g * (conjugate(x) / ops.where(ops.equal(out, 0), 1, out))
    return g * sign(x)


absolute = elementwise(np.absolute, _absolute_partial)


def _root_partial(g: Value, out: Value) -> Value:
    is_zero = ops.equal(out, 0)
    return ops.where(is_zero, 0, g / (2 * ops.where(is_zero, 1, out)))


# The square root of a sum of squares. Like `absolute`, it has slope 0 at zero.
root = elementwise(
    lambda x: np.sqrt(x), _root_partial, name="root", resolve=sqrt.resolve, decompose=sqrt
)


def _route_to_larger(g: Value, x: Value, y: Value) -> Value:
    return ops.where(ops.less(x, y), 0, ops.where(ops.equal(x, y), g * 0.5, g))


def _maximum_backward(g: Array, x: Array, y: Array) -> Value:
    ties = np.equal(x, y)
    return ops.where.impl(~np.less(x, y), np.where(ties, g * 0.5, g) if ties.any() else g, 0)


def _to_larger(g: MaybeMasked, x: Value, y: Value) -> Cotangent:
    if type(g) is Masked:
        return g.narrowed(~ops.less(x, y), maximum_backward(g.value, x, y), g.clean)
    return maximum_backward(g, x, y)


# g where x is the larger, half of it in a tie, and zero elsewhere even if g is infinite.
maximum_backward: Primitive = elementwise(
    _maximum_backward,
    lambda g, y, z: _to_larger(g, y, z),
    None,
    None,
    name="maximum_backward",
    resolve=resolve_floating,
    decompose=_route_to_larger,
    masking=COMPARES,
)
maximum = elementwise(np.maximum, _to_larger, lambda g, x, y: _to_larger(g, y, x), masking=COMPARES)
minimum = elementwise(np.minimum, lambda g, x, y: _to_larger(g, y, x), _to_larger, masking=COMPARES)


def _resolve_part(dtype: PromotionKind) -> tuple[DType, DType]:
    whole = common_dtype(dtype)
    return whole, np.empty(0, whole).real.dtype


def _resolve_complex(*dtypes: PromotionKind) -> tuple[DType, ...]:
    part = np.promote_types(common_dtype(*dtypes, float), np.float32)
    return part, part, np.promote_types(part, np.complex64)


def _make_complex(x: Array, y: Array) -> Array:
    # Not x + 1j * y, which turns an infinite y into a NaN real part.
    dtype = _resolve_complex(np.result_type(x, y))[-1]
    out = np.empty(np.broadcast_shapes(np.shape(x), np.shape(y)), dtype)
    out.real, out.imag = x, y
    return out


# Fitting a complex derivative to a real value takes its real part, which completes these rules.
conjugate: Primitive = elementwise(np.conjugate, lambda g: conjugate(g), masking=KEEPS_ZEROS)
real = elementwise(np.real, lambda g: g, resolve=_resolve_part, masking=KEEPS_ZEROS)
imag = elementwise(np.imag, lambda g: g * -1j, resolve=_resolve_part, masking=KEEPS_ZEROS)
make_complex = elementwise(
    _make_complex,
    lambda g: g,
    lambda g: g * 1j,
    name="make_complex",
    resolve=_resolve_complex,
    masking=KEEPS_ZEROS,
)


def _cast(x: Array, *, dtype: DType) -> Array:
    return (x.real if x.dtype.kind == "c" and dtype.kind not in "cb" else x).astype(dtype)


cast = over_stacks(
    "cast",
    _cast,
    infer=lambda x, *, dtype: ArrayType(x.shape, dtype),
    jvp=lambda tangents, out, x, *, dtype: tangents[0],
    vjp=lambda position, out, x, *, dtype: lambda g: g,
    family="elementwise",
    masking=KEEPS_ZEROS,
)


def _resolve_identity(dtype: PromotionKind) -> tuple[DType, DType]:
    return common_dtype(dtype), common_dtype(dtype)


# The same value in memory of its own, so that the original's may be donated.
copy: Primitive = elementwise(
    lambda x: x.copy(),
    lambda g: g,
    name="copy",
    resolve=_resolve_identity,
    jvp=lambda tangents, out, x: copy(tangents[0]),
    masking=KEEPS_ZEROS,
)
stop_gradient = elementwise(lambda x: x, name="stop_gradient", resolve=_resolve_identity)


def astype(x: Value, dtype: DType) -> Value:
    """`x` as `dtype`. A complex value made real keeps its real part."""
    return x if x.dtype == dtype else cast(x, dtype=dtype)


def conj(x: Value) -> Value:
    """The conjugate, at no cost for a real value."""
    return conjugate(x) if x.dtype.kind == "c" else x
