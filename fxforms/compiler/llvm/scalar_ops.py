"""The elementwise primitives as LLVM instructions on scalars or vectors, with NumPy's semantics.

No value of an operand traps or gives poison, since a vector's spare lanes may hold any number.
"""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from fxforms.compiler.llvm.builder import Function, Reg, split_type, vector
from fxforms.compiler.llvm.maths import (
    circular,
    exact,
    exponential,
    factorial,
    gaussian,
    lanes,
    logarithmic,
)
from fxforms.compiler.llvm.maths.lanes import BOOL, Lanes, constant, register_type
from fxforms.core.primitive import primitive_named
from fxforms.core.types import DType

__all__ = [
    "can_lower",
    "constant",
    "cost",
    "emit",
    "from_memory",
    "has_type",
    "memory_type",
    "prefer_short_code",
    "to_memory",
]


# Long ops are written out in place until a function has had its budget of them, and called after
# that, so that an unrolled Python loop compiles quickly.
_LONG = 12
_INLINE_BUDGET = 800
_RARELY_RUN_BUDGET = 50
_budgets: WeakKeyDictionary[Function, int] = WeakKeyDictionary()


class _Lowering(NamedTuple):
    emit: Callable[..., Lanes]
    cost: int = 1  # in additions


_LOWERINGS = {
    **dict.fromkeys(["copy", "stop_gradient", "real", "conjugate"], _Lowering(lambda x: x, 0)),
    "imag": _Lowering(lambda x: x.like(0), 0),
    "add": _Lowering(exact.add),
    "subtract": _Lowering(operator.sub),
    "negative": _Lowering(operator.neg),
    "multiply": _Lowering(exact.multiply),
    "square": _Lowering(lambda x: x * x),
    "divide": _Lowering(operator.truediv, 6),
    "reciprocal": _Lowering(exact.reciprocal, 6),
    "sqrt": _Lowering(lanes.sqrt, 8),
    "floor_divide": _Lowering(exact.floor_divide, 30),
    "remainder": _Lowering(exact.remainder, 20),
    "fmod": _Lowering(exact.fmod, 15),
    **{name: _Lowering(exact.rounding(name)) for name in ("floor", "ceil", "trunc", "rint")},
    "sign": _Lowering(exact.sign, 3),
    "copysign": _Lowering(lanes.copysign),
    "absolute": _Lowering(abs),
    "maximum": _Lowering(exact.maximum, 2),
    "minimum": _Lowering(exact.minimum, 2),
    "maximum_backward": _Lowering(exact.maximum_backward, 4),
    "equal": _Lowering(exact.comparison(Lanes.equals)),
    "not_equal": _Lowering(exact.comparison(Lanes.differs)),
    "less": _Lowering(exact.comparison(operator.lt)),
    "less_equal": _Lowering(exact.comparison(operator.le)),
    "greater": _Lowering(exact.comparison(operator.gt)),
    "greater_equal": _Lowering(exact.comparison(operator.ge)),
    "isnan": _Lowering(exact.isnan),
    "isinf": _Lowering(exact.isinf),
    "isfinite": _Lowering(exact.isfinite),
    "signbit": _Lowering(lanes.is_negative),
    "bitwise_and": _Lowering(operator.and_),
    "bitwise_or": _Lowering(operator.or_),
    "bitwise_xor": _Lowering(operator.xor),
    "invert": _Lowering(operator.invert),
    "bitwise_count": _Lowering(exact.bitwise_count, 4),
    "left_shift": _Lowering(exact.left_shift),
    "right_shift": _Lowering(exact.right_shift),
    "where": _Lowering(lanes.where),
    "exp": _Lowering(exponential.exp, 14),
    "exp2": _Lowering(exponential.exp2, 14),
    "expm1": _Lowering(exponential.expm1, 20),
    "logistic": _Lowering(exponential.logistic, 20),
    "tanh": _Lowering(exponential.tanh, 22),
    "tanh_backward": _Lowering(exponential.tanh_backward, 22),
    "sinh": _Lowering(exponential.sinh, 35),
    "cosh": _Lowering(exponential.cosh, 20),
    "log": _Lowering(logarithmic.log, 25),
    "log1p": _Lowering(logarithmic.log1p, 28),
    "log2": _Lowering(logarithmic.log2, 60),
    "log10": _Lowering(logarithmic.log10, 60),
    "logaddexp": _Lowering(logarithmic.logaddexp, 40),
    "power": _Lowering(logarithmic.power, 80),
    "arcsinh": _Lowering(logarithmic.arcsinh, 45),
    "arccosh": _Lowering(logarithmic.arccosh, 40),
    "arctanh": _Lowering(logarithmic.arctanh, 38),
    "sin": _Lowering(circular.sin, 22),
    "cos": _Lowering(circular.cos, 22),
    "tan": _Lowering(circular.tan, 28),
    "arcsin": _Lowering(circular.arcsin, 32),
    "arccos": _Lowering(circular.arccos, 34),
    "arctan": _Lowering(circular.arctan, 24),
    "arctan2": _Lowering(circular.arctan2, 30),
    "hypot": _Lowering(circular.hypot, 16),
    "erf": _Lowering(gaussian.erf, 32),
    "erfc": _Lowering(gaussian.erfc, 45),
    "ndtr": _Lowering(gaussian.ndtr, 45),
    "log_ndtr": _Lowering(gaussian.log_ndtr, 75),
    "normal_hazard": _Lowering(gaussian.normal_hazard, 50),
    "erfinv": _Lowering(gaussian.erfinv, 45),
    "ndtri": _Lowering(gaussian.ndtri, 45),
    "gammaln": _Lowering(factorial.gammaln, 75),
    "digamma": _Lowering(factorial.digamma, 85),
    "hurwitz_zeta": _Lowering(factorial.hurwitz_zeta, 60),
    "gamma": _Lowering(factorial.gamma, 200),
    "random_bits": _Lowering(exact.random_bits, 50),
    "cbrt": _Lowering(logarithmic.cbrt, 200),
    "nextafter": _Lowering(functools.partial(lanes.libm, "nextafter"), 200),
}


