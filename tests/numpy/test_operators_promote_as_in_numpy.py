"""Every operator, on every pair of kinds of operand, gives NumPy's result or NumPy's error."""

import itertools
import operator

import numpy as np
import pytest

import fxforms as fx

NAMES = "add sub mul truediv floordiv mod pow and_ or_ xor lshift rshift lt le gt ge eq ne".split()
NUMBERS = [True, 2, -1, 300, 2**40, 0.5, 3.0, 1j]
ARRAYS = [np.array([[1, 3], [2, 1]], dtype) for dtype in "?BbilefdF"]
LAYOUTS = [lambda x: x, lambda x: x.T, lambda x: x[0, 1]]


def outcome(f, *args):
    try:
        with np.errstate(all="ignore"):
            return np.asarray(f(*args))
    except (OverflowError, TypeError, ValueError) as error:
        return next(kind for kind in type(error).__mro__ if kind.__module__ == "builtins")


def check(f, *arrays):
    expected = outcome(f, *arrays)
    found = outcome(lambda *xs: fx.vmap(f)(*(x[None] for x in xs))[0], *arrays)
    if isinstance(expected, type):
        assert found is expected
    else:
        assert not isinstance(found, type) and found.dtype == expected.dtype
        np.testing.assert_allclose(found, expected, rtol=1e-5)


@pytest.mark.parametrize("name", NAMES)
def test_with_a_python_number(name):
    op = getattr(operator, name)
    for array, number, layout in itertools.product(ARRAYS, NUMBERS, LAYOUTS[:2]):
        check(lambda x, n=number, layout=layout: op(layout(x), n), array)
        check(lambda x, n=number, layout=layout: op(n, layout(x)), array)


@pytest.mark.parametrize("name", NAMES)
def test_with_another_tensor(name):
    op = getattr(operator, name)
    for left, right, layout in itertools.product(ARRAYS, ARRAYS, LAYOUTS):
        check(lambda x, y, layout=layout: op(x, layout(y)), left, right)
