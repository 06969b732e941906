"""Random views and writes leave every array as NumPy leaves it, eagerly and compiled."""

import warnings

import numpy as np
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule

import fxforms as fx
from fxforms.testing import _assert_same
from tests.programs.views_and_writes import VIEWS, WRITES, choose


def steps(table):
    """A function, its two operands, counted back from the newest array, and its choice."""
    operand = st.sampled_from([0, 1, 2, 3, 5, 8])
    return st.tuples(st.sampled_from(list(table.values())), operand, operand, st.integers(0, 63))


def run(program, *inputs):
    """Every array that the program makes, as it is at the end."""
    pool = list(inputs)
    for step, first, second, choice in program:
        result = step(choose(pool[::-1], first), choose(pool[::-1], second), choice)
        pool += [] if result is None else [result]
    return pool


def is_valid(program, inputs):
    """Whether plain NumPy runs it without complaint, on arrays of modest size."""
    try:
        with warnings.catch_warnings(action="error"):
            pool = run(program, *(x.copy("K") for x in inputs))
    except (ArithmeticError, IndexError, TypeError, ValueError, Warning):
        return False
    return all(np.size(x) <= 400 and np.ndim(x) <= 4 for x in pool)


class ViewsAndWrites(RuleBasedStateMachine):
    inputs = None

    @initialize(
        shape=st.sampled_from([(2, 3), (4,), (3, 3), (2, 2, 3), ()]), order=st.sampled_from("CF")
    )
    def start(self, shape, order):
        rng = np.random.default_rng(0)
        self.inputs = [np.array(rng.normal(size=shape), order=order) for _ in range(2)]
        self.program = []

    @rule(step=steps(VIEWS))
    def view(self, step):
        self.extend(step)

    @rule(step=steps(WRITES))
    def write(self, step):
        self.extend(step)

    def extend(self, step):
        if is_valid([*self.program, step], self.inputs):
            self.program.append(step)
            self.compare(lambda f: lambda *xs: fx.vjp(f, *xs)[0])

    def compare(self, transform):
        plain, given = ([x.copy("K") for x in self.inputs] for _ in range(2))
        expected = run(self.program, *plain)
        try:
            found = transform(lambda *xs: run(self.program, *xs))(*given)
        except fx.TransformError as error:
            assert "layout" in str(error)
        else:
            _assert_same((found, given), (expected, plain), "against NumPy")

    def teardown(self):
        if self.inputs:
            self.compare(fx.jit)


TestViewsAndWrites = ViewsAndWrites.TestCase
TestViewsAndWrites.settings = settings(max_examples=60, stateful_step_count=25)
