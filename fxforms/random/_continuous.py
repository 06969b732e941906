"""Distributions over the real numbers."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from fxforms import ops
from fxforms.control.while_loop import repeat
from fxforms.core.types import DType, Shape, Value
from fxforms.interpreters.tracing import as_traced
from fxforms.ops.random import KEY_DTYPE
from fxforms.ops.special import gamma_draw, ndtri
from fxforms.random._arguments import (
    ShapeLike,
    checked,
    delivered,
    floating_dtype,
    real_parameter,
    shape_for,
)
from fxforms.random._keys import bits, key_value
from fxforms.tensor.tensor import ArrayLike

_DOUBLE: DType = np.dtype(np.float64)


def unit_interval(words: Value, dtype: DType = _DOUBLE, open_at_zero: bool = False) -> Value:
    """The leading bits as a fraction below 1. Open at zero, it is symmetric about a half."""
    digits = np.finfo(dtype).nmant + 1
    whole = ops.astype(ops.right_shift(words, 64 - digits), np.dtype(f"i{dtype.itemsize}"))
    return ops.astype(whole | 1 if open_at_zero else whole, dtype) * 2.0**-digits


def _open_draw(name: str, key: Any, shape: ShapeLike, dtype: DTypeLike) -> Value:
    floating, sizes = floating_dtype(name, dtype), shape_for(name, shape)
    return unit_interval(bits(key_value(name, key), sizes), floating, open_at_zero=True)


def uniform(
    key: ArrayLike | None = None,
    shape: ShapeLike | None = None,
    dtype: DTypeLike = np.float64,
    minval: ArrayLike = 0.0,
    maxval: ArrayLike = 1.0,
) -> Any:
    """Numbers spread evenly from `minval` to `maxval`. The default range never gives 1."""
    floating = floating_dtype("uniform", dtype)
    low = real_parameter("uniform", "minval", minval, floating)
    width = real_parameter("uniform", "maxval", maxval, floating) - low
    finite = (width >= 0) & (width < np.inf)
    width = checked("uniform", width, finite, "minval to maxval must be a finite range")
    sizes = shape_for("uniform", shape, width.shape)
    return delivered(low + width * unit_interval(bits(key_value("uniform", key), sizes), floating))


def normal(key: Any = None, shape: ShapeLike = (), dtype: DTypeLike = np.float64) -> Any:
    """Normal numbers, of mean 0 and variance 1."""
    return delivered(ndtri(_open_draw("normal", key, shape, dtype)))


def exponential(key: Any = None, shape: ShapeLike = (), dtype: DTypeLike = np.float64) -> Any:
    """Exponential numbers, of mean 1."""
    return delivered(-ops.log(_open_draw("exponential", key, shape, dtype)))


def gamma(
    key: Any = None, a: Any = None, shape: ShapeLike | None = None, dtype: DTypeLike = np.float64
) -> Any:
    """Gamma numbers, of shape parameter `a` and scale 1.

    The derivative with respect to `a` is that of the drawn quantile, so it estimates the
    derivative of an expectation without bias.
    """
    floating, a = floating_dtype("gamma", dtype), real_parameter("gamma", "a", a)
    a = checked("gamma", a, a > 0, "a must be positive")
    sizes = shape_for("gamma", shape, a.shape)
    with np.errstate(all="ignore"):  # rejected proposals may have no logarithm
        draw = _gamma(key_value("gamma", key), ops.stop_gradient(a), sizes)
    return delivered(ops.astype(gamma_draw(a, draw), floating))


def _gamma(key: Value, a: Value, shape: Shape) -> Value:
    """Marsaglia and Tsang's rejection method. Over 95% of its proposals are accepted."""
    mode = ops.where(a < 1, a + 1, a) - 1 / 3
    spread = 1 / ops.sqrt(9 * mode)

    def uniforms(block: Value | None) -> Value:
        return unit_interval(bits(key, shape, block), open_at_zero=True)

    def propose(state: list[Value]) -> list[Value]:
        block, pending, kept = state
        x = ndtri(uniforms(block))
        t = spread * x
        bound = 0.5 * x * x + mode * (3 * ops.log1p(t) - t * (3 + t * (3 + t)))
        rejected = (t <= -1) | (ops.log(uniforms(block + 1)) >= bound)
        return [block + 2, pending & rejected, ops.where(pending, 1 + t, kept)]

    start = [
        as_traced(KEY_DTYPE.type(1)),
        ops.full(shape, True, np.dtype(bool)),
        ops.full(shape, 0, _DOUBLE),
    ]
    axes = tuple(range(len(shape)))
    root = repeat(lambda state: ops.reduce_any(state[1], axes=axes), propose, start)[-1]
    # Below 1, a draw for a + 1 is scaled down.
    shrink = ops.where(a < 1, ops.exp(ops.log(uniforms(None)) / a), 1)
    return mode * root * root * root * shrink
