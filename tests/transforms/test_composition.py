import sys
from collections import namedtuple

import numpy as np
import pytest

import fxforms as fx
from tests.modes import assert_close, in_every_mode

rng = np.random.default_rng(0)
x = rng.normal(size=3)


def test_grad_of_a_function_that_calls_vjp():
    def f(x):
        out, pull_back = fx.vjp(np.sin, x)
        return pull_back(out)[0].sum()

    assert_close(fx.grad(f)(x), np.cos(2 * x))


def test_vjp_of_grad():
    out, pull_back = fx.vjp(fx.grad(lambda x: np.sin(x).sum()), x)
    assert_close(out, np.cos(x))
    assert_close(pull_back(x)[0], -np.sin(x) * x)
    assert_close(pull_back(np.ones(3))[0], -np.sin(x))


@in_every_mode
def test_grad_of_vmap(mode):
    assert_close(mode(fx.grad(lambda x: fx.vmap(np.sin)(x).sum()))(x), np.cos(x))


@pytest.mark.parametrize("wrap", [lambda f: f, fx.jit])
@pytest.mark.parametrize("chunk_size", [None, 1, 3, 64])
def test_per_sample_gradients_equal_a_loop(wrap, chunk_size):
    w, xs, ts = rng.normal(size=(16, 2)), rng.normal(size=(7, 16)), rng.normal(size=(7, 2))

    def loss(w, x, t):
        return np.sum((x @ w - t) ** 2)

    looped = np.stack([2 * np.outer(x, x @ w - t) for x, t in zip(xs, ts, strict=True)])
    unmapped = fx.vmap(fx.grad(loss), (None, 0, 0), chunk_size=chunk_size)
    closed_over = fx.vmap(lambda x, t: fx.grad(loss)(w, x, t), chunk_size=chunk_size)
    assert_close(wrap(unmapped)(w, xs, ts), looped)
    assert_close(wrap(closed_over)(xs, ts), looped)


@in_every_mode
def test_nested_derivatives_do_not_confuse_their_perturbations(mode):
    def by_grad(x):
        return x * fx.grad(lambda y: x + y)(1.0)

    def by_jvp(x):
        return x * fx.jvp(lambda y: x * y, (x,), (1.0,))[1]

    assert mode(fx.grad(by_grad))(np.float64(3)) == 1
    assert mode(fx.grad(by_jvp))(np.float64(3)) == 6
    assert mode(lambda x: fx.jvp(by_jvp, (x,), (1.0,))[1])(np.float64(3)) == 6


def test_any_depth_and_order():
    derivative = np.sin
    for transform in [fx.grad, fx.jit, fx.jacfwd, fx.grad, fx.jit, fx.jacrev, fx.grad]:
        derivative = transform(derivative)
    assert_close(fx.vmap(fx.vmap(derivative))(x[None]), np.cos(x[None]))


def test_a_jitted_function_stays_compiled_under_other_transforms():
    inner = fx.jit(lambda x: np.sin(x).sum())
    assert {node.op for node in fx.make_fx(fx.vmap(fx.grad(inner)))(x[None]).nodes} >= {"call"}
    assert "cos" not in {node.op for node in fx.make_fx(fx.grad(inner))(x).nodes}


def test_inside_a_transform_sizes_are_those_of_one_sample():
    def f(x):
        assert (x.shape, x.ndim, x.dtype, x.size, len(x)) == ((2, 4), 2, np.float32, 8, 2)
        return x.sum()

    batch = np.ones((2, 5, 4), np.float32)
    assert fx.jit(fx.vmap(fx.grad(f), 1))(batch).shape == (5, 2, 4)


def test_value_and_aux_orders():
    def f(x):
        return (x * x).sum(), {"twice": 2 * x, "note": "kept"}

    gradient, aux = fx.grad(f, has_aux=True)(x)
    (value, _), same = fx.value_and_grad(f, has_aux=True)(x)
    also, (again, _) = fx.grad_and_value(f, has_aux=True)(x)
    assert aux["note"] == "kept" and type(aux["twice"]) is np.ndarray
    assert value == again == (x * x).sum()
    assert_close([gradient, same, also, aux["twice"]], [2 * x] * 4)
    assert fx.vjp(f, x, has_aux=True)[2]["note"] == "kept"
    assert fx.jvp(f, (x,), (x,), has_aux=True)[2]["note"] == "kept"


def test_argnums():
    def f(a, b, scale=1.0):
        return scale * a * b**2

    assert fx.grad(f, 1)(2.0, 3.0) == 12
    assert fx.grad(f, (1,))(2.0, 3.0) == (12,)
    assert fx.grad(f, (1, 0))(2.0, 3.0, scale=2.0) == (24, 18)


