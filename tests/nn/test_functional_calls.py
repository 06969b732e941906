import pickle
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import fxforms as fx
from fxforms import nn
from fxforms.testing import check_grads
from tests.modes import assert_close, eagerly, finite_gradient
from tests.nn.test_modules import Tied

X = np.array([1.0, 2.0])


class Scaling(nn.Module):
    """Multiplies by its weight, by whichever route `forward` is given."""

    def __init__(self, route):
        self.weight, self.route = nn.Parameter(np.ones(2)), route
        self.stored = lambda x: x * self.weight
        self.compiled = fx.jit(self.stored)

    def forward(self, x):
        return self.route(self, x)


def in_a_thread(module, x):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(lambda: x * module.weight).result()


ROUTES = {
    "stored lambda": lambda m, x: m.stored(x),
    "stored jit": lambda m, x: m.compiled(x),
    "thread": in_a_thread,
    "parameters": lambda m, x: x * next(m.parameters()),
    "checkpoint": lambda m, x: fx.checkpoint(lambda x: x * m.weight)(x),
}


@pytest.mark.parametrize("route", ROUTES)
def test_every_route_to_a_weight_finds_the_given_one(route):
    module = Scaling(ROUTES[route])
    func, _ = fx.make_functional(module)
    assert_close(module(X), X)
    for weight in (3 * X, 5 * X):
        assert_close(func([weight], X), weight * X)
        assert_close(fx.jit(func)([weight], X), weight * X)
    assert_close(fx.grad(lambda w: func([w], X).sum())(X), X)
    assert_close(module(X), X)


def test_a_stored_lambda_does_not_cost_a_trace_for_each_call():
    traces = []
    func, params = fx.make_functional(Scaling(lambda m, x: traces.append(1) or m.stored(x)))
    compiled = fx.jit(func)
    compiled(params, X), compiled(params, X)
    assert len(traces) == 1


def test_calls_from_several_threads_do_not_meet():
    together = threading.Barrier(4, timeout=30)

    def route(module, x):
        together.wait()
        out = module.stored(x) * module.weight
        together.wait()
        return out

    module = Scaling(route)

    def run(scale):
        return fx.functional_call(module, {"weight": scale * X}, X) if scale else module(X)

    with ThreadPoolExecutor(4) as pool:
        assert_close(list(pool.map(run, range(4))), [X, X**3, 4 * X**3, 9 * X**3])


def test_tied_weights_get_the_sum_of_their_gradients():
    model = Tied()
    weight, bias = model.first.weight.copy(), model.rest[0].bias
    expected = finite_gradient(lambda w: np.sum(w @ w @ X + bias), weight)
    func, params, buffers = fx.make_functional_with_buffers(model)
    func = pickle.loads(pickle.dumps(func))
    assert_close(fx.grad(lambda p: func(p, buffers, X).sum())(list(params))[1], expected, 1e-6)
    by_alias = fx.grad(lambda w: fx.functional_call(model, {"rest.0.weight": w}, X).sum())
    assert_close(by_alias(weight), expected, 1e-6)
    with pytest.raises(ValueError, match="one array in the module"):
        fx.functional_call(model, {"first.weight": weight, "rest.0.weight": 2 * weight}, X)


def test_the_module_is_left_alone_even_if_forward_fails():
    model = nn.Sequential(nn.BatchNorm1d(2), nn.Linear(2, 2))
    before = pickle.dumps(model)
    func, params, buffers = fx.make_functional_with_buffers(model)
    func(params, buffers, np.eye(2))
    params[0][...] = 7
    for mode in (eagerly, fx.jit):
        mode(lambda b: fx.functional_call(model, {"1.bias": b}, np.eye(2) * b))(X)
    with pytest.raises(ValueError, match="expected an input"):
        func.eval()(params, buffers, X)
    assert pickle.dumps(model) == before


def test_a_buffer_that_forward_assigns_is_updated_in_place():
    class Total(nn.Module):
        def __init__(self):
            self.register_buffer("total", np.zeros(2))

        def forward(self, x):
            self.total = self.total + x
            self.total *= 2

    func, params, buffers = fx.make_functional_with_buffers(Total())
    func(params, buffers, X)
    fx.jit(func)(params, buffers, X)
    assert_close(buffers[0], 6 * X)


def test_an_ensemble_runs_by_vmap(rng):
    models = [nn.Sequential(nn.Conv2d(2, 3, 2), nn.BatchNorm2d(3)).double() for _ in range(3)]
    x = rng.normal(size=(2, 2, 3, 3))
    for mode in (eagerly, fx.jit):
        state = fx.stack_module_state(models)
        out = mode(fx.vmap(lambda state: fx.functional_call(models[0], state, x)))(state)
        assert_close(out, [model(x) for model in models])
        fx.tree_map(assert_close, state, fx.stack_module_state(models))


def test_second_derivatives_through_a_network(rng):
    norm = nn.BatchNorm2d(2, track_running_stats=False)
    layers = nn.Conv2d(1, 2, 2), norm, nn.Tanh(), nn.MaxPool2d(2), nn.Flatten(), nn.Linear(2, 3)
    func, params = fx.make_functional(nn.Sequential(*layers, nn.LogSoftmax(1)).double())
    check_grads(func, (params, rng.normal(size=(3, 1, 3, 3))))


LAYER = nn.Linear(2, 1)
FUNC, PARAMS = fx.make_functional(LAYER)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: fx.make_functional(nn.BatchNorm1d(2)), "make_functional_with_buffers"),
        (lambda: fx.make_functional(np.tanh), "expected a fxforms.nn.Module"),
        (lambda: FUNC(PARAMS[:1], X), r"2 arrays \('weight', 'bias'\), but got 1"),
        (lambda: FUNC(PARAMS[::-1], X), r"'weight' must be an array of shape \(1, 2\)"),
        (lambda: FUNC(LAYER.state_dict(), X), "functional_call"),
        (lambda: fx.functional_call(LAYER, PARAMS, X), "make_functional"),
        (lambda: fx.functional_call(LAYER, {"wieght": X}, X), "named 'wieght'"),
        (lambda: fx.stack_module_state([]), "at least one"),
        (lambda: fx.stack_module_state([LAYER, nn.Linear(2, 1, False)]), "'bias' is .* absent"),
        (lambda: fx.stack_module_state([LAYER, nn.Linear(2, 1).eval()]), "training=False"),
    ],
)
def test_misuse_is_named(call, message):
    with pytest.raises((RuntimeError, TypeError, ValueError), match=message):
        call()


def test_a_function_of_a_child_keeps_its_own_weights_and_mode_inside_a_functional_call():
    class Doubling(nn.Module):
        def __init__(self):
            self.net = nn.Sequential(nn.Linear(2, 1, bias=False, dtype=float), nn.Dropout(1.0))
            self.func, _ = fx.make_functional(self.net)

        def forward(self, x):
            return self.func.eval()([2 * self.net[0].weight], x)[0] + self.net(x)[0]

    func, params = fx.make_functional(Doubling())
    assert_close(func(params, X), 2 * params[0][0] @ X)
    assert_close(fx.jit(fx.grad(func))(params, X), (2 * X[None],))
