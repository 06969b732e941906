import numpy as np
import pytest

from tests.compiler.rewrites.checking import largest_value, random, rewritten

ROWS = np.arange(8)[:, None, None] > 1


@pytest.mark.parametrize(
    ("mask", "other", "is_built"),
    [(ROWS, 0, False), (ROWS, 1, True), (np.arange(64) > 1, 0, True)],
    ids=["rows", "rows filled with ones", "columns of one factor"],
)
def test_a_masked_sum_is_not_spoiled_by_what_it_leaves_out(mask, other, is_built):
    def f(x, y, weights, mask):
        return np.tensordot(weights, np.where(mask, x[:, :, None] * y[:, None, :], other), 1)

    x, y = random(8, 64), random(8, 64, seed=1)
    x[0, 3], y[1, 0] = np.inf, np.nan
    assert (largest_value(rewritten(f, x, y, random(8), mask)) > 64 * 64) == is_built


def test_a_norm_in_float64_is_taken_from_float32_factors():
    def f(x, y):
        return np.square((x[:, :, None] * y[:, None, :]).reshape(8, -1).astype(float)).sum(1)

    x = random(8, 64, dtype=np.float32)
    assert largest_value(rewritten(f, 1e10 * x, 1e15 * x, rtol=1e-6)) == x.size
