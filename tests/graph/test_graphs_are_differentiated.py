import pickle

import numpy as np
import pytest

import fxforms as fx
from fxforms.graph import slice_differentiable
from fxforms.testing import check_grads
from tests.control.checking import assert_close, normal, ops_in


def gradients(gradient, args, cotangents, way=lambda graph: graph):
    """The real outputs, and the gradients by input, as the fields of `gradient` say to get them."""
    outs = way(gradient.f)(*args)
    found = way(gradient.df)(
        *(cotangents[i] for i in gradient.df_input_vjps),
        *(fx.tree_leaves(args)[i] for i in gradient.df_input_captured_inputs),
        *(outs[i] for i in gradient.df_input_captured_outputs),
    )
    return outs[: gradient.f_real_outputs], dict(zip(gradient.df_output_vjps, found, strict=True))


def check_against_vjp(f, args, graph=None, way=lambda graph: graph):
    outs, pull = fx.vjp(lambda *args: tuple(fx.tree_leaves(f(*args))), *args)
    cotangents = tuple(np.cos(out) for out in outs)
    gradient = fx.differentiate(graph or fx.make_fx(f)(*args))
    expected = outs, dict(enumerate(fx.tree_leaves(pull(cotangents))))
    assert_close(gradients(gradient, args, cotangents, way), expected)


FORMULAS = {
    "add": (np.add, (3, 4), (4,)),
    "subtract": (np.subtract, (3, 1), (4,)),
    "multiply": (np.multiply, (3, 4), (3, 1)),
    "sigmoid": (lambda x: 1 / (1 + np.exp(-x)), (3,)),
    "tanh": (np.tanh, (3,)),
    "transpose": (np.transpose, (2, 3, 4)),
    "reshape": (lambda x: x.reshape(3, 2), (2, 3)),
    "broadcast": (lambda x: np.broadcast_to(x, (2, 3, 4)), (3, 1)),
    "matmul": (np.matmul, (2, 3), (3, 4)),
    "split": (lambda x: np.split(x, 2, axis=1), (3, 4)),
    "complex": (lambda x: np.exp(1j * x) * (2 + 1j), (3,)),
    "repeated": (lambda x: (x, np.exp(x), *[np.sin(x)] * 2), (3,)),
    "loop": (lambda x, w: fx.scan(lambda c, x: (np.sin(c * x), c), w, x), (4, 3), (3,)),
}


@pytest.mark.parametrize("formula", FORMULAS.values(), ids=FORMULAS)
def test_the_two_graphs_agree_with_vjp(formula):
    f, *shapes = formula
    check_against_vjp(f, [normal(*shape, seed=i) for i, shape in enumerate(shapes)])


def test_both_graphs_compile_pickle_and_can_be_differentiated_again():
    def f(params, x):
        return np.tanh(x @ params["w"]) * params["b"]

    args = {"w": normal(3, 2), "b": normal(2)}, normal(4, 3)
    check_against_vjp(f, args, way=fx.jit)
    gradient = pickle.loads(pickle.dumps(fx.differentiate(fx.make_fx(f)(*args))))
    check_grads(lambda *args: gradients(gradient, args, [normal(4, 2)]), args)
    check_against_vjp(gradient.f, args, gradient.f)
    check_against_vjp(gradient.df, [normal(*var.shape) for var in gradient.df.inputs], gradient.df)


def test_both_inputs_are_captured_where_both_are_needed():
    gradient = fx.differentiate(fx.make_fx(lambda u, v: u * u * v + v)(normal(2), normal(2)))
    assert (gradient.f_real_outputs, gradient.df_input_vjps) == (1, [0])
    assert gradient.df_input_captured_inputs == gradient.df_output_vjps == [0, 1]
    assert gradient.df_input_captured_outputs == [1]


def test_nothing_unneeded_is_captured():
    def f(u, v):
        s = v * v + v
        return s, (s + u) * u + v

    u, v = normal(2), normal(2, seed=1)
    gradient = fx.differentiate(fx.make_fx(f)(u, v), [True, False])
    assert (gradient.f_real_outputs, gradient.df_input_vjps) == (2, [1])
    assert gradient.df_input_captured_inputs == gradient.df_output_vjps == [0]
    assert gradient.df_input_captured_outputs == [2] and len(gradient.f.outputs) == 3
    assert_close(gradients(gradient, (u, v), [None, np.ones(2)])[1], {0: v * v + v + 2 * u})


