"""The checks behind the random programs excuse what rounding can do, and nothing else."""

import re
import subprocess
import sys

import numpy as np
import pytest

import fxforms as fx
from tests.processes import ROOT
from tests.programs.laws import Derivative, Jit, Vmap, check_against, check_stack
from tests.programs.listing import Input

GRAD, JVP = Derivative("grad"), Derivative("jvp")


def normal(*shape, dtype=float):
    def draw(rng):
        return np.asarray(rng.normal(size=shape), dtype)

    return Input(draw(np.random.default_rng(0)), draw)


def check_off_by(errors, reference, values):
    found = reference(values)[0] + np.array(errors, values.dtype)
    check_against([found], reference, [Input(values, None)], "a result against its reference")


def shifted_sine(x):
    return [np.sin(x + np.array([0, 1e5], x.dtype))]


def test_an_error_is_excused_where_rounding_could_cause_it():
    check_off_by([0, 0.01], shifted_sine, np.float32([0.3, 0.7]))


@pytest.mark.parametrize(
    ("errors", "dtype"), [([0.01, 0], "f"), ([0, 0.01], "d"), ([0, np.nan], "f")]
)
def test_but_not_in_the_next_element_nor_in_higher_precision_nor_if_nan(errors, dtype):
    with pytest.raises(AssertionError, match="wrong in 1 places"):
        check_off_by(errors, shifted_sine, np.array([0.3, 0.7], dtype))


def test_a_jump_is_excused_only_within_rounding_of_it():
    def steps(x):
        return [np.floor(np.exp(x))]

    values = np.log([3.0, 3.5])
    check_off_by([1 if np.exp(values[0]) < 3 else -1, 0], steps, values)
    with pytest.raises(AssertionError):
        check_off_by([0, -1], steps, values)


def test_noise_reaches_into_loops_and_compiled_calls():
    def looped(x):
        body = fx.jit(lambda x: shifted_sine(x)[0])
        return [fx.scan(lambda carry, _: (body(carry), None), x, np.zeros(1))[0]]

    check_off_by([0, 0.01], looped, np.float32([0.3, 0.7]))


def test_noise_leaves_a_whole_exponent_whole():
    with pytest.raises(AssertionError):
        check_off_by([0.01], lambda x: [x**3], np.array([-1.3]))


def test_the_drift_of_a_long_sum_in_numpy_is_excused():
    columns = Input(np.full((400_000, 2), 0.1, np.float32), None)
    exact = np.full(2, 40_000, np.float32)
    check_against([exact], lambda x: [np.cumsum(x, 0)[-1]], [columns], "a sum")


def test_differences_across_a_kink_are_not_trusted():
    check_stack(lambda x: [np.abs(x)], [Input(np.array([1e-7, -5e-7, 0.0, 2.0]), None)], [JVP])


@pytest.mark.parametrize("slope", [np.nan, 0.0, 1.001])
def test_one_wrong_tangent_among_many_is_caught(slope):
    factors = np.where(np.arange(1001) == 500, slope, 1)
    f = fx.custom_jvp(lambda x: x * 1).defjvp(lambda x, dx: (x[0], dx[0] * factors))
    with pytest.raises(AssertionError, match="jvp against finite differences"):
        check_stack(lambda x: [f(x)], [normal(1001)], [JVP])


WRITES = {
    "to a 0-d sample": (lambda x, y: [np.sin(y, out=y)], (), [Vmap(2, 0)]),
    "to a scalar that samples share": (
        lambda x, y: [np.add(y, np.sin(x), out=y)],
        (),
        [Vmap(2, 0), Vmap(3, 4)],
    ),
    "through a reshape of a transposed result": (
        lambda x, y: [
            z := fx.checkpoint(np.tanh)(x.T * 1.0),
            np.negative(y[0, 0], out=z.reshape(-1)),
        ],
        (3, 3),
        [GRAD],
    ),
}


@pytest.mark.parametrize(("f", "shape", "stack"), WRITES.values(), ids=WRITES)
def test_writes_under_a_stack(f, shape, stack):
    check_stack(f, [normal(*shape), normal(*shape)], [*stack, Jit()])


def test_the_long_run_checks_programs_in_worker_processes():
    command = [
        sys.executable,
        "-m",
        "tests.programs.fuzz",
        "--seed=0",
        "--programs=3",
        "--workers=1",
    ]
    run = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout + run.stderr
    assert re.search(r"^[123] passed", run.stdout, re.MULTILINE)
