"""A function that is smooth where its factors are not has its true derivatives there."""

import itertools

import numpy as np
import pytest
from numpy import linalg as la
from numpy.testing import assert_allclose

import fxforms as fx
from tests.modes import eagerly, in_every_mode
from tests.ops.linalg.derivatives import (
    check_to_second_order,
    differenced,
    hermitian,
    hessians,
    kinds,
    near,
    normal,
    shapes,
    with_eigenvalues,
    with_singular_values,
)

pytestmark = pytest.mark.filterwarnings("error")


def eigenvalues(a):
    return la.eigvalsh(hermitian(a))


def exponentials(a):
    return np.sum(np.exp(la.eigh(hermitian(a), "U").eigenvalues))


def cosines(a):
    return np.sum(np.cos(la.svdvals(a)))


def cubes(a):
    return np.sum(la.eigvals(a) ** 3).real


OF_EIGENVALUES = {
    "squares": lambda a: np.sum(eigenvalues(a) ** 2),
    "entropy": lambda a: np.sum(eigenvalues(a) * np.log(eigenvalues(a))),
    "exponentials": exponentials,
    "not a sum": lambda a: np.stack([np.prod(eigenvalues(a)), np.var(eigenvalues(a))]),
    "flat": lambda a: np.sum((eigenvalues(a) - 1) ** 3),
    "mapped": lambda a: fx.vmap(lambda s: np.exp(s * eigenvalues(a)).sum())(np.ones(2)).sum(),
    "general": cubes,
}


@pytest.mark.parametrize("kind", kinds)
@pytest.mark.parametrize("f", OF_EIGENVALUES.values(), ids=OF_EIGENVALUES)
def test_functions_of_eigenvalues(f, kind):
    stack = np.stack([with_eigenvalues(w, kind) for w in ([1, 1, 2], [1, 2, 3], [1, 1, 1])])
    for a in np.eye(3, dtype=kind), with_eigenvalues([1, 1, 2, 2, 2, 4], kind), stack:
        check_to_second_order(f, a, eagerly)


@pytest.mark.parametrize("kind", kinds)
@pytest.mark.parametrize("shape", shapes, ids=str)
def test_functions_of_singular_values(shape, kind):
    for values in [1, 1, 1], [3, 1, 0], [3, 0, 0], [0, 0, 0]:
        check_to_second_order(cosines, with_singular_values(values, shape, kind), eagerly)
    a = with_singular_values([3, 1, 1], shape, kind)
    check_to_second_order(lambda a: la.norm(a, "nuc"), a, eagerly)


@pytest.mark.parametrize("kind", kinds)
@pytest.mark.parametrize("shape", shapes, ids=str)
def test_pinv_and_lstsq_with_a_cutoff(shape, kind):
    def f(a):
        return (la.pinv(a, 0.3)[:, 0] + la.lstsq(a, a[:, 0] + np.arange(len(a)), 0.3)[0]).real

    for values in [1, 1, 1], [2, 2, 0], [3, 0.4, 0.4], [3, 2, 0.5]:
        check_to_second_order(f, with_singular_values(values, shape, kind), eagerly)


ONE_OF_EACH = {
    "eigh": (exponentials, with_eigenvalues([1, 1, 3], complex)),
    "eig": (cubes, (basis := normal((3, 3))) * [1, 1, 3] @ la.inv(basis)),
    "svd": (cosines, np.stack([with_singular_values(s, (4, 2)) for s in ([1, 1], [2, 0])])),
    "pinv": (lambda a: la.pinv(a, 0.3)[0, 0], with_singular_values([2, 2, 0.1], (3, 4))),
}


@pytest.mark.parametrize(("f", "a"), ONE_OF_EACH.values(), ids=ONE_OF_EACH)
def test_under_each_transform(f, a, run):
    check_to_second_order(f, a, run)


@in_every_mode
def test_pinv_of_a_rotation(mode):
    for derivative in fx.grad, fx.jacfwd:
        found = mode(derivative(lambda a: la.pinv(a, 1e-6)[0, 0]))(np.array([[1.0, 2], [-2, 1]]))
        assert_allclose(found, [[-0.04, -0.08], [0.08, 0.16]])


