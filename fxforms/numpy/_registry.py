"""How NumPy's functions get their meaning on tensors."""

import functools
import inspect
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

import numpy as np

from fxforms import ops
from fxforms.core.errors import MutationError, UnsupportedError
from fxforms.core.levels import concrete, live_interpreters, without_dead_levels
from fxforms.tensor.byte_order import SwappedArrays
from fxforms.tensor.convert import (
    NUMERIC_KINDS,
    SEQUENCES,
    as_tensor,
    contains_tensor,
    is_traced,
    layout_of_any,
    map_nested,
    released,
    result_tensor,
    takes_writes,
    tensors_in,
    value_of,
)
from fxforms.tensor.handle import READ_ONLY, Kind
from fxforms.tensor.layout import UNKNOWN, copies_in_c_order, layout_of, unknown_unless_flat
from fxforms.tensor.tensor import FUNCTIONS, Tensor

Function = TypeVar("Function", bound=Callable[..., Any])

# What NumPy passes for an argument that was left out, where None would mean something.
NO_VALUE: Any = vars(np)["_NoValue"]
_SCALAR = Kind.SCALAR
# NumPy's reductions cast their result to the dtype of `out`, whatever that is.
_REDUCTIONS = frozenset(
    "sum prod max min amax amin cumsum cumprod trace nansum nanprod nancumsum nancumprod "
    "reduce accumulate reduceat".split()
)


def name_of(function: Any) -> str:
    if isinstance(ufunc := getattr(function, "__self__", None), np.ufunc):
        return f"{name_of(ufunc)}.{function.__name__}"
    if isinstance(function, np.ufunc) and getattr(np, function.__name__, None) is not function:
        namesake = f" (not numpy.{function.__name__})" * hasattr(np, function.__name__)
        return f"the ufunc {function.__name__}{namesake}"
    module = getattr(function, "__module__", None) or "numpy"
    return f"{module}.{getattr(function, '__qualname__', None) or function.__name__}"


def implements(
    *functions: Any, exact: bool = False, c_order: bool = True
) -> Callable[[Function], Function]:
    """Register what these NumPy functions do on tensors. The definition is returned unchanged.

    A definition has NumPy's signature, and may use NumPy's functions and operators on tensors. Any
    of its array arguments may be plain. These things are done for it:

    - If no argument is traced, NumPy's own function runs instead.
    - A parameter named `out` is always `None` to it, and the result is written there afterwards.
    - Results are made new arrays, or scalars if they have no axes. They count as C-contiguous when
      the arguments are in C order; `c_order=False` is for functions where NumPy's may not be.

    With `exact`, the definition always runs and its results stay as they are. That is for functions
    that return views or 0-d arrays, write to an argument, or call the user's code.
    """

    def register(definition: Function) -> Function:
        for function in functions:
            FUNCTIONS[function] = _entry(function, definition, exact, c_order)
        return definition

    return register


def _entry(function: Any, definition: Any, exact: bool, c_order: bool) -> Callable[..., Any]:
    parameters = inspect.signature(definition).parameters
    takes_any_keyword = any(p.kind is p.VAR_KEYWORD for p in parameters.values())
    positional = [name for name, p in parameters.items() if p.kind <= p.POSITIONAL_OR_KEYWORD]
    out_position = positional.index("out") if "out" in positional else None
    casting = "unsafe" if getattr(function, "__name__", None) in _REDUCTIONS else "same_kind"

    @functools.wraps(definition)
    def entry(*args: Any, **kwargs: Any) -> Any:
        out = None
        if kwargs:
            if not takes_any_keyword and (unknown := kwargs.keys() - parameters.keys()):
                raise unsupported_argument(function, min(unknown))
            out = kwargs.pop("out", None) if "out" in parameters else None
        if out_position is not None and len(args) > out_position:
            out, args = args[out_position], (*args[:out_position], None, *args[out_position + 1 :])
        given = (*args, *kwargs.values()) if kwargs else args
        if exact:
            result = definition(*args, **kwargs)
        elif _any_traced(given):
            if SwappedArrays.seen:
                args = tuple(map(_in_native_order, args))
            result = definition(*args, **kwargs)
            if type(result) is not Tensor or result._kind is not _SCALAR:
                ordered = c_order and _all_c_ordered(given)
                result = map_nested(lambda x: _renewed(x, ordered), result)
        else:
            result = _run_numpy(function, args, kwargs)
        return released(result) if out is None else store(out, result, name_of(function), casting)

    return entry


def unsupported_argument(function: Any, argument: str, advice: str = "") -> UnsupportedError:
    return UnsupportedError(
        f"{name_of(function)}: the argument {argument} is not supported on tensors. "
        + (advice or "Leave it out, or call the function outside the transform.")
    )


