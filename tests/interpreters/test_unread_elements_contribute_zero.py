"""An element that the result does not depend on contributes zero, even if its slope is infinite.

Each function reads some of `sqrt(x)`, and none of the elements where `x` is 0. Its derivatives must
equal those at a point where the zeros are small numbers, which finite differences check in turn.
"""

import numpy as np
import pytest

import fxforms as fx
from fxforms.nn import functional as F
from tests.modes import assert_close, finite_gradient, in_every_mode

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

X = np.array([[0.0, 0.0, 0.0], [4.0, 9.0, 2.0], [1.0, 3.0, 7.0]])
NEARBY = np.where(X == 0, [1e-4, 2e-4, 3e-4], X)
W = np.arange(1.0, 7.0).reshape(3, 2) / 7


def overwritten(key, r, value=1.0):
    r = r.copy()
    r[key] = value
    return r


def written_twice(r):
    out = np.zeros_like(r)
    out[[0, 0, 1]] = r
    return out


def written_then_unread(r):
    out = np.ones_like(r)
    out[::-1] = r
    out[1] += r[2]
    return out[:2]


def with_slots_swapped(r):
    def step(i, b):
        b[i] = np.sin(b[i + 1])
        return b

    return fx.fori_loop(0, 2, step, r)


USES = {
    "slice": lambda r: r[1:],
    "two slices": lambda r: r[1:, 1:] - r[1:, :-1],
    "slice of a slice": lambda r: r[::-1][:2],
    "element": lambda r: r[1, 2] * r[2, 0],
    "gather": lambda r: r[[1, 2, 1]],
    "gather of a slice": lambda r: r[:, 1:][[0, 2]][1],
    "gather and slice": lambda r: r[[1]] * r[2, 1:2],
    "gather by data": lambda r: r[np.argmax(r[:, 0])],
    "take_along_axis": lambda r: np.take_along_axis(r, np.argmax(r, 0)[None], 0),
    "diagonal": lambda r: np.diagonal(r, -1),
    "tril": lambda r: np.tril(r, -1),
    "reshape": lambda r: r.reshape(-1)[3:],
    "reshape that splits": lambda r: r.reshape(3, 1, 3)[1:],
    "transpose": lambda r: r.T[:, 1:],
    "broadcast": lambda r: (r[:, None] * W.T)[1:],
    "roll": lambda r: np.roll(r, 1, 0)[::2],
    "concatenate": lambda r: np.concatenate([r, r * r])[4:],
    "stack": lambda r: np.stack([r, 2 * r], -1)[1:],
    "split": lambda r: np.split(r, 3)[1],
    "split and slice": lambda r: np.split(r, [2])[0][1] + np.split(r, [2])[1],
    "rows": lambda r: list(r)[2],
    "write": lambda r: overwritten(0, r),
    "write by indices": lambda r: overwritten([0], r),
    "write by a mask": lambda r: overwritten(r < 0.5, r),
    "write of itself": lambda r: overwritten(0, r, r[1]),
    "write that is overwritten": written_twice,
    "write that is not read": written_then_unread,
    "maximum": lambda r: np.maximum(r, 0.5),
    "minimum": lambda r: np.minimum(-0.5, -r),
    "fmax": lambda r: np.fmax(r, 0.5),
    "clip": lambda r: np.clip(r, 0.5, 2.5),
    "relu": lambda r: F.relu(r - 0.5),
    "max": np.max,
    "min": lambda r: np.min(-r, 0),
    "max of rows": lambda r: r.max(1)[1:],
    "max pooling": lambda r: F.max_pool2d(r[None], 2, 1),
    "sort": lambda r: np.sort(r, 0)[1:],
    "sort of rows": lambda r: np.sort(r)[1:],
    "median": np.median,
    "sum": lambda r: r.sum(1)[1:],
    "prod": lambda r: np.maximum(r.prod(1), 0.5),
    "norm": lambda r: np.linalg.norm(r, axis=1)[1:],
    "cumsum": lambda r: np.cumsum(r[::-1], 0)[1],
    "cumprod": lambda r: np.cumprod(1 / r[::-1], 0)[1],
    "softmax": lambda r: F.softmax(np.log(r), -1)[1:],
    "layer norm": lambda r: F.layer_norm(np.log(r), (3,))[1:],
    "product": lambda r: (r @ W)[1:],
    "element of a product": lambda r: (np.log(r) @ np.log(r).T)[1, 2],
    "diagonal of a product": lambda r: np.diag(r @ r.T)[1:],
    "product with a vector": lambda r: np.maximum(r @ W[:, 0], 0.5),
    "product with NaN rows": lambda r: (np.log(r) @ r[1:].T)[1:],
    "where of a product": lambda r: np.where(r[:, 0] > 0.5, np.log(r) @ r[1], 0),
    "where of a sum": lambda r: np.where(r[:, 0] > 0.5, r.sum(1), 0),
    "outer product": lambda r: np.outer(np.log(r[:, 0]), r[1])[1:],
    "corner of an outer product": lambda r: np.outer(np.log(r[:, 0]), np.log(r[:, 1]))[1:, 1:],
    "maximum of an outer product": lambda r: np.maximum(np.outer(r[:, 0], r[:, 1]), 0.5),
    "outer products of rows": lambda r: np.einsum("ij,ik->kij", r.T, r.T)[1:, ::2, 1:],
    "inside jit": fx.jit(lambda r: r[1:]),
    "outside jit": lambda r: fx.jit(np.log)(r)[1:],
    "inside checkpoint": fx.checkpoint(lambda r: np.maximum(r, 0.5)),
    "inside cond": lambda r: fx.cond(r[1, 0] > 0, lambda r: r[1], lambda r: r[2], r),
    "rows of scan": lambda r: fx.scan(lambda c, row: (c, np.log(row)), 0.0, r)[1][1:],
    "inside scan's rows": lambda r: fx.scan(lambda c, row: (c + row[1], c), 0.0, r.T)[0],
    "scan's constant": lambda r: fx.scan(lambda c, i: (c * r[i], c), r[1], np.arange(1, 3))[0],
    "scan's carry": lambda r: fx.scan(lambda c, _: (np.sqrt(c), 0), r, np.arange(2))[0][1:],
    "slots of a carry": with_slots_swapped,
    "while's carry": lambda r: fx.while_loop(lambda c: c[1, 1] > 1.5, np.sqrt, r)[1:],
}
each_use = pytest.mark.parametrize("use", USES.values(), ids=USES)


