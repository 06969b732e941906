import numpy as np
import pytest
import scipy.special
from numpy.testing import assert_allclose

import fxforms as fx
from fxforms import scipy as fs

INF = np.inf
ROWS = np.array(
    [[0, -40], [1e4, 1e4], [-1e4, -INF], [-INF, -INF], [INF, 0], [INF, INF], [np.nan, 0]]
)


@pytest.mark.parametrize("name", ["logsumexp", "log_softmax"])
def test_values_equal_scipys(name, run):
    with np.errstate(all="ignore"):
        found = run(lambda x: getattr(fs, name)(x, axis=1))(ROWS)
        assert_allclose(found, getattr(scipy.special, name)(ROWS, axis=1), atol=1e-17)


def test_derivatives_keep_their_accuracy_where_one_term_dominates(run):
    x, tail = np.array([0.0, -40]), np.exp(-40)
    assert_allclose(run(fx.grad(lambda x: fs.log_softmax(x)[0]))(x), [tail, -tail])
    assert_allclose(run(fx.grad(lambda x: fs.softmax(x)[0]))(x), [tail, -tail])
    assert_allclose(run(fx.hessian(fs.logsumexp))(x), [[tail, -tail], [-tail, tail]])


def test_ties_and_impossible_terms(run):
    x = np.array([1.0, 1, -INF])
    assert_allclose(run(fx.grad(fs.logsumexp))(x), [0.5, 0.5, 0])
    assert_allclose(run(fx.hessian(fs.logsumexp))(x)[0], [0.25, -0.25, 0])


def test_terms_with_no_weight():
    weights = np.array([2.0, 0, 0])
    value, gradient = fx.value_and_grad(lambda b: fs.logsumexp([0, 1, 1e4], b=b))(weights)
    assert_allclose(value, np.log(2))
    assert_allclose(gradient[:2], [0.5, np.e / 2])
    assert fs.logsumexp([INF, np.nan, 3], b=[0, 0, 1]) == 3


def test_plain_input_of_any_kind_gives_plain_results():
    assert fs.logsumexp([]) == -INF
    assert type(fs.logsumexp(3)) is np.float64
    assert_allclose(fs.softmax([[1, 1], [1, 1]]), np.full((2, 2), 0.25), strict=True)
    assert_allclose(fs.logsumexp([1j, 2]), np.log(np.exp(1j) + np.exp(2)))
