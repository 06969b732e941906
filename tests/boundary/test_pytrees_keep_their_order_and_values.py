import dataclasses
from collections import OrderedDict, defaultdict, deque

import numpy as np
import pytest

import fxforms as fx
from fxforms.core.pytree import MAX_DEPTH
from tests.modes import assert_close, in_every_mode


@fx.register_dataclass
@dataclasses.dataclass
class Box:
    item: object


def moved(a, b):
    tree = OrderedDict(a=a, b=b)
    tree.move_to_end("a")
    return tree


def rotated(a, b):
    tree = deque([b, a])
    tree.rotate()
    return tree


@pytest.mark.parametrize(
    ("make", "difference"),
    [
        (moved, lambda d: d["a"] - d["b"]),
        (lambda a, b: [Box(moved(moved(a, a), b))], lambda t: t[0].item["a"]["a"] - t[0].item["b"]),
        (lambda a, b: defaultdict(int, b=b, a=a), lambda d: d["a"] - d["b"]),
        (rotated, lambda d: d[0] - d[1]),
    ],
)
def test_a_warm_call_takes_each_leaf_from_its_own_place(make, difference):
    f, z = fx.jit(difference), np.zeros(())
    assert f(make(z, z)) == f(make(z, z)) == 0
    assert f(make(z + np.array(1.0), z + np.array(5.0))) == -4
    assert f(make(np.array(1.0), np.array(5.0))) == -4


@in_every_mode
def test_a_function_sees_and_returns_the_order_of_an_ordered_dict(mode):
    def first_minus_second(tree):
        first, second = tree.values()
        return first - second

    tree = moved(1.0, 5.0)
    assert mode(first_minus_second)(tree) == 4
    for derivative in (fx.grad, fx.jacfwd):
        assert list(mode(derivative(first_minus_second))(tree).items()) == [("b", 1), ("a", -1)]
    assert list(mode(lambda a: moved(a, 2 * a))(1.0).items()) == [("b", 2), ("a", 1)]
    assert mode(lambda t: fx.cond(t["a"] > 0, first_minus_second, lambda t: t["a"], t))(tree) == 4
    assert list(mode(lambda t: fx.fori_loop(0, 2, lambda i, t: t, t))(tree)) == ["b", "a"]


def test_tree_functions_follow_the_order_and_match_by_key():
    tree = {"outer": moved(1.0, moved(2.0, 3.0)), "last": 4.0}
    assert fx.tree_leaves(tree) == fx.ravel_pytree(tree)[0].tolist() == [3, 2, 1, 4]
    found = fx.tree_map(np.subtract, moved(1, 5), OrderedDict(a=10, b=20))
    assert list(found.items()) == [("b", -15), ("a", -9)]
    assert fx.jvp(lambda d: d["a"], (OrderedDict(a=0.0, b=0.0),), (moved(1.0, 5.0),))[1] == 1
    f = fx.jit(lambda d: next(iter(d.values())))
    assert [f(t) for t in [OrderedDict(a=1.0, b=5.0), moved(1.0, 5.0)] * 2] == [1, 5, 1, 5]


def test_a_move_inside_the_function_is_refused():
    with pytest.raises(fx.TransformError, match="moves"):
        fx.jit(lambda d: d.move_to_end("a"))(OrderedDict(a=1.0, b=2.0))


def nested(depth, wrap=lambda tree: [tree]):
    tree = np.ones(1)
    for _ in range(depth):
        tree = wrap(tree)
    return tree


def cyclic():
    tree = OrderedDict(leaf=np.ones(1))
    tree["box"] = Box(tree)
    return tree


def total(tree):
    return fx.tree_leaves(tree)[0].sum()


def zero(tree):
    return 0.0


