"""A rule that stops at a tolerance does nothing at zero, so it cannot serve for the other mode."""

import numpy as np
import pytest

import fxforms as fx
from fxforms.core.errors import UnsupportedError
from tests.modes import assert_close, in_every_mode

A = np.array([[3.0, 1.0], [1.0, 2.0]])
B = np.array([1.0, -2.0])
HESSIAN = np.array([[0.4, -0.4], [-0.4, 0.8]])


def cg_step(state, guard=0.0):
    x, r, p = state
    rate = r @ r / (p @ A @ p + guard)
    new = r - rate * (A @ p)
    return x + rate * p, new, new + new @ new / (r @ r + guard) * p


def in_python(b, tolerance=1e-10):
    state = 0 * b, b, b
    while np.linalg.norm(state[1]) > tolerance:
        state = cg_step(state)
    return state[0]


def staged(b):
    return fx.while_loop(lambda state: state[1] @ state[1] > 1e-20, cg_step, (0 * b, b, b))[0]


def two_guarded_steps(b):
    return cg_step(cg_step((0 * b, b, b), 1e-30), 1e-30)[0]


def fixed_point(b, tolerance=1e-12):
    """It takes a step before it tests, so its derivative at zero is not even zero."""

    def step(state):
        return state[1], state[1] + 0.4 * (b - A @ state[1])

    return fx.while_loop(lambda s: np.max(abs(s[1] - s[0])) > tolerance, step, (0 * b, 0.4 * b))[1]


def loose_fixed_point(b):
    return fixed_point(b, 1e-2)


def unless_zero(b):
    return fx.cond(np.any(b), lambda b: np.linalg.solve(A, b), np.zeros_like, b)


def with_backward(solver):
    solve = fx.custom_vjp(lambda b: np.linalg.solve(A, b))
    return solve.defvjp(lambda b: (solve(b), None), lambda _, g: (solver(g),))


def with_tangent(solver):
    solve = fx.custom_jvp(lambda b: np.linalg.solve(A, b))
    solve.defjvp(lambda primals, tangents: (solve(*primals), solver(*tangents)))
    return solve


def loss_of(solve):
    return lambda b: np.sum(solve(b) ** 2)


@pytest.mark.parametrize("solver", [staged, two_guarded_steps, fixed_point, unless_zero])
@in_every_mode
def test_the_other_mode_is_refused(solver, mode):
    loss = loss_of(with_backward(solver))
    assert_close(mode(fx.grad(loss))(B), HESSIAN @ B)
    with pytest.raises(UnsupportedError, match="iterates until a tolerance"):
        mode(fx.hessian(loss))(B)
    with pytest.raises(UnsupportedError, match="custom_jvp function"):
        mode(fx.grad(loss_of(with_tangent(solver))))(B)


@pytest.mark.parametrize("tolerance", [1e-10, 1e-2])
def test_a_python_loop_is_refused(tolerance):
    solve = with_backward(lambda g: in_python(g, tolerance))
    with pytest.raises(UnsupportedError, match="forward mode"):
        fx.jvp(solve, (B,), (B,))


@in_every_mode
def test_a_loose_tolerance_is_refused(mode):
    with pytest.raises(UnsupportedError, match="iterates until a tolerance"):
        mode(fx.jacfwd(with_backward(loose_fixed_point)))(B)


@pytest.mark.parametrize(
    "solver",
    [
        lambda g: np.linalg.solve(A, g) if g[0] or g[1] else 0 * g,
        lambda g: sum((np.linalg.inv(A)[i] * g[i] for i in np.flatnonzero(g)), 0 * g),
    ],
)
def test_a_rule_that_skips_zeros_is_refused(solver):
    with pytest.raises(UnsupportedError, match="forward mode"):
        fx.jvp(with_backward(solver), (B,), (B,))


@in_every_mode
def test_a_backward_that_calls_its_own_function_serves_for_both(mode):
    solve = fx.custom_vjp(staged)
    solve.defvjp(lambda b: (solve(b), None), lambda _, g: (solve(g),))
    assert_close(mode(fx.hessian(loss_of(solve)))(B), HESSIAN)


@pytest.mark.parametrize(
    "clip",
    [lambda g: np.clip(g, -0.1, 0.1), lambda g: g / np.maximum(1, np.linalg.norm(g)), np.tanh],
)
@in_every_mode
def test_a_backward_that_clips_is_linearised_at_zero(clip, mode):
    same = fx.custom_vjp(lambda x: x).defvjp(lambda x: (x, None), lambda _, g: (clip(g),))
    assert_close(mode(fx.jacfwd(same))(B), np.eye(2))


def test_a_linear_rule_runs_once():
    calls = []
    fx.jvp(with_backward(lambda g: calls.append(1) or np.linalg.solve(A, g) / 1.0), (B,), (B,))
    assert calls == [1]