def has_type(dtype: DType) -> bool:
    """Whether compiled code can hold this dtype. float16 and complex are left to NumPy."""
    return dtype.kind in "biu" or (dtype.kind == "f" and dtype.itemsize in (4, 8))


def memory_type(dtype: DType, lanes: int = 1) -> str:
    """As `register_type`, except that a bool is a byte."""
    return vector("i8", lanes) if dtype == BOOL else register_type(dtype, lanes)


def from_memory(f: Function, loaded: Reg, dtype: DType) -> Reg:
    return f.compare("icmp ne", loaded, 0) if dtype == BOOL else loaded


def to_memory(f: Function, value: Reg, dtype: DType) -> Reg:
    if dtype != BOOL:
        return value
    return f.convert("zext", value, memory_type(dtype, split_type(value.type)[1]))


def can_lower(
    name: str, operand_dtypes: Sequence[DType], result_dtype: DType, constants: Sequence[Any] = ()
) -> bool:
    """Whether `emit` knows the op. `constants` has each operand's value if known, else `None`."""
    if not all(map(has_type, (*operand_dtypes, result_dtype))):
        return False
    if name == "hurwitz_zeta":
        return bool(constants) and constants[0] in range(2, 10)
    if name == "power" and result_dtype.kind == "i" and operand_dtypes[1].kind == "i":
        # A negative exponent must raise.
        return bool(constants and constants[1] is not None and constants[1] >= 0)
    return name == "cast" or name in _LOWERINGS


def cost(name: str, result_dtype: DType) -> int:
    """Roughly how many additions the op is worth."""
    base = _LOWERINGS[name].cost if name in _LOWERINGS else 1
    return base * 3 // 2 if result_dtype.itemsize == 8 and base > 4 else base


def prefer_short_code(f: Function) -> None:
    """Say that each op of `f` runs so few times that calls would cost it nothing to speak of."""
    _budgets[f] = _RARELY_RUN_BUDGET


def emit(
    f: Function,
    name: str,
    operands: Sequence[Reg],
    operand_dtypes: Sequence[DType],
    result_dtype: DType,
) -> Reg:
    """Add the op to `f`, perhaps in several blocks. All operands have the same number of lanes."""
    values = [Lanes(f, reg, dtype) for reg, dtype in zip(operands, operand_dtypes, strict=True)]
    if name == "cast":
        return exact.cast(values[0], result_dtype).reg
    resolve = primitive_named(name).resolve
    assert resolve is not None
    values = list(map(exact.cast, values, resolve(*operand_dtypes)))
    lowering = _LOWERINGS[name]
    if lowering.cost >= _LONG and all(value.known is None for value in values):
        _budgets[f] = _budgets.get(f, _INLINE_BUDGET) - lowering.cost
        if _budgets[f] < 0:
            return lanes.outlined(name, lowering.emit, *values).reg
    return lowering.emit(*values).reg
