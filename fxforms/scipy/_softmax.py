"""Counterparts of the functions in `scipy.special` that normalise exponentials.

The largest term is kept apart from the sum of the others. So where one term dominates, values and
derivatives are small numbers with full relative accuracy, not differences of numbers near 1.
"""

import math
from typing import Any

import numpy as np

from fxforms import ops
from fxforms.core.types import Shape, Value
from fxforms.numpy._reductions import reduced_axes
from fxforms.tensor.convert import promoted, released, result_tensor


def _sum(x: Value, axes: Shape) -> Value:
    return ops.reshape_to(ops.reduce_sum(x, axes=axes), ops.kept_shape(x.shape, axes))


def _leader(x: Value, axes: Shape) -> Value:
    """A mask of the first element with the largest real part, among each set that is summed."""
    sizes = [x.shape[axis] for axis in axes]
    others = tuple(axis for axis in range(x.ndim) if axis not in axes)
    moved = ops.permute(ops.real(x) if x.dtype.kind == "c" else x, [*others, *axes])
    rows = ops.reshape_to(moved, (*moved.shape[: len(others)], math.prod(sizes)))
    first = ops.reshape_to(ops.argmax(rows), ops.kept_shape(x.shape, axes))
    return ops.equal(first, np.arange(math.prod(sizes)).reshape(ops.kept_shape(x.shape, others)))


def _relative_to_leader(a: Any, axis: Any) -> tuple[Value, Value]:
    """`a` less its largest element, and the sum of the exponentials of the others."""
    x = promoted(a, inexact=True)[0]._read()
    axes = reduced_axes(axis, x.ndim)
    leader = _leader(x, axes)
    top = _sum(ops.where(leader, x, 0), axes)
    shifted = ops.where(leader & ops.isfinite(top), 0, x - top)
    return shifted, _sum(ops.where(leader, 0, ops.exp(shifted)), axes)


def softmax(x: Any, axis: Any = None) -> Any:
    """`exp(x) / sum(exp(x))` over `axis`, which by default is all axes."""
    shifted, rest = _relative_to_leader(x, axis)
    return released(result_tensor(ops.exp(shifted) / (1 + rest)))


def log_softmax(x: Any, axis: Any = None) -> Any:
    """`x - logsumexp(x)` over `axis`, which by default is all axes."""
    shifted, rest = _relative_to_leader(x, axis)
    return released(result_tensor(shifted - ops.log1p(rest)))


def _finite_or_zero(x: Value) -> Value:
    return ops.where(ops.isfinite(x), x, 0)


def _plain_log_sum(x: Value, axes: Shape) -> Value:
    leader = _leader(x, axes)
    top = _sum(ops.where(leader, x, 0), axes)
    return top + ops.log1p(_sum(ops.where(leader, 0, ops.exp(x - _finite_or_zero(top))), axes))


def _weighted_sum(x: Value, weights: Value, axes: Shape) -> tuple[Value, Value]:
    """A shift, and the sum of `weights * exp(x - shift)`."""
    unused = ops.equal(weights, 0)
    sizes = ops.where(unused, -np.inf, ops.real(ops.stop_gradient(x)))
    shift = _finite_or_zero(_sum(ops.where(_leader(sizes, axes), sizes, 0), axes))
    # A term with no weight still has a derivative in it, but must not turn into 0 * inf.
    fits = ops.less(ops.real(x) - shift, math.log(np.finfo(x.dtype).max) - 1)
    return shift, _sum(weights * ops.exp(ops.where(unused & ~fits, -np.inf, x - shift)), axes)


def logsumexp(
    a: Any, axis: Any = None, b: Any = None, keepdims: bool = False, return_sign: bool = False
) -> Any:
    """`log(sum(b * exp(a)))` over `axis`, without overflow.

    With `return_sign`, the logarithm of the sum's magnitude, and the sum's sign.
    """
    values = [x._read() for x in promoted(*([a] if b is None else [a, b]), inexact=True)]
    shape = np.broadcast_shapes(*(value.shape for value in values), (1,))
    x, *weights = (ops.broadcast_to(value, shape) for value in values)
    axes = reduced_axes(axis, len(shape))
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        if not x.size:
            shift, total = 0, _sum(x, axes)
        elif weights or return_sign or x.dtype.kind == "c":
            shift, total = _weighted_sum(x, weights[0] if weights else x.dtype.type(1), axes)
        else:
            return _reduced(_plain_log_sum(x, axes), axes, keepdims)
        if not return_sign:
            return _reduced(ops.log(total) + shift, axes, keepdims)
        size = ops.absolute(total)
        sign = total / size if total.dtype.kind == "c" else ops.sign(total)
        return _reduced(ops.log(size) + shift, axes, keepdims), _reduced(sign, axes, keepdims)


def _reduced(x: Value, axes: Shape, keepdims: bool) -> Any:
    shape = tuple(size for axis, size in enumerate(x.shape) if keepdims or axis not in axes)
    return released(result_tensor(ops.reshape_to(x, shape)))
