import numpy as np
import pytest

import fxforms as fx
from fxforms.ir.structure import all_nodes
from tests.compiler.rewrites.checking import op_names, random, rewritten
from tests.ir.test_simplifying_keeps_values import random_rearrangement


def rosenbrock(x):
    return np.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)


def largest_arithmetic(program):
    nodes = [node for node in all_nodes(program) if node.op in ("add", "multiply", "contract")]
    return max(node.outputs[0].type.size for node in nodes)


@pytest.mark.parametrize("outer", [fx.jacfwd, fx.jacrev])
def test_a_banded_hessian_takes_linear_arithmetic(outer):
    assert largest_arithmetic(rewritten(outer(fx.grad(rosenbrock)), random(300))) <= 300


@pytest.mark.parametrize("jacobian", [fx.jacfwd, fx.jacrev])
def test_the_identity_is_not_multiplied_by_a_matrix(jacobian):
    program = rewritten(jacobian(lambda x, w: np.tanh(np.sin(x) @ w)), random(80), random(80, 70))
    assert op_names(program).count("contract") == 1  # that of the function itself


def test_several_arguments_each_get_their_block():
    def f(x, y):
        return np.concatenate([x * y[:90], np.where(y > 0, y, 0), np.maximum(x, 0)])

    program = rewritten(fx.jacfwd(f, (0, 1)), random(90), random(100))
    assert "unit_rows" not in op_names(program)


def test_an_infinite_slope_stays_in_its_own_entry():
    x = np.arange(100.0)
    with np.errstate(divide="ignore"):
        expected = np.diag(0.5 / np.sqrt(x))
    np.testing.assert_allclose(fx.jit(fx.jacfwd(np.sqrt))(x), expected, rtol=1e-15)


@pytest.mark.parametrize("jacobian", [fx.jacfwd, fx.jacrev])
def test_jacobians_of_random_functions_are_kept(jacobian):
    for seed in range(50):

        def f(x, seed=seed):
            rng = np.random.default_rng(seed)
            for _ in range(4):
                x = random_rearrangement(rng, x)
                if x.ndim and rng.random() < 0.4:
                    x = np.sin(x) - x[::-1] / (2 + np.cos(x))
            return x

        rewritten(jacobian(f), random(9, 14))
