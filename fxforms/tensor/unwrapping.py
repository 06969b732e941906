"""What Python and NumPy get when they ask a tensor for a plain value, or why they get none."""

import operator
import sys
import warnings
import weakref
from typing import Any

import numpy as np

from fxforms.core.errors import ConcretizationError, TransformError, UnsupportedError
from fxforms.core.levels import Tracer, abstract_level, concrete, observe, without_dead_levels
from fxforms.core.types import Array, DType, Value, type_of
from fxforms.tensor.as_strided import within_base
from fxforms.tensor.byte_order import check_order_is_known
from fxforms.tensor.dispatch import FUNCTIONS
from fxforms.tensor.handle import READ_ONLY, Handle, Kind
from fxforms.tensor.layout import is_f_contiguous, strided

# An object array costs microseconds per element and op, and as many nodes in a trace.
_SLOW_OBJECT_ARRAY_SIZE = 1000

_AS_STRIDED = np.lib.stride_tricks.as_strided.__code__

_STORING_ADVICE = (
    "To store a tensor in an array, make that array with np.zeros_like(t, shape=n), or "
    "`import fxforms.numpy as np`, whose np.zeros and np.array give tensors."
)
_INDEXING_ADVICE = (
    "To index a plain array by it, use fxforms.numpy.take(array, index, axis=0), or pass the array "
    "as an argument. To slice from it, write x[start + np.arange(length)]. Under jit, a size or an "
    "axis must be a Python int."
)


def _current(tensor: Handle) -> Value:
    """The tensor's own value, where `_read` inside a traced body would give an input of it."""
    tensor._read()
    return without_dead_levels(tensor._value)


def untraced_array(tensor: Handle, use: str) -> Array:
    """The array behind a tensor, unless handing it out would drop a derivative or a batch."""
    value = _current(tensor)
    if not isinstance(value, Tracer):
        return np.asarray(value, tensor.dtype)
    if abstract := abstract_level(value):
        raise ConcretizationError(
            f"{abstract.name}: {use} needs one actual value, but this tensor stands for many, and "
            f"stop_gradient would not change that. Use NumPy's functions on it (np.sin, not "
            f"math.sin), and debug_print to look at it. {_STORING_ADVICE}"
        )
    raise ConcretizationError(
        f"{value.interpreter.name}: {use} would drop this tensor's derivative. Use NumPy's "
        f"functions on it (np.sin, not math.sin), or fxforms.stop_gradient(t) if a constant is "
        f"what you mean. {_STORING_ADVICE}"
    )


def to_float(tensor: Handle) -> float:
    return float(untraced_array(tensor, "float()"))


def to_complex(tensor: Handle) -> complex:
    return complex(untraced_array(tensor, "complex()"))


def item(tensor: Handle, *args: Any) -> Any:
    return untraced_array(tensor, "item()").item(*args)


def to_list(tensor: Handle) -> Any:
    return untraced_array(tensor, "tolist()").tolist()


def to_bytes(tensor: Handle) -> bytes:
    check_order_is_known(tensor, "tobytes()")
    return untraced_array(tensor, "tobytes()").tobytes()


def to_hash(tensor: Handle) -> int:
    """That of an untraced scalar. A table keyed by a traced value would drop its derivative."""
    if tensor._kind is Kind.ARRAY or isinstance(value := _current(tensor), Tracer):
        raise TypeError("unhashable type: 'Tensor' (only a scalar that is not traced has a hash)")
    return hash(value[()])


def to_text(tensor: Handle) -> str:
    """An untraced scalar reads as NumPy's does, since code builds names such as f"w{i}"."""
    is_plain = tensor._kind is not Kind.ARRAY and not isinstance(tensor._value, Tracer)
    return str(tensor._value) if is_plain else described(tensor)


def to_bool(tensor: Handle) -> bool:
    advice = (
        "Use np.where(test, a, b) or fxforms.cond in place of `if`, fxforms.while_loop in place of "
        "`while`, and & or | in place of `and` or `or`."
    )
    return bool(concrete(_current(tensor), "Python's `if`, `while` or bool()", advice))


def to_int(tensor: Handle) -> int:
    return int(concrete(_current(tensor), "int()", "Use t.astype(int). " + _STORING_ADVICE))


def to_index(tensor: Handle) -> int:
    if tensor.dtype.kind not in "iu" or tensor.shape:
        raise TypeError("only integer scalar arrays can be converted to a scalar index")
    advice = _INDEXING_ADVICE + " To loop that many times, use fxforms.fori_loop."
    return operator.index(concrete(_current(tensor), "using it as a Python int", advice))


