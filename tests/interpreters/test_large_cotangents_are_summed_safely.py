"""A large cotangent takes further terms in place, which nothing else may see."""

import numpy as np
import pytest

import fxforms as fx
from fxforms.testing import check_grads, check_jit, check_vmap

x = np.linspace(0.5, 1.5, 3 * 10_000).reshape(3, -1)


def used_often(x):
    y = np.sin(x)
    z = y + y + y + y[::-1]
    w = z.copy()
    w[0] = z[1] + y[2]
    return w + z + z + w + fx.checkpoint(lambda a, b: (a, b, a))(w, z)[2] + x + x + x


@pytest.mark.parametrize("check", [check_jit, check_vmap])
def test_the_gradient_is_the_same_under_other_transforms(check):
    gradient = fx.grad(lambda x: np.sum(used_often(x) ** 2))
    check(gradient, [np.stack([x, 2 * x]) if check is check_vmap else x])


def test_derivatives_match_finite_differences():
    check_grads(used_often, [x])


def test_a_pullback_leaves_its_seed_and_its_earlier_results_alone():
    _, pull_back = fx.vjp(lambda x: x + x + x + x, x)
    seed = np.ones_like(x)
    (first,), (second,) = pull_back(seed), pull_back(2 * seed)
    assert (seed == 1).all() and (first == 4).all() and (second == 8).all()
