import mpmath
import numpy as np
import pytest

import fxforms as fx
from fxforms.nn import functional as F
from tests.modes import assert_close, in_every_mode


def logistic(x):
    return 1 / (1 + mpmath.exp(-x))


def gelu_by_tanh(x):
    return x * (1 + mpmath.tanh(mpmath.sqrt(2 / mpmath.pi) * (x + 0.044715 * x**3))) / 2


def two_logits(x):
    return x * np.array([1.0, 0.0])


TAILS = {
    "sigmoid": (F.sigmoid, logistic, 60),
    "logsigmoid": (F.logsigmoid, lambda x: mpmath.log(logistic(x)), 60),
    "softplus": (F.softplus, lambda x: -mpmath.log(logistic(-x)), -60),
    "silu": (F.silu, lambda x: x * logistic(x), -60),
    "elu": (F.elu, mpmath.expm1, -60),
    "gelu": (F.gelu, lambda x: x * mpmath.ncdf(x), -12),
    "gelu-tanh": (lambda x: F.gelu(x, "tanh"), gelu_by_tanh, -9),
    "softmax": (lambda x: F.softmax(two_logits(x), 0)[0], logistic, 60),
    "cross_entropy": (
        lambda x: F.cross_entropy(two_logits(x), 0),
        lambda x: -mpmath.log(logistic(x)),
        60,
    ),
    "binary_cross_entropy": (
        lambda x: F.binary_cross_entropy_with_logits(x, 1),
        lambda x: -mpmath.log(logistic(x)),
        60,
    ),
}


@pytest.mark.parametrize("name", TAILS)
def test_values_and_two_derivatives_keep_their_digits(name):
    f, exact, x = TAILS[name]
    with mpmath.workdps(80):
        value, slope, curvature = (float(mpmath.diff(exact, x, n)) for n in range(3))

    def derivatives(x):
        firsts = fx.grad(f), fx.jacfwd(f)
        return f(x), *(d(x) for d in firsts), *(fx.grad(d)(x) for d in firsts), fx.hessian(f)(x)

    for run in (derivatives, fx.jit(derivatives)):
        assert_close(run(np.float64(x)), [value] + [slope] * 2 + [curvature] * 3, 1e-9, 0)


@in_every_mode
def test_relu_has_slope_zero_at_zero_and_keeps_nan(mode):
    x, g = np.array([-1, 0, 1, np.nan]), np.array([np.inf, np.nan, 2, 3])
    out, gradient = mode(lambda x, g: (F.relu(x), fx.vjp(F.relu, x)[1](g)[0]))(x, g)
    np.testing.assert_array_equal(out, [0, 0, 1, np.nan])
    np.testing.assert_array_equal(gradient, [0, 0, 2, 3])


@in_every_mode
def test_huge_and_impossible_logits(mode):
    logits = np.array([1e4, 1e4, -np.inf], np.float32)
    for target in (np.array(0), np.array([1, 0, 0], np.float32)):
        loss, gradient = mode(fx.value_and_grad(F.cross_entropy))(logits, target)
        assert_close(loss, np.log(2), 1e-6)
        assert_close(gradient, [-0.5, 0.5, 0], 1e-6)


@in_every_mode
def test_a_query_with_no_key_gives_zeros_and_no_nan(rng, mode):
    x, allowed = rng.normal(size=(2, 3)), np.array([[True, False], [False, False]])
    attention = mode(lambda x: F.scaled_dot_product_attention(x, x, x, allowed))
    assert_close(attention(x), [x[0], np.zeros(3)])
    assert_close(fx.grad(lambda x: attention(x).sum())(x), [np.ones(3), np.zeros(3)])


@in_every_mode
def test_a_large_mean_does_not_swamp_the_variance(mode):
    x = np.array([9999, 10001, 9999, 10001], np.float32)
    assert_close(mode(lambda x: F.layer_norm(x, 4))(x), [-1, 1, -1, 1], 1e-4)


def test_long_means_do_not_overflow_float16():
    x = np.tile(np.float16([90, 110]), (64, 32))
    for found, expected in [
        (F.layer_norm(x, (64, 64))[0, 0], -1),
        (F.mse_loss(x, 0 * x), 10100),
        (F.adaptive_avg_pool2d(x, 1)[0, 0], 100),
    ]:
        assert found.dtype == np.float16
        assert_close(found, expected, 1e-3)


@pytest.mark.parametrize(
    ("amounts", "expected"), [((-1, 2), [1, 2, 3, 4, 1, 2]), ((2, -1), [2, 3, 0, 1, 2, 3])]
)
def test_circular_padding_wraps_what_is_left_after_cropping(amounts, expected):
    assert F.pad(np.arange(5.0), amounts, "circular").tolist() == expected