def static(x: Any, what: str) -> Any:
    """`x` with any tensors in it made plain, for an argument that decides the result's shape."""
    if not contains_tensor(x):
        return x
    advice = (
        "It decides the shape of the result, which cannot depend on data under vmap or jit. Keep "
        "the shape fixed and select with np.where(mask, x, 0)."
    )
    return map_nested(
        lambda item: concrete(item._read(), what, advice) if type(item) is Tensor else item, x
    )


def _in_native_order(x: object) -> object:
    """So that a definition can compare a dtype with `==`."""
    return Tensor(x._read(), x._kind, x._layout) if type(x) is Tensor and x._swapped else x


def _any_traced(items: Sequence[Any]) -> bool:
    if items and type(items[0]) is Tensor and is_traced(items[0]):
        return True
    return any(map(is_traced, tensors_in(items)))


def _all_c_ordered(items: Iterable[Any]) -> bool:
    for item in items:
        if type(item) is not Tensor and isinstance(item, SEQUENCES):
            if not _all_c_ordered(item):
                return False
        elif (layout := layout_of_any(item)) is not None and not copies_in_c_order(
            item.shape, layout
        ):
            return False
    return True


def _renewed(x: Any, ordered: bool) -> Any:
    if type(x) is not Tensor and not isinstance(x, np.ndarray):
        return x
    tensor = result_tensor(value_of(x))
    if not ordered:
        tensor._layout = unknown_unless_flat(tensor.shape)
    return tensor


def _run_numpy(function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """Call NumPy on the arrays behind untraced tensors, and make tensors of its results."""
    result = function(
        *map_nested(_read_only, args), **{k: map_nested(_read_only, v) for k, v in kwargs.items()}
    )
    if not live_interpreters():
        return map_nested(lambda x: x.copy() if isinstance(x, np.ndarray) else x, result)
    tensors = tensors_in((*args, *kwargs.values()))
    # The arrays behind tensors need not have the layout that NumPy would have given them.
    faithful = all(t.ndim < 2 or (t._layout is None and _is_packed(t._value)) for t in tensors)
    return map_nested(lambda x: tensor_from_numpy(x, faithful), result)


def _is_packed(value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.flags.c_contiguous


def _read_only(x: Any) -> Any:
    if type(x) is not Tensor:
        return x
    array = np.asarray(without_dead_levels(x._read())).view()
    array.flags.writeable = False
    if x._kind is Kind.ARRAY:
        return array
    return array.item() if x._kind is Kind.WEAK else array[()]


def tensor_from_numpy(x: Any, layout_is_known: bool = True) -> Any:
    """A tensor for an array that NumPy has just made. Anything else is returned as it is."""
    if not isinstance(x, np.ndarray | np.generic) or x.dtype.kind not in NUMERIC_KINDS:
        return x
    if isinstance(x, np.generic):
        return Tensor(x, Kind.SCALAR)
    tensor = Tensor(x, layout=layout_of(x) if layout_is_known or x.ndim < 2 else UNKNOWN)
    if not x.flags.writeable:
        tensor._refusal = READ_ONLY
    return tensor


def run_untraced(function: Any, *args: Any, **kwargs: Any) -> Any:
    """What a function with no definition does: run on untraced tensors, and refuse the others."""
    if _any_traced((*args, *kwargs.values())):
        raise UnsupportedError(
            f"{name_of(function)} is not supported on traced tensors. Write it with supported "
            f"functions, call it on fxforms.stop_gradient(x) if it needs no derivative, or wrap it "
            f"in fxforms.opaque."
        )
    return _run_numpy(function, args, kwargs)


FUNCTIONS["untraced"] = run_untraced


def store(out: Any, result: Any, name: str, casting: Any = "same_kind", mask: Any = True) -> Any:
    """Write `result` to the `out=` argument of the function `name`, where `mask` holds."""
    result = as_tensor(result)
    if not takes_writes(out):
        raise TypeError("return arrays must be of ArrayType")
    if not np.can_cast(result.dtype, out.dtype, casting):
        raise TypeError(
            f"Cannot cast {name} output from {result.dtype!r} to {out.dtype!r} with casting rule "
            f"{casting!r}"
        )
    if not ops.broadcasts_to(result.shape, out.shape):
        raise ValueError(
            f"non-broadcastable output operand with shape {out.shape} doesn't match the broadcast "
            f"shape {result.shape}"
        )
    if mask is not True:
        dtype = out.dtype if out.dtype.kind in NUMERIC_KINDS else result.dtype
        result = FUNCTIONS[np.where](mask, result.astype(dtype), out)
    if type(out) is np.ndarray and out.dtype.kind != "O" and is_traced(as_tensor(result)):
        raise MutationError(
            f"{name}: a traced result cannot be written into a plain ndarray, as in `p += t` or "
            f"`out=p`. Write `p = p + t`, or make p with `import fxforms.numpy as np`, whose "
            f"arrays are tensors inside a transform."
        )
    out[...] = result if out.shape or type(out) is Tensor else result[()]
    return out
