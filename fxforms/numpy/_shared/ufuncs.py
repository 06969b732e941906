"""Calling a ufunc on tensors: promotion, its keyword arguments, and the table of definitions."""

import contextlib
import functools
import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fxforms.core.types import PYTHON_SCALARS, DType, shape_of
from fxforms.numpy._shared.registry import Function, name_of, run_untraced, unsupported_argument
from fxforms.tensor.assignment import store
from fxforms.tensor.convert import (
    as_tensor,
    layout_of_any,
    map_nested,
    released,
    result_tensor,
    value_as,
    value_of,
    weak_kind,
)
from fxforms.tensor.dispatch import FUNCTIONS, Implementation, register
from fxforms.tensor.layout import elementwise_layout, packed, unknown_unless_flat
from fxforms.tensor.tensor import Tensor


def implements_ufunc(
    *ufuncs: np.ufunc | str, using: tuple[Any, ...] = ()
) -> Callable[[Function], Function]:
    """Register what these ufuncs do. One of SciPy's is given as a name: "scipy.special.erf".

    The definition gets tensors that already have the dtypes of NumPy's loop, and its results are
    converted to that loop's. `out`, `where`, `dtype` and `casting` are dealt with for it. A
    generalised ufunc's definition also gets `axes`, `axis` and `keepdims` if it declares them.
    `using` is as for `implements`.
    """

    def decorate(definition: Function) -> Function:
        bound = functools.partial(definition, *using) if using else definition
        for ufunc in ufuncs:
            if isinstance(ufunc, str):
                register(ufunc, bound, _BY_PATH)
            else:
                register(ufunc, promoting(ufunc, bound))
        return definition

    return decorate


# The definitions of other libraries' ufuncs, which enter the main table when they are first met.
_BY_PATH: dict[object, Implementation] = {}


def _operand(x: Any) -> Any:
    return x if type(x) is Tensor or type(x) in PYTHON_SCALARS else as_tensor(x)


def promoting(ufunc: np.ufunc, definition: Implementation) -> Implementation:
    """`definition`, with operands and results converted to the dtypes of NumPy's loop."""
    loops: dict[tuple[Any, ...], tuple[DType, ...]] = {}

    def call(*operands: Any, **core: Any) -> Any:
        operands = tuple(map(_operand, operands))
        kinds = tuple(map(weak_kind, operands))
        if (dtypes := loops.get(kinds)) is None:
            dtypes = loops[kinds] = ufunc.resolve_dtypes((*kinds, *(None,) * ufunc.nout))
        values = list(map(value_as, operands, dtypes))
        result = definition(*map(result_tensor, values), **core)
        outs = list(map(value_as, result if ufunc.nout > 1 else [result], dtypes[ufunc.nin :]))
        tensors = list(map(result_tensor, outs))
        for tensor in tensors:
            if core:
                tensor._set_layout(unknown_unless_flat(tensor.shape))
            elif tensor.ndim > 1 and (ufunc is not np.matmul or tensor.ndim > 2):
                layouts = zip(map(shape_of, values), map(layout_of_any, operands), strict=True)
                tensor._set_layout(elementwise_layout(tensor.shape, layouts))
        return released(tuple(tensors) if ufunc.nout > 1 else tensors[0])

    return call


def _definition_of(ufunc: np.ufunc) -> Callable[..., Any] | None:
    if ufunc not in FUNCTIONS:
        for path, definition in _BY_PATH.items():
            module, _, name = str(path).rpartition(".")
            if getattr(sys.modules.get(module), name, None) is ufunc:
                with contextlib.suppress(ValueError):  # another thread met it at the same time
                    register(ufunc, promoting(ufunc, definition))
    return FUNCTIONS.get(ufunc)


def call_ufunc(ufunc: np.ufunc, method: str, inputs: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """Any use of a ufunc. Its methods are registered as `np.ufunc.reduce` and so on."""
    call = _definition_of(ufunc)
    if method != "__call__":
        if "out" in kwargs:
            (kwargs["out"],) = kwargs["out"]
        if call is not None and (definition := FUNCTIONS.get(getattr(np.ufunc, method))):
            return definition(ufunc, *inputs, **kwargs)
        return run_untraced(getattr(ufunc, method), *inputs, **kwargs)

    outs = kwargs.pop("out", (None,) * ufunc.nout)
    mask = kwargs.pop("where", True)
    casting = kwargs.get("casting", "same_kind")
    if call is None:
        result = run_untraced(ufunc, *inputs, **kwargs)
    elif mask is True:
        result = _call_with_options(ufunc, call, inputs, **kwargs)
    else:
        if (mask_dtype := as_tensor(mask).dtype).kind != "b" and type(mask) not in PYTHON_SCALARS:
            raise TypeError(f"Cannot cast array data from {mask_dtype!r} to dtype('bool')")
        with np.errstate(all="ignore"):  # NumPy would not have computed the other elements
            result = _call_with_options(ufunc, call, inputs, **kwargs)

    def deliver(part: Any, out: Any) -> Any:
        if out is not None:
            return store(out, part, name_of(ufunc), casting, mask)
        return part if mask is True else FUNCTIONS[np.where](mask, part, part.dtype.type(0))

    return tuple(map(deliver, result, outs)) if ufunc.nout > 1 else deliver(result, outs[0])


def _call_with_options(
    ufunc: np.ufunc,
    call: Callable[..., Any],
    inputs: Sequence[Any],
    *,
    dtype: Any = None,
    signature: Any = None,
    casting: Any = "same_kind",
    order: str = "K",
    subok: bool = True,  # there are no subclasses to keep
    **core: Any,
) -> Any:
    if dtype is not None:
        signature = (*(None,) * ufunc.nin, *(np.dtype(dtype),) * ufunc.nout)
    if signature is not None or casting != "same_kind":
        kinds = (*map(weak_kind, inputs), *(None,) * ufunc.nout)
        chosen: Any = {} if signature is None else {"signature": signature}
        dtypes = ufunc.resolve_dtypes(kinds, casting=casting, **chosen)
        inputs = list(map(result_tensor, map(value_as, inputs, dtypes)))
    if order not in ("K", "C", "F"):
        raise unsupported_argument(ufunc, f"order={order!r}")
    result = call(*inputs, **core)

    def reordered(x: Any) -> Tensor:
        axes = range(x.ndim)[:: 1 if order == "C" else -1]
        return Tensor(value_of(x), layout=packed(x.shape, axes)) if x.ndim > 1 else x

    return result if order == "K" else released(map_nested(reordered, result))


register(np.ndarray.__array_ufunc__, call_ufunc)
