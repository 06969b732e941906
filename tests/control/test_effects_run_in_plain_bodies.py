"""A branch or a loop body that runs as plain Python may print and call opaque functions."""

import numpy as np

import fxforms as fx


def noisy_double(x):
    fx.debug_print("{}", x)
    return fx.opaque(lambda x: 2 * x)(x)


def test_in_a_branch_whose_test_is_known(capsys):
    assert fx.cond(True, noisy_double, np.negative, np.float64(3)) == 6
    assert fx.grad(lambda x: fx.cond(x > 0, noisy_double, np.negative, x))(3.0) == 2
    assert capsys.readouterr().out.split() == ["3.0", "3.0"]


def test_in_a_loop_that_runs_step_by_step(capsys):
    steps = [1.0, 2.0]
    assert fx.fori_loop(0, 2, lambda i, x: noisy_double(x + steps[i]), np.float64(0)) == 8
    assert capsys.readouterr().out.split() == ["1.0", "4.0"]
