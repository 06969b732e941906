"""One type for the results of two branches, or for a carry before and after a step."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from fxforms import ops
from fxforms.boundary.trees import FlatTree, Slot
from fxforms.core.errors import TransformError
from fxforms.core.types import ArrayType, Value
from fxforms.ir.program import Program
from fxforms.program_transforms.retrace import program_of, replay
from fxforms.tensor.handle import Kind


def unify(first: Slot, second: Slot) -> Slot | None:
    """`first`, with the type that can stand for both: a Python scalar gives way to an array."""
    weak, other = (first, second) if first.kind is Kind.WEAK else (second, first)
    if weak.kind is not Kind.WEAK:
        return first if first.type == second.type else None
    dtype = np.result_type(weak.dtype.type(0).item(), other.dtype)
    if other.kind is not Kind.WEAK and dtype != other.dtype:
        return None
    return replace(first, shape=other.shape, dtype=dtype, kind=other.kind)


def fits(slot: Slot, type: ArrayType) -> bool:
    """Whether what is in `slot` can stand for an array of this type."""
    return unify(Slot(*type, Kind.ARRAY), slot) is not None


def unify_trees(
    first: FlatTree, second: FlatTree, complain: Callable[[str, ArrayType, ArrayType], str]
) -> FlatTree:
    """`complain(path, first type, second type)` words the error for two that do not go together."""
    slots = []
    for one, other in zip(first.slots, second.slots, strict=True):
        if (slot := unify(one, other)) is None:
            raise TransformError(complain(first.path(one.position), one.type, other.type))
        slots.append(replace(slot, swapped=None))
    return first.with_slots(slots)


def as_type(value: Value, type: ArrayType) -> Value:
    return ops.broadcast_to(ops.astype(value, type.dtype), type.shape)


def with_output_types(program: Program, types: Sequence[ArrayType]) -> Program:
    """`program`, with its first outputs converted to these types."""
    if program.output_types[: len(types)] == list(types):
        return program

    def converted(args: list[Value]) -> list[Value]:
        outs = replay(program, args)
        return [*map(as_type, outs, types), *outs[len(types) :]]

    return program_of(converted, program.input_types)
