import dataclasses
import pickle
import re
from collections import namedtuple

import numpy as np
import optree
import pytest

import fxforms as fx
from fxforms import graph as passes
from fxforms.testing import check_grads, check_jit, check_vmap
from tests.control.checking import assert_close, normal, ops_in
from tests.samples import all_samples

Pair = namedtuple("Pair", "first second")


def from_source(graph):
    scope = {"constants": graph.constants}
    exec(str(graph), scope)
    return scope[re.search(r"^def (\w+)", str(graph), re.MULTILINE)[1]]


def model(params, x, power, *, shift):
    hidden = np.tanh(x @ params["w"] + params["pair"].second) ** power
    return {"loss": hidden.sum() + shift, "rest": (Pair(hidden[::-1], None), "label", [np.eye(2)])}


def model_args(seed):
    return {"w": normal(3, 2, seed=seed), "pair": Pair(None, normal(2, seed=seed))}, normal(3), 2


def test_a_graph_prints_as_readable_python():
    def f(x):
        return np.sum(np.sin(x) * 0.1)

    assert str(fx.make_fx(f)(np.ones(3, np.float32))).splitlines() == [
        "import numpy as np",
        "from fxforms.graph import ops",
        "",
        "",
        "def f(x):",
        "    # x: float32[3]",
        "    a = np.sin(x)  # float32[3]",
        "    b = np.multiply(a, 0.1)  # float32[3]",
        "    c = ops.reduce_sum(b, axes=(0,))  # float32[]",
        "    return c",
    ]


@pytest.mark.parametrize(
    "copy", [lambda g: g, from_source, lambda g: pickle.loads(pickle.dumps(g))]
)
def test_a_graph_its_source_and_its_pickle_act_like_the_function(copy):
    f = copy(fx.make_fx(model)(*model_args(0), shift=1.0))
    found, expected = f(*model_args(1), shift=3.0), model(*model_args(1), shift=3.0)
    assert found["rest"][1] == "label" and type(found["rest"][0]) is Pair
    assert_close((found["loss"], found["rest"][::2]), (expected["loss"], expected["rest"][::2]))
    found["rest"][2][0][:] = 7
    assert_close(f(*model_args(1), shift=3.0)["rest"][2], [np.eye(2)])


def test_the_source_of_every_sample_runs():
    rng = np.random.default_rng(0)
    for name, sample in all_samples().items():
        if not sample.dynamic:
            sizes = {size: 3 for arg in sample.args for size in arg.shape if isinstance(size, str)}
            args = [arg.make(rng, sizes, np.float64) for arg in sample.args]
            graph = fx.make_fx(sample.f)(*args)
            results = []
            for f in (graph, from_source(graph)):
                own = [arg.copy() for arg in args]
                fx.random.seed(0)
                with np.errstate(all="ignore"):
                    results.append(fx.tree_leaves((f(*own), own)))
            for found, expected in zip(*results, strict=True):
                # Not exactly: NumPy's sums round according to the memory layout.
                np.testing.assert_allclose(found, expected, 1e-12, 1e-13, err_msg=name, strict=True)


def test_names_from_users_stay_text():
    class Key:
        def __repr__(self):
            return "fail()"

    key, text = Key(), '"]\nfail()  # <b>\\'

    def f(np, ops, **kwargs):
        return {text: np[key] * np[text] + ops + kwargs[text]}

    f.__name__ = text
    args, kwargs = ({key: 2.0, text: 3.0}, 4.0), {text: 5.0}
    graph = fx.make_fx(f)(*args, **kwargs)
    assert from_source(graph)(*args, **kwargs) == graph(*args, **kwargs) == {text: 15.0}
    assert "<b>" not in graph._repr_html_()
    assert "fail" not in re.sub(r'"(\\.|[^"\\\n])*"', "", graph.to_dot())


def test_the_source_reads_a_dict_by_key_whatever_its_keys_are():
    first, second = object(), frozenset({1})
    graph = fx.make_fx(lambda d: d[first].second - d[second])({first: Pair(0, 5.0), second: 3.0})
    reordered = {second: 1.0, first: Pair(0, 8.0)}
    assert from_source(graph)(reordered) == graph(reordered) == 7


def test_the_source_reads_a_node_that_names_no_entries():
    @dataclasses.dataclass
    class Scaled:
        scale: float
        weight: object

    optree.register_pytree_node(
        Scaled, lambda s: ([s.weight], s.scale), lambda m, c: Scaled(m, *c), namespace="fxforms"
    )
    graph = fx.make_fx(lambda s: s.weight * 2)(Scaled(7.0, 1.0))
    assert from_source(graph)(Scaled(7.0, 4.0)) == 8


def test_dot_has_every_op_and_edge():
    dot = fx.make_fx(lambda x: fx.fori_loop(0, 2, lambda i, c: np.sin(c), x * 2))(
        normal(3)
    ).to_dot()
    vertices = dict(re.findall(r'(n\d+) \[shape=\w+, label="([\w ]+)', dot))
    edges = {(vertices[a], vertices[b]) for a, b in re.findall(r"(n\d+) -> (n\d+)", dot)}
    assert dot.startswith("digraph") and dot.count("{") == dot.count("}") == 2
    assert {("x", "multiply"), ("2", "multiply"), ("multiply", "scan"), ("scan", "body")} < edges
    assert ("sin", "output 0") in edges


