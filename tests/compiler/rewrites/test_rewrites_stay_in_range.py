"""What neither overflows nor underflows as it is written does neither once it is compiled."""

import dataclasses

import numpy as np
import pytest

import fxforms as fx
from fxforms.ir.executor import evaluate
from tests.compiler.rewrites.checking import largest_value, random, rewritten
from tests.modes import in_every_mode

in_both_precisions = pytest.mark.parametrize("dtype", [np.float32, np.float64])


def large(dtype):
    """A number whose square overflows, and the square of whose reciprocal underflows to zero."""
    return dtype(1e25 if dtype == np.float32 else 1e200)


def nearly_largest(dtype):
    return dtype(2.0 ** (np.finfo(dtype).maxexp - 1))


def assert_compiled_agrees(f, *cases):
    compiled = fx.jit(f)
    for args in cases:
        expected = f(*args)
        assert np.isfinite(expected).all() and expected.any()
        rtol = 200 * np.finfo(expected.dtype).eps
        np.testing.assert_allclose(compiled(*args), expected, rtol=rtol, strict=True)


def outer(x, c):
    return x[:, :, None] * c[:, None, :]


@in_every_mode
def test_a_weighted_sum_of_outer_products(mode):
    s, x, c = (np.full(n, v, np.float32) for n, v in [(8, 1e20), ((8, 64), 1e20), ((8, 64), 1e-20)])
    total = mode(lambda s, x, c: np.sum(s[:, None, None] * outer(x, c), 0))(s, x, c)
    np.testing.assert_allclose(total, np.full((64, 64), 8e20), rtol=1e-6)


WEIGHTED = {
    "product": lambda s, x, c: np.sum(s[:, None, None] * outer(x, c), 0),
    "quotient": lambda s, x, c: np.sum(outer(x, c) / (1 / s)[:, None, None], 0),
    "contraction": lambda s, x, c: s @ outer(x, c).reshape(8, -1),
    "weights that cancel": lambda s, x, c: np.sum(outer(x, c) * s[0] / s[:, None, None], 0),
    "sums of outer products": lambda s, x, c: np.tensordot(
        s[:4], np.einsum("nti,ntj->nij", x.reshape(4, 2, -1), c.reshape(4, 2, -1)), 1
    ),
}


@in_both_precisions
@pytest.mark.parametrize("name", WEIGHTED)
def test_a_weight_may_suit_the_product_and_neither_factor(name, dtype):
    s, x, c = (1 + np.abs(random(*shape, dtype=dtype)) for shape in [(8,), (8, 40), (8, 50)])
    big = large(dtype)
    mixed = np.where(np.arange(8) % 2, big, 1 / big)[:, None]
    cases = [(s * w, x * a, c / a) for w in (big, 1 / big) for a in (big, 1 / big, mixed)]
    assert_compiled_agrees(WEIGHTED[name], (s, x, c), *cases)
    assert largest_value(rewritten(WEIGHTED[name], s, x, c, rtol=1e-5)) <= 40 * 50


@in_both_precisions
@pytest.mark.parametrize("axes", [(1, 2), 1, None])
def test_the_norm_of_a_weighted_outer_product(dtype, axes):
    def norms(s, x, c):
        return np.sum((outer(x, c) * s[:, None, None]) ** 2, axes)

    s, x, c = (random(*shape, dtype=dtype) for shape in [(8,), (8, 40), (8, 50)])
    big, weight = nearly_largest(dtype) ** dtype(0.9), nearly_largest(dtype) ** dtype(0.4)
    cases = [(s * w, x * a, c / a) for w in (weight, 1 / weight) for a in (big, 1 / big)]
    assert_compiled_agrees(norms, (s, x, c), *cases)


@in_both_precisions
def test_an_infinite_weight_on_terms_that_differ_in_sign(dtype):
    def f(s, x, c):
        return np.sum(s[:, None, None] * np.einsum("nti,ntj->nij", x, c), 0)

    s, x, c = np.ones(4, dtype), np.ones((4, 2, 40), dtype), np.ones((4, 2, 40), dtype)
    s[1], x[:, 0] = np.inf, -3
    assert (fx.jit(f)(s, x, c) == -np.inf).all()


def unrolled(total, xs, cs):
    for x, c in zip(xs, cs, strict=True):
        total = total + x.T @ c
    return total


def scanned(total, xs, cs):
    return fx.scan(lambda total, rows: (total + rows[0].T @ rows[1], None), total, (xs, cs))[0]


def stacked(total, xs, cs):
    return np.sum(np.einsum("nti,ntj->nij", xs, cs), 0)


@in_both_precisions
@pytest.mark.parametrize("f", [unrolled, scanned, stacked])
def test_products_that_are_merged_into_one(f, dtype):
    big, cs = nearly_largest(dtype), np.ones((3, 2, 70), dtype)

    def case(start, terms):
        xs = np.repeat(big * np.array(terms, dtype)[:, :, None], 70, axis=2)
        return np.full((70, 70), big * start, dtype), xs, cs

    cases = [case(0, [[1, 0], [1, -1], [1, -1]]), case(0, [[1, -1], [1, -1], [1, 0]])]
    if f is not stacked:
        cases.append(case(-1.5, [[1, 0], [1, 0], [1, 0]]))
    assert_compiled_agrees(f, *cases)


@pytest.mark.parametrize("f", [unrolled, scanned, stacked])
def test_merged_products_keep_true_infinities_and_nans(f):
    total, xs, cs = random(70, 70), random(3, 2, 70), random(3, 2, 70, seed=1)
    xs[0, 0, :2], cs[0, 0, :3] = (5e-324, 0), (np.inf, np.nan, -np.inf)
    rewritten(f, total, xs, cs)


@in_both_precisions
def test_a_sum_of_sums(dtype):
    rows = nearly_largest(dtype) * np.array([[1, -1], [1, -1], [1, -1], [1, 0]], dtype)
    assert_compiled_agrees(lambda x: x.sum(1).sum(), [rows])
    assert_compiled_agrees(lambda x: x.sum(0).sum(), [rows.T.copy()])


@in_both_precisions
def test_slopes_that_cancel_in_a_sparse_jacobian(dtype):
    def scaled_last(x, a, w):
        return (np.concatenate([x[:1], x[1:] * a[1:]]) - x * a) * w + x

    def scaled_first(x, a, w):
        y = x * w
        return np.concatenate([y[:1], y[1:] * a[1:]]) - y * a + x

    x, big = np.zeros(200, dtype), np.full(200, large(dtype))
    big[0] = 1
    assert_compiled_agrees(fx.jacfwd(scaled_last), (x, big, big))
    assert_compiled_agrees(fx.jacrev(scaled_first), (x, big, big))


@in_both_precisions
def test_ordinary_data_is_not_summed_again(dtype):
    s, x, c = (random(*shape, dtype=dtype) for shape in [(8,), (8, 40), (8, 50)])
    s[:2], x[1], x[2] = (0, 1), np.finfo(dtype).smallest_subnormal, 0
    program = rewritten(WEIGHTED["product"], s, x, c, rtol=1e-5)
    trusted = tuple(node.inputs[0] for node in program.nodes if node.op == "cond")
    assert evaluate(dataclasses.replace(program, outputs=trusted), [s, x, c]) == [True]
