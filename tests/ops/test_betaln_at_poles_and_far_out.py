import numpy as np
import pytest
from scipy import special

import fxforms as fx
from tests.modes import assert_close, in_every_mode


@in_every_mode
def test_every_pair_of_poles_infinities_and_ordinary_numbers(mode):
    numbers = np.array([np.inf, -np.inf, np.nan, 0, -1, -2, -1.5, -0.25, 0.75, 1, 2.5, 40])
    x, y = np.meshgrid(numbers, numbers)
    assert_close(mode(special.betaln)(x, y), special.betaln(x, y))


@in_every_mode
@pytest.mark.parametrize("large", [1e12, 1e300])
def test_a_negative_operand_beside_a_huge_one(mode, large):
    x, y = np.float64(large), np.float64(-1.5)
    assert_close(mode(special.betaln)(x, y), special.gammaln(y) - y * np.log(x))
    assert_close(mode(fx.grad(special.betaln))(x, y) * x, -y)
    assert_close(mode(fx.jacfwd(special.betaln))(x, y) * x, -y)
