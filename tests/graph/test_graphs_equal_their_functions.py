import numpy as np

import fxforms as fx
from fxforms import nn
from tests.modes import assert_close


def test_jit_sees_a_change_to_a_module_that_it_traced_through_make_fx():
    layer, x = nn.Linear(2, 1, bias=False, dtype=float), np.array([1.0, 2.0])
    jitted = fx.jit(lambda x: fx.make_fx(layer)(x)(x))
    jitted(x)
    layer.load_state_dict({"weight": np.ones((1, 2))})
    assert_close(jitted(x), np.array([3.0]))


def test_source_finds_tuple_and_negative_keys_in_a_dict_of_another_order():
    def difference(d):
        return d["layer", 0] - d[-1]

    graph = fx.make_fx(difference)({("layer", 0): np.ones(2), -1: np.ones(2)})
    namespace = {"constants": graph.constants}
    exec(str(graph), namespace)
    reordered = {-1: np.zeros(2), ("layer", 0): np.ones(2)}
    assert_close(namespace["difference"](reordered), np.ones(2))
