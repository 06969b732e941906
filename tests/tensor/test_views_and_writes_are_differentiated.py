"""Each view and write of the random programs, with each of its keys, under `jvp` and `grad`."""

import numpy as np
import pytest

from tests.programs.laws import Derivative, check_stack
from tests.programs.listing import Input
from tests.programs.views_and_writes import KEYS, VIEWS, WRITES

STEPS = VIEWS | WRITES
TAKE_A_KEY = ["index", "assign", "assign_part", "update_part"]


@pytest.mark.parametrize("name", STEPS)
def test_derivatives_through_a_step(name):
    rng, checked = np.random.default_rng(0), 0
    for choice in range(len(KEYS) if name in TAKE_A_KEY else 3):
        for shapes in [((2, 2, 2), (2, 2, 2)), ((3, 2), (2,)), ((4,), ())]:
            inputs = [Input(np.asarray(rng.normal(size=shape)), None) for shape in shapes]

            def f(a, b, choice=choice):
                result = STEPS[name](a, b, choice)
                return [a, b] if result is None else [a, b, result]

            try:
                f(*(given.array() for given in inputs))
            except (IndexError, ValueError):
                continue
            check_stack(f, inputs, [Derivative("grad")])
            checked += 1
    assert checked
