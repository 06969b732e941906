import math
import os
import subprocess
import sys

import numpy as np
import pytest

import fxforms as fx


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    ("shape", "axis"),
    [
        ((3_000_001,), 0),
        ((20, 100_003), 1),
        ((400_003, 3), 0),
        ((50_001, 40), 0),
        # Too little work to share, so that only the limit on terms keeps a chunk short.
        ((1000, 40), 0),
        ((2047, 16), 0),
    ],
)
def test_a_long_sum_of_equal_terms_does_not_drift(shape, axis, dtype):
    x = np.full(shape, 0.1, dtype)
    exact = math.fsum([float(dtype(0.1))] * shape[axis])
    total = fx.jit(lambda x: x.sum(axis))(x)
    np.testing.assert_allclose(total, exact, rtol=16 * np.finfo(dtype).eps)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("n", [3, 37, 100_003])
def test_special_values_come_through_as_in_numpy(n, dtype):
    def f(x):
        return x.sum(), x.prod(), x.max(), x.min(), x.argmax(), x.argmin()

    compiled = fx.jit(f)
    for specials in [(np.inf,), (-np.inf,), (np.nan,), (np.inf, -np.inf), (np.nan, np.nan)]:
        for places in [(0, n - 1), (n - 1, n // 2)]:
            x = np.ones(n, dtype)
            x[list(places[: len(specials)])] = specials
            with np.errstate(invalid="ignore"):
                np.testing.assert_array_equal(compiled(x), f(x))


@pytest.mark.parametrize("shape", [(1000,), (200_000,), (1000, 20)])
def test_a_product_overflows_only_where_numpys_does(shape):
    x = np.full(shape, 2.0**600)
    x[::2] = 2.0**-600
    np.testing.assert_array_equal(fx.jit(lambda x: x.prod(0))(x), x.prod(0))


def test_a_sum_of_negative_zeros_is_positive():
    x = np.full((9, 2), -0.0)
    assert not np.signbit(fx.jit(lambda x: (x.sum(1), x.sum(0)))(x)[0]).any()


_SUMS = """
import hashlib, numpy as np, fxforms as fx
def f(x):
    return x.sum(), x.sum(0), np.sin(x - x.max(1, keepdims=True)).sum(0)
x = np.random.default_rng(0).normal(size=(30_011, 37)).astype(np.float32)
assert "tasks" in str(fx.make_loopnest(f)(x))
print(hashlib.sha256(b"".join(y.tobytes() for y in fx.jit(f)(x))).hexdigest())
"""


def test_the_number_of_threads_changes_no_bit():
    def digest(threads):
        environment = {**os.environ, "FXFORMS_NUM_THREADS": threads}
        return subprocess.check_output([sys.executable, "-c", _SUMS], env=environment)

    assert digest("1") == digest("3")
