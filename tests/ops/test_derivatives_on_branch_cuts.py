import numpy as np
import pytest

import fxforms as fx
from tests.modes import assert_close

ALONG_REALS = [np.arcsin, np.arccos, np.arccosh, np.arctanh, np.sqrt, np.log]


@pytest.mark.parametrize("f", [*ALONG_REALS, np.arcsinh, np.arctan])
@pytest.mark.parametrize("position", [-1.5, 1.5])
@pytest.mark.parametrize("side", [0.0, -0.0])
def test_the_slope_along_a_cut_is_that_of_the_side_that_the_zero_names(f, position, side):
    def point(t):
        return np.complex128(complex(t, side) if f in ALONG_REALS else complex(side, t))

    slope = fx.jvp(f, (point(position),), (1.0 if f in ALONG_REALS else 1j,))[1]
    assert_close(slope, (f(point(position + 1e-6)) - f(point(position - 1e-6))) / 2e-6, 1e-7)
