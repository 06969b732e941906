import numpy as np
import pytest

import fxforms as fx


@pytest.fixture(autouse=True)
def rng():
    """A seeded generator. Layers, which draw from the keyless stream, are seeded too."""
    fx.random.seed(0)
    return np.random.default_rng(0)
