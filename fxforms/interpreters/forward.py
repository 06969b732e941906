"""Forward mode: carry a tangent beside each value. A value whose tangent is zero is not wrapped."""

from collections.abc import Sequence
from typing import Any

from fxforms import ops
from fxforms.core.levels import live_results
from fxforms.core.primitive import AnyPrimitive, Tangents
from fxforms.core.types import FlatFunction, Operand, Params, Value, is_inexact
from fxforms.interpreters import lengths


class ForwardTracer(lengths.Differentiated):
    __slots__ = ("tangent",)

    def __init__(self, interpreter: "Forward", value: Value, tangent: Value) -> None:
        self.interpreter = interpreter
        self.value = value
        self.tangent = tangent
        self.shape = value.shape
        self.dtype = value.dtype


class Forward(lengths.Differentiating):
    def process(self, primitive: AnyPrimitive, args: Sequence[Operand], params: Params) -> Any:
        values, tangents = self.unwrap(args)
        if primitive.jvp is None or all(tangent is None for tangent in tangents):
            return primitive(*values, **params)
        if primitive.multiple:
            outs = list(map(self.wrap, *primitive.jvp(tangents, *values, **params)))
            return lengths.follow_call(primitive, args, params, outs)
        out = primitive(*values, **params)
        if not is_inexact(out):
            return out
        result = self.wrap(out, primitive.jvp(tangents, out, *values, **params))
        if primitive in self.followed and type(result) is ForwardTracer and result is not out:
            return lengths.follow(primitive, args, params, result)
        return result

    def wrap(self, value: Value, tangent: Value | None) -> Value:
        if tangent is None or not is_inexact(value):
            return value
        tangent = ops.broadcast_to(ops.astype(tangent, value.dtype), value.shape)
        return ForwardTracer(self, value, tangent)

    def unwrap(self, args: Sequence[Operand]) -> tuple[list[Any], list[Value | None]]:
        values = list(args)
        tangents: list[Value | None] = [None] * len(values)
        for position, arg in enumerate(args):
            if type(arg) is ForwardTracer and arg.interpreter is self:
                values[position], tangents[position] = arg.value, arg.tangent
        return values, tangents


def push_forward(
    f: FlatFunction, args: Sequence[Value], tangents: Tangents, name: str = "jvp"
) -> tuple[list[Value], list[Value | None]]:
    """Run `f`, and return its outputs and their tangents. `None` stands for zero."""
    interpreter = Forward(name)
    tracers = [interpreter.wrap(*pair) for pair in zip(args, tangents, strict=True)]
    return interpreter.unwrap(interpreter.run(live_results, f, tracers))
