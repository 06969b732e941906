"""Elementwise ops on the binary form of floats, and on the divisors and bits of integers."""

import math

import numpy as np

from fxforms import ops
from fxforms.core.primitive import Primitive
from fxforms.core.types import Value
from fxforms.ops.families import elementwise

gcd = elementwise(np.gcd)
lcm = elementwise(np.lcm)
bitwise_count = elementwise(np.bitwise_count)

spacing = elementwise(np.spacing)
ldexp: Primitive = elementwise(np.ldexp, lambda g, y: ldexp(g, y), None)
binary_exponent = elementwise(
    lambda x: np.frexp(x)[1],
    name="binary_exponent",
    resolve=lambda dtype: np.frexp.resolve_dtypes((dtype, None, None))[::2],
)


def _logaddexp2(x: Value, y: Value) -> Value:
    return ops.maximum(x, y) + ops.log1p(ops.exp2(-ops.absolute(ops.excess(x, y)))) / math.log(2)


logaddexp2 = elementwise(
    np.logaddexp2,
    lambda g, x, y: g * ops.logistic(ops.excess(x, y) * math.log(2)),
    lambda g, x, y: g * ops.logistic(ops.excess(y, x) * math.log(2)),
    decompose=_logaddexp2,
)
