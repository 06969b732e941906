"""A sum that a transform introduces, or moves to another axis, is as accurate as the loop's."""

import itertools

import numpy as np
import pytest

import fxforms as fx
from fxforms.ops.accurate_sums import accurate_sum
from tests.modes import in_every_mode

ROWS = {np.float32: 10**6, np.float16: 5000, np.complex64: 10**5}
SPREADS = {
    "broadcasting": lambda b, rows: np.ones((rows, 2), b.dtype) + b,
    "tile": lambda b, rows: np.tile(b, rows),
    "repeat": lambda b, rows: np.repeat(b[None], rows, 0),
    "gather": lambda b, rows: b[np.arange(2 * rows) % 2],
    "vmap": lambda b, rows: fx.vmap(lambda row: row * b)(np.ones((rows, 2), b.dtype)),
}


def assert_accurate(found, exact, dtype):
    assert found.dtype == dtype
    np.testing.assert_allclose(found, exact, rtol=8 * np.finfo(dtype).eps)


@pytest.mark.parametrize("spread", SPREADS.values(), ids=SPREADS)
@pytest.mark.parametrize(("dtype", "rows"), ROWS.items())
@in_every_mode
def test_the_gradient_of_what_is_repeated(spread, dtype, rows, mode):
    gradient = fx.grad(lambda b: np.sum(0.1 * spread(b, rows)).real)
    assert_accurate(mode(gradient)(np.zeros(2, dtype)), complex(dtype(0.1)) * rows, dtype)


@pytest.mark.parametrize("reduce", [np.sum, np.mean, np.var, np.nansum, np.linalg.norm])
@pytest.mark.parametrize(("dtype", "rows"), ROWS.items())
@pytest.mark.parametrize("compile", [lambda f: f, fx.jit])
def test_vmap_over_the_inner_axis(reduce, dtype, rows, compile):
    x = np.resize(np.array([0.1, 0.1, 0.7, 0.7], dtype), (rows, 2))
    found = compile(fx.vmap(reduce, 1))(x)
    exact = reduce(x[:, 0].astype(np.result_type(dtype, float)))
    assert_accurate(found, exact, reduce(x[:2, 0]).dtype)


WEIGHTED = {
    "cumsum": lambda b, w: np.cumsum(np.concatenate([b[None], 0 * w[1:]]), 0) * w,
    "scan": lambda b, w: fx.scan(lambda carry, row: (carry, row * b), 0.0, w)[1],
    "product in a scan": lambda b, w: fx.scan(lambda carry, row: (carry, row @ b), 0.0, w)[1],
}


@pytest.mark.parametrize("use", WEIGHTED.values(), ids=WEIGHTED)
@pytest.mark.parametrize(("dtype", "rows"), [(np.float16, 3000), (np.float32, 17_000)])
@in_every_mode
def test_the_gradient_of_what_many_steps_use(use, dtype, rows, mode):
    weights = np.full((rows, 2), 0.1, dtype)
    gradient = fx.grad(lambda b: np.sum(use(b, weights)))
    assert_accurate(mode(gradient)(np.ones(2, dtype)), float(dtype(0.1)) * rows, dtype)


@pytest.mark.parametrize("rows", [1 << 20, 10**6])
def test_long_products_with_a_vector(rows):
    x, ones = np.full((rows, 2), 0.1, np.float32), np.ones(rows, np.float32)
    for found in (
        fx.grad(lambda w: np.sum(x @ w))(ones[:2]),
        fx.vmap(lambda column: column @ ones, 1)(x),
        fx.vmap(np.dot, 1)(x, np.ones_like(x)),
    ):
        # Each block of terms is left to BLAS, which may add them in turn.
        assert found.dtype == np.float32
        np.testing.assert_allclose(found, float(x[0, 0]) * rows, rtol=1e-4)


def test_a_few_distinct_reads_do_not_widen_a_whole_table():
    graph = fx.make_fx(fx.grad(lambda x: x[np.arange(10)].sum()))(np.ones(100, np.float16))
    assert not any(var.dtype == np.float64 for node in graph.nodes for var in node.outputs)


def test_the_gradient_of_a_half_that_is_used_many_times():
    rows = np.ones((3000, 2), np.float16)

    def looped(b):
        return np.stack([row * b for row in rows]).sum()

    def chunked(b):
        return fx.vmap(lambda row: row * b, chunk_size=1)(rows).sum()

    for f in (looped, chunked):
        assert_accurate(fx.grad(f)(np.zeros(2, np.float16)), 3000, np.float16)


def test_a_mean_of_more_terms_than_float32_can_count():
    ones = np.broadcast_to(np.float32(1), (3 * 10**7, 2))
    assert fx.vmap(np.mean, 1)(ones).tolist() == [1, 1]


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_every_choice_of_axes_in_every_layout(dtype):
    whole = np.random.default_rng(0).random((67, 1, 33, 35)).astype(dtype) / 4
    views = [whole.transpose(order) for order in itertools.permutations(range(4))]
    views += [whole[::-2, :, 1:], np.broadcast_to(whole[:, :, :1], whole.shape)]
    for x, count in itertools.product(views, range(5)):
        for axes in itertools.combinations(range(4), count):
            assert_accurate(accurate_sum(x, axes=axes), x.sum(axes, np.longdouble), dtype)
