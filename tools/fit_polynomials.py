"""Fit the polynomials of the compiled maths functions, and write their table.

    python tools/fit_polynomials.py

Each is the minimax polynomial, found by Remez's exchange on a grid, of the lowest degree whose
weighted error is within the tolerance. The weight turns it into the function's relative error.
"""

import itertools
import textwrap
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import mpmath as mp
import numpy as np

mp.mp.dps = 60

TABLE = Path(__file__).parent.parent / "fxforms/compiler/llvm/maths/coefficients.py"
GRID_POINTS = 600


class Fit(NamedTuple):
    formula: str
    interval: tuple[float, float]
    target: Callable  # gives the polynomial's ideal value, and the weight of an error there
    tolerance: float = 0.5  # in units of roundoff, 2**-24 or 2**-53
    single_interval: tuple[float, float] | None = None


def expm1(r):
    return (mp.expm1(r) - r) / r**2, r**2 / abs(mp.expm1(r))


def log(z):
    return (2 * mp.atanh(mp.sqrt(z)) / mp.sqrt(z) - 2) / z, z / 2


def log_extended(z):
    return (log(z)[0] - mp.mpf(2) / 3) / z, z**2 / 2


def odd(function):
    def target(z):
        ratio = function(mp.sqrt(z)) / mp.sqrt(z)
        return (ratio - 1) / z, z / ratio

    return target


def cos(z):
    return (mp.cos(mp.sqrt(z)) - 1) / z, z / mp.cos(mp.sqrt(z))


def erf(z):
    ratio = mp.erf(mp.sqrt(z)) / mp.sqrt(z)
    return ratio - 1, 1 / ratio


def erf_tail(u):
    return mp.log(mp.erfc(1 + u)), mp.erfc(1 + u) / mp.erf(1 + u)


def erfcx(t):
    x = 3 * (1 + t) / (1 - t)
    scaled = (1 + 2 * x) * mp.erfc(x) * mp.exp(x**2)
    return scaled - 1, 1 / scaled


def erfinv_ratio(w):
    """erfinv(x) / x, where w = -log(1 - x**2)."""
    x = mp.sqrt(-mp.expm1(-w))
    log_rest = -w - mp.log1p(x)
    return mp.findroot(lambda y: mp.log(mp.erfc(y)) - log_rest, mp.sqrt(w)) / x


def erfinv(u):
    ratio = erfinv_ratio(u + 3)
    return ratio, 1 / ratio


def erfinv_tail(centre):
    def target(v):
        root = 1 / (v + centre) ** 2
        ratio = erfinv_ratio(root**2) / root
        return ratio, 1 / ratio

    return target


def gammaln(t):
    ratio = mp.loggamma(2 + t) / t
    return ratio, 1 / ratio


def gammaln_tail(z):
    x = 1 / mp.sqrt(z)
    stirling = (x - 0.5) * mp.log(x) - x + mp.log(2 * mp.pi) / 2
    return (mp.loggamma(x) - stirling) * x, 1 / (x * mp.loggamma(x))


DIGAMMA_ROOT = mp.findroot(mp.digamma, 1.46)


def digamma(t):
    ratio = mp.digamma(1.5 + t) / (1.5 + t - DIGAMMA_ROOT)
    return ratio, 1 / ratio


def digamma_tail(z):
    x = 1 / mp.sqrt(z)
    return (mp.digamma(x) - mp.log(x) + 1 / (2 * x)) / z, z / mp.digamma(x)


