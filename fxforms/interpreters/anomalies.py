"""Finding the op at which a NaN first appears, by instrumenting interpreters as they start."""

import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from types import FrameType, MethodType
from typing import Any

import numpy as np

from fxforms.core.errors import TransformError
from fxforms.core.interrupts import call_with
from fxforms.core.levels import Interpreter, Tracer, monitor
from fxforms.core.primitive import Primitive
from fxforms.core.types import FlatFunction, Value
from fxforms.interpreters.forward import ForwardTracer
from fxforms.interpreters.reverse import Junction, Result, Reverse, TapeNode
from fxforms.ops.cotangents import Cotangent, dense

_LIBRARIES = tuple(
    os.path.dirname(path) + os.sep for path in (os.path.dirname(__file__), np.__file__)
)

# A pullback is judged as a whole: its own ops have no line of the user's, and may be masked.
_pulling = ContextVar("fxforms_pulling", default=False)


class AnomalyError(TransformError, FloatingPointError):
    """A NaN came out of an op that had none going in."""


@contextmanager
def detect_anomaly() -> Iterator[None]:
    """Inside this block, a transform raises at the first op that makes a NaN, forward or backward.

    The error names the op and your line. Every value is checked and `jit` does not compile, so this
    is slow. A NaN that is already among an op's operands is not reported.
    """
    token = monitor.set(_instrument)
    try:
        yield
    finally:
        monitor.reset(token)


def _instrument(interpreter: Interpreter) -> None:
    process = interpreter.process

    def checked(primitive: Primitive, args: Sequence[Value], params: dict[str, Any]) -> Any:
        tape = interpreter.tape if isinstance(interpreter, Reverse) else []
        recorded, place = len(tape), _users_line()
        arrived = _any_nan(args)  # asked first, since an update may reuse its operand's memory
        out = process(primitive, args, params)
        where = f"at {place}. {primitive.nan_cause}".rstrip()
        if not (arrived or _pulling.get()) and _any_nan(out if primitive.multiple else [out]):
            raise AnomalyError(f"{interpreter.name}: {primitive.name} made a NaN, {where}")
        if len(tape) > recorded:
            message = f"{interpreter.name}: the backward pass of {primitive.name} made a NaN"
            entry: Any = _WatchedEntry(tape[-1], f"{message}, for the op {where}")
            tape[-1] = entry
        return out

    vars(interpreter)["process"] = checked
    vars(interpreter)["process_pointwise"] = MethodType(Interpreter.process_pointwise, interpreter)


class _WatchedEntry:
    def __init__(self, entry: Result | Junction, message: str) -> None:
        self._entry = entry
        self._message = message

    def pull(self, pending: dict[TapeNode, Cotangent]) -> None:
        entry = self._entry
        results: list[TapeNode]
        if isinstance(entry, Result):
            results, sources = [entry], [source for source, _ in entry.edges]
        else:
            results, sources = list(entry.results), [source for _, source in entry.sources]
        arrived = _any_nan(dense(pending.get(node)) for node in (*results, *sources))
        call_with(_pulling, True, entry.pull, pending)
        if not arrived and _any_nan(dense(pending.get(node)) for node in sources):
            raise AnomalyError(self._message)


def _any_nan(values: Iterable[Value]) -> bool:
    for value in values:
        if isinstance(value, Tracer):
            parts = [value.wrapped()]
            if _any_nan([*parts, value.tangent] if isinstance(value, ForwardTracer) else parts):
                return True
        elif value is not None and np.isnan(value).any():
            return True
    return False


def _users_line() -> str:
    frame: FrameType | None = sys._getframe()
    while frame is not None and frame.f_code.co_filename.startswith(_LIBRARIES):
        frame = frame.f_back
    if frame is None:
        return "an unknown line"
    return f"{frame.f_code.co_filename}, line {frame.f_lineno}, in {frame.f_code.co_name}"


class _PlainTracer(Tracer):
    __slots__ = ("value",)

    def __init__(self, interpreter: Interpreter, value: Value) -> None:
        self.interpreter, self.value = interpreter, value
        self.shape, self.dtype = value.shape, value.dtype

    def primal(self) -> Value:
        return self.value


class _Passing(Interpreter):
    """Changes nothing, and is there to be instrumented."""

    def process(self, primitive: Primitive, args: Sequence[Value], params: dict[str, Any]) -> Any:
        values = [x.value if type(x) is _PlainTracer and x.interpreter is self else x for x in args]
        out = primitive(*values, **params)
        return (
            [_PlainTracer(self, x) for x in out] if primitive.multiple else _PlainTracer(self, out)
        )


def run_monitored(f: FlatFunction, args: Sequence[Value], name: str) -> Sequence[Value]:
    """Run `f` op by op, so that each can be checked. The outputs act as plain values."""
    interpreter = _Passing(name)
    return interpreter.run(f, [_PlainTracer(interpreter, arg) for arg in args])
