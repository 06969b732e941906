"""The convolution of two vectors, as in `np.convolve`.

Unlike a network layer's, it pads neither operand, so a NaN spoils only the sums that it is in.
"""

import numpy as np

from fxforms import ops
from fxforms.core.primitive import Primitive, Tangents
from fxforms.core.types import Array, ArrayType, Value
from fxforms.ops.cotangents import Pullback
from fxforms.ops.families import add_terms, all_with_batch


def _one_pair(x: Array, y: Array, start: int, size: int) -> Array:
    shorter, longer = sorted((len(x), len(y)))
    if (start, size) == (shorter - 1, longer - shorter + 1):
        return np.convolve(x, y, "valid")
    if 2 * size < shorter:  # the derivative by a short filter: most of the sums are not wanted
        ends = (len(y) - 1 - start, start + size - len(x))
        return np.convolve(np.pad(x, ends), y, "valid")
    return np.convolve(x, y)[start : start + size]


def _convolve_vectors(x: Array, y: Array, *, start: int, size: int) -> Array:
    out = np.empty((*x.shape[:-1], size), x.dtype)
    for row in np.ndindex(x.shape[:-1]):
        out[row] = _one_pair(x[row], y[row], start, size)
    return out


def _jvp(tangents: Tangents, out: Value, *operands: Value, **params: int) -> Value:
    pairs = zip(tangents, operands[::-1], strict=True)
    return add_terms([convolve_vectors(t, other, **params) for t, other in pairs if t is not None])


def _vjp(position: int, out: Value, *operands: Value, start: int, size: int) -> Pullback:
    length, other = operands[position].shape[-1], operands[1 - position]
    first = other.shape[-1] - 1 - start
    return lambda g: convolve_vectors(g, ops.flip(other), start=first, size=length)


# `size` elements of the full convolution along the last axis, from `start` on. The operands agree
# in dtype and in their other axes, and both lengths lie above `start` and within `start + size`.
convolve_vectors: Primitive = Primitive(
    "convolve_vectors",
    _convolve_vectors,
    infer=lambda x, y, *, start, size: ArrayType((*x.shape[:-1], size), x.dtype),
    batch=lambda batch, *args, **params: convolve_vectors(*all_with_batch(batch, args), **params),
    jvp=_jvp,
    vjp=_vjp,
)
