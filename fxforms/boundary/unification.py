"""One type for the results of two branches, or for a carry before and after a step."""

from collections.abc import Callable, Sequence

import numpy as np

from fxforms import ops
from fxforms.boundary.trees import Structure
from fxforms.core.errors import TransformError
from fxforms.core.pytree import leaf_paths
from fxforms.core.types import ArrayType, Value
from fxforms.ir.program import Program
from fxforms.program_transforms.retrace import program_of, replay
from fxforms.tensor.handle import Kind

Slot = tuple[ArrayType, Kind]


def unify(first: Slot, second: Slot) -> Slot | None:
    """The type that can stand for both, where a Python scalar gives way to an array."""
    weak, other = (first, second) if first[1] is Kind.WEAK else (second, first)
    if weak[1] is not Kind.WEAK:
        return first if first[0] == second[0] else None
    dtype = np.result_type(weak[0].dtype.type(0).item(), other[0].dtype)
    if other[1] is Kind.WEAK:
        return ArrayType((), dtype), Kind.WEAK
    return other if dtype == other[0].dtype else None


def unify_all(
    first: Sequence[Slot], second: Sequence[Slot], like: Structure, complain: Callable[..., str]
) -> list[Slot]:
    """`complain(path, first type, second type)` words the error for two that do not go together."""
    slots = []
    for position, (one, other) in enumerate(zip(first, second, strict=True)):
        if (slot := unify(one, other)) is None:
            raise TransformError(complain(leaf_paths(like.spec)[position], one[0], other[0]))
        slots.append(slot)
    return slots


def as_type(value: Value, type: ArrayType) -> Value:
    return ops.broadcast_to(ops.astype(value, type.dtype), type.shape)


def giving(program: Program, types: Sequence[ArrayType]) -> Program:
    """`program`, with its first outputs converted to these types."""
    if program.output_types[: len(types)] == list(types):
        return program

    def converted(args: list[Value]) -> list[Value]:
        outs = replay(program, args)
        return [*map(as_type, outs, types), *outs[len(types) :]]

    return program_of(converted, program.input_types)
