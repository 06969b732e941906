"""One step of a loop's backward pass, which `scan` and `while_loop` share."""

from collections.abc import Sequence
from typing import NamedTuple

from fxforms.core.types import ArrayType, Value
from fxforms.interpreters.reverse import Tape
from fxforms.ir.flags import Needs, fixed_point, parts
from fxforms.ir.program import Program
from fxforms.ops.cotangents import accumulate
from fxforms.program_transforms.cotangent_forms import (
    DENSE,
    Form,
    Layout,
    flat_types,
    join,
    layout_of,
    pack,
    row_form,
    unpack,
)
from fxforms.program_transforms.split import Halves, Saving, halves


def loop_halves(
    body: Program, needed: Needs, num_consts: int, num_carry: int, saving: Saving
) -> Halves:
    """The halves of a body, where a carry needs a cotangent if it ever has a derivative."""
    consts, carry, xs = parts(needed, num_consts, num_carry)

    def split(carry: Needs) -> Halves:
        return halves(body, (*consts, *carry, *xs), saving, num_consts)

    return split(fixed_point(lambda carry: split(carry).connected[:num_carry], carry))


class ReverseStep(NamedTuple):
    """`program` takes the state, the cotangents of the ys, and the saved values.

    It gives the next state and the cotangents of the xs. The state is the running totals of the
    constants' cotangents, then the cotangents of the carry. All are packed by these layouts.
    """

    program: Program
    state: Layout
    xs: Layout


def reverse_step(split: Halves, num_consts: int, last: Layout, ys: Layout) -> ReverseStep:
    """The step for a final carry, and ys, whose cotangents have these layouts."""
    state: Layout = (None,) * num_consts + last
    while True:
        program, found = _step_from(split, num_consts, state, ys)
        totals, carry, xs = parts(found, num_consts, len(last))
        grown = (
            *map(_total_form, state[:num_consts], totals),
            *map(join, state[num_consts:], carry),
        )
        if grown == state:
            return ReverseStep(
                program, state, _row_forms(xs, split.program.input_types[len(state) :])
            )
        state = grown


def _total_form(before: Form | None, after: Form | None) -> Form | None:
    return after and Form(after.mask) if before is None or after == DENSE else join(before, after)


def _row_forms(found: Sequence[Form | None], types: Sequence[ArrayType]) -> Layout:
    pairs = zip(found, types, strict=True)
    return tuple(row_form(form, type.ndim + 1) for form, type in pairs)


def _step_from(split: Halves, num_consts: int, state: Layout, ys: Layout) -> tuple[Program, Layout]:
    state_types, x_types = parts(split.program.input_types, len(state))
    y_types: Sequence[Value] = split.program.output_types[len(state) - num_consts :]

    def pull(tape: Tape, values: list[Value]) -> tuple[list[Value], Layout]:
        remaining = iter(values)
        totals, carry = parts(unpack(remaining, state), num_consts)
        shares = tape(carry + unpack(remaining, ys))
        for i, total in enumerate(totals):
            # Adding here lets the cotangent of one slot go straight into the total.
            if total is not None:
                shares[i] = total if shares[i] is None else accumulate(total, shares[i])
        found = layout_of(shares)
        xs = _row_forms(found[len(state) :], x_types)
        return pack(shares, state + xs, state_types + x_types), found

    types = flat_types(state, state_types) + flat_types(ys, y_types)
    return split.cut((state, ys), types, pull)
