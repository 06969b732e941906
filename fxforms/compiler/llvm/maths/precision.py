"""Polynomials, and the error-free steps that carry more precision than one float has."""

import math
from collections.abc import Callable, Sequence
from fractions import Fraction

import numpy as np

from fxforms.compiler.llvm.maths.lanes import Lanes, LanesOrNumber, fma

PI = Fraction("3.14159265358979323846264338327950288419716939937510582097494459")
LN2 = Fraction("0.69314718055994530941723212145817656807550013436026")
LN10 = Fraction("2.30258509299404568401799145468436420760110148862877")


def polynomial(x: Lanes, table: Sequence[Sequence[float]]) -> Lanes:
    """The value of the row of `table` for the dtype of `x`."""
    return estrin(x, table[0 if x.is_single else 1])


def estrin(x: Lanes, coefficients: Sequence[LanesOrNumber]) -> Lanes:
    """The polynomial by pairs of terms, which has a far shorter latency than Horner's rule."""
    terms = list(coefficients)
    if len(terms) > 6:
        # The first term is added last, so that the others' rounding errors count for little.
        return fma(x, _by_pairs(x, terms[1:]), terms[0])
    return _by_pairs(x, terms)


def _by_pairs(x: Lanes, terms: list[LanesOrNumber]) -> Lanes:
    while len(terms) > 1:
        pairs = zip(terms[::2], terms[1::2], strict=False)
        terms = [*(fma(x, high, low) for low, high in pairs), *terms[len(terms) // 2 * 2 :]]
        x = x * x if len(terms) > 1 else x
    return x.like(terms[0])


def pieces(value: Fraction, *bits: int) -> list[float]:
    """Floats with these numbers of significant bits, each the nearest to what the others leave."""
    found = []
    for count in bits:
        unit = Fraction(2) ** (math.frexp(value)[1] - count)
        found.append(round(value / unit) * unit)
        value -= found[-1]
    return [float(piece) for piece in found]


def rounding_shift(x: Lanes) -> float:
    """Adding this rounds a small number to an integer, which the sum's low bits then hold."""
    return 1.5 * 2.0**x.fraction_bits


def ordered_sum(large: Lanes, small: Lanes) -> tuple[Lanes, Lanes]:
    """The sum and its rounding error. `large` is zero, or has no smaller exponent than `small`."""
    total = large + small
    return total, (large - total) + small


def exact_product(x: Lanes, factor: LanesOrNumber) -> tuple[Lanes, Lanes]:
    """The product and its rounding error."""
    y = x.like(factor)
    product = x * y
    if x.target.has_fma:
        return product, x.intrinsic("fma", y, -product)
    (x_high, x_low), (y_high, y_low) = _high_and_low(x), _high_and_low(y)
    return product, (x_high * y_high - product + x_high * y_low + x_low * y_high) + x_low * y_low


def _high_and_low(x: Lanes) -> tuple[Lanes, Lanes]:
    high = (x.view("i") & -(1 << (x.fraction_bits // 2 + 1))).view("f")
    return high, x - high


def in_double(function: Callable[..., Lanes], *operands: Lanes) -> Lanes:
    """`function` of float32 operands, computed in float64."""
    wide = [x.converted("fpext", np.float64) for x in operands]
    return function(*wide).converted("fptrunc", np.float32)
