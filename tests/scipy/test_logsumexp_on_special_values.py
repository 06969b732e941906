"""Every combination of special values gives what SciPy gives."""

import itertools

import numpy as np
import pytest
import scipy.special

import fxforms as fx
from fxforms import scipy as fs
from tests.modes import assert_close, finite_gradient, in_every_mode

INF, NAN = np.inf, np.nan
EXPONENTS = [-INF, -1000, -1, 0, 2, 1000, INF, NAN]
WEIGHTS = [-INF, -1, -0.0, 0, 1, 3, INF, NAN]
in_both_directions = pytest.mark.parametrize("derivative", [fx.jacrev, fx.jacfwd])
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def grid(*columns, dtype=float):
    return np.array(list(itertools.product(*columns)), dtype)


@in_every_mode
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    ("name", "options"),
    [("logsumexp", {}), ("logsumexp", {"return_sign": True}), ("softmax", {}), ("log_softmax", {})],
)
def test_without_weights(mode, dtype, name, options):
    a = grid(*[EXPONENTS] * 3, dtype=dtype)
    found = mode(lambda a: getattr(fs, name)(a, 1, **options))(a)
    assert np.asarray(found).dtype == dtype
    assert_close(found, getattr(scipy.special, name)(a, 1, **options), 1e-6, 1e-7)


@in_every_mode
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("return_sign", [False, True])
@pytest.mark.parametrize("count", [1, 2, 3])
def test_with_weights(mode, dtype, return_sign, count):
    a, b = np.hsplit(grid(*[EXPONENTS] * count, *[WEIGHTS] * count, dtype=dtype), 2)
    found = mode(lambda a, b: fs.logsumexp(a, 1, b, return_sign=return_sign))(a, b)
    assert_close(found, scipy.special.logsumexp(a, 1, b, return_sign=return_sign), 1e-6, 1e-6)


@pytest.mark.parametrize("return_sign", [False, True])
@pytest.mark.parametrize(
    ("a", "b"),
    [
        ([], None),
        ([0, -40], [1, 1]),
        ([0, -40], [1, -1]),
        ([0, -0.1], [1.7e308, 1.7e308]),
        ([1j, 2, INF], [1, -2j, 0]),
        ([1j, 1j], [1, -1]),
        ([-INF + 0j, -INF], None),
    ],
)
def test_empty_sums_small_results_large_weights_and_complex_terms(a, b, return_sign):
    expected = scipy.special.logsumexp(a, b=b, return_sign=return_sign)
    assert_close(fs.logsumexp(a, b=b, return_sign=return_sign), expected, atol=0)


@in_every_mode
@in_both_directions
def test_slopes_are_true_wherever_the_result_is_finite(mode, derivative):
    rows = grid(*[[-INF, -1, 2, INF, NAN]] * 2, *[[-1, 0, 3]] * 2)

    def f(row, module=fs):
        return module.logsumexp(row[:2], b=row[2:], return_sign=True)[0]

    rows = rows[[np.isfinite(f(row, scipy.special)) for row in rows]]
    expected = np.array([finite_gradient(lambda r: f(r, scipy.special), row) for row in rows])
    expected[~np.isfinite(expected)] = 0  # in the zero weight of an inf or a NaN, which is left out
    assert_close(mode(fx.vmap(derivative(f)))(rows), expected, 1e-6, 1e-8)


@in_every_mode
@in_both_directions
def test_slopes_where_the_result_is_not_finite(mode, derivative):
    def weighted(a):
        return fs.logsumexp(a, b=[1, -1, 0])

    def nested(a):
        return fs.logsumexp(fs.logsumexp(a, 1, b=[1, 2]))

    assert_close(mode(derivative(fs.logsumexp))(np.array([0, INF, -INF])), [0, 1, 0])
    assert_close(mode(derivative(weighted))(np.ones(3)), [NAN, NAN, 0])
    masked_row = np.array([[-INF, -INF], [0, 0]])
    assert_close(mode(derivative(nested))(masked_row), [[0, 0], [1 / 3, 2 / 3]])


@in_every_mode
@in_both_directions
def test_a_slope_in_a_zero_weight_that_overflows_is_not_zero(mode, derivative):
    slopes = mode(derivative(lambda b: fs.logsumexp([0, 1e4], b=b)))(np.array([2.0, 0]))
    assert_close(slopes, [0.5, NAN])


@in_every_mode
@in_both_directions
def test_a_term_of_minus_infinity_leaves_the_other_slopes(mode, derivative):
    a = np.array([0, 0, -INF])
    assert_close(mode(derivative(lambda a: fs.softmax(a)[0]))(a), [0.25, -0.25, 0])
    assert_close(mode(derivative(lambda a: fs.log_softmax(a)[0]))(a), [0.5, -0.5, 0])
