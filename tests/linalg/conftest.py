import numpy as np
import pytest

import fxforms as fx


def as_one_of_a_batch(f):
    def call(*args):
        outs = fx.vmap(f)(*(np.stack([arg, arg]) for arg in args))
        return fx.tree_map(lambda out: out[1], outs)

    return call


@pytest.fixture(params=[lambda f: f, as_one_of_a_batch, fx.jit], ids=["eager", "vmap", "jit"])
def run(request):
    return request.param
