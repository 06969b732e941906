import itertools

import numpy as np
import pytest
import scipy.linalg
from numpy import linalg as la
from numpy.testing import assert_allclose

import fxforms as fx
from fxforms import scipy as fs
from fxforms.testing import check_grads

pytestmark = pytest.mark.filterwarnings("error")
rng = np.random.default_rng(0)


def of_rank(size, rank):
    return (rng.integers(-3, 4, (size, rank)) @ rng.integers(-3, 4, (rank, size))).astype(float)


def cofactors(a):
    out = np.empty_like(a)
    for i, j in itertools.product(range(len(a)), repeat=2):
        out[i, j] = (-1) ** (i + j) * la.det(np.delete(np.delete(a, i, 0), j, 1))
    return out


def test_det_at_a_singular_matrix(run):
    assert_allclose(run(fx.grad(la.det))(np.array([[1.0, 3], [2, 6]])), [[6, -2], [-3, 1]])


def test_det_to_second_order_at_repeated_values(run):
    for size in (2, 5):
        second = fx.grad(fx.grad(lambda t, size=size: la.det(t * np.eye(size))))
        assert_allclose(run(second)(np.float64(1)), size * (size - 1))


@pytest.mark.parametrize("rank", range(5))
def test_det_at_every_rank(rank):
    a = of_rank(4, rank)
    assert_allclose(fx.grad(la.det)(a), cofactors(a), atol=1e-10)
    # det(a + t I) is the characteristic polynomial of -a.
    derivative = lambda t: la.det(a + t * np.eye(4))  # noqa: E731
    for order, factorial in enumerate((1, 2, 6, 24), 1):
        derivative = fx.grad(derivative)
        assert_allclose(derivative(0.0), factorial * np.poly(-a)[4 - order], atol=1e-8)


def test_det_of_a_badly_scaled_matrix_keeps_each_cofactor():
    a = np.diag([1e-100, 1e100, 1e-30, 1.0]) @ rng.normal(size=(4, 4))
    assert_allclose(fx.grad(la.det)(a), cofactors(a), rtol=1e-9)


def test_one_singular_matrix_does_not_spoil_the_others():
    stack = np.stack([np.zeros((4, 4)), 2 * np.eye(4)])
    gradients = fx.vmap(fx.grad(lambda a: la.slogdet(a).logabsdet))(stack)
    assert np.isnan(gradients[0]).all()
    assert_allclose(gradients[1], np.eye(4) / 2)


SUMS_OF_SQUARES = {
    "eigvalsh": lambda a: np.sum(la.eigvalsh(a) ** 2),
    "eigh": lambda a: np.sum(la.eigh(a).eigenvalues ** 2),
    "eig": lambda a: np.sum(la.eig(a).eigenvalues ** 2).real,
    "svdvals": lambda a: np.sum(la.svdvals(a) ** 2),
    "svd": lambda a: np.sum(la.svd(a).S ** 2),
}


@pytest.mark.parametrize("f", SUMS_OF_SQUARES.values(), ids=SUMS_OF_SQUARES)
def test_values_have_finite_derivatives_where_they_repeat(f, run):
    a = np.diag([2.0, 2, 0, 0])
    assert_allclose(run(lambda a: [fx.grad(f)(a), fx.jacfwd(f)(a)])(a), [2 * a, 2 * a], atol=1e-12)


def test_functions_that_are_smooth_where_singular_values_repeat():
    check_grads(la.pinv, [np.eye(3, 2)])
    check_grads(lambda a: la.lstsq(a, np.arange(3.0))[0], [np.eye(3, 2)])
    check_grads(lambda u, v: la.pinv(np.outer(u, v), 1e-10), [rng.normal(size=3), np.ones(4)])


@pytest.mark.parametrize("scale", [1e-200, 1.0, 1e200])
def test_expm_at_a_defective_matrix_along_a_direction_of_any_size(scale):
    a, direction = np.array([[1.0, 1], [0, 1]]), rng.normal(size=(2, 2))
    expected = scipy.linalg.expm_frechet(a, direction, compute_expm=False)
    assert_allclose(fx.jvp(fs.expm, (a,), (scale * direction,))[1], scale * expected, rtol=1e-12)


def test_norms_have_slope_zero_at_zero(run):
    def norms(x):
        return la.norm(x) + la.norm(x[0], 3) + la.norm(x, axis=1).sum()

    assert not np.any(run(lambda x: [fx.grad(norms)(x), fx.jacfwd(norms)(x)])(np.zeros((2, 2))))


@pytest.mark.parametrize("f", [la.cholesky, lambda a: la.eigh(a)[1]], ids=["cholesky", "eigh"])
def test_gradients_are_symmetric(f):
    a = rng.normal(size=(3, 3))
    gradient = fx.grad(lambda s: np.sum(f(s) * a))(a @ a.T + np.eye(3))
    assert abs(gradient).min() > 0
    assert_allclose(gradient, gradient.T)


def test_an_arbitrary_basis_refuses_to_be_differentiated(run):
    a = rng.normal(size=(4, 2))
    for f in (lambda a: la.svd(a).U[0, 3], lambda a: la.qr(a, "complete").Q[0, 3]):
        with pytest.raises(fx.TransformError, match="full_matrices=False"):
            run(fx.grad(f))(a)
        assert np.isnan(fx.jvp(f, (a,), (a,))[1])
