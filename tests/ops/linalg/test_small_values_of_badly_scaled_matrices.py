"""Values far below the largest count as repeats only if rounding really blurs them."""

import numpy as np
import pytest
from numpy import linalg as la
from numpy.testing import assert_allclose

import fxforms as fx
from tests.modes import eagerly
from tests.ops.linalg.derivatives import (
    check_to_second_order,
    differenced,
    gradients,
    hermitian,
    kinds,
    near,
    normal,
)

pytestmark = pytest.mark.filterwarnings("error")

CORRELATED = np.array([[1, 0.3, 0.1], [0.3, 3, 0.2], [0.1, 0.2, 1]])


def graded(a, small):
    scales = np.array([1, small, small], a.real.dtype)
    return hermitian(a) * np.outer(scales, scales)


def of_eigh(a):
    w, v = la.eigh(a)
    return np.sum(np.log(w)) + abs(v[1, 0]) ** 2


def of_eig(a):
    w, v = la.eig(a)
    return np.sum(np.log(w)).real + np.sum(abs(v[1]) ** 4)


def of_svd(a):
    u, s, _ = la.svd(a)
    return np.sum(np.log(s)) + abs(u[1, 2]) ** 2


@pytest.mark.parametrize("kind", kinds)
@pytest.mark.parametrize("f", [of_eigh, of_eig, of_svd])
def test_distinct_values_keep_their_derivatives(f, kind):
    for a in np.diag([1, 3, 1]), CORRELATED:
        check_to_second_order(lambda a: f(graded(a, 1e-9)), a.astype(kind), eagerly, 1e-5)


@pytest.mark.parametrize("f", [of_eigh, of_eig, of_svd])
def test_in_single_precision(f, run):
    f, t = near(lambda a, f=f: f(graded(a, 3e-4)), CORRELATED.astype(np.float32))
    expected = differenced(f)(t.astype(float))
    assert_allclose(run(gradients(f))(t), [expected] * 2, atol=1e-4)


def test_qr_with_one_heavy_row(run):
    weights = np.array([[1e14], [1], [1], [1]])
    f, t = near(lambda a: la.qr(weights * a).Q[2, 1], normal((4, 3)))
    assert_allclose(run(gradients(f))(t), [differenced(f)(t)] * 2, atol=1e-6)


FACTOR = {
    "eigh": lambda a: la.eigh(a).eigenvectors,
    "eig": lambda a: abs(la.eig(a).eigenvectors),
    "svd": lambda a: la.svd(a).U,
    "qr": lambda a: la.qr(a).Q,
}


@pytest.mark.parametrize("name", FACTOR)
def test_zeros_that_rounding_has_parted_still_repeat(name):
    rows = [1, 1, 1, 1, 1], [1, 1e-3, 1e-6, 1e-9, 1e-12], [1e-9, 1, 1e-4, 1, 1e-7], [1, 0, 1, 0, 0]
    x = normal((25, 4, 5, 2)) * np.array(rows)[..., None]
    y = normal(x.shape, seed=1) if name in ("eig", "svd") else x
    a = x @ y.mT
    _, moved = fx.jvp(FACTOR[name], (a,), (np.ones_like(a),))
    assert (np.isnan(moved).all(axis=-2).sum(axis=-1) >= 3).all()


def test_a_hessian_is_nan_if_the_function_cannot_tell_the_values_apart(run):
    a = np.diag([1e-17, 3e-17, 1])
    exponentials, t = near(lambda a: np.sum(np.exp(la.eigvalsh(hermitian(a)))), a)
    trace, _ = near(lambda a: np.sum(la.eigvalsh(hermitian(a))), a)
    assert np.isnan(run(fx.hessian(exponentials))(t)).any()
    assert_allclose(run(fx.hessian(trace))(t), 0, atol=1e-12)
