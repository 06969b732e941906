import numpy as np
import pytest

from tests.modes import in_every_mode

REDUCTIONS = [np.sum, np.prod, np.max, np.min, np.cumsum, np.cumprod, np.nansum, np.nancumsum]


@in_every_mode
@pytest.mark.parametrize(("dtype", "out_dtype"), [(bool, np.uint64), (float, np.int32)])
def test_out_may_be_of_a_lower_kind(mode, dtype, out_dtype):
    functions = [*REDUCTIONS, np.add.reduce, np.maximum.accumulate]

    def f(x, outs):
        return [g(x, 0, out=out.copy()) for g, out in zip(functions, outs, strict=True)]

    x = np.array([[1.5, 0.0], [2.25, 3.0]]).astype(dtype)
    outs = [np.zeros(g(x, 0).shape, out_dtype) for g in functions]
    for found, expected in zip(mode(f)(x, outs), f(x, outs), strict=True):
        np.testing.assert_array_equal(found, expected, strict=True)
