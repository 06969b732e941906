"""The square of `abs`, `hypot`, a norm or `std` has its true Hessian where the length is zero."""

import itertools

import numpy as np
import pytest

import fxforms as fx
from tests.modes import assert_close, in_every_mode

norm = np.linalg.norm

# Each function, and the same written with no root.
SQUARES = {
    "norm": (lambda x: norm(x) ** 2, lambda x: np.sum(x * x)),
    "float power": (lambda x: norm(x) ** 2.0, lambda x: np.sum(x * x)),
    "rows": (lambda x: np.square(norm(x, axis=1, keepdims=True))[0], lambda x: x[0] @ x[0]),
    "abs": (lambda x: np.abs(np.sin(x)) ** 2, lambda x: np.sin(x) ** 2),
    "complex abs": (lambda x: abs(x[0] + 2j * x[1]) ** 2, lambda x: x[0] ** 2 + 4 * x[1] ** 2),
    "hypot": (lambda x: np.hypot(x[0], 3 * x[1]) ** 2, lambda x: x[0] ** 2 + 9 * x[1] ** 2),
    "std": (lambda x: np.std(x) ** 2, np.var),
    "nanstd": (lambda x: np.nanstd(x, 0) ** 2, lambda x: np.var(x, 0)),
    "product": (lambda x: 0.5 * (r := norm(x)) * r, lambda x: 0.5 * np.sum(x * x)),
    "computed twice": (lambda x: norm(x[0] - 0) * 3 * norm(x[0]), lambda x: 3 * x[0] @ x[0]),
    "shifted": (
        lambda x: (0.0 - norm(x[0])) ** 2 + (abs(x) + 0) ** 2,
        lambda x: x[0] @ x[0] + x * x,
    ),
    "stacked": (
        lambda x: np.stack([norm(x[0]), x[1, 0]]) ** 2,
        lambda x: x[0] @ x[0] + x[1, 0] ** 2,
    ),
    "chosen": (
        lambda x: np.where([True, False], abs(x), 2 * abs(x)) ** 2,
        lambda x: x * x * [1, 4],
    ),
    "hypot.reduce": (lambda x: np.hypot.reduce(x.ravel()) ** 2, lambda x: np.sum(x * x)),
    "dot": (lambda x: (r := norm(x, axis=0)) @ r, lambda x: np.sum(x * x)),
    "scaled": (
        lambda x: np.exp(-((norm(x[0]) / np.exp(x[1])) ** 2)),
        lambda x: np.exp(-(x[0] @ x[0]) / np.exp(2 * x[1])),
    ),
    "indexed": (lambda x: (-2 * abs(x)).T[[1, 1], 0] ** 2, lambda x: 8 * x[0, 1] ** 2),
    "nested": (lambda x: norm(norm(abs(x), axis=0)) ** 2, lambda x: np.sum(x * x)),
    "mapped": (lambda x: fx.vmap(norm)(x) ** 2, lambda x: np.sum(x * x)),
    "compiled": (fx.jit(lambda x: norm(x) ** 2), lambda x: np.sum(x * x)),
    "outside jit": (lambda x: fx.jit(norm)(x) ** 2, lambda x: np.sum(x * x)),
}


def total(f):
    return lambda x: np.sum(f(x))


@pytest.mark.parametrize(("square", "smooth"), SQUARES.values(), ids=SQUARES)
@in_every_mode
def test_hessians(square, smooth, mode):
    def hessians(x):
        modes = itertools.product([fx.jacfwd, fx.jacrev], repeat=2)
        return [outer(inner(total(square)))(x) for outer, inner in modes]

    run = mode(hessians)
    for x in (np.zeros((2, 2)), np.array([[0.0, 0.0], [0.5, -2.0]])):
        for found in run(x):
            assert_close(found, fx.hessian(total(smooth))(x))


def test_higher_derivatives_count_the_square_once():
    def f(x):
        return np.exp(abs(x) ** 2 + x)

    def smooth(x):
        return np.exp(x * x + x)

    for _ in range(4):
        f, smooth = fx.grad(f), fx.grad(smooth)
        assert_close(f(0.0), smooth(0.0))


def test_values_do_not_change():
    def f(x):
        return (1e-200 * np.hypot(x, x)) ** 2

    x = np.array([0.0, 0.3, 1e200])
    assert fx.jit(lambda x: fx.jvp(f, (x,), (x,))[0])(x).tolist() == pytest.approx(f(x), rel=1e-15)


def test_a_long_chain_of_lengths():
    def f(x):
        for _ in range(2000):
            x = abs(x) * 1.0
        return abs(x + 0) ** 2 + x**2

    assert fx.grad(fx.grad(f))(1.0) == 4


@pytest.mark.parametrize("f", [abs, lambda x: norm(x[None]), lambda x: np.maximum(x, 0)])
def test_a_kink_adds_nothing(f):
    assert fx.hessian(f)(np.float64(0)) == 0
