"""The batched and the forward-mode form of a program. Each is made once."""

import functools
from collections.abc import Sequence

from fxforms import ops
from fxforms.core.primitive import Batch
from fxforms.core.types import ArrayType, Value
from fxforms.interpreters.batching import run_batched
from fxforms.interpreters.forward import push_forward
from fxforms.ir.flags import (
    Flags,
    chosen,
    deinterleave,
    either,
    interleave,
    present,
    spread,
)
from fxforms.ir.program import Program
from fxforms.ir.structure import per_program
from fxforms.ops.families import with_batch
from fxforms.program_transforms.retrace import program_of, replay


def stacked(type: ArrayType, size: int) -> ArrayType:
    return ArrayType((size, *type.shape), type.dtype)


@per_program
def batched(program: Program, batch: Batch, forced: Flags | None = None) -> tuple[Program, Flags]:
    """`program` for a batch, and which outputs are mapped. The `forced` ones always are."""
    if forced is not None:
        natural, mapped = batched(program, batch)
        wanted = either(mapped, forced)
        if wanted == mapped:
            return natural, mapped

        def repeat_outputs(args: list[Value]) -> list[Value]:
            triples = zip(replay(natural, args), mapped, wanted, strict=True)
            return [
                with_batch(out, has, batch.size) if needs else out for out, has, needs in triples
            ]

        return program_of(repeat_outputs, natural.input_types), wanted
    found: list[bool] = []

    def run(args: list[Value]) -> list[Value]:
        outs, found[:] = run_batched(functools.partial(replay, program), args, batch)
        return outs

    pairs = zip(program.input_types, batch.mapped, strict=True)
    types = [stacked(type, batch.size) if is_mapped else type for type, is_mapped in pairs]
    return program_of(run, types), tuple(found)


def instantiated(
    tangents: Sequence[Value | None], values: Sequence[Value], flags: Sequence[bool]
) -> list[Value | None]:
    """`tangents`, with actual zeros where `flags` asks for one that is missing."""
    triples = zip(tangents, values, flags, strict=True)
    return [ops.or_zeros(tangent, value) if flag else tangent for tangent, value, flag in triples]


@per_program
def with_tangents(
    program: Program, given: Flags, forced: Flags | None = None
) -> tuple[Program, Flags]:
    """`program` on interleaved values and tangents, and which of its outputs have a tangent."""
    if forced is not None:
        natural = with_tangents(program, given)
        if either(natural[1], forced) == natural[1]:
            return natural
    found: list[bool] = []

    def run(args: list[Value]) -> list[Value]:
        outs, tangents = push_forward(
            functools.partial(replay, program), *deinterleave(args, given)
        )
        tangents = instantiated(tangents, outs, forced) if forced else tangents
        found[:] = present(tangents)
        return interleave(outs, tangents)

    types = program.input_types
    return program_of(run, interleave(types, spread(chosen(types, given), given))), tuple(found)
