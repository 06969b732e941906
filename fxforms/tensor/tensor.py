"""`Tensor`: ndarray's attributes, operators and methods, and NumPy's dispatch protocols."""

from __future__ import annotations

import importlib
import math
import numbers
import operator
from collections.abc import Callable, Iterator, Sequence
from types import ModuleType
from typing import Any

import numpy as np

from fxforms import ops
from fxforms.core.errors import TransformError, UnsupportedError
from fxforms.core.pytree import LEAF_TYPES
from fxforms.core.types import DType, Shape, accumulator_dtype
from fxforms.tensor import unwrapping
from fxforms.tensor.handle import Handle, Kind

# What each NumPy function, operator or method does on tensors. `fxforms.numpy` fills it in.
FUNCTIONS: dict[Any, Callable[..., Any]] = {}


def _via(key: Any) -> Callable[..., Any]:
    def method(*args: Any, **kwargs: Any) -> Any:
        if (function := FUNCTIONS.get(key)) is None:
            return FUNCTIONS["untraced"](key, *args, **kwargs)
        return function(*args, **kwargs)

    return method


def _operators(function: Any, in_place: Any) -> tuple[Callable[[Any, Any], Any], ...]:
    """An operator, its reflection and its in-place form."""
    return (
        lambda self, other: FUNCTIONS[function](self, other),
        lambda self, other: FUNCTIONS[function](other, self),
        lambda self, other: FUNCTIONS[in_place](self, other),
    )


def _packed(arguments: tuple[Any, ...]) -> Any:
    """The shape or axes that a method was given, either as one sequence or spread out."""
    return arguments[0] if len(arguments) == 1 else arguments


