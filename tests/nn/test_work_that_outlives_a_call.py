"""A task or thread inherits the context of the functional call in which it starts."""

import asyncio
import contextvars
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import fxforms as fx
from fxforms import nn
from tests.modes import assert_close, in_every_mode

X, GIVEN = np.ones(1), np.array([5.0])


class Scale(nn.Module):
    """Multiplies by 2, and tells `hook` of each call."""

    def __init__(self, hook):
        self.weight, self.hook = nn.Parameter(np.array([2.0])), hook

    def forward(self, x, quiet=False):
        if not quiet:
            self.hook(self)
        return self.weight * x


def call_by_name(model, weight):
    return fx.functional_call(model, {"weight": weight}, X)


def call_as_function(model, weight):
    return fx.make_functional(model)[0]([weight], X)


@pytest.mark.parametrize(
    ("call", "through_self"),
    [(call_by_name, False), (call_by_name, True), (call_as_function, False)],
)
def test_a_task_sees_the_modules_own_weights_afterwards(call, through_self):
    async def later(module):
        return module(X, quiet=True), module.weight, module.state_dict()["weight"]

    async def main():
        tasks = []
        model = Scale(
            lambda m: tasks.append(asyncio.create_task(later(m if through_self else model)))
        )
        assert call(model, GIVEN) == 5
        return await tasks[0]

    assert asyncio.run(main()) == (2, 2, 2)


@in_every_mode
@pytest.mark.parametrize("derivative", [fx.jacrev, fx.jacfwd])
def test_a_thread_sees_plain_own_weights_after_a_transformed_call(mode, derivative):
    contexts = []
    model = Scale(lambda _: contexts.append(contextvars.copy_context()))
    assert_close(mode(derivative(lambda w: call_by_name(model, w)))(GIVEN), [[1.0]])
    with ThreadPoolExecutor(1) as pool:
        for f in (lambda x: nn.functional.relu(model(x, True)), fx.jit(lambda x: model(x, True))):
            found = pool.submit(contexts[0].run, f, X).result()
            assert type(found) is np.ndarray and found == 2


def test_a_call_that_raises_ends_too():
    contexts = []
    model = Scale(lambda _: (contexts.append(contextvars.copy_context()), 1 / 0))
    with pytest.raises(ZeroDivisionError):
        call_by_name(model, GIVEN)
    assert contexts[0].run(model, X, True) == 2


def test_after_an_inner_call_the_enclosing_one_answers():
    contexts, seen = [], []

    def hook(module):
        if module.weight == 5:
            call_by_name(model, np.array([7.0]))
            seen.append(contexts[0].run(model, X, True))
        else:
            contexts.append(contextvars.copy_context())
            with ThreadPoolExecutor(1) as pool:
                seen.append(pool.submit(contexts[0].run, model, X, True).result())

    model = Scale(hook)
    call_by_name(model, GIVEN)
    assert [*seen, contexts[0].run(model, X, True)] == [7, 5, 2]


def test_a_backward_rule_that_runs_after_the_call_keeps_the_given_weights():
    class WithRule(Scale):
        def forward(self, x):
            scale = fx.custom_vjp(lambda x: self.weight * x)
            return scale.defvjp(lambda x: (scale(x), None), lambda _, g: (self.weight * g,))(x)

    model = WithRule(None)
    assert fx.grad(lambda x: fx.functional_call(model, {"weight": GIVEN}, x)[0])(X) == 5
