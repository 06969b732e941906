"""Derivatives of `scipy.special`'s ufuncs keep their relative accuracy, in the tails too."""

import subprocess
import sys

import mpmath as mp
import numpy as np
import pytest
from scipy import special

import fxforms as fx

# The function, its exact form, and points that reach into both tails.
CASES = {
    "erf": (special.erf, lambda x: -mp.sign(x) * mp.erfc(abs(x)), [-20, 0.3, 6]),
    "erfc": (special.erfc, mp.erfc, [-2, 0.3, 20]),
    "ndtr": (special.ndtr, mp.ncdf, [-30, 0.3, 9]),
    "log_ndtr": (special.log_ndtr, lambda x: mp.log(mp.ncdf(x)), [-1e8, -300, -6.1, -5.9, 0, 12]),
    "erfinv": (special.erfinv, mp.erfinv, [-1 + 1e-12, 0.3]),
    "ndtri": (special.ndtri, lambda p: mp.sqrt(2) * mp.erfinv(2 * p - 1), [1e-20, 0.3]),
    "expit": (special.expit, mp.sigmoid, [-60, 0.3, 60]),
    "log_expit": (special.log_expit, lambda x: -mp.log1p(mp.exp(-x)), [-60, 0.3, 60]),
    "logit": (special.logit, lambda p: mp.log(p / (1 - p)), [1e-20, 0.3, 1 - 1e-12]),
    "gammaln": (special.gammaln, lambda x: mp.loggamma(x).real, [-2.3, 1e-9, 0.7, 1e12]),
    "gamma": (special.gamma, mp.gamma, [-2.3, 1e-9, 100]),
    "entr": (special.entr, lambda x: -x * mp.log(x), [1e-20, 1e20]),
    "betaln": (
        lambda x: special.betaln(x, 0.25),
        lambda x: mp.log(mp.beta(x, 0.25)),
        [1e-6, 11.9, 12.1, 1e12],
    ),
    "i0": (special.i0, lambda x: mp.besseli(0, x), [-90, 1e-9, 2]),
    "i0e": (special.i0e, lambda x: mp.besseli(0, x) / mp.exp(abs(x)), [-1e10, -2, 41, 1e4]),
    "i1e": (special.i1e, lambda x: mp.besseli(1, x) / mp.exp(abs(x)), [-1e10, -2, 41, 1e4]),
}


@pytest.mark.parametrize("name", CASES)
def test_three_derivatives(name):
    f, exact, points = CASES[name]
    first = fx.grad(f)
    second = fx.jacfwd(first)
    all_three = fx.vmap(lambda x: np.stack([first(x), second(x), fx.grad(second)(x)]))
    with mp.workdps(100):
        expected = [
            [
                float(mp.diff(exact, x, n, h=mp.mpf(1e-15) * min(abs(x), abs(1 - abs(x))) or 1e-15))
                for n in (1, 2, 3)
            ]
            for x in map(mp.mpf, points)
        ]
    for run in (all_three, fx.jit(all_three)):
        np.testing.assert_allclose(run(np.array(points, float)), expected, rtol=1e-10)


def test_a_zero_weight_has_no_slope_in_the_logarithms_argument():
    for run in (lambda f: f, fx.jit):
        assert run(fx.grad(special.xlogy, 1))(0.0, 0.0) == 0
        assert run(fx.grad(special.xlog1py, 1))(0.0, -1.0) == 0
        assert run(fx.grad(fx.grad(special.xlogy, 1), 0))(0.0, 4.0) == 0.25


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_functions_compiled_from_simpler_ones_equal_scipy(dtype):
    sizes = [0, 1e-30, 1e-8, 0.3, 0.5, 0.500001, 0.9, 1, 3, 50, 1e6, np.inf]
    x = np.array([*sizes, *np.negative(sizes), np.nan], dtype)
    y = x[(x > 0) & (x < np.inf)]

    def f(x, y):
        unary = [special.expit, special.log_expit, special.logit, special.entr]
        pairs = [special.xlogy(x, x[:, None]), special.xlog1py(x, x[:, None])]
        return *(ufunc(x) for ufunc in unary), *pairs, special.betaln(y, y[:, None])

    assert not fx.explain(f)(x, y).numpy_calls
    *found, betaln = fx.jit(f)(x, y)
    tolerance = 8 * np.finfo(dtype).eps
    for got, want in zip(found, f(x, y), strict=False):
        np.testing.assert_allclose(got, want, rtol=tolerance, strict=True)
    with mp.workdps(60):
        exact = [[float(mp.log(mp.beta(a, b))) for a in y.tolist()] for b in y.tolist()]
    np.testing.assert_allclose(betaln, exact, rtol=tolerance, atol=tolerance)


def test_compiled_betaln_equals_scipy_at_poles_and_below_zero():
    x, y = np.array([-3, -3, -3, -0.5, 0, np.inf, 1]), np.array([1, 3, 4, 2.2, 1, 1, np.nan])
    for pair in [(x, y), (y, x)]:
        np.testing.assert_allclose(fx.jit(special.betaln)(*pair), special.betaln(*pair), rtol=1e-14)


def test_a_complex_derivative_of_digamma_is_refused():
    with pytest.raises(fx.TransformError, match="complex"):
        fx.grad(lambda z: abs(special.digamma(z)))(1 + 1j)


def test_common_functions_and_their_derivatives_compile_without_numpy_calls():
    names = ["gammaln", "digamma", "erf", "erfc", "erfinv", "ndtr", "log_ndtr", "ndtri"]
    f = fx.hessian(lambda x: sum(getattr(special, name)(x) for name in names).sum())
    assert not fx.explain(f)(np.full(3, 0.5)).numpy_calls


def test_compiled_normal_draws_do_not_import_scipy():
    script = (
        "import sys, fxforms as fx; fx.jit(fx.random.normal)(fx.random.key(0));"
        "assert 'scipy' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
