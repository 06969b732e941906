"""A factor with no derivative gives NaN if it is read, and exactly zero if it is not."""

import numpy as np
import pytest
from numpy import linalg as la
from numpy.testing import assert_allclose

import fxforms as fx
from fxforms import scipy as fs
from tests.modes import eagerly, in_every_mode
from tests.ops.linalg.derivatives import (
    check_to_second_order,
    gradients,
    hermitian,
    kinds,
    normal,
    shapes,
    with_eigenvalues,
    with_singular_values,
)

pytestmark = pytest.mark.filterwarnings("error")


def top_eigenvector(decompose):
    def f(a):
        w, v = decompose(a)
        top = v[:, np.argmax(w.real)]
        return (top[0] * top[2].conj()).real + np.sum(w**2).real

    return f


def top_singular_vectors(a):
    u, s, vh = la.svd(a)
    return (u[1, 0] * vh[0, 2]).real + s[0] ** 2


def first_column_and_row(a):
    q, r = la.qr(a)
    return (q[1, 0] * r[0, -1] + la.qr(a, "complete").R[0, 1] ** 2).real


def second_column_dependent(shape, kind=float):
    a = normal(shape, kind)
    a[:, 1] = 0.3 * a[:, 0]
    return a


@in_every_mode
@pytest.mark.parametrize("eigh", [la.eigh, fx.jit(la.eigh)], ids=["plain", "compiled"])
def test_a_vector_beside_a_repeated_value(eigh, mode):
    def f(t):
        v = eigh(np.diag([1, 1, 3]) + t * np.ones((3, 3)))[1][:, -1]
        return v[0] * v[2]

    assert_allclose(mode(gradients(f))(np.float64(0)), [0.5, 0.5])


@pytest.mark.parametrize("kind", kinds)
def test_the_eigenvector_of_a_simple_value(kind):
    a, basis = with_eigenvalues([1, 1, 3], kind), normal((3, 3), kind)
    check_to_second_order(top_eigenvector(lambda a: la.eigh(hermitian(a))), a, eagerly)
    check_to_second_order(top_eigenvector(la.eig), basis @ a @ la.inv(basis), eagerly, 1e-5)


@pytest.mark.parametrize("kind", kinds)
@pytest.mark.parametrize("shape", shapes, ids=str)
def test_leading_factors_of_a_matrix_of_low_rank(shape, kind):
    for values in [3, 1, 1], [3, 1, 0], [3, 0, 0]:
        a = with_singular_values(values, shape, kind)
        check_to_second_order(top_singular_vectors, a, eagerly)
    check_to_second_order(first_column_and_row, second_column_dependent(shape, kind), eagerly)


LEADING = {
    "svd": (top_singular_vectors, with_singular_values([3, 0, 0], (4, 3))),
    "qr": (first_column_and_row, second_column_dependent((3, 4))),
}


@pytest.mark.parametrize(("f", "a"), LEADING.values(), ids=LEADING)
def test_leading_factors_under_each_transform(f, a, run):
    check_to_second_order(f, a, run)


def test_a_last_vector_that_the_others_fix():
    tall = with_singular_values([2, 2, 0], (5, 3), complex)
    check_to_second_order(lambda a: abs(la.svd(a).Vh[-1, 1]) ** 2, tall, eagerly)
    check_to_second_order(lambda a: la.svd(a).U[0, -1] ** 2, np.eye(3, 2), eagerly)
    square = with_singular_values([3, 1, 0], (3, 3))
    check_to_second_order(lambda a: la.qr(a).Q[0, -1] + la.qr(a).R[-1, -1], square, eagerly)


OF_A_STACK = {
    "eigh": lambda a: la.eigh(hermitian(a)).eigenvectors ** 2,
    "eig": lambda a: (la.eigvals(a) ** 3).real,
    "svd": lambda a: la.svd(a).U ** 2,
    "qr": lambda a: la.qr(a).Q,
    "slogdet": lambda a: la.slogdet(a).logabsdet,
    "cholesky": lambda a: fs.cholesky(hermitian(a), on_failure="nan"),
}


