import threading

import numpy as np
import pytest

import fxforms as fx
from fxforms.core.levels import live_interpreters
from tests.modes import assert_close

x = np.array([1.0, 2.0])


def leak(transform):
    kept = []
    transform(lambda x: kept.append(2 * x) or x.sum())(x)
    return kept[0]


def test_levels_rise_with_nesting():
    levels = []

    def outer(a):
        return fx.grad(lambda b: levels.extend(map(fx.dlevel, (a, b, x))) or a * b)(a)

    fx.grad(outer)(1.0)
    assert levels == [1, 2, 0]


@pytest.mark.parametrize("transform", [fx.grad, fx.jacfwd])
def test_an_escaped_derivative_acts_as_its_value(transform):
    escaped = leak(transform)
    assert fx.dlevel(escaped) == -1
    for found, expected in [(np.sin(escaped), np.sin(2 * x)), (escaped[::-1], [4, 2])]:
        assert type(found) is np.ndarray and fx.dlevel(found) == 0
        assert_close(found, expected)
    assert float(escaped.sum()) == 6
    assert_close(np.asarray(escaped), 2 * x)


def test_an_escaped_derivative_is_a_constant_in_a_later_transform():
    escaped = leak(fx.grad)
    for wrap in (lambda f: f, fx.jit):
        assert_close(wrap(fx.grad(lambda x: (x * escaped).sum()))(x), 2 * x)


def test_a_value_that_escapes_an_inner_grad_still_belongs_to_the_outer():
    def outer(a):
        kept = []
        fx.grad(lambda b: kept.append(a * b) or b)(3.0)
        return kept[0] * a

    assert fx.grad(outer)(2.0) == 12


@pytest.mark.parametrize("transform", [fx.vmap, fx.jit])
def test_an_escaped_batch_or_trace_raises(transform):
    escaped = leak(transform)
    assert fx.dlevel(escaped) == -1
    for use in (np.sin, float, fx.vmap(lambda x: x * escaped), fx.jit(lambda x: x * escaped)):
        with pytest.raises(fx.TransformError, match="after that call had ended"):
            use(escaped if use in (np.sin, float) else x)


@pytest.mark.parametrize("error", [ValueError, KeyboardInterrupt])
def test_no_level_stays_live_after_an_exception(error):
    def fail(x):
        raise error

    with pytest.raises(error):
        fx.jit(fx.vmap(fx.grad(fx.jacfwd(fail))))(x)
    assert live_interpreters() == ()
    assert fx.grad(np.square)(3.0) == 6


@pytest.mark.parametrize("wrap", [lambda f: f, fx.jit])
def test_an_op_run_in_a_worker_thread_is_seen(wrap):
    def f(x):
        results = []
        thread = threading.Thread(target=lambda: results.append(x**3))
        thread.start()
        thread.join()
        return results[0]

    assert wrap(fx.grad(f))(2.0) == 12
    assert_close(wrap(fx.vmap(fx.grad(f)))(x), 3 * x**2)
