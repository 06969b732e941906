"""Questions about an array's type, memory and closeness to another."""

from collections.abc import Callable
from typing import Any

import numpy as np

from fxforms.core.errors import UnsupportedError
from fxforms.core.levels import observe
from fxforms.numpy._operands import array_of, stand_in
from fxforms.numpy._registry import implements, static, tensor_from_numpy
from fxforms.tensor.convert import as_tensor, is_abstract, kind_of, map_nested
from fxforms.tensor.handle import Kind
from fxforms.tensor.tensor import Tensor


def _needs_only_types(function: Callable[..., Any]) -> None:
    @implements(function, exact=True)
    def on_stand_ins(*args: Any, **kwargs: Any) -> Any:
        named = {name: stand_in(value) for name, value in kwargs.items()}
        return map_nested(tensor_from_numpy, function(*stand_in(args), **named))


_function: Any
for _function in (
    np.result_type,
    np.can_cast,
    np.common_type,
    np.iscomplexobj,
    np.isrealobj,
    np.diag_indices_from,
    np.tril_indices_from,
    np.triu_indices_from,
):
    _needs_only_types(_function)


@implements(np.min_scalar_type)
def min_scalar_type(a: Any, /) -> Any:
    x = as_tensor(a)
    return x.dtype if x.ndim else np.min_scalar_type(static(x, "np.min_scalar_type of a scalar"))


@implements(np.may_share_memory, exact=True)
def may_share_memory(a: Any, b: Any, /, max_work: Any = None) -> bool:
    """The answer is exact wherever that is possible, which meets any limit on the work."""
    observe("layout")
    if any(not isinstance(x, Tensor | np.ndarray) or kind_of(x) is not Kind.ARRAY for x in (a, b)):
        return False
    if type(a) is Tensor and type(b) is Tensor:
        return a._overlaps(b)
    # A tensor writes to no plain array while the transform runs, whichever it was made from.
    return False


@implements(np.shares_memory, exact=True)
def shares_memory(a: Any, b: Any, /, max_work: Any = None) -> bool:
    if (shares := may_share_memory(a, b)) and a._root is not b._root:
        raise UnsupportedError(
            "np.shares_memory: one of these arrays was reshaped from the other, and NumPy's choice "
            "of view or copy depends on a layout that is not known here. Use np.may_share_memory."
        )
    return shares


@implements(np.isclose)
def isclose(a: Any, b: Any, rtol: Any = 1e-05, atol: Any = 1e-08, equal_nan: bool = False) -> Any:
    x, y = as_tensor(a), as_tensor(b)
    if y.dtype.kind not in "fc":
        y = y * 1.0
    with np.errstate(invalid="ignore"):
        close = ((abs(x - y) <= atol + rtol * abs(y)) & np.isfinite(y)) | (x == y)
    return close | (np.isnan(x) & np.isnan(y)) if equal_nan else close


def _verdict(holds: Any) -> Any:
    """Whether all of `holds` is true: a Python bool, if that is known yet."""
    everywhere = np.all(holds)
    return everywhere if is_abstract(everywhere) else bool(everywhere)


@implements(np.allclose)
def allclose(a: Any, b: Any, rtol: Any = 1e-05, atol: Any = 1e-08, equal_nan: bool = False) -> Any:
    return _verdict(isclose(a, b, rtol, atol, equal_nan))


@implements(np.array_equal)
def array_equal(a1: Any, a2: Any, equal_nan: bool = False) -> Any:
    if a1 is None or a2 is None:
        return False
    x, y = array_of(a1), array_of(a2)
    if x.shape != y.shape:
        return False
    return _verdict((x == y) | (np.isnan(x) & np.isnan(y)) if equal_nan else x == y)


@implements(np.array_equiv)
def array_equiv(a1: Any, a2: Any) -> Any:
    x, y = array_of(a1), array_of(a2)
    sizes = zip(x.shape[::-1], y.shape[::-1], strict=False)
    return all(m == n or 1 in (m, n) for m, n in sizes) and _verdict(x == y)


@implements(np.iscomplex)
def iscomplex(x: Any) -> Any:
    return np.imag(x) != 0


@implements(np.isreal)
def isreal(x: Any) -> Any:
    return np.imag(x) == 0


def _is_infinity(sign: int) -> Any:
    def test(x: Any, out: None = None) -> Any:
        x = array_of(x)
        if x.dtype.kind == "c":
            raise TypeError(
                f"This operation is not supported for {x.dtype} values: it is ambiguous"
            )
        return x == sign * np.inf

    return test


implements(np.isposinf)(_is_infinity(1))
implements(np.isneginf)(_is_infinity(-1))


@implements(np.count_nonzero)
def count_nonzero(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    return array_of(a).astype(bool).sum(axis, np.intp, keepdims=keepdims)
