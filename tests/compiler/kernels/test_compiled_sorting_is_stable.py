import numpy as np
import pytest

import fxforms as fx


@pytest.mark.parametrize("dtype", ["?", "i1", "u8", "f4"])
def test_stable_argsort_is_native_and_equals_numpy(dtype):
    rng = np.random.default_rng(0)
    arrays = [rng.integers(-4, 5, (3, length)).astype(dtype) for length in (1, 2, 7, 16, 333)]
    if dtype == "f4":
        arrays.append(rng.choice([np.nan, np.inf, -np.inf, 0.0, -0.0, 1], (3, 40)).astype(dtype))

    def orders(arrays):
        return [np.argsort(x, axis, kind="stable") for x in arrays for axis in (0, 1)]

    assert not fx.explain(orders)(arrays).numpy_calls
    for got, want in zip(fx.jit(orders)(arrays), orders(arrays), strict=True):
        np.testing.assert_array_equal(got, want, strict=True)