class Tensor(Handle):
    """What a transformed function gets in place of an ndarray, a NumPy scalar or a float.

    It has ndarray's attributes, operators and methods, and NumPy's functions accept it. Under
    `vmap` its shape is that of one sample.
    """

    @property
    def shape(self) -> Shape:
        shape: Shape = self._value.shape
        return shape

    @shape.setter
    def shape(self, shape: Any) -> None:
        self.resize(shape)

    def resize(self, *shape: Any, refcheck: bool = True) -> None:
        raise UnsupportedError(
            "a tensor cannot change its shape in place. Write `x = x.reshape(shape)`, or "
            "`x = np.resize(x, shape)` to repeat or drop elements."
        )

    @property
    def base(self) -> Handle | None:
        return self._base

    def setflags(self, write: bool | None = None) -> None:
        if write is not None:
            self.flags.writeable = write

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """What `isinstance` also goes by, so that `np.isscalar` and `numbers` know a scalar."""
        return Tensor if self._kind is Kind.ARRAY else _SCALAR_CLASSES[self._value.dtype.kind]

    @property
    def dtype(self) -> DType:
        dtype: DType = self._value.dtype
        return dtype.newbyteorder() if self._swapped else dtype

    @property
    def ndim(self) -> int:
        return len(self._value.shape)

    @property
    def size(self) -> int:
        return math.prod(self._value.shape)

    @property
    def itemsize(self) -> int:
        return self.dtype.itemsize

    @property
    def nbytes(self) -> int:
        return self.size * self.itemsize

    device = "cpu"
    flags = property(unwrapping.Flags)
    strides = property(unwrapping.strides)

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("len() of unsized object")
        return self.shape[0]

    def __iter__(self) -> Iterator[Any]:
        if not self.shape:
            raise TypeError("iteration over a 0-d array")
        return map(self.__getitem__, range(self.shape[0]))

    def __contains__(self, item: Any) -> bool:
        return bool((self == item).any())

    def __getitem__(self, key: Any) -> Any:
        return FUNCTIONS[operator.getitem](self, key)

    def __setitem__(self, key: Any, value: Any) -> None:
        FUNCTIONS[operator.setitem](self, key, value)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        if (implementation := FUNCTIONS.get(function)) is None:
            return FUNCTIONS["untraced"](function, *args, **kwargs)
        return implementation(*args, **kwargs)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
        if not kwargs and method == "__call__" and (call := FUNCTIONS.get(ufunc)) is not None:
            return call(*inputs)
        return FUNCTIONS[np.ufunc](ufunc, method, inputs, kwargs)

    def __array_namespace__(self, *, api_version: str | None = None) -> ModuleType:
        np.empty(0).__array_namespace__(api_version=api_version)  # type: ignore[arg-type]
        return importlib.import_module("fxforms.numpy")

    # SciPy's sparse matrices and pandas defer to this, and so reach our errors.
    __array_priority__ = 100.0
    __pandas_priority__ = 5000

    __array__ = unwrapping.to_array
    __bool__ = unwrapping.to_bool
    __int__ = unwrapping.to_int
    __index__ = unwrapping.to_index
    __float__ = unwrapping.to_float
    __complex__ = unwrapping.to_complex
    __format__ = unwrapping.formatted
    __repr__ = unwrapping.described
    __str__ = unwrapping.to_text
    __hash__ = unwrapping.to_hash
    item = unwrapping.item
    tolist = unwrapping.to_list
    tobytes = unwrapping.to_bytes

    def __reduce__(self) -> Any:
        return np.array, (unwrapping.untraced_array(self, "pickling"),)

    def __copy__(self) -> Any:
        return self if self._kind is Kind.WEAK else self.copy("K")

    def __deepcopy__(self, memo: Any) -> Any:
        return self.__copy__()

    def __round__(self, digits: int | None = None) -> Any:
        if digits is None:
            return int(self.round())
        rounded = self.round(digits)
        if self._kind is Kind.WEAK and type(rounded) is Tensor:
            rounded._kind = Kind.WEAK
        return rounded

    def __floor__(self) -> int:
        return int(np.floor(self))

    def __ceil__(self) -> int:
        return int(np.ceil(self))

    __trunc__ = unwrapping.to_int

    __add__, __radd__, __iadd__ = _operators(operator.add, operator.iadd)
    __sub__, __rsub__, __isub__ = _operators(operator.sub, operator.isub)
    __mul__, __rmul__, __imul__ = _operators(operator.mul, operator.imul)
    __truediv__, __rtruediv__, __itruediv__ = _operators(operator.truediv, operator.itruediv)
    __floordiv__, __rfloordiv__, __ifloordiv__ = _operators(operator.floordiv, operator.ifloordiv)
    __mod__, __rmod__, __imod__ = _operators(operator.mod, operator.imod)
    __pow__, __rpow__, __ipow__ = _operators(operator.pow, operator.ipow)
    __matmul__, __rmatmul__, __imatmul__ = _operators(operator.matmul, operator.imatmul)
    __and__, __rand__, __iand__ = _operators(operator.and_, operator.iand)
    __or__, __ror__, __ior__ = _operators(operator.or_, operator.ior)
    __xor__, __rxor__, __ixor__ = _operators(operator.xor, operator.ixor)
    __lshift__, __rlshift__, __ilshift__ = _operators(operator.lshift, operator.ilshift)
    __rshift__, __rrshift__, __irshift__ = _operators(operator.rshift, operator.irshift)
    __divmod__, __rdivmod__ = _operators(divmod, None)[:2]
    __lt__, __le__ = _via(operator.lt), _via(operator.le)
    __gt__, __ge__ = _via(operator.gt), _via(operator.ge)
    __eq__, __ne__ = _via(operator.eq), _via(operator.ne)
    __neg__, __pos__ = _via(operator.neg), _via(operator.pos)
    __abs__, __invert__ = _via(operator.abs), _via(operator.invert)

    T = property(_via(np.transpose))
    mT = property(_via(np.matrix_transpose))
    real = property(_via(np.real), lambda self, value: self.real.__setitem__(..., value))
    imag = property(_via(np.imag), lambda self, value: self.imag.__setitem__(..., value))
    flat = property(_via(np.flatiter), lambda self, value: self.flat.__setitem__(..., value))

    def reshape(self, *shape: Any, **kwargs: Any) -> Any:
        return FUNCTIONS[np.reshape](self, _packed(shape), **kwargs)

    def transpose(self, *axes: Any) -> Any:
        return FUNCTIONS[np.transpose](self, _packed(axes) if axes else None)

    def compress(self, condition: Any, *args: Any, **kwargs: Any) -> Any:
        return _via(np.compress)(condition, self, *args, **kwargs)

    def clip(self, min: Any = None, max: Any = None, out: Any = None, **kwargs: Any) -> Any:
        return FUNCTIONS[np.clip](self, min, max, out, **kwargs)

    def conjugate(self) -> Any:
        return FUNCTIONS[np.conjugate](self) if self.dtype.kind == "c" else self

    def fill(self, value: Any) -> None:
        if np.ndim(value):
            raise ValueError("setting an array element with a sequence.")
        self[...] = value

    def sort(self, *args: Any, **kwargs: Any) -> None:
        self[...] = _via(np.sort)(self, *args, **kwargs)

    def partition(self, *args: Any, **kwargs: Any) -> None:
        self[...] = _via(np.partition)(self, *args, **kwargs)

    def to_device(self, device: str, /, *, stream: None = None) -> Tensor:
        np.empty(0).to_device(device, stream=stream)  # type: ignore[arg-type]
        return self

    def sum_to_size(self, *shape: int | Sequence[int]) -> Any:
        """Undo a broadcast from `shape`, by summing over the axes that it stretched."""
        target, value = tuple(map(operator.index, np.ravel(shape))), self._read()
        if not ops.broadcasts_to(target, value.shape):
            raise TransformError(
                f"sum_to_size: the shape {target} must broadcast to that of the array, "
                f"{value.shape}."
            )
        if value.dtype.kind not in "fc":
            value = ops.astype(value, accumulator_dtype(value.dtype))
        summed = Tensor(ops.sum_to_size(value, target))
        return summed.copy() if target else summed[()]  # both are plain outside a transform

    conj = conjugate
    astype, copy = _via(np.ndarray.astype), _via(np.ndarray.copy)
    flatten, view = _via(np.ndarray.flatten), _via(np.ndarray.view)
    all, any, max, min = _via(np.all), _via(np.any), _via(np.max), _via(np.min)
    sum, prod, mean = _via(np.sum), _via(np.prod), _via(np.mean)
    var, std, trace = _via(np.var), _via(np.std), _via(np.trace)
    argmax, argmin = _via(np.argmax), _via(np.argmin)
    argsort, argpartition = _via(np.argsort), _via(np.argpartition)
    cumsum, cumprod, dot = _via(np.cumsum), _via(np.cumprod), _via(np.dot)
    ravel, squeeze, swapaxes = _via(np.ravel), _via(np.squeeze), _via(np.swapaxes)
    take, put, choose = _via(np.take), _via(np.put), _via(np.choose)
    diagonal, repeat, round = _via(np.diagonal), _via(np.repeat), _via(np.round)
    nonzero, searchsorted = _via(np.nonzero), _via(np.searchsorted)


LEAF_TYPES.add(Tensor)

_SCALAR_CLASSES: dict[str, type] = {}
for _kinds, _number in (
    ("b", numbers.Number),
    ("iu", numbers.Integral),
    ("f", numbers.Real),
    ("c", numbers.Complex),
):
    _SCALAR_CLASSES |= dict.fromkeys(_kinds, _number.register(type("Tensor", (Tensor,), {})))

# A ufunc on an object array of scalar tensors calls the method of its own name on each element.
for _name in (
    "arccos arccosh arcsin arcsinh arctan arctan2 arctanh cbrt cos cosh exp exp2 expm1 fabs hypot "
    "log log10 log1p log2 rint sin sinh sqrt tan tanh"
).split():
    setattr(Tensor, _name, _via(getattr(np, _name)))
