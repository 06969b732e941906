"""Marking a result as having no derivative in some of the values that it comes from."""

import numpy as np

from fxforms import ops
from fxforms.core.types import Axes, Value
from fxforms.ops.families import elementwise, resolve_floating

# -0.0, which can be added to any number without changing it. Its slope is NaN, except that a
# tangent or cotangent of zero stays zero: what does not move, or is not used, needs no slope.
undefined_slope = elementwise(
    lambda x: np.full(np.shape(x), -0.0, np.result_type(x, 1.0))[()],
    lambda g: ops.where(ops.equal(g, 0), 0, g * np.nan),
    name="undefined_slope",
    resolve=resolve_floating,
    decompose=lambda x: ops.broadcast_to(np.result_type(x.dtype, 1.0).type(-0.0), x.shape),
)


def undefined_in(x: Value, causes: Value, axes: Axes) -> Value:
    """`x`, with no derivative in `causes`, whose sum over `axes` must broadcast to its shape."""
    # Marked on both sides of the sum, so that neither tangents nor cotangents can cancel in it.
    total = ops.astype(ops.reduce_sum(undefined_slope(causes), axes=axes), x.dtype)
    return x + undefined_slope(ops.broadcast_to(total, x.shape))
