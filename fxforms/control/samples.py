"""Batched control flow in which the samples disagree about what to run."""

from collections.abc import Sequence

from fxforms import ops
from fxforms.control.scan import scan
from fxforms.core.primitive import Batch, Effect
from fxforms.core.types import ArrayType, FlatFunction, Value, type_of
from fxforms.ir.flags import chosen, spread
from fxforms.ir.program import Program
from fxforms.ops.families import pad_sample_rank
from fxforms.program_transforms.retrace import program_of


def select(active: Value, new: Value, old: Value) -> Value:
    """`new` for the active samples, and `old` for the others."""
    return ops.where(pad_sample_rank(active, new.ndim - 1), new, old)


def stand_in(active: Value, values: Sequence[Value], mapped: Sequence[bool]) -> list[Value]:
    """`values`, where inactive samples repeat an active one, and so raise nothing of their own."""
    first = ops.argmax(active)
    return [
        select(active, x, ops.gather(ops.stop_gradient(x), first)) if is_mapped else x
        for x, is_mapped in zip(values, mapped, strict=True)
    ]


def only_calls_python(*programs: Program) -> bool:
    """Whether the programs print or call Python, which a stand-in would repeat, and don't draw."""
    draws = any(Effect.DRAWS in program.effects for program in programs)
    return not draws and any(program.has_side_effects for program in programs)


def one_by_one(f: FlatFunction, batch: Batch, args: Sequence[Value]) -> list[Value]:
    """`f` of each sample in turn."""
    unmapped = [not flag for flag in batch.mapped]
    shared, rows = chosen(args, unmapped), chosen(args, batch.mapped)

    def one_sample(values: list[Value]) -> Sequence[Value]:
        pairs = zip(
            spread(values, unmapped), spread(values[len(shared) :], batch.mapped), strict=True
        )
        return f([own if common is None else common for common, own in pairs])

    types = [*map(type_of, shared), *(ArrayType(x.shape[1:], x.dtype) for x in rows)]
    outs: list[Value] = scan(
        *shared,
        *rows,
        body=program_of(one_sample, types),
        length=batch.size,
        num_consts=len(shared),
        num_carry=0,
        reverse=False,
    )
    return outs
