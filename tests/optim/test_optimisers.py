import tracemalloc

import numpy as np
import pytest

import fxforms as fx
from fxforms import optim
from fxforms.testing import check_grads
from tests.modes import assert_close, eagerly


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def run(optimizer, params, gradients, mode=eagerly):
    state, update = optimizer.init(params), mode(type(optimizer).update)
    for grads in gradients:
        params, state = update(optimizer, params, grads, state)
    return params


def sgd(p, gradients, momentum, nesterov):
    velocity = 0
    for g in gradients:
        g = g + 0.01 * p
        velocity = momentum * velocity + g
        p = p - 0.1 * (g + momentum * velocity if nesterov else velocity)
    return p


def adam(p, gradients, coupled, decoupled):
    mean = square = 0
    for t, g in enumerate(gradients, 1):
        g = g + coupled * p
        mean, square = 0.9 * mean + 0.1 * g, 0.999 * square + 0.001 * g**2
        direction = mean / (1 - 0.9**t) / (np.sqrt(square / (1 - 0.999**t)) + 1e-8)
        p = p - 0.1 * (direction + decoupled * p)
    return p


CASES = [
    (optim.SGD(0.1, weight_decay=0.01), sgd, (0, False)),
    (optim.SGD(0.1, 0.9, weight_decay=0.01), sgd, (0.9, False)),
    (optim.SGD(0.1, 0.9, weight_decay=0.01, nesterov=True), sgd, (0.9, True)),
    (optim.Adam(np.float64(0.1), weight_decay=0.2), adam, (0.2, 0)),
    (optim.AdamW(0.1), adam, (0, 0.01)),
]


@pytest.mark.parametrize("mode", [eagerly, fx.jit])
@pytest.mark.parametrize(("optimizer", "formula", "settings"), CASES)
def test_updates_follow_their_formulas_and_keep_dtypes(rng, mode, optimizer, formula, settings):
    start, gradients = rng.normal(size=3), rng.normal(size=(4, 3))
    params = {"double": start.copy(), "single": start.astype("f"), "number": float(start[0])}
    trees = [{"single": g.astype("f"), "number": float(g[0]), "double": g} for g in gradients]
    found, expected = run(optimizer, params, trees, mode), formula(start, gradients, *settings)
    assert_close(found["double"], expected)
    assert_close(found["number"], expected[0])
    assert_close(found["single"], expected, 1e-5)
    assert found["single"].dtype == np.float32
    assert_close(params["double"], start)


@pytest.mark.parametrize(
    "make", [lambda a, b: optim.SGD(a, b), lambda a, b: optim.AdamW(a, (b, 0.9), weight_decay=a)]
)
def test_training_is_differentiable_even_where_the_gradient_is_zero(rng, make):
    def trained(rate, decay, p, gradients):
        return run(make(rate, decay), p, gradients * [1, 0])

    check_grads(trained, (0.1, 0.5, rng.normal(size=2), rng.normal(size=(2, 2)) + 3))


def test_bad_settings_and_gradients_are_named():
    with pytest.raises(ValueError, match=r"betas\[1\] must lie in"):
        optim.Adam(betas=(0.9, 1))
    with pytest.raises(ValueError, match="lr must lie in"):
        optim.SGD(-1)
    with pytest.raises(ValueError, match=r"grads\['w'\] must have the shape"):
        run(optim.SGD(), {"w": np.ones(2)}, [{"w": np.ones((5, 2))}])
    with pytest.raises(fx.TransformError, match="structure of params"):
        run(optim.Adam(), {"w": np.ones(2)}, [{"b": np.ones(2)}])
    with pytest.raises(TypeError, match="state is the AdamState"):
        optim.Adam().update(1.0, optim.Adam().init(1.0), 1.0)
    with pytest.raises(TypeError, match=r"params\[0\] is not floating"):
        run(optim.SGD(), [np.ones(2, int)], [[np.ones(2)]])


def loss(params, x, label):
    return np.tanh(params["w"] @ x + params["b"])[label]


