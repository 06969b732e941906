"""Python's operators on tracers, so that a rule reads the same for arrays, and on NumPy scalars."""

import operator

from fxforms import ops
from fxforms.core.levels import Tracer
from fxforms.core.primitive import AnyPrimitive, Primitive, Rule


def _method(primitive: Primitive) -> Rule:
    call = primitive.__call__
    return lambda self, other=None: call(self, other)


def _reflected(primitive: Primitive) -> Rule:
    call = primitive.__call__
    return lambda self, other: call(other, self)


class OperatorTracer(Tracer):
    """The base class of each interpreter's tracers."""

    __slots__ = ()
    __array_ufunc__ = None  # so that an ndarray on the left leaves the op to the tracer
    __add__, __radd__ = _method(ops.add), _reflected(ops.add)
    __sub__, __rsub__ = _method(ops.subtract), _reflected(ops.subtract)
    __mul__, __rmul__ = _method(ops.multiply), _reflected(ops.multiply)
    __truediv__, __rtruediv__ = _method(ops.divide), _reflected(ops.divide)
    __and__, __rand__ = _method(ops.bitwise_and), _reflected(ops.bitwise_and)
    __or__, __ror__ = _method(ops.bitwise_or), _reflected(ops.bitwise_or)
    __xor__, __rxor__ = _method(ops.bitwise_xor), _reflected(ops.bitwise_xor)
    __lt__, __le__ = _method(ops.less), _method(ops.less_equal)
    __gt__, __ge__ = _method(ops.greater), _method(ops.greater_equal)
    __neg__, __invert__ = _method(ops.negative), _method(ops.invert)


# On NumPy's scalars, an operator is several times faster than its ufunc.
ON_SCALARS: dict[AnyPrimitive, Rule] = {
    ops.add: operator.add,
    ops.subtract: operator.sub,
    ops.multiply: operator.mul,
    ops.divide: operator.truediv,
    ops.less: operator.lt,
    ops.less_equal: operator.le,
    ops.greater: operator.gt,
    ops.greater_equal: operator.ge,
}
