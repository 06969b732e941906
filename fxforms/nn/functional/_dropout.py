"""Dropout. It draws from the keyless stream of `fxforms.random` unless it is given a key."""

from typing import Any

from fxforms import ops, random
from fxforms.core.types import Shape, Value
from fxforms.nn.functional._values import floats, returned_in
from fxforms.tensor.convert import value_of
from fxforms.tensor.tensor import ArrayLike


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