@pytest.mark.parametrize("mode", [eagerly, fx.jit])
@pytest.mark.parametrize("chunk_size", [None, 3])
def test_clipped_sum_equals_a_loop_over_the_rows_that_count(rng, mode, chunk_size):
    params = {"w": rng.normal(size=(2, 3)), "b": np.float64(0.1)}
    xs, labels = rng.normal(size=(7, 3)), rng.integers(2, size=7)
    grads = [
        fx.ravel_pytree(fx.grad(loss)(params, *row))[0] for row in zip(xs, labels, strict=True)
    ]
    norms = np.linalg.norm(grads, axis=1)
    limit = np.median(norms)
    clipped_sum = mode(optim.clipped_grad_sum(loss, limit, chunk_size=chunk_size))
    for mask in (None, np.array([0, 0, 0, 1, 0, 1, 1], bool), np.zeros(7, bool)):
        kept = np.ones(7, bool) if mask is None else mask
        spoiled = np.where(kept[:, None], xs, np.nan), np.where(kept, labels, 99)
        total, found = clipped_sum(params, *spoiled, mask=mask)
        assert_close(fx.ravel_pytree(total)[0], kept * np.minimum(1, limit / norms) @ grads, atol=0)
        assert_close(found, norms * kept, atol=0)


def test_clipping_an_empty_batch_a_zero_gradient_and_a_nan():
    clipped_sum = optim.clipped_grad_sum(np.dot, 1.0, chunk_size=2)
    w = np.ones(2, np.float32)
    total, norms = clipped_sum(w, np.ones((0, 2)), mask=np.ones(0, bool))
    assert (total.tolist(), total.dtype, norms.shape) == ([0, 0], np.float32, (0,))
    assert_close(clipped_sum(w, np.array([[0.0, 0], [3, 4]]))[0], [0.6, 0.8], 1e-6)
    assert clipped_sum(w, np.array([[np.nan, 100]]))[0].tolist() == [0, 0]


def test_memory_is_bounded_by_the_chunk(rng):
    def elementwise_loss(w, x):
        return np.sin(w * x).sum()

    w, xs = rng.normal(size=20_000), rng.normal(size=200)
    clipped_sum = optim.clipped_grad_sum(elementwise_loss, 1.0, chunk_size=4)
    tracemalloc.start()
    try:
        clipped_sum(w, xs)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert max(peak, fx.explain(clipped_sum)(w, xs).bytes_planned) < 40 * w.nbytes


def test_compiled_clipping_never_builds_a_dense_layers_gradients(rng):
    params, xs = {"w": rng.normal(size=(200, 200)), "b": 0.0}, rng.normal(size=(32, 200))
    explained = fx.explain(optim.clipped_grad_sum(loss, 1.0))
    plan = explained(params, xs, np.zeros(32, int), mask=xs[:, 0] > 0)
    assert plan.bytes_planned < 4 * params["w"].nbytes


def test_bad_batches_are_named():
    clipped_sum, w = optim.clipped_grad_sum(np.dot, 1.0), np.ones(2)
    with pytest.raises(ValueError, match="mask must be 3 booleans"):
        clipped_sum(w, np.ones((3, 2)), mask=np.ones(3))
    with pytest.raises(fx.TransformError, match="one row for each sample"):
        clipped_sum(w, np.ones((3, 2)), np.ones(2))
    with pytest.raises(ValueError, match="max_norm must be one positive"):
        optim.clipped_grad_sum(np.dot, 0)


@pytest.mark.parametrize("mode", [eagerly, fx.jit])
@pytest.mark.parametrize("chunk_size", [None, 1])
def test_half_precision_gradients_are_clipped_rather_than_dropped(mode, chunk_size):
    clipped_sum = mode(optim.clipped_grad_sum(np.dot, 1.0, chunk_size=chunk_size))
    total, norms = clipped_sum(np.zeros(2, np.float16), np.float16([[300, 400]] * 2))
    assert total.dtype == np.float16 and norms.tolist() == [500, 500]
    assert_close(total, [1.2, 1.6], 1e-3)


@pytest.mark.parametrize(("optimizer", "slope"), [(optim.SGD(0.1), -3), (optim.Adam(0.1), -1)])
def test_an_optimiser_with_default_settings_can_be_differentiated(optimizer, slope):
    slopes = fx.grad(lambda o: o.update(1.0, 3.0, o.init(1.0))[0])(optimizer)
    assert_close(slopes.lr, slope, 1e-6)


@pytest.mark.parametrize("mode", [eagerly, fx.jit])
def test_the_loss_never_sees_a_batch_in_which_no_row_counts(mode):
    clipped_sum = optim.clipped_grad_sum(lambda w, x: np.linalg.cholesky(w * x).sum(), 10.0)
    w, xs, masks = np.float32(1), np.ones((2, 1, 1)), np.array([[False, False], [False, True]])
    total, norms = mode(clipped_sum)(w, xs, mask=masks[0])
    assert (total, total.dtype, norms.tolist()) == (0, np.float32, [0, 0])
    totals, norms = mode(fx.vmap(lambda mask: clipped_sum(w, xs, mask=mask)))(masks)
    assert (totals.tolist(), norms.tolist()) == ([0, 0.5], [[0, 0], [0, 0.5]])
