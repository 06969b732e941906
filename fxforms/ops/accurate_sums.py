"""Sums by NumPy that are accurate along any axis.

NumPy adds pairwise only along the axis that is innermost in memory, and one term after another
along the others. `vmap` and `grad` move sums to those axes, where a float32 total stops growing at
2 ** 24, and a float16 one at 2048.
"""

import functools
import math

import numpy as np

from fxforms.core.types import Array, Axes, Axis, DType, Shape

_PLAIN_TERMS = 64  # the most to add one after another, except in float16
_BLOCK = 32  # terms
LONG_PRODUCT = 1 << 14  # the most terms to leave to one call of BLAS with a vector
_PRODUCT_BLOCK = 1 << 10  # terms


@functools.cache
def wider_dtype(dtype: DType) -> DType:
    """The dtype in which a long sum of `dtype` can be added one term after another."""
    return np.promote_types(dtype, np.float64) if dtype.kind in "fc" else dtype


@functools.lru_cache(maxsize=1024)
def _sequential_axes(shape: Shape, strides: Shape, axes: Axes, dtype: DType) -> Shape:
    """The axes that NumPy would add too many terms along in turn, longest first, if it would."""
    if dtype.kind not in "fc" or 0 in shape:
        return ()
    long = sorted((axis for axis, n in enumerate(shape) if n > 1), key=lambda i: abs(strides[i]))
    sequential = [axis for axis in long if axis in axes]
    step = abs(strides[long[0]]) if long else 0
    for axis in long:  # those that NumPy merges into its inner loop
        if axis not in axes or abs(strides[axis]) != step or (step == 0 and len(long) > 1):
            break
        sequential.remove(axis)
        step *= shape[axis]
    most = 1 if dtype == np.float16 else _PLAIN_TERMS
    if math.prod(shape[axis] for axis in sequential) <= most:
        return ()
    return tuple(sorted(sequential, key=lambda axis: -shape[axis]))


def accurate_sum(x: Array, *, axes: Axes) -> Array:
    """`x` summed over sorted `axes`, in its own dtype."""
    if x.ndim < 2 or not (sequential := _sequential_axes(x.shape, x.strides, axes, x.dtype)):
        total: Array = np.add.reduce(x, axes, None if x.dtype.kind == "f" else x.dtype.type)
        return total
    if x.dtype == np.float16:
        rounded: Array = np.add.reduce(x, axes, np.float64).astype(np.float16)
        return rounded
    inner = tuple(axis for axis in axes if axis not in sequential)
    if any(x.shape[axis] > 1 for axis in inner):
        return accurate_sum(np.add.reduce(x, inner, keepdims=True), axes=axes)
    return accurate_sum(_sums_of_blocks(x, sequential[0]), axes=axes)


def accurate_matmul(x: Array, y: Array) -> Array:
    """`x @ y`, for equal stacks of matrices with a long inner axis, a block of terms at a time.

    BLAS does that itself for two matrices, but adds a vector's terms in turn if they lie apart.
    """
    if x.dtype.char not in "fF":
        return x @ y
    count, left = divmod(x.shape[-1], _PRODUCT_BLOCK)
    rows = x[..., left:].reshape(*x.shape[:-1], count, _PRODUCT_BLOCK).swapaxes(-2, -3)
    columns = y[..., left:, :].reshape(*y.shape[:-2], count, _PRODUCT_BLOCK, y.shape[-1])
    rest: Array = x[..., :left] @ y[..., :left, :]
    return accurate_sum(rows @ columns, axes=(x.ndim - 2,)) + rest


def _sums_of_blocks(x: Array, axis: Axis) -> Array:
    """`x` with each block of terms along `axis` replaced by its sum."""
    before, size, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    block = min(size, _BLOCK)
    count, left = divmod(size, block)
    lead = (slice(None),) * axis
    # A block takes every `count`th term, so that NumPy's inner loop is long even if rows are short.
    blocks = x[(*lead, slice(size - left))].reshape(*before, block, count, *after)
    sums: Array = np.add.reduce(blocks, axis)
    if left:
        rest = x[(*lead, slice(-left, None))]
        sums[(*lead, slice(1))] += np.add.reduce(rest, axis, keepdims=True)
    return sums
