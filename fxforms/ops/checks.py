"""Raising an error that depends on values, once those values exist."""

from typing import Any

from fxforms.core.masking import KEEPS_ZEROS
from fxforms.core.primitive import Batch, Effect, Primitive
from fxforms.core.types import Array, Value
from fxforms.ops.families import with_batch


def _check(x: Array, valid: Array, *, error: type[Exception], message: str) -> Array:
    if not valid.all():
        raise error(message)
    return x


def _check_batch(batch: Batch, x: Value, valid: Value, **params: Any) -> Value:
    return with_batch(check(x, valid, **params), batch.mapped[0], batch.size)


# `x`, unless an element of `valid` is false. The two shapes are unrelated. Passing `x` through puts
# the check before whatever relies on it, and keeps it for as long as that is needed.
check: Primitive = Primitive(
    "check",
    _check,
    infer=lambda x, valid, **params: x,
    batch=_check_batch,
    jvp=lambda tangents, out, x, valid, **params: tangents[0],
    vjp=lambda position, out, x, valid, **params: lambda g: g,
    masking=KEEPS_ZEROS,
    effects=Effect.CAN_FAIL,
)
