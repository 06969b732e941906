"""Derivatives in every order of modes, and the same by finite differences."""

import itertools

import numpy as np

import fxforms as fx

kinds = [float, complex]
shapes = [(3, 3), (5, 3), (3, 4)]


def normal(shape, kind=float, seed=0):
    """The same draw for the same arguments, so that no test depends on which ran before it."""
    real, imaginary = np.random.default_rng(seed).normal(size=(2, *shape))
    return real + 1j * imaginary if kind is complex else real


def orthonormal(rows, columns, kind, seed):
    return np.linalg.qr(normal((rows, columns), kind, seed)).Q


def with_eigenvalues(values, kind=float):
    q = orthonormal(len(values), len(values), kind, 1)
    return hermitian(q * values @ q.conj().T)


def with_singular_values(values, shape, kind=float):
    u, v = (orthonormal(size, len(values), kind, seed) for seed, size in enumerate(shape, 2))
    return u * values @ v.conj().T


def hermitian(a):
    return (a + a.conj().mT) / 2


def near(f, a, count=3):
    """`f` on a flat slice through `a`, as a function of real coordinates, and their origin.

    One direction is a single entry, one is the identity, and the others are random.
    """
    directions = normal((count, *a.shape), complex if np.iscomplexobj(a) else float, 4)
    directions[:2] = 0
    directions[0, ..., 0, 1] = 1
    directions[1] = np.eye(*a.shape[-2:])
    directions = directions.astype(a.dtype)
    return lambda t: f(a + np.tensordot(t, directions, 1)), np.zeros(count, a.real.dtype)


def gradients(f):
    return lambda t: [fx.jacfwd(f)(t), fx.jacrev(f)(t)]


def hessians(f):
    modes = list(itertools.product([fx.jacfwd, fx.jacrev], repeat=2))
    return lambda t: [outer(inner(f))(t) for outer, inner in modes]


def differenced(f, step=1e-3):
    """The Jacobian of `f` at a vector, to fourth order in the step."""

    def along(t, unit):
        return (8 * (f(t + unit) - f(t - unit)) - f(t + 2 * unit) + f(t - 2 * unit)) / (12 * step)

    return lambda t: np.stack([along(t, unit) for unit in step * np.eye(len(t))], -1)


def check_to_second_order(f, a, run, tolerance=1e-6):
    f, t = near(f, a)
    first, second = run(lambda t: (gradients(f)(t), hessians(f)(t)))(t)
    for found, expected in (first, differenced(f)(t)), (second, differenced(differenced(f))(t)):
        atol = tolerance * (1 + abs(expected).max())
        np.testing.assert_allclose(found, [expected] * len(found), 0, atol)
