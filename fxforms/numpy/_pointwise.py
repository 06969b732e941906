"""The less common ufuncs, and the functions that act element by element without being ufuncs."""

import math
import operator
from typing import Any

import numpy as np

from fxforms import ops
from fxforms.numpy._operands import array_of, implements_array
from fxforms.numpy._promotion import elementwise_function
from fxforms.numpy._registry import implements
from fxforms.numpy._ufuncs import implements_ufunc
from fxforms.ops import bits, special
from fxforms.tensor.convert import apply, as_tensor, result_tensor, value_of
from fxforms.tensor.tensor import FUNCTIONS, Tensor

for _primitive in (
    bits.gcd,
    bits.lcm,
    bits.bitwise_count,
    bits.spacing,
    bits.ldexp,
    bits.logaddexp2,
):
    FUNCTIONS[_primitive.impl] = elementwise_function(_primitive)


@implements_ufunc(np.deg2rad, np.radians)
def deg2rad(x: Tensor) -> Any:
    return x * (math.pi / 180)


@implements_ufunc(np.rad2deg, np.degrees)
def rad2deg(x: Tensor) -> Any:
    return x * (180 / math.pi)


@implements_ufunc(np.float_power)
def float_power(x: Tensor, y: Tensor) -> Any:
    return np.power(x, y)


def _ignoring_nan(extreme: np.ufunc) -> Any:
    def choose(x: Tensor, y: Tensor) -> Any:
        return extreme(np.where(np.isnan(x), y, x), np.where(np.isnan(y), x, y))

    return choose


implements_ufunc(np.fmax)(_ignoring_nan(np.maximum))
implements_ufunc(np.fmin)(_ignoring_nan(np.minimum))


@implements_ufunc(np.heaviside)
def heaviside(x: Tensor, at_zero: Tensor) -> Any:
    return np.where(x == 0, at_zero, (np.sign(x) + 1) / 2)


@implements_ufunc(np.modf)
def modf(x: Tensor) -> tuple[Any, Any]:
    return np.fmod(np.where(np.isinf(x), np.sign(x), x), 1), np.trunc(x)


@implements_ufunc(np.frexp)
def frexp(x: Tensor) -> tuple[Any, Any]:
    exponent = apply(bits.binary_exponent, x)
    return np.ldexp(x, -exponent), exponent


def _from_parts(real: Any, imag: Any) -> Any:
    return apply(ops.make_complex, real, imag)


@implements(np.round, np.around)
def round_(a: Any, decimals: int = 0, out: None = None) -> Any:
    x, decimals = array_of(a), operator.index(decimals)
    if x.dtype.kind == "c":
        return _from_parts(round_(x.real, decimals), round_(x.imag, decimals))
    if x.dtype.kind in "iu" and decimals >= 0:
        return x
    if decimals == 0:
        return np.rint(x)
    if x.dtype.kind == "b":
        raise TypeError("booleans can be rounded to 0 decimals only")
    scale = 10.0 ** min(abs(decimals), 308)
    rounded = np.rint(x * scale) / scale if decimals > 0 else np.rint(x / scale) * scale
    return rounded.astype(x.dtype)


@implements(np.fix)
def fix(x: Any, out: None = None) -> Any:
    return np.trunc(x)


@implements(np.angle)
def angle(z: Any, deg: bool = False) -> Any:
    z = array_of(z)
    radians = np.arctan2(z.imag, z.real) if z.dtype.kind == "c" else np.arctan2(0, z)
    return radians * (180 / math.pi) if deg else radians


@implements(np.sinc)
def sinc(x: Any) -> Any:
    y = math.pi * array_of(x)
    # Near zero the derivatives of sin(y) / y cancel badly, and those of its series do not.
    small = abs(y) < 0.5
    near, far = np.where(small, y, 0), np.where(small, 1, y)
    square, series = near * near, 1.0
    for order in range(16, 0, -2):
        series = 1 - square * series / (order * (order + 1))
    return np.where(small, series, np.sin(far) / far)


@implements_array(np.i0)
def i0(x: Any) -> Any:
    x = array_of(x)
    if x.dtype.kind == "c":
        raise TypeError("i0 not supported for complex values")
    return apply(special.i0, x.astype(float)).astype(x.dtype if x.dtype.kind == "f" else float)


@implements(np.nan_to_num, exact=True)
def nan_to_num(
    x: Any, copy: bool = True, nan: Any = 0.0, posinf: Any = None, neginf: Any = None
) -> Any:
    x = np.copy(array_of(x)) if copy else array_of(x)
    if x.dtype.kind in "fc":
        largest = np.finfo(x.dtype).max
        for part in (x.real, x.imag) if x.dtype.kind == "c" else (x,):
            replacements = [
                (np.isnan(part), nan),
                (part == np.inf, largest if posinf is None else posinf),
                (part == -np.inf, -largest if neginf is None else neginf),
            ]
            for mask, number in replacements:
                np.copyto(part, number, where=mask)
    return x if x.ndim else result_tensor(value_of(x))


def _bit_shifts(bitorder: str) -> Any:
    np.packbits([0], bitorder=bitorder)  # type: ignore[call-overload]
    return np.arange(8, dtype=np.uint8)[:: -1 if bitorder.startswith("b") else 1]


@implements(np.packbits)
def packbits(a: Any, /, axis: Any = None, bitorder: str = "big") -> Any:
    x = np.atleast_1d(as_tensor(a))
    if x.dtype.kind not in "biu":
        raise TypeError("Expected an input array of integer or boolean data type")
    bits = np.moveaxis(x.flatten() if axis is None else x, axis or 0, -1) != 0
    bits = np.pad(bits, [(0, 0)] * (bits.ndim - 1) + [(0, -bits.shape[-1] % 8)])
    octets = bits.reshape(*bits.shape[:-1], bits.shape[-1] // 8, 8)
    return np.moveaxis((octets << _bit_shifts(bitorder)).sum(-1, np.uint8), -1, axis or 0)


@implements(np.unpackbits)
def unpackbits(a: Any, /, axis: Any = None, count: Any = None, bitorder: str = "big") -> Any:
    x = np.atleast_1d(as_tensor(a))
    if x.dtype != np.uint8:
        raise TypeError("Expected an input array of unsigned byte data type")
    octets = np.moveaxis(x.flatten() if axis is None else x, axis or 0, -1)
    size = 8 * octets.shape[-1]
    if count is not None and count < -size:
        raise ValueError("-count larger than number of elements")
    bits = ((octets[..., None] >> _bit_shifts(bitorder)) & 1).reshape(*octets.shape[:-1], size)
    bits = np.pad(bits, [(0, 0)] * (bits.ndim - 1) + [(0, max((count or 0) - size, 0))])
    return np.moveaxis(bits[..., :count], -1, axis or 0)