FITS = {
    "EXPM1": Fit("expm1(r) = r + r² P(r)", (-0.3467, 0.3467), expm1),
    "LOG": Fit("2 artanh(s) = 2s + s³ P(s²)", (0, 0.02944), log),
    "LOG_EXTENDED": Fit("2 artanh(s) = 2s + 2s³/3 + s⁵ P(s²)", (0, 0.02944), log_extended, 2**-12),
    "SIN": Fit("sin(r) = r + r³ P(r²)", (0, 0.64), odd(mp.sin)),
    "COS": Fit("cos(r) = 1 + r² P(r²)", (0, 0.64), cos),
    "ARCTAN": Fit("arctan(r) = r + r³ P(r²)", (0, 1), odd(mp.atan)),
    "ERF": Fit("erf(x) = x + x P(x²)", (0, 1), erf),
    "ERF_TAIL": Fit("erfc(1 + u) = exp(P(u))", (0, 5), erf_tail, single_interval=(0, 3)),
    "ERFCX": Fit("(1 + 2x) exp(x²) erfc(x) = 1 + P((x - 3) / (x + 3))", (-1, 1), erfcx),
    "ERFINV": Fit("erfinv(x) = x P(w - 3), where w = -log(1 - x²)", (-3, 3), erfinv),
    "ERFINV_TAIL": Fit("erfinv(x) = x √w P(w^-¼ - 1/2)", (-0.1, 0.139), erfinv_tail(0.5)),
    "ERFINV_FAR": Fit("erfinv(x) = x √w P(w^-¼ - 5/16)", (-0.122, 0.088), erfinv_tail(0.3125)),
    "GAMMALN": Fit("gammaln(2 + t) = t P(t)", (-0.5, 0.5), gammaln, 0.25),
    "GAMMALN_TAIL": Fit("gammaln(x) = Stirling's + P(1/x²) / x", (0, 7.5**-2), gammaln_tail),
    "DIGAMMA": Fit("digamma(x) = (x - its root) P(x - 3/2)", (-0.5, 0.5), digamma),
    "DIGAMMA_TAIL": Fit("digamma(x) = log(x) - 1/2x + P(1/x²) / x²", (0, 7**-2), digamma_tail),
}


def peaks(errors, count):
    """The positions of `count` large errors of alternating sign."""
    runs = itertools.groupby(range(len(errors)), lambda i: errors[i] > 0)
    found = [max(run, key=lambda i: abs(errors[i])) for _, run in runs]
    while len(found) > count:
        found.pop(0 if abs(errors[found[0]]) < abs(errors[found[-1]]) else -1)
    return found


def minimax(samples, terms):
    """The coefficients, lowest first, and their largest weighted error."""
    chosen = [round(k * (len(samples) - 1) / (terms + 0.1)) for k in range(terms + 1)]
    for _ in range(30):
        points = [samples[i] for i in chosen]
        rows = [
            [*(x**k for k in range(terms)), (-1) ** row / weight]
            for row, (x, _, weight) in enumerate(points)
        ]
        *coefficients, level = mp.lu_solve(rows, [ideal for _, ideal, _ in points])
        errors = [(mp.polyval(coefficients[::-1], x) - y) * weight for x, y, weight in samples]
        worst, chosen = max(map(abs, errors)), peaks(errors, terms + 1)
        if worst < 1.02 * abs(level) or len(chosen) <= terms:
            break
    return coefficients, worst


def shortest(fit, dtype):
    low, high = map(mp.mpf, (dtype is np.float32 and fit.single_interval) or fit.interval)
    angles = [mp.pi * (k + 0.5) / GRID_POINTS for k in range(GRID_POINTS)]
    grid = [(low + high) / 2 - (high - low) / 2 * mp.cos(angle) for angle in angles]
    samples = [(x, *fit.target(x)) for x in grid]
    for terms in itertools.count(1):
        coefficients, error = minimax(samples, terms)
        if error <= fit.tolerance * float(np.finfo(dtype).eps) / 2:
            return [str(dtype(float(coefficient))) for coefficient in coefficients]


def main():
    lines = [
        '"""Written by tools/fit_polynomials.py: float32 and float64 rows, lowest power first."""',
        "# fmt: off",
    ]
    for name, fit in FITS.items():
        lines += ["", f"# {fit.formula}", f"{name} = ("]
        for dtype in (np.float32, np.float64):
            numbers = shortest(fit, dtype)
            print(f"{name}, {dtype.__name__}: {len(numbers)} terms")
            text = f"({', '.join(numbers)}{',' * (len(numbers) == 1)}),"
            indents = {"initial_indent": " " * 4, "subsequent_indent": " " * 5}
            lines += textwrap.wrap(text, 100, break_on_hyphens=False, **indents)
        lines.append(")")
    TABLE.write_text("\n".join(lines) + "\n", encoding="utf-8")


if __name__ == "__main__":
    main()