def test_a_linear_layer_computes_only_the_gradients_asked_for():
    graph = fx.make_fx(lambda x, w, b: x @ w.T + b)(normal(4, 3), normal(2, 3), normal(2))
    assert ops_in(fx.differentiate(graph, [False, True, True]).df).count("contract") == 1
    assert ops_in(fx.differentiate(graph).df).count("contract") == 2
    assert not fx.differentiate(graph, [False] * 3).df.inputs


def test_zero_cotangents_are_specialised_away():
    def f(x, y, n):
        return np.sin(x * y), np.exp(x), n + 1

    args = normal(2), normal(2, seed=1), np.int64(1)
    whole = fx.differentiate(fx.make_fx(f)(*args))
    part = whole.with_zero_cotangents([0])
    assert (whole.df_input_vjps, part.df_input_vjps, part.df_output_vjps) == ([0, 1], [1], [0])
    assert ops_in(part.df) == ["multiply"] and not part.df_input_captured_inputs
    assert_close(gradients(part, args, [None, np.ones(2)]), (f(*args), {0: np.exp(args[0])}))
    assert part.with_zero_cotangents([1]).df() == ()
    with pytest.raises(fx.TransformError, match="only 3 real outputs"):
        whole.with_zero_cotangents([3])


def test_writes_still_happen_and_the_backward_pass_sees_the_old_values():
    def f(x, mean):
        out = x * mean
        mean += x
        return out

    x, mean = np.array([1.0, 2.0]), np.array([5.0, 7.0])
    gradient = fx.differentiate(fx.make_fx(f)(x, mean), [True, False])
    found = gradients(gradient, (x, mean), [np.ones(2)])
    assert_close(found, ((np.array([5.0, 14.0]),), {0: np.array([5.0, 7.0])}))
    assert_close(mean, np.array([6.0, 9.0]))


@pytest.mark.parametrize(
    ("flags", "message"),
    [([True], r"each of the 2 flat inputs \(x, n\)"), ([True] * 2, "n is int64")],
)
def test_bad_flags_are_explained(flags, message):
    with pytest.raises(fx.TransformError, match=message):
        fx.differentiate(fx.make_fx(lambda x, n: x * n)(1.0, np.int64(2)), flags)


hidden = fx.opaque(np.sin)


def diamond(a, b):
    top = a * b
    return (top * a) * (top * b)


def halves_added(a, b):
    return [x + y for x, y in zip(np.split(a, 2), np.split(b, 2), strict=True)]


def around_a_branch(a, b):
    product = a * b
    return product * fx.cond(b.sum() > 0, lambda: product * product, lambda: product)


def crossed(a, b):
    p, q = a * a, b * b
    return p * hidden(q), q * hidden(p)


REGIONS = {
    "chain": (lambda a, b: a * b * b * a, 1),
    "diamond": (diamond, 1),
    "split": (lambda a: np.split(a, 2), 1),
    "into opaque": (lambda a, b: hidden(a * b), 1),
    "unrelated": (lambda a, b: (a * a, b * b), 2),
    "sharing an input": (lambda a, b: (a * b, b * b), 1),
    "halves": (halves_added, 1),
    "cycle": (lambda a, b: (p := a * b) * hidden(p), 2),
    "beside opaque": (lambda a, b: (hidden(p := a * b), p * b), 1),
    "after opaque": (lambda a, b, c: (a * b) * hidden(c), 1),
    "around a branch": (around_a_branch, 2),
    "comparison inside": (lambda a: np.where((p := a * a) > 1, p, a), 1),
    "crossed": (crossed, 3),
}


@pytest.mark.parametrize(("f", "count"), REGIONS.values(), ids=REGIONS)
def test_regions_are_maximal_and_make_no_cycle(f, count):
    args = [normal(4, seed=i) for i in range(f.__code__.co_argcount)]
    sliced = slice_differentiable(fx.make_fx(f)(*args))
    ops = [node.op for node in sliced.nodes]
    assert ops.count("differentiable") == count and set(ops) <= {"differentiable", "opaque", "cond"}
    check_against_vjp(f, args, sliced)


def test_split_is_one_node_and_regions_stay_whole_when_differentiated():
    graph = fx.make_fx(lambda a: np.split(np.exp(a), 2))(normal(4))
    assert [(node.op, len(node.outputs)) for node in graph.nodes] == [("exp", 1), ("split", 2)]
    gradient = fx.differentiate(slice_differentiable(graph))
    assert [node.op for node in (*gradient.f.nodes, *gradient.df.nodes)] == ["differentiable"] * 2
