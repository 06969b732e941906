"""What the tests of control flow, custom rules and graphs share."""

import tracemalloc

import numpy as np
import pytest

import fxforms as fx
from fxforms.ir.structure import all_nodes
from tests.modes import batched, eagerly


def _as_a_graph(f):
    return lambda *args: fx.make_fx(f)(*args)(*args)


WAYS = {"eager": eagerly, "vmap": batched, "graph": _as_a_graph, "jit": fx.jit}
each_way = pytest.mark.parametrize("way", WAYS.values(), ids=WAYS)
compiled_or_not = pytest.mark.parametrize("way", [eagerly, fx.jit], ids=["eager", "jit"])


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).normal(size=shape)


def assert_close(found, expected):
    """Equal structures and, up to rounding, values, none of which is NaN."""
    assert fx.tree_map(lambda _: 0, found) == fx.tree_map(lambda _: 0, expected)

    def check(x, y):
        assert np.shape(x) == np.shape(y)
        np.testing.assert_allclose(x, y, rtol=1e-9, atol=1e-11, equal_nan=False)

    fx.tree_map(check, found, expected)


def ops_in(graph):
    """The names of all the graph's ops, those in loops and branches included."""
    return [node.op for node in all_nodes(graph._program)]


def peak_bytes(f, *args):
    tracemalloc.start()
    try:
        f(*args)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
