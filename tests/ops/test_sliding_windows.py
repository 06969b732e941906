"""Convolution and pooling, run by NumPy, equal their definitions and refuse what makes no sense."""

import functools

import numpy as np
import pytest

from fxforms.interpreters.forward import push_forward
from fxforms.interpreters.reverse import record
from fxforms.ops.convolution import convolution, transposed_convolution
from fxforms.ops.pooling import average_pool, max_pool
from tests.compiler.guarded import small_integers
from tests.ops import loops

PLAIN = {"stride": (1, 1), "padding": (0, 0), "dilation": (1, 1)}


def pull_back(f, args, cotangent):
    return record(lambda values: [f(*values)], args, [True] * len(args))[1]([cotangent])


def draw(rng, rank, **bounds):
    return {name: tuple(rng.integers(*pair, rank).tolist()) for name, pair in bounds.items()}


@pytest.mark.parametrize("seed", range(24))
def test_convolution_and_its_transposes(seed):
    rng = np.random.default_rng(seed)
    rank, groups, channels = seed % 3 + 1, seed % 2 + 1, int(rng.choice([1, 3, 20]))
    options = draw(rng, rank, stride=(1, 4), padding=(0, 3), dilation=(1, 3)) | {"groups": groups}
    x = small_integers(rng, (2, channels * groups, *rng.integers(5, 7, rank)), float)
    weight = small_integers(rng, (2 * groups, channels, *rng.integers(1, 4, rank)), float)
    out = convolution(x, weight, **options)
    np.testing.assert_array_equal(out, loops.convolution(x, weight, **options))

    g, dx, dw = (small_integers(rng, array.shape, float) for array in (out, x, weight))
    to_x, to_weight = pull_back(lambda *args: convolution(*args, **options), [x, weight], g)
    assert np.vdot(to_x, dx) == np.vdot(g, loops.convolution(dx, weight, **options))
    assert np.vdot(to_weight, dw) == np.vdot(g, loops.convolution(x, dw, **options))

    y = small_integers(rng, (2, 2 * groups, *[5] * rank), float)
    pairs = zip(options["stride"], options["dilation"], strict=True)
    options["output_padding"] = [max(pair) - 1 for pair in pairs]
    np.testing.assert_array_equal(
        transposed_convolution(y, weight, **options),
        loops.transposed_convolution(y, weight, **options),
    )


@pytest.mark.parametrize("seed", range(24))
def test_pooling(seed):
    rng = np.random.default_rng(seed)
    rank = seed % 3 + 1
    options = draw(rng, rank, size=(2, 4), stride=(1, 4), padding=(0, 2))
    options["ceil_mode"] = seed % 2 == 1
    x = small_integers(rng, (2, *rng.integers(5, 8, rank)), float)
    for counted in (False, True):
        np.testing.assert_allclose(
            average_pool(x, count_include_pad=counted, **options),
            loops.average_pool(x, count_include_pad=counted, **options),
        )
    options |= draw(rng, rank, dilation=(1, 3))
    for array in (x, x.astype(np.int8), x > 1):
        np.testing.assert_array_equal(
            max_pool(array, **options), loops.max_pool(array, **options), strict=True
        )


@pytest.mark.parametrize("groups", [1, 2])
@pytest.mark.parametrize("elements", [1, 250, 1500])
def test_slabs_of_a_large_call_add_up_to_the_whole(elements, groups, monkeypatch):
    rng = np.random.default_rng(0)
    x, weight = (small_integers(rng, s, float) for s in [(7, 2, 9, 9), (2, 2 // groups, 2, 2)])
    options = {"stride": (2, 1), "padding": (5, 0), "dilation": (2, 1), "groups": groups}
    f = functools.partial(convolution, **options)
    g = small_integers(rng, f(x, weight).shape, float)
    whole = f(x, weight), *pull_back(f, [x, weight], g)
    monkeypatch.setattr("fxforms.ops.convolution._SLAB_ELEMENTS", elements)
    np.testing.assert_equal((f(x, weight), *pull_back(f, [x, weight], g)), whole)


def pairs_max(x, padding=0):
    return max_pool(x, size=(2,), stride=(2,), padding=(padding,), dilation=(1,))


def test_ties_share_the_derivative_and_nan_wins():
    x = np.array([3, 3, 1, 2, np.nan, 9, 0, 7])
    np.testing.assert_array_equal(pairs_max(x), [3, 2, np.nan, 7])
    (gradient,) = pull_back(pairs_max, [x], np.array([1, 2, 4, np.inf]))
    np.testing.assert_array_equal(gradient, [0.5, 0.5, 0, 2, 4, 0, 0, np.inf])
    tangent = np.array([1, 2, np.nan, 4, 5, 6, np.inf, 8])
    _, (pushed,) = push_forward(lambda xs: [pairs_max(*xs)], [x], [tangent])
    np.testing.assert_array_equal(pushed, [1.5, 4, 5, 8])


def test_padding_never_ties():
    (gradient,) = pull_back(lambda x: pairs_max(x, 1), [np.array([-np.inf, 0])], np.ones(2))
    np.testing.assert_array_equal(gradient, [1, 1])


def test_operands_are_promoted():
    out = convolution(np.ones((1, 3, 3), np.int64), np.ones((1, 1, 2, 2), np.float32), **PLAIN)
    np.testing.assert_array_equal(out, np.full((1, 2, 2), 4.0), strict=True)


@pytest.mark.parametrize(
    ("x", "weight", "options", "message"),
    [
        ((2, 3, 5, 5), (4, 2, 3, 3), {}, "expects 2 input channels"),
        ((2, 4, 5, 5), (3, 2, 3, 3), {"groups": 2}, "groups must be positive and divide"),
        ((5, 5), (4, 1, 3, 3), {}, "an input with at least 3"),
        ((1, 2, 5), (4, 1, 3, 3), {}, "does not fit"),
        ((1, 5, 5), (4, 1, 3, 3), {"stride": (0, 1)}, "stride must be positive"),
        ((1, 5, 5), (4, 1, 3, 3), {"padding": (-1, 0)}, "must not be negative"),
    ],
)
def test_bad_convolutions_are_refused(x, weight, options, message):
    with pytest.raises(ValueError, match=message):
        convolution(np.ones(x), np.ones(weight), **PLAIN | options)


def test_other_bad_windows_are_refused():
    x, weight = np.ones((1, 2, 2)), np.ones((1, 1, 2, 2))
    with pytest.raises(ValueError, match="output_padding must be"):
        transposed_convolution(x, weight, output_padding=(1, 0), **PLAIN)
    with pytest.raises(ValueError, match="leaves no output"):
        transposed_convolution(x, weight, output_padding=(0, 0), **PLAIN | {"padding": (2, 0)})
    with pytest.raises(ValueError, match="nothing but padding"):
        pairs_max(x, padding=2)
    with pytest.raises(TypeError, match="real input"):
        pairs_max(x * 1j)
