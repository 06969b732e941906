import numpy as np
import pytest

import fxforms as fx
from fxforms.core.errors import ConcretizationError
from tests.modes import assert_close, finite_gradient

in_both_directions = pytest.mark.parametrize("derivative", [fx.jacrev, fx.jacfwd])
Q = np.array([1.0, 1.0])

POLYNOMIALS = {
    "product": lambda p: np.polymul(p, Q),
    "square": lambda p: np.polymul(p, p),
    "constant zeros": lambda p: np.polymul([0.0, 2, 1], p),
    "product of products": lambda p: np.polymul(np.polymul(Q, p), np.polymul(p, Q)),
    "sum": lambda p: np.polyadd(np.polymul(p, Q), [1.0]),
    "difference": lambda p: np.polysub(p, np.polymul(p, Q)),
    "derivative": lambda p: np.polyder(np.polymul(p, p), 2),
    "integral": lambda p: np.polyint(np.polymul(p, Q)),
    "quotient": lambda p: np.polydiv(np.polymul(p, p), [2.0, 1])[0],
    "remainder": lambda p: np.polydiv(p, [1.0, 0, 0])[1],
    "remainder of a short dividend": lambda p: np.polydiv(p, [1.0, 2, 3, 4, 5])[1],
    "remainder by p": lambda p: np.polydiv([1.0, 0, 0, 0, 1], np.append(1, p))[1],
    "trimmed": lambda p: np.trim_zeros(p, "f"),
}


@in_both_directions
def test_the_slope_in_a_leading_zero_of_a_factor(derivative):
    assert derivative(lambda p: np.polyval(np.polymul(p, Q), 2.0))(np.array([0.0, 1])).tolist() == [
        6,
        3,
    ]


@pytest.mark.parametrize("f", POLYNOMIALS.values(), ids=POLYNOMIALS)
@pytest.mark.parametrize("p", [[0.0, 1], [0.0, 0, 2], [0.0, 0], [3.0, 0, 1], [0.0, 2, 0]], ids=str)
def test_values_are_numpys_and_derivatives_are_true(f, p):
    def at_two(p):
        return np.polyval(f(p), 2.0)

    p = np.array(p)
    np.testing.assert_array_equal(fx.jvp(f, (p,), (p,))[0], f(p), strict=True)
    for derivative in (fx.jacrev, fx.jacfwd):
        assert_close(derivative(at_two)(p), finite_gradient(at_two, p, 1e-5), 1e-6, 1e-6)
    assert_close(fx.hessian(at_two)(p), fx.hessian(at_two)(p + 1e-7), 1e-4, 1e-3)


@in_both_directions
@pytest.mark.parametrize(
    ("f", "expected"),
    [
        (lambda p: np.polymul(p, Q).sum(), [np.nan, 2]),
        (lambda p: np.polydiv(p, [1.0, 0, 0])[1][0], [np.nan, 1]),
        (lambda p: np.trim_zeros(p).sum(), [np.nan, 1]),
        (lambda p: np.trim_zeros(p[::-1], "b")[0], [np.nan, 1]),
        (lambda p: np.polyval(np.polymul(p, Q).__imul__(2), 2.0), [np.nan, 6]),
        (lambda p: np.polymul(np.pad(p[1:], (2, 0)), Q).sum(), [0, 2]),
        (lambda p: np.polymul([0.0, 1], p + 1).sum(), [1, 1]),
    ],
)
def test_a_shortened_array_has_no_derivative_in_what_was_dropped(derivative, f, expected):
    assert_close(derivative(f)(np.array([0.0, 1])), expected)


def test_a_dropped_zero_does_not_meet_an_infinity():
    p, q = np.array([0.0, 1]), [1, np.inf]
    assert fx.vjp(lambda p: np.polymul(p, q), p)[0].tolist() == q


def test_a_remainder_that_is_merely_close_to_zero_is_dropped_too():
    def f(p):
        return np.polyval(np.polydiv(p, [1.0, 0, 0])[1], 2.0)

    p = np.array([1e-9, 1e-9])
    assert fx.jvp(f, (p,), (np.ones(2),)) == (f(p), 3)


def test_trim_zeros_still_gives_a_view():
    def f(x):
        y = x.copy()
        view = np.trim_zeros(y)
        view[0] = 5
        y[2] = 7
        return y, view

    x = np.array([0.0, 1, 2, 0])
    np.testing.assert_equal(fx.vjp(f, x)[0], f(x))


@in_both_directions
@pytest.mark.parametrize("mode", [fx.jit, fx.vmap])
def test_a_traced_leading_zero_is_refused(derivative, mode):
    slopes = mode(derivative(lambda p: np.polyval(np.polymul(p.ravel(), Q), 2.0) ** 2))
    assert slopes(np.array([[1.0, 1]])).tolist() == [[108, 54]]
    with pytest.raises(ConcretizationError, match=r"np\.convolve"):
        slopes(np.array([[0.0, 1]]))


@in_both_directions
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    "p", [[0, 1, -2], [0, 0, 1, -3, 2], [1, -1, 0, 0], [0, 1, 2, 5, 0, 0, 0], [0, 2, 0]], ids=str
)
def test_simple_roots_move_with_every_coefficient(derivative, dtype, p):
    p = np.array(p, dtype)
    roots = np.roots(p)
    np.testing.assert_array_equal(fx.jvp(np.roots, (p,), (p,))[0], roots, strict=True)
    slopes = np.polyval(np.polyder(p), roots)
    for i in np.flatnonzero(slopes):
        expected = -np.vander(roots, len(p))[i] / slopes[i]
        assert_close(derivative(lambda p, i=i: np.roots(p)[i].real)(p), expected.real, 1e-5, 1e-6)


def test_a_root_has_second_derivatives_in_a_leading_zero():
    # The root of a * x**2 + x - 2 is 2 - 4 * a + 16 * a**2 - ...
    def root(a):
        return np.roots(np.polymul(np.stack([a, 1.0, -2.0]), [3.0]))[0]

    assert_close(
        [fx.grad(root)(0.0), fx.grad(fx.grad(root))(0.0), fx.hessian(root)(0.0)], [-4, 32, 32]
    )


@in_both_directions
def test_a_repeated_root_has_no_derivative_in_what_would_split_it(derivative):
    slopes = derivative(lambda p: np.roots(p)[-1])(np.array([1.0, -1, 0, 0]))
    assert_close(slopes, [0, 0, np.nan, np.nan])