def test_a_cutoff_of_any_size_gives_the_derivatives_of_the_same_truncation():
    f, t = near(lambda a: a, np.diag([2.0, 2, 0]))
    expected = differenced(differenced(lambda t: la.pinv(f(t), 0.1)))(t)
    for found in hessians(lambda t: la.pinv(f(t)))(t):
        assert_allclose(found, expected, atol=1e-6)
    # What is dropped is far from negligible beside the smallest value that is kept.
    a, along = np.diag([1, 2e-9, 0.5e-9]), np.diag([0, 1e-9], 1)
    expected = differenced(lambda t: la.pinv(a + t * along, 1e-9))(np.zeros(1))[..., 0]
    assert_allclose(fx.jvp(lambda a: la.pinv(a, 1e-9), (a,), (along,))[1], expected, atol=1e2)


def test_a_cutoff_for_each_matrix_and_hermitian_variants():
    a = with_eigenvalues([-10, 10, 10, 1, 1, 0], complex)
    cutoffs = np.array([0.5, 0.05])
    check_to_second_order(lambda a: la.pinv(a, cutoffs, True)[:, 0].real, np.stack([a, a]), eagerly)
    for a in with_eigenvalues([-1, 1, 1, 2]), np.diag([0.0, 0, 2]):
        squares = lambda a: np.sum(la.svd(hermitian(a), hermitian=True).S ** 2)  # noqa: E731
        check_to_second_order(squares, a, eagerly)


@pytest.mark.parametrize("gap", [1e-15, 1e-13, 1e-11, 1e-9])
def test_values_that_nearly_repeat(gap):
    check_to_second_order(exponentials, with_eigenvalues([1, 1 + gap, 3]), eagerly, 1e-4)


def test_single_precision():
    for f, a in (exponentials, with_eigenvalues([1, 1, 3])), (cosines, np.ones((3, 2))):
        f, t = near(f, a.astype(np.float32))
        expected = differenced(differenced(f))(t.astype(float))
        for found in hessians(f)(t):
            assert found.dtype == np.float32
            assert_allclose(found, expected, atol=1e-4 * abs(expected).max())


def in_a_loop(f):
    return lambda t: fx.scan(lambda total, s: (total + f(s * t), s), 0.0, np.ones(1))[0]


@pytest.mark.parametrize("staged", [fx.jit, fx.checkpoint, in_a_loop])
def test_the_hessian_of_a_staged_function_is_right_or_nan(staged):
    f, t = near(exponentials, np.eye(3))
    expected = differenced(differenced(f))(t)
    for outer in fx.jacfwd, fx.jacrev:
        assert_allclose(outer(fx.grad(staged(f)))(t), expected, atol=1e-6)
        assert np.isnan(outer(fx.jacfwd(staged(f)))(t)).all()


def test_a_decomposed_gradient_keeps_its_derivative():
    f, t = near(exponentials, np.eye(3))
    gradient = fx.graph.decompose(fx.make_fx(fx.grad(f))(t))
    assert_allclose(fx.jacfwd(gradient)(t), differenced(differenced(f))(t), atol=1e-6)


def test_the_hessian_of_a_kink_is_nan():
    smallest = near(lambda a: eigenvalues(a)[0], with_eigenvalues([1, 1, 3]))
    nuclear = near(lambda a: la.norm(a, "nuc"), with_singular_values([1, 0, 0], (4, 3)))
    for f, t in smallest, nuclear:
        assert all(np.isnan(found).any() for found in hessians(f)(t)[1:])


def test_the_hessian_at_a_defective_matrix_is_nan():
    jordan, basis = np.array([[1.0, 1, 0], [0, 1, 0], [0, 0, 3]]), normal((3, 3))
    for a in jordan, basis @ jordan @ la.inv(basis):
        f, t = near(cubes, a)
        assert np.isnan(hessians(f)(t)).all()


def test_two_gradients_from_one_factorisation_do_not_mix_their_curvatures():
    def f(a):
        w = eigenvalues(a)
        return np.stack([np.sum(w**2), np.sum(np.exp(w))])

    weights = normal((2, 3, 3))
    assert np.isnan(fx.grad(lambda a: np.sum(fx.jacrev(f)(a) * weights))(np.eye(3))).any()


def test_third_derivatives_are_right_or_nan():
    deficient = with_singular_values([2, 2, 0], (4, 3), complex)
    for f, a, exists in [
        (lambda a: la.pinv(a, 0.3)[0, 0].real, deficient, True),
        (lambda a: la.norm(a, "nuc"), np.eye(3), True),
        (exponentials, np.eye(3), False),
    ]:
        f, t = near(f, a)
        expected = differenced(differenced(differenced(f, 5e-3), 5e-3), 5e-3)(t)
        for x, y, z in itertools.product([fx.jacfwd, fx.jacrev], repeat=3):
            assert_allclose(x(y(z(f)))(t), expected if exists else np.nan, atol=1e-4)
