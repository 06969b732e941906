"""Comparisons, boolean and bitwise ops, and selection."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fxforms.core.primitive import Primitive
from fxforms.core.types import DType, Value
from fxforms.ops.cotangents import Masked
from fxforms.ops.families import common_dtype, elementwise

equal: Primitive = elementwise(np.equal)
not_equal = elementwise(np.not_equal)
less = elementwise(np.less)
less_equal = elementwise(np.less_equal)
greater = elementwise(np.greater)
greater_equal = elementwise(np.greater_equal)

isnan = elementwise(np.isnan)
isinf = elementwise(np.isinf)
isfinite = elementwise(np.isfinite)
signbit = elementwise(np.signbit)

# On booleans these are the logical ops.
bitwise_and = elementwise(np.bitwise_and)
bitwise_or = elementwise(np.bitwise_or)
bitwise_xor = elementwise(np.bitwise_xor)
invert = elementwise(np.invert)
left_shift = elementwise(np.left_shift)
right_shift = elementwise(np.right_shift)


def _resolve_where(condition: Any, *branches: Any) -> tuple[DType, ...]:
    return np.dtype(bool), *(common_dtype(*branches),) * 3


def _where_jvp(tangents: Sequence[Value], out: Value, condition: Value, *branches: Value) -> Value:
    return where(condition, *(0 if tangent is None else tangent for tangent in tangents[1:]))


# The condition is a boolean value, never a Python bool.
where: Primitive = elementwise(
    np.where,
    None,
    lambda g, x: Masked(x, g),
    lambda g, x: Masked(~x, g),
    resolve=_resolve_where,
    jvp=_where_jvp,
)