def loss_of(use):
    return lambda x: np.sum(np.sin(use(np.sqrt(x))))


@each_use
@in_every_mode
def test_gradient(use, mode):
    f = loss_of(use)
    expected = finite_gradient(f, NEARBY)
    assert not expected[0].any()
    for found in mode(lambda x: (fx.grad(f)(x), fx.jacfwd(f)(x)))(X):
        assert_close(found, expected, rtol=1e-6, atol=1e-8)


@each_use
def test_second_derivatives(use):
    f = loss_of(use)
    expected = fx.hessian(f)(NEARBY)
    for outer in (fx.jacfwd, fx.jacrev):
        assert_close(outer(fx.grad(f))(X), expected, atol=1e-10)


@each_use
def test_gradient_of_a_batch(use):
    f = loss_of(use)
    found = fx.grad(lambda xs: fx.vmap(f)(xs).sum())(np.stack([X, X]))
    assert_close(found[1], fx.grad(f)(NEARBY))


@in_every_mode
def test_pair_distances_with_their_diagonal_overwritten(mode):
    def energy(p):
        r = np.sqrt(((p[:, None] - p[None]) ** 2).sum(-1))
        np.fill_diagonal(r, np.inf)
        return np.sum(1 / r)

    for derivative in (fx.grad, fx.jacfwd):
        assert_close(mode(derivative(energy))(X), finite_gradient(energy, X), rtol=1e-6)


@in_every_mode
def test_a_number_that_multiplies_infinities(mode):
    def f(w):
        return np.max(w * np.array([-np.inf, 2.0])) + (np.array([np.nan, 3.0]) * w)[1]

    assert mode(fx.grad(f))(np.float64(1)) == 5


def test_a_boolean_index():
    assert fx.grad(lambda x: np.log(x)[x > 0].sum())(np.array([0.0, 4.0])).tolist() == [0, 0.25]


@in_every_mode
def test_a_zero_that_is_read_is_not_hidden(mode):
    """Its slope is 1, which no rule can know. Zero would be wrong."""
    assert np.isnan(mode(fx.grad(lambda x: np.sum(np.sqrt(x)[:1] ** 2)))(np.zeros(2))[0])


def test_a_shared_matrix_is_not_copied_for_each_sample():
    def loss(x, w):
        return np.sum(np.where(x @ w > 0, x @ w, 0))

    graph = fx.make_fx(fx.vmap(fx.grad(loss), (0, None)))(np.ones((7, 5)), np.ones((5, 3)))
    assert max(var.type.size for node in graph.nodes for var in node.outputs) == 7 * 5


def test_no_mask_is_made_where_no_slope_could_be_infinite():
    graph = fx.make_fx(fx.grad(lambda x, i: np.sum(np.maximum(x[i] + 1, 0))))(X, np.arange(2))
    assert not any(var.dtype == bool for node in graph.nodes for var in node.outputs)
