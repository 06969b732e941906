"""The error function, the normal distribution's tails, and their inverses."""

import math

from fxforms.compiler.llvm.maths import coefficients
from fxforms.compiler.llvm.maths.exponential import decay, exp_of_sum
from fxforms.compiler.llvm.maths.lanes import (
    Lanes,
    at_least,
    at_most,
    copysign,
    fma,
    outlined,
    sqrt,
    unless_rare,
    where,
)
from fxforms.compiler.llvm.maths.logarithmic import log, log_of_sum
from fxforms.compiler.llvm.maths.precision import exact_product, ordered_sum, polynomial


def erf(x: Lanes) -> Lanes:
    size = abs(x)
    near = fma(size, polynomial(x * x, coefficients.ERF), size)
    excess = at_most(size, 4 if x.is_single else 6) - 1
    return copysign(where(size < 1, near, 1 - decay(polynomial(excess, coefficients.ERF_TAIL))), x)


def _erfcx(x: Lanes) -> Lanes:
    """exp(x²) erfc(x) for x >= 0."""
    t = fma(at_most(x, 1e30) / (at_most(x, 1e30) + 3), 2, -1)
    half_inverse = 0.5 / (x + 0.5)
    return fma(half_inverse, polynomial(t, coefficients.ERFCX), half_inverse)


def _times_gaussian(factor: Lanes, x: Lanes, rate: float) -> Lanes:
    """factor * exp(-rate * x²). Rounding x² would cost x² units in the last place."""
    return exp_of_sum(*exact_product(x * -rate, x), factor)


def erfc(x: Lanes) -> Lanes:
    tail = _times_gaussian(_erfcx(abs(x)), x, 1)
    return where(x < 0, 2 - tail, tail)


def _scaled_tail(x: Lanes) -> Lanes:
    """exp(x² / 2) ndtr(-|x|)."""
    return _erfcx(abs(x) * math.sqrt(0.5)) * 0.5


def ndtr(x: Lanes) -> Lanes:
    tail = _times_gaussian(_scaled_tail(x), x, 0.5)
    return where(x < 0, tail, 1 - tail)


def log_ndtr(x: Lanes) -> Lanes:
    scaled, lower = _scaled_tail(x), x < 0
    rest, error = ordered_sum(x.like(1), -_times_gaussian(scaled, x, 0.5))
    normal = at_least(scaled, 2.0 ** (1 - x.exponent_bias))
    logarithm = log_of_sum(where(lower, normal, rest), where(lower, 0, error))
    return where(lower, fma(x * -0.5, x, logarithm), -abs(logarithm))


def normal_hazard(x: Lanes) -> Lanes:
    scaled, bell = _scaled_tail(x), _times_gaussian(x.like(1), x, 0.5)
    lower, peak = x < 0, 1 / math.sqrt(2 * math.pi)
    return where(lower, bell * peak, peak) / where(lower, fma(-scaled, bell, 1), scaled)


def _erfinv_ratio(gap: Lanes) -> Lanes:
    """erfinv(x) / x, given 1 - x²."""

    def tail(w: Lanes) -> Lanes:
        root = sqrt(w)
        v = 1 / sqrt(root)
        near = polynomial(v - 0.5, coefficients.ERFINV_TAIL)
        far = polynomial(v - 0.3125, coefficients.ERFINV_FAR)
        return where(w < math.inf, root * where(v > 0.4, near, far), w)

    w = -log(gap)
    usual = polynomial(w - 3, coefficients.ERFINV)
    return unless_rare(usual, w > 6, lambda: outlined("erfinv_tail", tail, w))


def erfinv(x: Lanes) -> Lanes:
    return x * _erfinv_ratio((1 - x) * (1 + x))


def ndtri(p: Lanes) -> Lanes:
    return (p - 0.5) * math.sqrt(8) * _erfinv_ratio(p * 4 * (1 - p))
