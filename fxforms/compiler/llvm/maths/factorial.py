"""The logarithm of the gamma function, and its derivatives.

Large arguments take an asymptotic series, and others are stepped into a polynomial's interval.
Negative ones are rare, and are reflected out of line.
"""

import itertools
import math
from fractions import Fraction

import numpy as np

from fxforms.compiler.llvm.maths import coefficients
from fxforms.compiler.llvm.maths.circular import sin
from fxforms.compiler.llvm.maths.exact import whole_power
from fxforms.compiler.llvm.maths.lanes import Lanes, fma, libm, outlined, unless_rare, where
from fxforms.compiler.llvm.maths.logarithmic import log
from fxforms.compiler.llvm.maths.precision import estrin, in_double, pieces, polynomial
from fxforms.ops.special import BERNOULLI

_LAST_EXACT_FACTORIAL = 22
_DIGAMMA_ROOT = Fraction("1.4616321449683623412626595423257213284682")


def gammaln(x: Lanes) -> Lanes:
    large, nearest = x >= 7.5, x.intrinsic("rint")
    # gamma(x) is gamma(2 + t) times (x - 1)(x - 2)... above 2.5, and over x(x + 1) or x below 1.5.
    steps = where(nearest < 1, fma(x, x, x), where(nearest < 2, x, 1))
    for k in range(1, 6):
        steps = steps * where(nearest >= k + 2, x - k, 1)
    logarithm, t = log(where(large, x, steps)), x - nearest
    stepped = fma(t, polynomial(t, coefficients.GAMMALN), where(nearest < 2, -logarithm, logarithm))

    inverse, constant = 1 / x, (math.log(2 * math.pi) - 1) / 2
    rest = fma(inverse, polynomial(inverse * inverse, coefficients.GAMMALN_TAIL), constant)
    usual = where(large, fma(x - 0.5, logarithm - 1, rest), stepped)
    return unless_rare(usual, x < 0, lambda: where(x > -math.inf, libm("lgamma", x), x))


def gamma(x: Lanes) -> Lanes:
    if x.is_single:
        return in_double(gamma, x)
    # The C library misses some of the factorials that a float64 holds exactly.
    factorial = x.like(1)
    for k in range(2, _LAST_EXACT_FACTORIAL + 1):
        factorial = factorial * where(x > k, k, x.like(1))
    is_exact = x.intrinsic("rint").equals(x) & (x >= 1) & (x <= _LAST_EXACT_FACTORIAL + 1)
    return where(is_exact, factorial, libm("tgamma", x))


def _cotangent_of_half_turns(x: Lanes) -> tuple[Lanes, Lanes]:
    """cot(πx), and whether x is whole."""
    fraction = x - x.intrinsic("rint")
    cosine = sin((0.5 - abs(fraction)) * math.pi)  # exactly zero at a half
    return cosine / sin(fraction * math.pi), fraction.equals(0)


def _digamma_of_positive(x: Lanes) -> Lanes:
    # The steps 1 / (x - 1) + 1 / (x - 2)... as one fraction, which costs one division.
    below_one, large = x < 1, x >= 7
    numerator, denominator = where(below_one, -1, x.like(0)), where(below_one | large, x, 1)
    for k in range(1, 6):
        taken = (x >= k + 1) & ~large
        numerator = where(taken, fma(numerator, x - k, denominator), numerator)
        denominator = where(taken, denominator * (x - k), denominator)
    fraction, inverse = x - x.intrinsic("floor"), 1 / denominator
    root, root_error = pieces(_DIGAMMA_ROOT - 1, x.fraction_bits + 1, 53)
    slope = polynomial(fraction - 0.5, coefficients.DIGAMMA)
    stepped = fma(fraction - root - root_error, slope, numerator * inverse)

    rest = fma(inverse, polynomial(inverse * inverse, coefficients.DIGAMMA_TAIL), -0.5)
    return where(large, fma(inverse, rest, log(x)), stepped)


def _digamma_of_negative(x: Lanes) -> Lanes:
    cotangent, is_pole = _cotangent_of_half_turns(x)
    return where(is_pole, math.nan, _digamma_of_positive(1 - x) - cotangent * math.pi)


def digamma(x: Lanes) -> Lanes:
    usual = _digamma_of_positive(x)
    return unless_rare(usual, x < 0, lambda: outlined("digamma_below_0", _digamma_of_negative, x))


def _zeta_of_positive(order: int, x: Lanes) -> Lanes:
    """The first terms, then the Euler-Maclaurin formula for the rest."""
    count = (3 if x.is_single else 10) + order
    terms = [
        bernoulli * math.perm(order + n - 2, n - 1) / math.factorial(n)
        for n, bernoulli in zip(itertools.count(2, 2), BERNOULLI)
    ]
    inverse = 1 / (x + count)
    rest = fma(inverse, fma(inverse, estrin(inverse * inverse, terms), 0.5), 1 / (order - 1))
    total = rest * whole_power(inverse, order - 1)
    for k in reversed(range(count)):
        total = total + whole_power(1 / (x + k), order)
    return total


def hurwitz_zeta(s: Lanes, x: Lanes) -> Lanes:
    """For a literal, whole s of 2 or more."""
    assert s.known is not None
    order = int(s.known)

    def reflected(x: Lanes) -> Lanes:
        # The sum over all integers is a derivative of π cot(πx), and so a polynomial in that.
        in_cotangent = np.polynomial.Polynomial([0, math.pi])
        for k in range(1, order):
            in_cotangent = in_cotangent.deriv() * [math.pi / k, 0, math.pi / k]
        cotangent, is_pole = _cotangent_of_half_turns(x)
        whole_line = estrin(cotangent, in_cotangent.coef.real.tolist())
        other_half = _zeta_of_positive(order, 1 - x) * (-1) ** order
        return where(is_pole | x.equals(-math.inf), math.inf, whole_line - other_half)

    usual = _zeta_of_positive(order, x)
    return unless_rare(usual, x < 0, lambda: outlined(f"zeta{order}_below_0", reflected, x))
