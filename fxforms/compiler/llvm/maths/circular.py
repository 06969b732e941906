"""The circular functions and their inverses."""

import math

from fxforms.compiler.llvm.maths import coefficients
from fxforms.compiler.llvm.maths.exact import isnan, maximum
from fxforms.compiler.llvm.maths.lanes import (
    Lanes,
    copysign,
    fma,
    is_negative,
    libm,
    sqrt,
    unless_rare,
    where,
)
from fxforms.compiler.llvm.maths.precision import PI, in_double, pieces, polynomial, rounding_shift


def _less_quarter_turns(x: Lanes, turns: Lanes) -> Lanes:
    """x - turns * π/2, with full relative accuracy even beside a multiple of π/2."""
    if x.target.has_fma:
        bits = [x.fraction_bits + 1] * 3
    elif x.is_single:
        return in_double(_less_quarter_turns, x, turns)
    else:
        bits = [30, 30, 30, 53]  # short enough for their products to be exact
    for piece in pieces(PI / 2, *bits):
        x = fma(turns, -piece, x)
    return x


def _in_quadrant(x: Lanes) -> tuple[Lanes, Lanes, Lanes]:
    """Bits that end in |x|'s number of quarter turns, and the sine and cosine of what is left."""
    size = abs(x)
    shifted = fma(size, 2 / math.pi, rounding_shift(x))
    r = _less_quarter_turns(size, shifted - rounding_shift(x))
    z = r * r
    sine = fma(r * z, polynomial(z, coefficients.SIN), r)
    return shifted.view("i"), sine, fma(z, polynomial(z, coefficients.COS), 1)


def _negated_by(value: Lanes, bits: Lanes) -> Lanes:
    """`value`, negated where the top bit of `bits` is set."""
    return (value.view("i") ^ (bits & (1 << (value.width - 1)))).view("f")


def _unless_huge(name: str, x: Lanes, usual: Lanes) -> Lanes:
    """Arguments that need many more digits of π are left to the C library."""
    return unless_rare(usual, abs(x) > 2.0 ** (17 if x.is_single else 23), lambda: libm(name, x))


def sin(x: Lanes) -> Lanes:
    turns, sine, cosine = _in_quadrant(x)
    size = where((turns & 1).equals(0), sine, cosine)
    return _unless_huge("sin", x, _negated_by(size, (turns << (x.width - 2)) ^ x.view("i")))


def cos(x: Lanes) -> Lanes:
    turns, sine, cosine = _in_quadrant(x)
    size = where((turns & 1).equals(0), cosine, sine)
    return _unless_huge("cos", x, _negated_by(size, (turns + 1) << (x.width - 2)))


def tan(x: Lanes) -> Lanes:
    turns, sine, cosine = _in_quadrant(x)
    even = (turns & 1).equals(0)
    ratio = where(even, sine, -cosine) / where(even, cosine, sine)
    return _unless_huge("tan", x, _negated_by(ratio, x.view("i")))


def _angle(rise: Lanes, run: Lanes, ratio_of_equals: Lanes | None = None) -> Lanes:
    """The angle, from 0 to π/2, of two sizes."""
    steep = rise > run
    r = where(steep, run, rise) / where(steep, rise, run)
    if ratio_of_equals is not None:
        r = where(rise.equals(run), ratio_of_equals, r)
    z = r * r
    angle = fma(r * z, polynomial(z, coefficients.ARCTAN), r)
    return where(steep, math.pi / 2 - angle, angle)


def arctan(x: Lanes) -> Lanes:
    return copysign(_angle(abs(x), x.like(1)), x)


def arctan2(y: Lanes, x: Lanes) -> Lanes:
    # Two zeros or two infinities have no quotient.
    angle = _angle(abs(y), abs(x), ratio_of_equals=where(x.equals(0), 0, x.like(1)))
    return copysign(where(is_negative(x), math.pi - angle, angle), y)


def _other_leg(x: Lanes) -> Lanes:
    return sqrt(fma(-x, x, 1) if x.target.has_fma else (1 - x) * (1 + x))


def arcsin(x: Lanes) -> Lanes:
    return copysign(_angle(abs(x), _other_leg(x)), x)


def arccos(x: Lanes) -> Lanes:
    angle = _angle(_other_leg(x), abs(x))
    return where(x < 0, math.pi - angle, angle)


def hypot(x: Lanes, y: Lanes) -> Lanes:
    larger, limit = maximum(abs(x), abs(y)), 2.0 ** (x.exponent_bias // 2 - 16)
    squares_fail = (larger > limit) | ((larger < 1 / limit) & (larger > 0)) | isnan(larger)
    return unless_rare(sqrt(fma(x, x, y * y)), squares_fail, lambda: libm("hypot", x, y))
