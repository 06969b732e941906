"""Differentiating a program in forward mode. Each value is followed by its tangent, if any."""

import functools
from collections.abc import Sequence

from fxforms import ops
from fxforms.core.types import Value
from fxforms.interpreters.forward import push_forward
from fxforms.ir.flags import Flags, Item, WithTangents, chosen, either, present, spread
from fxforms.ir.program import Program
from fxforms.ir.structure import per_program
from fxforms.program_transforms.retrace import replay, trace_with_aux


def interleave(values: Sequence[Item], tangents: Sequence[Item | None]) -> list[Item]:
    """Each value, followed by its tangent if it has one.

    In this order a loop's constants still come before its carry, and its carry before its xs.
    """
    pairs = zip(values, tangents, strict=True)
    return [item for pair in pairs for item in pair if item is not None]


def deinterleave(items: Sequence[Value], flags: Flags) -> WithTangents:
    """The inverse of `interleave`, given which values have a tangent."""
    remaining = iter(items)
    pairs = [(next(remaining), next(remaining) if flag else None) for flag in flags]
    return [value for value, _ in pairs], [tangent for _, tangent in pairs]


def instantiate_zeros(
    tangents: Sequence[Value | None], values: Sequence[Value], flags: Flags
) -> list[Value | None]:
    """`tangents`, with actual zeros where `flags` asks for one that is missing."""
    triples = zip(tangents, values, flags, strict=True)
    return [ops.or_zeros(tangent, value) if flag else tangent for tangent, value, flag in triples]


@per_program
def with_tangents(
    program: Program, given: Flags, forced: Flags | None = None
) -> tuple[Program, Flags]:
    """`program` with tangents for the `given` inputs, and which outputs have one.

    The `forced` outputs always do.
    """
    if forced is not None:
        natural = with_tangents(program, given)
        if either(natural[1], forced) == natural[1]:
            return natural

    def run(args: list[Value]) -> tuple[list[Value], Flags]:
        values, seeds = deinterleave(args, given)
        outs, tangents = push_forward(functools.partial(replay, program), values, seeds)
        tangents = instantiate_zeros(tangents, outs, forced) if forced else tangents
        return interleave(outs, tangents), present(tangents)

    types = interleave(program.input_types, spread(chosen(program.input_types, given), given))
    result, _, found = trace_with_aux(run, types)
    return result, found