USES = {
    "grad": fx.grad(zero),
    "vmap": fx.vmap(zero),
    "hessian": fx.hessian(zero),
    "jit": lambda t: [f(t) for f in [fx.jit(zero)] * 2],
    "result": lambda t: fx.jit(lambda: t)(),
    "make_fx": lambda t: str(fx.make_fx(lambda t: t)(t)),
    "vjp": lambda t: fx.vjp(zero, t),
    "jvp": lambda t: fx.jvp(zero, (t,), (t,)),
    "linearize": lambda t: fx.linearize(zero, t),
    "checkpoint": fx.checkpoint(zero),
    "opaque": fx.opaque(zero, zero),
    "custom_vjp": fx.custom_vjp(zero),
    "cond": lambda t: fx.cond(True, zero, zero, t),
    "scan": lambda t: fx.scan(lambda c, row: (c, None), t, t),
    "while_loop": lambda t: fx.while_loop(lambda c: False, lambda c: c, t),
    "stop_gradient": fx.stop_gradient,
    "ravel_pytree": fx.ravel_pytree,
    "tree_leaves": fx.tree_leaves,
    "tree_map": lambda t: fx.tree_map(np.sin, t),
}


@pytest.mark.parametrize(
    "use",
    [
        *USES.values(),
        fx.jit(zero, static_argnums=0),
        lambda t: fx.vmap(zero, in_dims=(t,)),
        lambda t: fx.grad(lambda a, t: a)(1.0, t),
    ],
    ids=[*USES, "static", "in_dims", "constant"],
)
def test_a_deep_or_cyclic_pytree_is_refused(use):
    for tree in (nested(MAX_DEPTH + 1), nested(900), nested(900, Box), nested(3000), cyclic()):
        with pytest.raises(fx.TransformError, match=f"contains itself.*more than {MAX_DEPTH} deep"):
            use(tree)


def test_a_deep_static_object_is_refused():
    link = dataclasses.make_dataclass("Link", ["rest"], frozen=True)
    with pytest.raises(fx.TransformError, match=f"more than {MAX_DEPTH} deep"):
        fx.jit(zero)(nested(900, link))


@pytest.mark.parametrize("wrap", [lambda t: {"k": t}, Box, lambda t: OrderedDict(k=t)])
def test_a_pytree_within_the_limit_works(wrap):
    tree = nested(MAX_DEPTH - 2, wrap)
    for use in USES.values():
        use(tree)
    assert total(fx.jit(fx.grad(total))(nested(MAX_DEPTH, wrap))) == 1
    graph = fx.make_fx(lambda t: t)(tree)
    exec(str(graph), scope := {"constants": graph.constants})
    assert total(scope["lambda_"](tree)) == 1
    assert len(fx.tree_leaves([[1.0]] * 1000)) == 1000


def round_trip(tree):
    vector, unravel = fx.ravel_pytree(tree)
    return unravel(vector)


@in_every_mode
def test_values_that_fit_survive_ravelling(mode):
    key = fx.random.key(0)
    mixed = [np.int64(-(2**53)), np.float32(0.1), 1j, np.True_, np.int8(-128), np.float64("nan")]
    for tree in (mixed, [key, np.uint8(3)], [np.int64(2**63 - 1), np.int8(1)]):
        for found, leaf in zip(mode(round_trip)(tree), tree, strict=True):
            np.testing.assert_array_equal(found, leaf, strict=True)
    unravel = fx.ravel_pytree(np.ones(1, np.float32))[1]
    assert mode(unravel)(np.array([0.1])) == np.float32(0.1)
    for derivative in (fx.grad, fx.jacfwd):
        slope = derivative(lambda a: round_trip([a, np.int64(3), 1j])[0] ** 2)
        assert_close(mode(slope)(2.0), 4)


@in_every_mode
@pytest.mark.parametrize("integer", [fx.random.key(1), np.int64(2**53 + 1), np.int64(2**63 - 1)])
def test_a_value_that_the_vector_cannot_hold_is_refused(mode, integer):
    with pytest.raises(ValueError, match=r"tree\['key'\] is u?int64.*float64 vector"):
        mode(round_trip)({"w": np.ones(2), "key": integer})


@in_every_mode
@pytest.mark.parametrize(
    ("dtype", "value"),
    [(float, 1 + 2j), (int, 2.5), (int, np.nan), (np.int8, 300), (np.uint64, -1), (bool, 2.0)],
)
def test_a_value_that_a_leaf_cannot_hold_is_refused(mode, dtype, value):
    unravel = fx.ravel_pytree({"a": np.ones(2, dtype)})[1]
    with pytest.raises(ValueError, match=rf"tree\['a'\] is {np.dtype(dtype)}"):
        mode(unravel)(np.array([1, value]))
