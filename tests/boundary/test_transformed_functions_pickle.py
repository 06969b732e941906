import functools
import inspect
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cloudpickle
import numpy as np
import pytest

import fxforms as fx
from fxforms.optim import clipped_grad_sum
from tests.modes import assert_close

x = np.array([1.0, 2.0])


def cubes(x, n=3):
    """Sums powers."""
    return np.sum(x**n)


@fx.jit(static_argnames="n")
def powers(x, n=3.0):
    return x**n if n > 0 else x


@fx.vmap(out_dims=-1)
@fx.grad
@fx.checkpoint
def stacked(x):
    return x**3


@fx.opaque(out_like=lambda x: x[:1])
def smallest(x):
    return np.sort(x)[:1]


@fx.custom_jvp
def square(x):
    return x * x


@square.defjvp
def _(primals, tangents):
    return square(*primals), 2 * primals[0] * tangents[0]


@fx.custom_vjp
def negated(x):
    return -x


negated.defvjp(lambda x: (-x, None), lambda _, g: (-g,))


class Model:
    def __init__(self):
        self.slope = fx.grad(self.loss)

    @fx.jit
    def loss(self, x):
        return cubes(x)

    @fx.grad(argnums=1)
    def gradient(self, x):
        return cubes(x)


ELEMENTARY = [fx.grad, fx.value_and_grad, fx.grad_and_value, fx.jacrev, fx.jacfwd, fx.hessian]
ELEMENTARY += [fx.vmap, fx.jit, fx.checkpoint, fx.custom_vjp, fx.custom_jvp]
FUNCTIONS = [
    *(transform(cubes) for transform in ELEMENTARY),
    fx.jit(fx.vmap(fx.hessian(functools.partial(cubes, n=4)), chunk_size=1)),
    fx.jacfwd(f=powers, argnums=(0,)),
    *(square, negated, fx.jacfwd(square), fx.jacrev(negated)),
    fx.opaque(np.sort),
    fx.ravel_pytree({"a": x})[1],
    *(powers, stacked, smallest, Model().loss, Model().gradient, Model().slope),
]


@pytest.mark.parametrize("dumps", [pickle.dumps, lambda f: pickle.dumps(f, 2), cloudpickle.dumps])
def test_a_transformed_function_arrives_with_its_options(dumps):
    for f in FUNCTIONS:
        expected = fx.ravel_pytree(f(x))[0]
        assert_close(fx.ravel_pytree(pickle.loads(dumps(f))(x))[0], expected)
    for inspector in (fx.make_fx, fx.make_loopnest, fx.explain):
        assert str(pickle.loads(dumps(inspector(cubes)))(x)) == str(inspector(cubes)(x))


def test_a_decorated_function_arrives_as_itself_and_so_keeps_its_traces():
    assert all(pickle.loads(pickle.dumps(f)) is f for f in (powers, stacked, Model.loss))


SCRIPT = """
import multiprocessing, sys
import cloudpickle, numpy as np, scipy.optimize
import fxforms as fx

def parabola(x):
    return np.sum((x - 1) ** 2)

@fx.checkpoint
def decorated(x):
    return parabola(x)

@fx.jit(static_argnums=1)
def recursive(x, n=2):
    return parabola(x) if n == 0 else recursive(x, n - 1)

if __name__ == "__main__":
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        assert pool.map(fx.grad(parabola), [2.0]) == pool.map(fx.grad(decorated), [2.0]) == [2]
        assert scipy.optimize.brute(recursive, [(0, 2)], Ns=3, finish=None, workers=pool.map) == 1
    sys.stdout.buffer.write(cloudpickle.dumps([decorated, recursive]))
"""


def test_a_scripts_functions_reach_a_pool_by_name_and_a_stranger_by_value(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(Path(fx.__file__).parents[1]))
    (script := tmp_path / "script.py").write_text(SCRIPT)
    sent = subprocess.run([sys.executable, script], stdout=subprocess.PIPE, check=True).stdout
    assert [f(3.0) for f in pickle.loads(sent)] == [4, 4]


def test_options_alone_make_a_decorator():
    assert_close([powers(x, n=2.0), powers(x, -1.0)], [x**2, x])
    assert_close([stacked(x), Model().gradient(x), fx.jit()(np.square)(x) * 3], [3 * x**2] * 3)
    assert fx.hessian(argnums=1)(lambda a, b: a * b**2)(3.0, 1.0) == 6
    with ThreadPoolExecutor(1) as executor:
        assert_close(fx.pmap(executor=executor)(cubes)(x), x**3)
    with pytest.raises(TypeError, match="static_argname"):
        fx.jit(static_argname="n")(cubes)
    with pytest.raises(TypeError, match="takes a function"):
        fx.jit(None)


def test_a_transformed_function_looks_like_the_original():
    f = fx.vmap(fx.grad(cubes))
    assert (f.__name__, f.__doc__, repr(f)) == ("cubes", "Sums powers.", "<vmap(grad(cubes))>")
    assert inspect.signature(f) == inspect.signature(cubes)
    assert repr(fx.jit(functools.partial(f, n=2))) == "<jit(vmap(grad(cubes)))>"


@pytest.mark.parametrize("outer", [lambda f: f, fx.jit], ids=["eager", "jit"])
def test_a_clipped_sum_pickles_with_its_options(outer):
    clipped = outer(clipped_grad_sum(loss=np.dot, max_norm=2.5, chunk_size=1))
    total, norms = pickle.loads(pickle.dumps(clipped))(x, np.array([[3.0, 4.0], [1.0, 0.0]]))
    assert_close(total, np.array([2.5, 2.0]))
    assert_close(norms, np.array([5.0, 1.0]))


@pytest.mark.parametrize("transform", [fx.grad, fx.vmap, fx.jit, fx.checkpoint, fx.hessian])
def test_getfullargspec_takes_it_for_a_decorated_function(transform):
    spec = inspect.getfullargspec(transform(cubes))
    assert (spec.varargs, spec.varkw) == ("args", "kwargs")
    assert inspect.signature(transform(cubes)) == inspect.signature(cubes)
