"""Activation functions and dropout.

Values and derivatives keep their relative accuracy in the tails. Dropout draws from the keyless
stream of `fxforms.random` unless it is given a key.
"""

import math
from typing import Any

from numpy.lib.array_utils import normalize_axis_index

from fxforms import ops, random
from fxforms.core.primitive import Primitive
from fxforms.core.types import Shape, Value
from fxforms.nn.functional._values import chunk, floats, returned, returned_in
from fxforms.ops import networks, special
from fxforms.tensor.convert import value_of
from fxforms.tensor.tensor import ArrayLike


def relu(input: ArrayLike, inplace: bool = False) -> Any:
    """`max(x, 0)`, with slope 0 at 0."""
    return returned_in(input, networks.relu(*floats("relu", input)), inplace)


def leaky_relu(input: ArrayLike, negative_slope: float = 0.01, inplace: bool = False) -> Any:
    """`x` where it is positive, and `negative_slope * x` elsewhere."""
    (x,) = floats("leaky_relu", input)
    positive = ops.astype(x > 0, x.dtype)  # quicker in NumPy than selecting at random
    return returned_in(input, x * (positive + (1 - positive) * float(negative_slope)), inplace)


def hardtanh(
    input: ArrayLike, min_val: float = -1.0, max_val: float = 1.0, inplace: bool = False
) -> Any:
    """`x` clipped to an interval, with slope 0 at both ends."""
    (x,), low, high = floats("hardtanh", input), float(min_val), float(max_val)
    if low > high:
        raise ValueError(f"hardtanh: min_val, {low}, must not exceed max_val, {high}")
    return returned_in(input, ops.where(x <= low, low, ops.where(x >= high, high, x)), inplace)


def relu6(input: ArrayLike, inplace: bool = False) -> Any:
    """`x` clipped to [0, 6]."""
    return hardtanh(input, 0.0, 6.0, inplace)


def _elu(x: Value, alpha: float) -> Value:
    positive = x > 0
    return ops.where(positive, x, alpha * ops.expm1(ops.where(positive, 0, x)))


def elu(input: ArrayLike, alpha: float = 1.0, inplace: bool = False) -> Any:
    """`x` where it is positive, and `alpha * (exp(x) - 1)` elsewhere."""
    return returned_in(input, _elu(floats("elu", input)[0], float(alpha)), inplace)


def selu(input: ArrayLike, inplace: bool = False) -> Any:
    """The multiple of `elu` that keeps a standard normal input at mean 0 and variance 1."""
    (x,) = floats("selu", input)
    return returned_in(input, 1.0507009873554805 * _elu(x, 1.6732632423543772), inplace)


def sigmoid(input: ArrayLike) -> Any:
    """`1 / (1 + exp(-x))`."""
    return returned(ops.logistic(*floats("sigmoid", input)))


def logsigmoid(input: ArrayLike) -> Any:
    """`log(sigmoid(x))`."""
    return returned(-networks.softplus(-floats("logsigmoid", input)[0]))


def tanh(input: ArrayLike) -> Any:
    """The hyperbolic tangent."""
    return returned(ops.tanh(*floats("tanh", input)))


def softplus(input: ArrayLike, beta: float = 1.0, threshold: float = 20.0) -> Any:
    """`log(1 + exp(beta * x)) / beta`, and `x` itself where `beta * x` is above `threshold`."""
    (x,) = floats("softplus", input)
    beta = float(beta)
    scaled = x if beta == 1 else x * beta
    soft = networks.softplus(scaled)
    return returned(ops.where(scaled > float(threshold), x, soft if beta == 1 else soft / beta))


def silu(input: ArrayLike, inplace: bool = False) -> Any:
    """`x * sigmoid(x)`."""
    (x,) = floats("silu", input)
    return returned_in(input, x * ops.logistic(x), inplace)


def mish(input: ArrayLike, inplace: bool = False) -> Any:
    """`x * tanh(softplus(x))`."""
    (x,) = floats("mish", input)
    return returned_in(input, x * ops.tanh(networks.softplus(x)), inplace)


def gelu(input: ArrayLike, approximate: str = "none") -> Any:
    """`x` times the standard normal distribution function, or its "tanh" approximation."""
    (x,) = floats("gelu", input)
    if approximate == "tanh":
        # 1 + tanh(u) is 2 * logistic(2 * u), which does not cancel for negative u.
        return returned(x * ops.logistic(math.sqrt(8 / math.pi) * x * (1 + 0.044715 * x * x)))
    if approximate != "none":
        raise ValueError(f"gelu: approximate must be 'none' or 'tanh', but got {approximate!r}")
    return returned(x * special.ndtr(x))


def glu(input: ArrayLike, dim: int = -1) -> Any:
    """The first half along `dim`, times the sigmoid of the second."""
    (x,) = floats("glu", input)
    axis = normalize_axis_index(dim, x.ndim, "glu")
    if x.shape[axis] % 2:
        raise ValueError(f"glu: axis {dim} must have an even size, but the shape is {x.shape}")
    return returned(chunk(x, axis, 0, 2) * ops.logistic(chunk(x, axis, 1, 2)))


def _normalized(primitive: Primitive, input: ArrayLike, dim: int) -> Any:
    (x,) = floats(primitive.name, input)
    axis = normalize_axis_index(dim, x.ndim, primitive.name)
    return returned(primitive(x, axis=axis) if x.shape[axis] else ops.copy(x))


def softmax(input: ArrayLike, dim: int) -> Any:
    """`exp(x)`, scaled to sum to 1 along `dim`."""
    return _normalized(networks.softmax, input, dim)


def log_softmax(input: ArrayLike, dim: int) -> Any:
    """The logarithm of `softmax`, which stays finite where that underflows."""
    return _normalized(networks.log_softmax, input, dim)


def dropout(
    input: ArrayLike,
    p: float = 0.5,
    training: bool = True,
    inplace: bool = False,
    *,
    key: ArrayLike | None = None,
) -> Any:
    """In training, zero each element with probability `p` and divide the rest by `1 - p`."""
    if not check_probability("dropout", p) or not training:
        return input
    (x,) = floats("dropout", input)
    return returned_in(input, dropped(x, p, x.shape, key), inplace)


def dropout2d(
    input: ArrayLike,
    p: float = 0.5,
    training: bool = True,
    inplace: bool = False,
    *,
    key: ArrayLike | None = None,
) -> Any:
    """Like `dropout`, for whole channels of `(N, C, H, W)`."""
    if not check_probability("dropout2d", p) or not training:
        return input
    (x,) = floats("dropout2d", input)
    if x.ndim != 4:
        raise ValueError(f"dropout2d: expected an input (N, C, H, W), but its shape is {x.shape}")
    return returned_in(input, dropped(x, p, (*x.shape[:2], 1, 1), key), inplace)


def check_probability(name: str, p: float) -> float:
    if not 0 <= p <= 1:
        raise ValueError(f"{name}: the dropout probability must lie in [0, 1], but got {p}")
    return float(p)


def dropped(x: Value, p: float, shape: Shape, key: ArrayLike | None = None) -> Value:
    keep = 1 - float(p)
    kept = value_of(random.bernoulli(key, keep, shape), saved=False)
    return x * (ops.astype(kept, x.dtype) * (1 / keep if keep else 0.0))