@pytest.mark.parametrize("f", OF_A_STACK.values(), ids=OF_A_STACK)
def test_an_unread_matrix_of_a_stack(f, run):
    good = with_eigenvalues([1, 2, 4])
    stack = np.stack([good, np.zeros((3, 3)), np.eye(3, k=1)])
    alone = fx.grad(lambda a: np.sum(f(a) ** 2))(good)
    for found in run(gradients(lambda a: np.sum(f(a)[0] ** 2)))(stack):
        assert_allclose(found[0], alone, atol=1e-10)
        assert not found[1:].any()


OF_TWO_STACKS = {
    "inv": lambda a, b: la.inv(a) @ b,
    "det": lambda a, b: la.det(a) * la.det(b),
    "expm": lambda a, b: fs.expm(a) + fs.expm(b),
    "solve": la.solve,
    "solve_triangular": fs.solve_triangular,
    "cho_solve": lambda a, b: fs.cho_solve((a, False), b),
    "solve with one vector": lambda a, b: la.solve(a, b[0, 0]),
}


@pytest.mark.parametrize("size", [2, 4])
@pytest.mark.parametrize("f", OF_TWO_STACKS.values(), ids=OF_TWO_STACKS)
def test_an_unread_matrix_that_overflows_or_holds_nan(f, size, run):
    def first(pair):
        return np.sum(f(pair[0], pair[1])[0] ** 2)

    good = normal((2, 1, size, size))
    pair = np.concatenate([good, good * 1e-310, good * np.nan], axis=1)
    alone = fx.grad(first)(good)
    with np.errstate(all="ignore"):
        in_both_modes = run(gradients(first))(pair)
    for found in in_both_modes:
        assert_allclose(found[:, :1], alone, 1e-9, 1e-10)
        assert not found[:, 1:].any()


@pytest.mark.parametrize("name", ["eigh", "eig", "svd", "qr"])
def test_an_unread_matrix_of_a_stack_to_second_order(name):
    stack = np.stack([with_eigenvalues([1, 2, 4]), np.zeros((3, 3)), np.eye(3, k=1)])
    check_to_second_order(lambda a: np.sum(OF_A_STACK[name](a)[0] ** 2), stack, eagerly)


def rebuilt_by_eigh(a):
    w, u = la.eigh(a)
    return (u * w @ u.T)[0, 0]


def rebuilt_by_eig(a):
    w, u = la.eig(a)
    return (u * w @ la.inv(u))[0, 0].real


def rebuilt_by_svd(a):
    u, s, vh = la.svd(a, full_matrices=False)
    return (u * s @ vh)[0, 0]


def rebuilt_by_qr(a):
    return np.matmul(*la.qr(a))[0, -1]


RANK_ONE = np.outer([1.0, 2, 3], [1, 2, 3])
UNDEFINED = {
    "eigh": (rebuilt_by_eigh, np.eye(3) + RANK_ONE, "value that repeats, up to rounding"),
    "eigh at zero": (rebuilt_by_eigh, np.diag([0.0, 0, 3]), "value that repeats"),
    "eigh in float32": (rebuilt_by_eigh, np.float32(np.eye(3) + RANK_ONE / 7), "repeats"),
    "eig": (rebuilt_by_eig, np.eye(3) + RANK_ONE, "value that repeats"),
    "defective": (lambda a: la.eigvals(a)[0].real, np.array([[1, 1], [0, 1 + 1e-15]]), "defective"),
    "svd": (rebuilt_by_svd, np.eye(3) + RANK_ONE, "value that repeats"),
    "svd at zero": (rebuilt_by_svd, RANK_ONE[:, :2], "or is zero"),
    "qr": (rebuilt_by_qr, RANK_ONE, "depends on those before it"),
}


@pytest.mark.parametrize(("f", "a", "cause"), UNDEFINED.values(), ids=UNDEFINED)
def test_reading_an_arbitrary_vector_gives_nan_with_its_cause(f, a, cause, run):
    assert np.isnan(run(gradients(f))(a))[:, 0, 0].all()
    for derivative in fx.grad, fx.jacfwd:
        with fx.detect_anomaly(), pytest.raises(FloatingPointError, match=cause):
            run(derivative(f))(a)


def test_values_that_are_close_but_distinct_keep_their_vectors():
    for values in [1, 1 + 1e-9, 3], [1e-12, 2e-12, 1]:
        expected = np.outer([1, 0, 0], [1, 0, 0])
        assert_allclose(fx.grad(rebuilt_by_eigh)(np.diag(values)), expected, atol=1e-6)
