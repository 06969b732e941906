import numpy as np
import pytest

import fxforms as fx
from tests.compiler.rewrites.checking import largest_value, op_names, random, rewritten

BATCH, INPUTS, HIDDEN = 12, 40, 30


def loss(params, x):
    first, bias, second = params
    return np.sum(np.tanh(np.tanh(x @ first + bias) @ second.T) ** 2)


def clipped_inside(params, xs):
    def one(x):
        grads = fx.grad(loss)(params, x)
        norm = np.sqrt(sum(np.sum(g**2) for g in grads))
        return [g * np.minimum(1, 1 / norm) for g in grads]

    return [g.sum(0) for g in fx.vmap(one)(xs)]


def per_sample(params, xs):
    return fx.vmap(fx.grad(loss), (None, 0))(params, xs)


def clipped_by_tensordot(params, xs):
    grads = per_sample(params, xs)
    norms = np.sqrt(sum((g * g).reshape(BATCH, -1).sum(1) for g in grads))
    return [np.tensordot(1 / np.maximum(norms, 1), g, 1) for g in grads]


def clipped_by_dividing(params, xs):
    rows = [g.reshape(BATCH, -1) for g in per_sample(params, xs)]
    norms = np.sqrt(sum(fx.vmap(np.dot)(g, g) for g in rows))
    return [np.mean(g / np.maximum(norms, 1)[:, None], axis=0) for g in rows]


def clipped_as_one_vector(params, xs):
    flat = np.concatenate([g.reshape(BATCH, -1) for g in per_sample(params, xs)], axis=1)
    scale = np.minimum(1, 1 / np.sqrt(np.sum(np.abs(flat) ** 2, axis=1)))
    return scale @ flat, np.sum(flat * scale[:, None], axis=0)


def mean_gradient(params, xs):
    return [g.mean(0) for g in per_sample(params, xs)]


def network(dtype):
    shapes = (INPUTS, HIDDEN), (HIDDEN,), (20, HIDDEN)
    return [random(*shape, dtype=dtype) / 4 for shape in shapes], random(BATCH, INPUTS, dtype=dtype)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    "f",
    [
        clipped_inside,
        clipped_by_tensordot,
        clipped_by_dividing,
        clipped_as_one_vector,
        mean_gradient,
    ],
)
def test_no_per_sample_weight_gradient_is_built(f, dtype):
    program = rewritten(f, *network(dtype), rtol=100 * np.finfo(dtype).eps)
    assert largest_value(program) < 2 * INPUTS * HIDDEN


def test_second_moments_are_one_contraction():
    def f(params, xs):
        return np.mean(per_sample(params, xs)[0] ** 2, axis=0)

    assert largest_value(rewritten(f, *network(np.float32), rtol=1e-5)) == INPUTS * HIDDEN


def test_a_broadcast_product_that_is_summed_is_a_contraction():
    program = rewritten(lambda a, b: (a[:, :, None] * b).sum(1), random(20, 30), random(30, 25))
    assert "contract" in op_names(program) and largest_value(program) <= 30 * 25


@pytest.mark.parametrize(("dtype", "huge"), [(np.float32, 1e30), (np.float64, 1e200)])
def test_factored_norms_keep_extreme_and_special_values(dtype, huge):
    a, b = random(9, 30, dtype=dtype), random(9, 20, dtype=dtype)
    a[0] *= huge
    b[0] /= huge
    a[1], b[1] = huge, 0
    a[2], b[2] = huge, huge
    a[3, 0] = a[4, 0] = b[5, 0] = np.inf
    b[4, 1] = a[5, 1] = 0
    a[6, 3] = np.nan
    a[7, 0], b[7] = np.inf, 1 / huge

    def norms(a, b):
        return np.sum(fx.vmap(np.outer)(a, b) ** 2, axis=(1, 2))

    assert largest_value(rewritten(norms, a, b, rtol=100 * np.finfo(dtype).eps)) == a.size


@pytest.mark.parametrize("axes", [0, 1, 2, (0, 1), (0, 2), (1, 2), None])
@pytest.mark.parametrize("shape", [(8, 30, 20), (8, 20, 30), (240, 1, 20), (4, 2, 600)])
def test_any_sum_of_a_reshaped_product_is_kept(axes, shape):
    def f(a, b, weights):
        product = fx.vmap(np.outer)(a, b).reshape(shape)
        sums = product, product**2, product * weights, product.T.T / weights[0, 0, 0]
        return [np.sum(x, axis=axes) for x in sums]

    a = random(8, 30, dtype=np.float32)
    a[2, 3] = np.inf
    rewritten(
        f, a, random(8, 20, dtype=np.float32), random(shape[0], 1, 1, dtype=np.float32), rtol=1e-4
    )


def test_hundreds_of_products_may_be_joined_one_at_a_time():
    def f(x, y):
        flat = np.zeros((8, 1))
        for shift in range(250):
            product = (x + shift)[:, :, None] * y[:, None]
            flat = np.concatenate([flat, product.reshape(8, -1)], axis=1)
        return np.sum(flat**2, axis=1)

    rewritten(f, random(8, 32), random(8, 16))
