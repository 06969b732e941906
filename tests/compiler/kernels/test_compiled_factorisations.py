"""The native kernels, at sizes on both sides of their tiles, strips and threads."""

import numpy as np
import pytest
import scipy.linalg
from numpy import linalg as la
from numpy.testing import assert_allclose

import fxforms as fx
from fxforms import scipy as fs
from fxforms.compiler.llvm.target import Target
from fxforms.testing import check_jit

rng = np.random.default_rng(0)


def factorisations(a, positive, b):
    return (
        la.cholesky(positive, upper=a.ndim == 2),
        la.solve(a, b),
        la.slogdet(a[..., ::-1]),
        fs.solve_triangular(positive, b, trans="T"),
    )


@pytest.mark.parametrize(
    ("stack", "size", "columns", "dtype"),
    [
        ((), 1, 1, np.float64),
        ((2, 1500), 3, 2, np.float64),
        ((2,), 16, 1, np.float64),
        ((), 21, 35, np.float32),
        ((), 70, 203, np.float64),
    ],
)
def test_results_equal_numpys(stack, size, columns, dtype):
    a = la.qr(rng.normal(size=(*stack, size, size))).Q * np.arange(1, size + 1)
    b = rng.normal(size=(*stack, size, columns))
    check_jit(factorisations, [x.astype(dtype) for x in (a, a @ a.mT, b)])


def test_the_other_triangle_is_never_read(run):
    def f(a):
        factor = la.cholesky(a)
        return factor, fs.solve_triangular(a, factor, lower=True)

    a = np.cov(rng.normal(size=(51, 200)))
    found = run(f)(np.where(np.tri(51, dtype=bool), a, np.nan))
    factor = la.cholesky(a)
    expected = factor, scipy.linalg.solve_triangular(a, factor, lower=True)
    assert_allclose(found, expected, atol=1e-12)


def test_determinants_of_singular_and_huge_matrices():
    stack = np.stack([np.ones((4, 4)), np.zeros((4, 4)), np.diag([1e200, 1e200, 1e-200, -1e-199])])
    determinants, (signs, logs) = fx.jit(lambda a: (la.det(a), la.slogdet(a)))(stack)
    assert_allclose([determinants, signs], [[0, 0, -10], [0, 0, -1]])
    assert_allclose(logs, [-np.inf, -np.inf, np.log(10)])


@pytest.mark.parametrize("shape", [(1, 1), (3, 1, 1), (2, 5, 4, 4)])
def test_complex_matrices(shape):
    def f(a):
        return la.det(a), la.slogdet(a), fx.grad(lambda a: abs(la.solve(a, a.mT + 1)).sum())(a)

    check_jit(f, [rng.normal(size=shape) + 1j * rng.normal(size=shape)])
    with pytest.raises(la.LinAlgError, match="Singular"):
        fx.jit(la.inv)(np.zeros(shape, complex))


def test_a_likelihood_and_its_gradient_are_native_and_share_one_lu():
    def loss(a, y):
        factor = fs.cho_factor(a)
        return y @ fs.cho_solve(factor, y) + y @ la.solve(a, y) + la.slogdet(a)[1] + la.det(a)

    explanation = fx.explain(fx.grad(loss))(np.eye(3), np.ones(3))
    assert not explanation.numpy_calls
    assert explanation.kernels.count("lu") == 1


@pytest.mark.parametrize("vector_bytes", [16, 64])
def test_the_strip_widths_of_other_cpus(vector_bytes, monkeypatch):
    monkeypatch.setattr(Target, "vector_bytes", vector_bytes)
    a = la.qr(rng.normal(size=(37, 37))).Q * np.arange(1, 38)
    check_jit(factorisations, [a, a @ a.T, rng.normal(size=(37, 50))])
