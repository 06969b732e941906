import numpy as np
import pytest

import fxforms as fx
from fxforms import optim
from tests.compiler.rewrites.checking import largest_value, rewritten
from tests.modes import assert_close, eagerly, in_every_mode

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")  # of the loss on bad samples


def linear(w, x):
    return np.sum(w * x)


def bilinear(w, x, y):
    """Its gradient is the outer product of x and y."""
    return np.sum((x @ w) * y)


def norm(x):
    return np.sqrt(np.square(abs(np.asarray(x)).astype(np.longdouble)).sum())


@in_every_mode
@pytest.mark.parametrize("chunk_size", [None, 2])
@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64, np.complex64])
def test_a_sample_that_is_not_finite_adds_nothing(mode, chunk_size, dtype):
    clipped_sum = mode(
        optim.clipped_grad_sum(lambda *a: linear(*a).real, 1.0, chunk_size=chunk_size)
    )
    xs = np.array([[np.inf, 0], [3, 4], [1, np.nan], [-np.inf, np.inf], [0, 0]], dtype)
    total, norms = clipped_sum(np.ones(2, dtype), xs)
    assert total.dtype == dtype
    assert_close(total, [0.6, 0.8], 6 * np.finfo(dtype).eps)
    assert np.isfinite(norms).tolist() == [False, True, False, False, True]


@in_every_mode
def test_padding_after_a_bad_sample_adds_nothing(mode):
    clipped_sum = optim.clipped_grad_sum(linear, 1.0)
    xs, mask = np.array([[np.inf, 0], [3, 4], [9, 9]]), np.array([True, True, False])
    total, norms = mode(lambda w, xs, mask: clipped_sum(w, xs, mask=mask))(np.ones(2), xs, mask)
    assert_close(total, [0.6, 0.8])
    assert norms.tolist() == [np.inf, 5, 0]


@in_every_mode
@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_gradients_and_bounds_of_every_size(mode, dtype):
    info, rng = np.finfo(dtype), np.random.default_rng(0)
    run = mode(lambda w, xs, bound: optim.clipped_grad_sum(linear, bound)(w, xs)[0])
    sizes = np.ldexp(1.0, np.linspace(info.minexp, info.maxexp - 1, 12).astype(int))
    for size in sizes:
        x = (size * rng.uniform(0.5, 1, (1, 5))).astype(dtype)
        for bound in sizes[1:]:
            unit = np.ldexp(1.0, -np.frexp(bound)[1])
            found = norm(run(np.zeros(5, dtype), x, bound).astype(float) * unit) / unit
            assert found <= bound
            if dtype != np.float64 and bound / size > 1e-37 and norm(x) < 3e38:
                assert found > 0.99 * min(bound, norm(x))


@pytest.mark.parametrize("mode", [eagerly, fx.jit])
@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_large_elements_do_not_hide_the_many_small_ones(mode, dtype):
    x = np.ones((1, 2_000_000), dtype)
    x[0, :64] = 4200
    total, norms = mode(optim.clipped_grad_sum(lambda w, x: w @ x, 1.0))(0 * x[0], x)
    assert 1 - 6 * np.finfo(dtype).eps < norm(total) <= 1
    assert_close(norms, [norm(x)], 1e-7)


def test_float16_sums_do_not_round_up_past_the_bound():
    x = np.ones((1, 10_000), np.float16)
    assert norm(optim.clipped_grad_sum(linear, 1e-5)(0 * x[0], x)[0]) <= 1e-5


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_extreme_factors_of_a_gradient_that_is_never_built(dtype):
    info, rng = np.finfo(dtype), np.random.default_rng(0)
    w, (xs, ys) = np.zeros((200, 200), dtype), rng.uniform(0.5, 1, (2, 8, 200)).astype(dtype)
    clipped_sum = optim.clipped_grad_sum(bilinear, 1.0)
    assert fx.explain(clipped_sum)(w, xs, ys).bytes_planned < 3 * w.nbytes
    assert largest_value(rewritten(clipped_sum, w, xs, ys, rtol=1e-5)) == w.size
    others, compiled = clipped_sum(w, xs[1:], ys[1:])[0], fx.jit(clipped_sum)
    sizes = [
        0,
        np.inf,
        np.nan,
        *np.ldexp(1.0, np.linspace(info.minexp, info.maxexp - 1, 9).astype(int)),
    ]
    for a in sizes:
        for b in sizes:
            x, y = xs.copy(), ys.copy()
            x[0] *= a
            y[0] *= b
            for f in (clipped_sum, compiled):
                assert norm(f(w, x, y)[0] - others) <= 1 + 100 * info.eps, (a, b)


@in_every_mode
@pytest.mark.parametrize("derivative", [fx.jacrev, fx.jacfwd])
def test_the_slope_in_the_bound_ignores_bad_and_zero_samples(mode, derivative):
    xs = np.array([[3, 4], [np.inf, 0], [0, 0], [np.nan, 1]])
    slope = derivative(lambda bound: optim.clipped_grad_sum(linear, bound)(np.ones(2), xs)[0])
    assert_close(mode(slope)(1.0), [0.6, 0.8])
