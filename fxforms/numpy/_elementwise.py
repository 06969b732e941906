"""The basic elementwise functions that are more than one primitive applied as it is."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from fxforms import ops
from fxforms.numpy._promotion import elementwise_function
from fxforms.numpy._registry import NO_VALUE, implements, static, tensor_from_numpy
from fxforms.numpy._ufuncs import implements_ufunc
from fxforms.tensor.convert import (
    apply,
    as_tensor,
    promoted,
    result_dtype,
    result_tensor,
    value_as,
    value_of,
    weak_kind,
)
from fxforms.tensor.handle import READ_ONLY, Kind
from fxforms.tensor.tensor import FUNCTIONS, Tensor
from fxforms.tensor.views import ComplexPart

_BOOL = np.dtype(bool)
_select = elementwise_function(ops.where)


def _comparison(primitive: Any, on_python: Callable[[int, int], bool]) -> Callable[..., Any]:
    compare = elementwise_function(primitive)

    def call(x: Any, y: Any) -> Any:
        if weak_kind(x) is int or weak_kind(y) is int:
            # NumPy compares with a Python int exactly, even one that the other dtype cannot hold.
            x, y = _widened(x), _widened(y)
        try:
            return compare(x, y)
        except OverflowError:
            if result_dtype(x, y).kind in "fc":
                raise
            answer = on_python(x, 0) if type(x) is int else on_python(0, y)
            return result_tensor(ops.full(np.shape(y if type(x) is int else x), answer, _BOOL))

    return call


def _widened(x: Any) -> Any:
    if type(x) is Tensor and weak_kind(x) is int:
        return result_tensor(x._read())
    return x


for _primitive, _on_python in (
    (ops.equal, operator.eq),
    (ops.not_equal, operator.ne),
    (ops.less, operator.lt),
    (ops.less_equal, operator.le),
    (ops.greater, operator.gt),
    (ops.greater_equal, operator.ge),
):
    FUNCTIONS[_primitive.impl] = _comparison(_primitive, _on_python)


def truth(x: Any) -> Tensor:
    """`x != 0`, as a boolean tensor."""
    return result_tensor(value_as(x, _BOOL))


@implements_ufunc(np.logical_and)
def logical_and(x: Tensor, y: Tensor) -> Any:
    return apply(ops.bitwise_and, truth(x), truth(y))


@implements_ufunc(np.logical_or)
def logical_or(x: Tensor, y: Tensor) -> Any:
    return apply(ops.bitwise_or, truth(x), truth(y))


@implements_ufunc(np.logical_xor)
def logical_xor(x: Tensor, y: Tensor) -> Any:
    return apply(ops.bitwise_xor, truth(x), truth(y))


@implements_ufunc(np.logical_not)
def logical_not(x: Tensor) -> Any:
    return apply(ops.invert, truth(x))


@implements_ufunc(np.positive)
def positive(x: Tensor) -> Tensor:
    return x


@implements_ufunc(np.fabs)
def fabs(x: Tensor) -> Any:
    return apply(ops.absolute, x)


@implements_ufunc(np.sign)
def sign(x: Tensor) -> Any:
    if x.dtype.kind != "c":
        return apply(ops.sign, x)
    size, real, imag = abs(x), x.real, x.imag

    def share(part: Tensor, other: Tensor) -> Any:
        # Part by part, since complex division fails on infinite and on subnormal numbers.
        of_infinite = where(np.isinf(part), where(np.isinf(other), np.nan, np.sign(part)), 0)
        divisor = where((size == 0) | np.isinf(size), 1, size)
        return where(np.isinf(size), of_infinite, part / divisor)

    return apply(ops.make_complex, share(real, imag), share(imag, real))


@implements_ufunc(np.divmod)
def divmod_(x: Tensor, y: Tensor) -> tuple[Any, Any]:
    return x // y, x % y


@implements(np.where, exact=True)
def where(condition: Any, x: Any = NO_VALUE, y: Any = NO_VALUE, /) -> Any:
    if x is NO_VALUE and y is NO_VALUE:
        indices = np.nonzero(static(condition, "np.where with one argument"))
        return tuple(map(tensor_from_numpy, indices))
    if x is NO_VALUE or y is NO_VALUE:
        raise ValueError("either both or neither of x and y should be given")
    result = _select(condition if weak_kind(condition) is _BOOL else truth(condition), x, y)
    return result if result.ndim else Tensor(value_of(result))


@implements(np.clip)
def clip(
    a: Any,
    a_min: Any = NO_VALUE,
    a_max: Any = NO_VALUE,
    out: None = None,
    *,
    min: Any = None,
    max: Any = None,
    dtype: Any = None,
) -> Any:
    if (a_min is NO_VALUE) != (a_max is NO_VALUE):
        raise TypeError("clip() needs both a_min and a_max; pass None for a missing bound")
    if a_min is not NO_VALUE and (min is not None or max is not None):
        raise ValueError("Passing `min` or `max` when `a_min` and `a_max` are given is forbidden.")
    low, high = (min, max) if a_min is NO_VALUE else (a_min, a_max)
    a = result_tensor(value_of(a))
    if a.dtype.kind in "iu":
        limits = np.iinfo(a.dtype)
        low = None if type(low) is int and low <= limits.min else low
        high = None if type(high) is int and high >= limits.max else high
    a = promoted(a, *(bound for bound in (low, high) if bound is not None))[0]
    if low is None and high is None:
        return np.positive(a, dtype=dtype)
    a = a if low is None else np.maximum(a, low, dtype=dtype)
    return a if high is None else np.minimum(a, high, dtype=dtype)


def _complex_part(x: Tensor, part: Any) -> Tensor:
    if x._kind is Kind.ARRAY:
        return x._view([ComplexPart(part)])
    kind = Kind.WEAK if x._kind is Kind.WEAK else Kind.SCALAR
    return Tensor(ComplexPart(part).read(x._read()), kind)


@implements(np.real, exact=True)
def real(val: Any) -> Tensor:
    x = as_tensor(val)
    return _complex_part(x, "real") if x.dtype.kind == "c" else x


@implements(np.imag, exact=True)
def imag(val: Any) -> Tensor:
    x = as_tensor(val)
    if x.dtype.kind == "c":
        return _complex_part(x, "imag")
    zeros = Tensor(ops.zeros(x._value), x._kind)
    zeros._refusal = READ_ONLY
    return zeros