@in_every_mode
def test_what_the_output_does_not_depend_on_gets_zeros(mode):
    found = mode(fx.grad(lambda d: d["used"].sum()))({"used": x, "spare": np.ones(2, np.float32)})
    assert list(found) == ["used", "spare"] and found["spare"].dtype == np.float32
    assert_close(found["spare"], np.zeros(2))
    assert_close(mode(fx.grad(lambda x: np.float64(2)))(x), np.zeros(3))


def test_python_control_flow_works_under_differentiation():
    def f(x):
        while x < 10:
            x = x * x if x > 2 else 2 * x
        return x

    assert fx.grad(f)(1.5) == fx.jvp(f, (1.5,), (1.0,))[1] == 64 * 1.5**3
    assert fx.grad(lambda x: x if x > 0 else 0)(-1.0) == 0


def test_vmap_dims():
    Pair = namedtuple("Pair", "a b")
    a, b = rng.normal(size=(2, 5)), rng.normal(size=2)

    def f(d, scale):
        return Pair(d["a"] * d["b"] * scale, d["b"])

    found = fx.vmap(f, ({"b": None, "a": -1}, None), Pair(-1, None))({"a": a, "b": b}, 2)
    assert_close(found.a, 2 * a * b[:, None])
    assert_close(found.b, b)
    assert_close(fx.vmap(lambda x: 1.5, out_dims=-1)(a), [1.5, 1.5])


@pytest.mark.parametrize("jacobian", [fx.jacrev, fx.jacfwd])
@pytest.mark.parametrize("chunk_size", [None, 2])
def test_jacobians_of_pytrees(jacobian, chunk_size):
    m = rng.normal(size=(2, 3))

    def f(m, d):
        return {"product": m @ d["x"], "total": d["x"].sum() * d["s"]}, m

    transformed = jacobian(f, (0, 1), has_aux=True, chunk_size=chunk_size)
    for run in (transformed, fx.jit(transformed)):
        found, aux = run(m, {"x": x, "s": 2.0})
        assert_close(aux, m)
        assert_close(found["product"][0], np.einsum("ij,k->ijk", np.eye(2), x))
        assert_close(found["product"][1]["x"], m)
        assert_close(found["product"][1]["s"], np.zeros(2))
        assert_close(found["total"][1]["s"], x.sum())


@in_every_mode
def test_hessian_hvp_and_linearize_agree(mode):
    def f(x):
        return np.sum(x[1:] * x[:-1] ** 2)

    expected = np.array([[2 * x[1], 2 * x[0], 0], [2 * x[0], 2 * x[2], 2 * x[1]], [0, 2 * x[1], 0]])
    v = np.array([1.0, -2, 3])
    assert_close(mode(fx.hessian(f))(x), expected)
    assert_close(mode(lambda x, v: fx.hvp(f, (x,), (v,))[0])(x, v), expected @ v)
    assert_close(mode(lambda x, v: fx.linearize(fx.grad(f), x)[1](v))(x, v), expected @ v)


def test_linearize_runs_the_function_once():
    calls = []
    out, jvp_fn = fx.linearize(lambda z: calls.append(1) or z * z, 1 + 2j)
    assert (out, jvp_fn(1j), jvp_fn(2.0), calls) == (-3 + 4j, -4 + 2j, 4 + 8j, [1])


@in_every_mode
def test_conventions(mode):
    assert_close(mode(fx.grad(np.max))(np.array([2.0, 1, 2])), [0.5, 0, 0.5])
    assert mode(fx.grad(abs))(np.float64(0)) == 0
    assert_close(mode(fx.grad(lambda z: abs(z) ** 2))(np.complex128(1 + 2j)), 2 + 4j)
    assert_close(mode(fx.grad(lambda x: (x * fx.stop_gradient(x)).sum()))(x), x)


def test_a_python_float_is_weak():
    single = np.ones(2, np.float32)

    def f(s):
        assert (single * (2 * s + 1)).dtype == np.float32
        assert (single * np.sin(s)).dtype == np.float64
        return (single * s).sum()

    assert fx.grad(f)(2.0) == 2 and fx.jit(f)(2.0).dtype == np.float32


def test_a_long_tape_needs_no_recursion():
    def f(x):
        for _ in range(5 * sys.getrecursionlimit()):
            x = x + 1
        return x

    assert fx.grad(f)(0.0) == 1


def test_a_transformed_function_keeps_its_name_and_docstring():
    def loss(w):
        """The loss."""

    for transform in (fx.grad, fx.vmap, fx.jit, fx.hessian):
        assert (transform(loss).__name__, transform(loss).__doc__) == ("loss", "The loss.")
