import inspect

import numpy as np
import pytest

import fxforms as fx
from tests.modes import assert_close, in_every_mode

pytestmark = pytest.mark.filterwarnings("ignore:.*encountered in:RuntimeWarning")


def nan_forward(x):
    y = x - 2
    return np.log(y).sum()


def nan_backward(x):
    length = np.sqrt(np.sum(x * 0))
    return length * 0


def line_of(f, offset):
    return rf"test_detect_anomaly.py, line {inspect.getsourcelines(f)[1] + offset}, in {f.__name__}"


@in_every_mode
def test_the_op_and_the_line_are_named(mode):
    forward, backward = mode(fx.grad(nan_forward)), mode(fx.grad(nan_backward))
    assert np.isnan(backward(np.ones(2))).all()
    with fx.detect_anomaly():
        with pytest.raises(fx.TransformError, match=f"log made a NaN.*{line_of(nan_forward, 2)}"):
            forward(np.ones(2))
        with pytest.raises(FloatingPointError, match=f"pass of sqrt.*{line_of(nan_backward, 1)}"):
            backward(np.ones(2))
        assert_close(forward(np.full(2, 4.0)), [0.5, 0.5])
    assert np.isnan(backward(np.ones(2))).all()


def test_tangents_and_functions_that_are_only_compiled_are_checked():
    with fx.detect_anomaly():
        with pytest.raises(FloatingPointError, match="sqrt"):
            fx.jvp(nan_backward, (np.ones(2),), (np.ones(2),))
        with pytest.raises(FloatingPointError, match="log"):
            fx.jit(nan_forward)(np.ones(2))


def test_a_nan_that_was_given_or_is_masked_is_not_reported():
    with fx.detect_anomaly():
        assert fx.grad(np.sum)(np.array([np.nan])) == 1
        assert fx.grad(lambda x: np.where(x > 0, np.sqrt(x) * 0, x))(0.0) == 1


def test_the_square_of_a_length_is_checked_under_another_transform():
    gradient = fx.vmap(fx.grad(lambda x: np.exp(-np.square(np.abs(x)))))
    with fx.detect_anomaly():
        assert np.isfinite(gradient(np.array([0.0, 1.0]))).all()
        with pytest.raises(FloatingPointError, match="the backward pass of square made a NaN"):
            gradient(np.array([np.inf, 1.0]))
