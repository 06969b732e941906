"""Whether a reshape gives a view depends on layout, also inside a branch, a loop or a rule."""

import numpy as np
import pytest

import fxforms as fx

TRANSPOSED = np.arange(6.0).reshape(2, 3).T


def written_through_a_reshape(a):
    b = a * 1
    b.reshape(-1)[0] = 99
    return b.sum()


def in_memory_order(a):
    return a.ravel("K") @ np.arange(6.0) ** 2


def with_a_rule(f):
    return fx.custom_jvp(f).defjvp(lambda xs, ts: (f(*xs), ts[0].sum()))


WRAPPERS = {
    "checkpoint": fx.checkpoint,
    "cond": lambda f: lambda a: fx.cond(a.sum() > 0, f, f, a),
    "carry": lambda f: lambda a: fx.scan(lambda c, _: (c, f(c)), a, length=2)[1][1],
    "row": lambda f: lambda a: fx.scan(lambda c, x: (c, f(x)), 0.0, a[None])[1][0],
    "while": lambda f: (
        lambda a: fx.while_loop(lambda c: c[1] < 0, lambda c: (c[0], f(c[0])), (a, -1.0))[1]
    ),
    "rule": lambda f: lambda a: fx.jvp(with_a_rule(f), [a], [a])[0],
}


@pytest.mark.parametrize("outer", [lambda f: f, fx.jit], ids=["eager", "jit"])
@pytest.mark.parametrize("f", [written_through_a_reshape, in_memory_order])
@pytest.mark.parametrize("wrap", WRAPPERS.values(), ids=WRAPPERS)
def test_an_operand_is_laid_out_as_it_was(wrap, f, outer):
    wrapped = outer(wrap(f))
    assert f(TRANSPOSED) != f(TRANSPOSED.copy())
    for x in (TRANSPOSED, TRANSPOSED.copy()):
        assert wrapped(x) == f(x)


def test_a_carry_whose_layout_changes_is_refused_if_that_matters():
    with pytest.raises(fx.TransformError, match="layout"):
        fx.scan(lambda c, _: (c.T, c.ravel("K")), np.eye(2), length=2)


def test_a_carry_whose_layout_changes_is_otherwise_traced_once():
    traces = []
    last, _ = fx.scan(lambda c, _: (c.T, traces.append(c)), np.tri(2), length=3)
    assert len(traces) == 1 and (last == np.tri(2).T).all()
