import decimal

import numpy as np
import pytest

import fxforms as fx
from fxforms import optim
from tests.modes import assert_close, in_every_mode

pytestmark = pytest.mark.filterwarnings("error")


def trained(optimizer, params, gradients, mode):
    state = start = optimizer.init(params)
    update = mode(optimizer.update)
    for grads in gradients:
        params, state = update(params, grads, state)
    assert [x.dtype for x in fx.tree_leaves(state)] == [x.dtype for x in fx.tree_leaves(start)]
    return params


def exact_adam(gradients, eps, second=0.999):
    """Where steps with lr=1 lead from zero, in arithmetic that has no limit on its exponent."""
    first, second, eps = map(decimal.Decimal, (0.9, second, eps))
    p = mean = square = 0
    for t, g in enumerate(map(decimal.Decimal, gradients), 1):
        mean, square = first * mean + (1 - first) * g, second * square + (1 - second) * g * g
        if mean:
            p -= mean / (1 - first**t) / ((square / (1 - second**t)).sqrt() + eps)
    return float(p)


@in_every_mode
@pytest.mark.parametrize("kind", [optim.Adam, optim.AdamW])
def test_one_step_of_adam_in_float16(mode, kind):
    gradients = np.float16([[0, 1e-3, 1, 6e-8, 65504]])
    found = trained(kind(), np.ones(5, np.float16), gradients, mode)
    np.testing.assert_array_equal(found, np.float16([1, *[0.999] * 4]), strict=True)


@in_every_mode
@pytest.mark.parametrize(
    "optimizer",
    [
        optim.SGD(1e-8),
        optim.SGD(1e-6, 0.9, nesterov=True),
        optim.SGD(np.float16(0.01), 0.5, weight_decay=1e-8),
        optim.Adam(0.01, weight_decay=1e-3),
        optim.AdamW(0.01),
    ],
)
@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_float16_gradients_take_the_steps_that_float64_ones_do(mode, optimizer, dtype):
    gradients = np.float16([[0, 1e-4, -3, 60000]] * 3)
    found = trained(optimizer, np.zeros(4, dtype), gradients, mode)
    expected = trained(optimizer, np.zeros(4), gradients.astype(float), lambda f: f)
    assert found.dtype == dtype
    assert_close(found, expected, 2e-3, 1e-7)


@in_every_mode
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(("eps", "second"), [(1e-8, 0.999), (0.0, 0.999), (1e-8, 0.0)])
def test_adam_takes_gradients_of_any_size_in_any_order(mode, dtype, eps, second):
    info = np.finfo(dtype)
    sizes = [0, *np.ldexp(1.3, np.linspace(info.minexp + 12, info.maxexp - 2, 21).astype(int))]
    pairs = np.array([(a, -b, b) for a in sizes for b in sizes], dtype)
    expected = np.array([exact_adam(row, eps, second) for row in pairs.tolist()])
    fits = abs(expected) < info.max / 100  # without a second moment's memory, steps are unbounded
    start = np.zeros(fits.sum(), dtype)
    found = trained(optim.Adam(1.0, (0.9, second), eps), start, pairs[fits].T, mode)
    assert_close(found, expected[fits], 200 * info.eps, 200 * info.eps)


@in_every_mode
def test_the_state_holds_the_mean_square_or_minus_its_root(mode):
    adam, g = optim.Adam(betas=(0.9, 0.75)), np.complex64([0, 3 + 4j, 2e-16, 2e30j, 2e-30])
    _, state = mode(adam.update)(g, g, adam.init(g))
    assert_close(state.exp_avg_sq, [0, 6.25, 1e-32, -1e30, -1e-30], 1e-6, 0)


@in_every_mode
@pytest.mark.parametrize("derivative", [fx.jacrev, fx.jacfwd])
def test_steps_on_huge_gradients_have_derivatives(mode, derivative):
    def two_steps(second, g):
        return trained(optim.Adam(0.1, (0.9, second), 0.0), 0 * g[0], g, lambda f: f)

    g = np.float32([[1, 2], [3, -1]])
    expected = derivative(two_steps)(0.5, g.astype(float))
    assert_close(mode(derivative(two_steps))(np.float32(0.5), 1e22 * g), expected, 1e-4)


@pytest.mark.parametrize("mode", [lambda f: f, fx.jit], ids=["eager", "jit"])
def test_float16_is_widened_in_either_byte_order(mode):
    swapped = np.dtype(np.float16).newbyteorder()
    gradients = np.array([[0, 1e-3, 1, 6e-8, 65504]], swapped)
    found = trained(optim.Adam(), np.ones(5, swapped), gradients, mode)
    np.testing.assert_array_equal(found, np.float16([1, *[0.999] * 4]))
