"""A slot of a view is read and written without touching the rest of the base."""

import itertools

import numpy as np
import pytest

import fxforms as fx
from tests.modes import assert_close

VIEWS = {
    "transpose": lambda y: y.T,
    "flat": lambda y: y.flat,
    "ravel": lambda y: y.ravel(),
    "rows": lambda y: y.reshape(-1, 2),
    "real": lambda y: y.real,
}


@pytest.mark.parametrize("name", VIEWS)
def test_more_slots_take_no_more_ops_on_the_whole_array(name):
    def whole_array_ops(slots):
        def f(x):
            y = x * 1j
            view = VIEWS[name](y)
            for i in range(slots):
                view[i + 1] = view[i] * 2 + x[0, 0]
            return abs(y).sum()

        x = np.ones((16, 16))
        nodes = fx.make_fx(fx.grad(f))(x).nodes
        results = [(node.op, out.type.size) for node in nodes for out in node.outputs]
        return sum(op != "update_slice" and size == x.size for op, size in results)

    assert whole_array_ops(3) == whole_array_ops(6)


@pytest.mark.parametrize("old", [(12,), (3, 4), (2, 3, 2), (2, 1, 6)])
@pytest.mark.parametrize("new", [(12,), (4, 3), (6, 2), (2, 2, 3)])
def test_any_slice_of_a_reshaped_view_reaches_the_right_elements(old, new):
    parts = [0, -1, np.s_[:], np.s_[1:3], np.s_[::2], np.s_[::-1]]

    def f(x):
        y = x.copy()
        for count, key in enumerate(itertools.product(parts, repeat=len(new))):
            view = y.reshape(new)
            view[key] = np.sin(view[key] + count)
            view.T[key[::-1]] *= 0.9
            view += 0.1 * x.reshape(new)
        return y

    x = np.arange(12.0).reshape(old)
    assert_close(fx.vjp(f, x)[0], f(x))
