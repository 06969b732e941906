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


def doubled(a):
    return a * 2


RESULTS = {
    "checkpoint": fx.checkpoint(doubled),
    "cond": lambda a: fx.cond(True, doubled, doubled, a),
    "scan": lambda a: fx.scan(lambda c, _: (c * 2, None), a, length=2)[0],
    "fori_loop": lambda a: fx.fori_loop(0, 2, lambda i, c: c * 2, a),
    "rule": fx.custom_jvp(doubled).defjvp(lambda xs, ts: (xs[0] * 2, ts[0] * 2)),
    "jit": fx.jit(doubled),
    "graph": lambda a: fx.make_fx(doubled)(TRANSPOSED)(a),
    "vmap": fx.vmap(doubled, 1, 1),
    "grad": fx.grad(lambda a: np.sum(a**3)),
    "jvp": lambda a: fx.jvp(doubled, [a], [a])[1],
    "jacrev": lambda a: fx.jacrev(doubled)(a[:, 0]),
    "opaque": fx.opaque(np.asfortranarray),
}


@pytest.mark.parametrize("inner", RESULTS.values(), ids=RESULTS)
def test_a_result_is_laid_out_alike_inside_and_outside_a_transform(inner):
    def f(a):
        b = inner(a)
        b.reshape(-1)[0] = 99
        return b

    assert (fx.jit(f)(TRANSPOSED) == f(TRANSPOSED)).all()
