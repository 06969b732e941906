"""Random views and writes leave every array as NumPy leaves it, eagerly and compiled."""

import numpy as np
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule

import fxforms as fx
from fxforms.testing import _assert_same
from tests.programs import VIEWS, WRITES, run, steps, valid_steps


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
        if len(valid_steps([*self.program, step], self.inputs)) > len(self.program):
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
