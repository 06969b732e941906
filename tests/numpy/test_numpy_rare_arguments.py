"""Composite functions keep NumPy's values, and right derivatives, on less usual arguments."""

import numpy as np
import pytest

import fxforms as fx


def assert_traced_equals_plain(f, x):
    np.testing.assert_allclose(fx.vmap(f)(x[None].copy())[0], f(x.copy()), 1e-13, strict=True)


def assert_jacobians(f, x, expected):
    for jacobian in (fx.jacrev, fx.jacfwd):
        np.testing.assert_allclose(jacobian(f)(x), expected, 1e-12, 1e-12, equal_nan=False)


@pytest.mark.parametrize(
    ("ufunc", "dtype", "operand"),
    [
        (np.multiply, float, np.array([100, 100, 3], np.uint8)),
        (np.multiply, float, 10**10),
        (np.multiply, float, np.float32(1.1)),
        (np.hypot, float, np.array([100, 101, 3], np.uint8)),
        (np.logaddexp, float, np.array([1, 2, 3], np.int8)),
        (np.lcm, int, np.array([101, 103, 3], np.int8)),
    ],
)
def test_at_combines_repeated_places_in_the_dtype_of_the_result(ufunc, dtype, operand):
    def f(x):
        ufunc.at(x, [0, 0, 1], operand)
        return x

    assert_traced_equals_plain(f, np.array([1, 2, 4], dtype))


@pytest.mark.parametrize("step", [np.uint8(2), np.uint64(2), np.int16(200)])
def test_gradient_takes_an_integer_step(step):
    x = np.array([1.0, 2.0, 4.0, 7.0])
    assert_traced_equals_plain(lambda x: np.gradient(x, step, edge_order=2), x)


def test_interp_keeps_a_distant_nan_out_of_the_derivative_in_the_knots():
    fp = np.array([np.nan, 1.0, 3.0, np.inf])
    assert_jacobians(lambda xp: np.interp(1.25, xp, fp), np.arange(4.0), [0, -1.5, -0.5, 0])


def test_a_norm_of_order_below_one_has_slope_zero_in_a_zero_element():
    x = np.array([1.0, 0.0, -4.0])
    assert_traced_equals_plain(lambda x: np.linalg.norm(x, 0.5), x)
    assert_jacobians(lambda x: np.linalg.norm(x, 0.5), x, [3, 0, -1.5])


@pytest.mark.parametrize("p", [[2.0, 0], [1.0, -3, 2], [1.0, -3, 2, 0], [2.0, 1, -7, 1, 0]])
def test_roots_have_a_derivative_in_a_constant_term_of_zero(p):
    p = np.array(p)
    roots = np.roots(p)
    np.testing.assert_allclose(fx.jvp(np.roots, (p,), (p,))[0], roots, 1e-13, strict=True)
    slopes = np.polyval(np.polyder(p), roots)
    assert_jacobians(np.roots, p, -np.vander(roots, len(p)) / slopes[:, None])


@pytest.mark.parametrize("jacobian", [fx.jacrev, fx.jacfwd])
def test_a_defective_matrix_has_nan_for_the_slopes_of_its_eigenvalues(jacobian):
    matrices = np.array([[[1.0, 1], [0, 1]], [[1, 0], [0, 1]], [[1, 1], [0, 2]]])
    slopes = fx.vmap(jacobian(lambda a: np.poly(a)[-1]))(matrices)
    assert np.isnan(slopes[0]).all()
    np.testing.assert_allclose(slopes[1:], [[[1, 0], [0, 1]], [[2, 0], [-1, 1]]], atol=1e-12)
