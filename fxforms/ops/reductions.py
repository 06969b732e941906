"""Reductions. `axes` is sorted and not negative, and the result keeps the operand's dtype."""

import functools
import math
from collections.abc import Callable

import numpy as np

from fxforms import ops
from fxforms.core.primitive import Primitive, Pullback, Rule
from fxforms.core.types import ArrayType, Shape, Value
from fxforms.ops.families import per_argument


@functools.lru_cache(maxsize=1024)
def kept_shape(shape: Shape, axes: Shape) -> Shape:
    """The shape that `keepdims=True` gives."""
    return tuple(1 if axis in axes else size for axis, size in enumerate(shape))


def _restore_axes(reduced: Value, shape: Shape, axes: Shape) -> Value:
    """`reduced`, in a shape that broadcasts against the operand that it was reduced from."""
    if not axes or axes[-1] == len(axes) - 1:
        return reduced
    return ops.reshape(reduced, shape=kept_shape(shape, axes))


def _impl(ufunc: np.ufunc) -> Rule:
    return lambda x, *, axes: ufunc.reduce(x, axes, x.dtype.type)


def _infer(ufunc: np.ufunc) -> Rule:
    def infer(x: ArrayType, *, axes: Shape) -> ArrayType:
        if list(axes) != [axis for axis in range(x.ndim) if axis in axes]:
            raise ValueError(f"a reduction of {x} takes sorted axes from 0 up, but got {axes}")
        if ufunc.identity is None and any(x.shape[axis] == 0 for axis in axes):
            raise ValueError(
                f"zero-size array to reduction operation {ufunc.__name__} which has no identity"
            )
        return ArrayType(tuple(n for axis, n in enumerate(x.shape) if axis not in axes), x.dtype)

    return infer


@functools.cache
def _past_batch(axes: Shape) -> Shape:
    return tuple(axis + 1 for axis in axes)


def _reduction(
    name: str, ufunc: np.ufunc, scale: Callable[[Value, Value, Value, Shape], Value] | None = None
) -> Primitive:
    """`scale(g, out, x, axes)` multiplies `g` by the derivative with respect to each element."""
    primitive = Primitive(
        name,
        _impl(ufunc),
        _infer(ufunc),
        batch=lambda batch, x, *, axes: primitive(x, axes=_past_batch(axes)),
        family="reduction",
    )
    if scale is not None:
        primitive.jvp = lambda tangents, out, x, *, axes: reduce_sum(
            scale(tangents[0], out, x, axes), axes=axes
        )
        primitive.vjp = per_argument(
            lambda g, out, x, *, axes: scale(_restore_axes(g, x.shape, axes), out, x, axes)
        )
    return primitive


def _share_among_extremes(g: Value, out: Value, x: Value, axes: Shape) -> Value:
    chosen = ops.equal(x, _restore_axes(out, x.shape, axes)) | ops.isnan(x)
    ties = reduce_sum(ops.astype(chosen, x.dtype), axes=axes)
    return ops.where(chosen, g / _restore_axes(ties, x.shape, axes), 0)


def _scale_by_other_factors(g: Value, out: Value, x: Value, axes: Shape) -> Value:
    # The product of those before and those after: out / x would fail at zeros.
    order = [axis for axis in range(x.ndim) if axis not in axes] + list(axes)
    moved = ops.permute(x, order)
    rows = ops.reshape_to(moved, (*out.shape, math.prod(x.shape[axis] for axis in axes)))
    before = ops.shift_in(ops.cumprod(rows), 1)
    after = ops.flip(ops.shift_in(ops.cumprod(ops.flip(rows)), 1))
    others = ops.reshape_to(before * after, moved.shape)
    return g * ops.permute(others, ops.inverse_permutation(order))


def _sum_vjp(position: int, out: Value, x: Value, *, axes: Shape) -> Pullback:
    shape = x.shape
    return lambda g: ops.broadcast_to(_restore_axes(g, shape, axes), shape)


reduce_sum: Primitive = _reduction("reduce_sum", np.add)
reduce_sum.jvp = lambda tangents, out, x, *, axes: reduce_sum(tangents[0], axes=axes)
reduce_sum.vjp = _sum_vjp
reduce_prod = _reduction("reduce_prod", np.multiply, _scale_by_other_factors)
reduce_max = _reduction("reduce_max", np.maximum, _share_among_extremes)
reduce_min = _reduction("reduce_min", np.minimum, _share_among_extremes)
reduce_any = _reduction("reduce_any", np.logical_or)
reduce_all = _reduction("reduce_all", np.logical_and)


def _position_of_extreme(name: str) -> Primitive:
    """The first position of the extreme, or of a NaN, along the last axis."""

    def infer(x: ArrayType) -> ArrayType:
        if x.shape[-1] == 0:
            raise ValueError(f"attempt to get {name} of an empty sequence")
        return ArrayType(x.shape[:-1], np.dtype(np.intp))

    primitive = Primitive(
        name, lambda x: getattr(x, name)(-1), infer, batch=lambda batch, x: primitive(x)
    )
    return primitive


argmax = _position_of_extreme("argmax")
argmin = _position_of_extreme("argmin")