def test_a_graph_is_transformable():
    graph = fx.make_fx(fx.grad(lambda x, y: np.sum(np.tanh(x) * y)))(normal(3), normal(3))
    args = normal(3, seed=1), normal(3, seed=2)
    assert_close(graph(y=args[1], x=args[0]), args[1] / np.cosh(args[0]) ** 2)
    check_grads(graph, args)
    check_jit(graph, args)
    check_vmap(graph, (normal(2, 3), args[1]), (0, None))


def test_a_graph_writes_to_its_arguments_and_not_to_its_constants():
    def f(x):
        total = fx.numpy.full(2, 10.0)
        total += x
        x *= 2
        return total

    graph = fx.make_fx(f)(np.ones(2))
    for run in (graph, graph, from_source(graph)):
        x = np.array([1.0, 2.0])
        assert_close((run(x), x), (np.array([11.0, 12.0]), np.array([2.0, 4.0])))


def test_a_graph_made_inside_a_transform_follows_its_closure():
    assert fx.grad(lambda w: fx.make_fx(lambda x: x * w * w)(1.0)(3.0))(2.0) == 12


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (({"w": normal(4)}, 2), r"p\['w'\] as float64\[3\], but got float64\[4\]"),
        (({"w": np.ones(3, "f4")}, 2), r"but got float32\[3\]"),
        (({"w": normal(3)}, 3), "n as 2, but got 3"),
        (({"w": normal(3)}, 2.0), "n as 2, but got 2.0"),
        (({"v": normal(3)}, 2), "must have the structure"),
        (({"w": normal(3)},), r"takes the arguments \(p, n\)"),
    ],
)
def test_other_arguments_than_those_traced_are_an_error(args, message):
    with pytest.raises(fx.TransformError, match=message):
        fx.make_fx(lambda p, n: p["w"] ** n)({"w": normal(3)}, 2)(*args)


def test_a_layout_that_could_change_the_result_is_an_error():
    graph = fx.make_fx(lambda x: x.reshape(-1).__setitem__(0, 0))(np.ones((2, 3)))
    with pytest.raises(fx.TransformError, match="ascontiguousarray"):
        graph(np.ones((3, 2)).T)


def test_each_pass_does_its_job():
    def f(x):
        np.exp(x)
        return np.sin(x) * 1 + np.sin(x) * np.cos(fx.fori_loop(0, 1, lambda i, c: c, 0.0))

    x, graph = normal(3), fx.make_fx(f)(normal(3))
    assert "exp" in ops_in(graph) and "exp" not in ops_in(passes.remove_dead_code(graph))
    assert ops_in(passes.merge_common_subexpressions(graph)).count("sin") == 1
    assert ops_in(passes.simplify(graph)).count("multiply") == 1
    known = passes.rewrite(graph, lambda node, *_: (0.0, 1) if node.op == "scan" else None)
    folded = passes.fold_constants(known)
    assert "cos" in ops_in(known) and "cos" not in ops_in(folded)
    for result in (passes.remove_dead_code(graph), passes.simplify(graph), folded):
        assert_close(result(x), f(x))
    with pytest.raises(TypeError, match="takes a Graph"):
        passes.simplify(f)


def test_dead_code_is_removed_from_loops_and_branches():
    def f(x):
        def step(c, _):
            a, b = fx.cond(c[0] > 0, lambda: (c[0] + c[1], np.exp(c[2])), lambda: (c[0], c[2]))
            return (a, np.sin(c[1]), b), np.tanh(a)

        a, _, c = fx.scan(step, (x, x, x), length=3)[0]
        return fx.while_loop(
            lambda s: s[0] < 5, lambda s: (s[0] + 1, s[1] * 2, s[2] ** 0.3), (0, a, c)
        )[1]

    pruned = passes.remove_dead_code(fx.make_fx(f)(1.0))
    assert {"exp", "tanh", "power"}.isdisjoint(ops_in(pruned))
    assert_close(pruned(0.5), f(0.5))


def test_decomposition_removes_tanh_backward():
    slope, x = fx.grad(lambda x: np.tanh(x).sum()), normal(3)
    assert "tanh_backward" in ops_in(fx.make_fx(slope)(x))
    for f in (slope, lambda x: fx.fori_loop(0, 2, lambda i, x: slope(x), x)):
        graph = fx.make_fx(f, decomposition_table=passes.decomposition_table)(x)
        assert "tanh_backward" not in ops_in(graph)
        assert_close(graph(x), f(x))


def test_a_users_table_applies_within_its_own_results_and_ends():
    table = {
        **passes.decomposition_table,
        "tan": lambda x: np.sin(x) / np.cos(x),
        "cos": lambda x: np.sin(x + np.pi / 2),
        "sin": lambda x: -np.sin(-x),
    }
    graph = fx.make_fx(np.tan, table)(normal(3))
    assert set(ops_in(graph)) == {"sin", "negative", "add", "divide"}
    assert_close(graph(normal(3)), np.tan(normal(3)))


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ({"sine": np.sin}, "'sine' is for no op"),
        ({"sin": 3}, "is not a function"),
        ({"sin": np.sum}, r"must return float64\[3\].*returned float64\[\]"),
    ],
)
def test_a_bad_table_is_explained(table, message):
    with pytest.raises(fx.TransformError, match=message):
        fx.make_fx(np.sin, table)(normal(3))
