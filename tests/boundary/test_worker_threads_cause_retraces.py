"""What a function asks about its arguments counts for `jit`, also when it asks in a thread."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import fxforms as fx


def written_through_a_reshape(x):
    y = x.copy("K")
    y.reshape(-1)[0] = 9
    return y


QUESTIONS = {
    "contiguous": lambda x: x * x.flags.c_contiguous,
    "shares memory": lambda x: x * np.may_share_memory(x, x.reshape(-1)),
    "reshape": written_through_a_reshape,
}
INSIDE = {
    "nothing": lambda f, x: f(x),
    "jit": lambda f, x: fx.jit(f)(x),
    "vjp": lambda f, x: fx.vjp(f, x)[0],
    "cond": lambda f, x: fx.cond(x[1, 1] > 0, f, f, x),
    "checkpoint": lambda f, x: fx.checkpoint(f)(x),
    "scan": lambda f, x: fx.scan(lambda c, _: (c, f(c)), x, length=1)[1][0],
}


def check_in_a_thread(inside, question, *examples):
    with ThreadPoolExecutor(1) as pool:
        jitted = fx.jit(lambda x: pool.submit(INSIDE[inside], question, x).result())
        for x in examples:
            np.testing.assert_array_equal(jitted(x), question(x))


@pytest.mark.parametrize("inside", INSIDE)
@pytest.mark.parametrize("question", QUESTIONS)
def test_another_layout_is_traced_again(question, inside):
    x = np.arange(4.0).reshape(2, 2)
    check_in_a_thread(inside, QUESTIONS[question], x, x.T)


@pytest.mark.parametrize("inside", ["nothing", "jit", "vjp"])
def test_a_read_only_argument_is_traced_again(inside):
    frozen = np.ones(2)
    frozen.flags.writeable = False
    check_in_a_thread(inside, lambda x: x * x.flags.writeable, np.ones(2), frozen)