def to_array(tensor: Handle, dtype: Any = None, copy: bool | None = None) -> Array:
    """A plain array if the tensor is untraced, and otherwise an object array of scalar tensors."""
    caller = sys._getframe().f_back
    if caller is not None and caller.f_code is _AS_STRIDED:
        given = caller.f_locals
        return within_base(tensor, given["shape"], given["strides"], to_array)
    value = _current(tensor)
    if not isinstance(value, Tracer):
        array = np.array(value, tensor.dtype if dtype is None else dtype, copy=copy or None)
    elif not tensor.size:
        array = np.empty(tensor.shape, dtype or tensor.dtype)
    elif tensor.dtype.kind not in "fc":
        array = concrete(
            value, "making a plain array of it", f"{_INDEXING_ADVICE} {_STORING_ADVICE}"
        )
    elif dtype is not None and dtype != np.dtype(object):
        array = untraced_array(tensor, f"making a plain {np.dtype(dtype)} array")
    else:
        array = _object_array(tensor)
    if copy:
        return array
    # Read-only, as a write to it would not reach the tensor. Its views all keep it alive.
    array = np.lib.stride_tricks.as_strided(array, writeable=False)
    tensor._root._exported = weakref.ref(array)
    return array


def warn_if_complex(dtype: DType) -> None:
    """For the dtype of the tensors in an object array."""
    if dtype.kind == "c":
        warnings.warn(
            "NumPy holds complex tensors in an object array, which it takes to be real: .real, "
            ".imag, np.angle and np.linalg.norm of that array are wrong. Use np.stack in place of "
            "np.array, or `import fxforms.numpy as np`.",
            RuntimeWarning,
            stacklevel=4,
        )


def _object_array(tensor: Handle) -> Array:
    observe("object array", tensor._value)
    warn_if_complex(tensor.dtype)
    if tensor.size > _SLOW_OBJECT_ARRAY_SIZE:
        warnings.warn(
            f"NumPy is turning a tensor of {tensor.size} elements into an object array, which is "
            f"slow. Use np.stack in place of np.array, or `import fxforms.numpy as np`.",
            RuntimeWarning,
            stacklevel=3,
        )
    array = np.empty(tensor.shape, object)
    for index in np.ndindex(tensor.shape):
        array[index] = FUNCTIONS[operator.getitem](tensor, index)
    return array


def formatted(tensor: Handle, specification: str) -> str:
    value = _current(tensor)
    if specification and abstract_level(value) is None:
        return format(concrete(value, "format()", ""), specification)
    return str(tensor)


def described(tensor: Handle) -> str:
    """The value if there is one (all samples of a batch), the type, and the levels."""
    try:
        value = _current(tensor)
    except TransformError as error:
        return f"Tensor({type_of(tensor._value)}, unusable: {type(error).__name__})"
    levels = []
    while isinstance(value, Tracer):
        levels.append(value.interpreter.name)
        value = value.wrapped()  # type: ignore[assignment]
    parts = [] if value is None else [np.array2string(np.asarray(value), prefix="Tensor(")]
    parts += [f"shape={tensor.shape}", f"dtype={tensor.dtype}", f"levels=[{', '.join(levels)}]"]
    return f"Tensor({', '.join(parts)})"


class Flags:
    """`tensor.flags`."""

    __slots__ = ("_tensor",)

    def __init__(self, tensor: Handle) -> None:
        self._tensor = tensor

    @property
    def c_contiguous(self) -> bool:
        return strided(self._tensor.shape, self._tensor._known_strides(".flags")) is None

    @property
    def f_contiguous(self) -> bool:
        return is_f_contiguous(self._tensor.shape, self._tensor._known_strides(".flags"))

    @property
    def writeable(self) -> bool:
        observe("writable", self._tensor._value)
        return self._tensor._refusal is None

    @writeable.setter
    def writeable(self, allowed: bool) -> None:
        if allowed and not self.writeable:
            raise UnsupportedError("a read-only tensor cannot be made writable. Write to a copy.")
        if not allowed:
            self._tensor._refusal = READ_ONLY

    c, f, w = c_contiguous, f_contiguous, writeable
    contiguous, fortran = c, f
    fnc = property(lambda self: self.f_contiguous and not self.c_contiguous)
    forc = property(lambda self: self.f_contiguous or self.c_contiguous)
    owndata = property(lambda self: self._tensor._base is None)
    aligned = True

    def __getitem__(self, name: str) -> Any:
        return getattr(self, name.lower())

    def __setitem__(self, name: str, value: bool) -> None:
        setattr(self, name.lower(), value)
