"""`scan(*consts, *carry, *xs, body, length, num_consts, num_carry, reverse)`.

The body takes the constants, the carry and one row of each of the xs, and gives the next carry and
one row of each of the ys. The results are the last carry and the stacked ys.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fxforms import ops
from fxforms.core.masking import PASSES
from fxforms.core.primitive import Batch, Pullback
from fxforms.core.types import ArrayType, Value
from fxforms.ir.flags import (
    Flags,
    Needs,
    deinterleave,
    fixed_point,
    interleave,
    parts,
    present,
)
from fxforms.ir.passes import narrowed_node, with_inputs, with_outputs
from fxforms.ir.program import Node, Program, ProgramPrimitive
from fxforms.ir.python_code import hoisted, loop_stepper, stepper
from fxforms.ir.structure import per_program
from fxforms.ops.cotangents import Cotangent
from fxforms.ops.families import with_batch
from fxforms.program_transforms.cotangent_forms import (
    layout_of,
    pack,
    row_form,
    stacked_form,
    unpack,
)
from fxforms.program_transforms.derived import batched, instantiated, stacked, with_tangents
from fxforms.program_transforms.retrace import program_of, replay
from fxforms.program_transforms.reverse_loop import loop_halves, reverse_step
from fxforms.program_transforms.split import ConnectedPullback

# With more steps than this, a constant's cotangent is added up in more precision.
_PLAIN_STEPS, _PLAIN_HALF_STEPS = 1 << 14, 8


def _scan(
    *args: Value, body: Program, length: int, num_consts: int, num_carry: int, reverse: bool
) -> list[Value]:
    consts, carry, xs = parts(args, num_consts, num_carry)
    ys = [np.empty(*stacked(type, length)) for type in body.output_types[num_carry:]]
    if length == 0:
        return carry + ys
    once, body = hoisted(body, num_consts)
    consts = stepper(once)(*consts)
    step, carry = loop_stepper(body, len(consts), carry)
    slots = list(enumerate(ys, num_carry))
    for i in reversed(range(length)) if reverse else range(length):
        outs = step(*consts, *carry, *[x[i] for x in xs])
        for position, y in slots:
            y[i] = outs[position]
        carry = outs[:num_carry]
    return carry + ys


def _infer(*types: ArrayType, body: Program, length: int, num_carry: int, **_: Any) -> Any:
    carry, ys = parts(body.output_types, num_carry)
    return carry + [stacked(y, length) for y in ys]


def batched_body(
    body: Program, batch: Batch, num_consts: int, num_carry: int
) -> tuple[Program, Batch, Flags]:
    """A loop's body for a batch, the batch that it takes, and which of its outputs are mapped."""
    consts, carry, xs = parts(batch.mapped, num_consts, num_carry)

    def taking(carry: Flags) -> Batch:
        return batch._replace(mapped=(*consts, *carry, *xs))

    settled = fixed_point(lambda carry: batched(body, taking(carry))[1][:num_carry], carry)
    forced = settled + (False,) * (len(body.outputs) - num_carry)
    program, mapped = batched(body, taking(settled), forced)
    return program, taking(settled), mapped


def widen(args: Sequence[Value], given: Batch, wanted: Batch) -> list[Value]:
    """`args`, repeated for each sample where `wanted` maps one that `given` does not."""
    triples = zip(args, given.mapped, wanted.mapped, strict=True)
    return [with_batch(arg, has, given.size) if needs else arg for arg, has, needs in triples]


def _batch(
    batch: Batch, *args: Value, body: Program, num_consts: int, num_carry: int, **params: Any
) -> tuple[list[Value], Flags]:
    def swap_rows(values: Sequence[Value], mapped: Flags, start: int) -> list[Value]:
        pairs = enumerate(zip(values, mapped, strict=True))
        return [ops.moveaxis(x, 0, 1) if flag and i >= start else x for i, (x, flag) in pairs]

    body, inner, mapped = batched_body(body, batch, num_consts, num_carry)
    operands = swap_rows(widen(args, batch, inner), inner.mapped, num_consts + num_carry)
    outs = scan(*operands, body=body, num_consts=num_consts, num_carry=num_carry, **params)
    return swap_rows(outs, mapped, num_carry), mapped


def body_with_tangents(
    body: Program, given: Flags, num_consts: int, num_carry: int
) -> tuple[Program, Flags, Flags]:
    """A loop's body with tangents, and which of its inputs and of its outputs have one."""
    consts, carry, xs = parts(given, num_consts, num_carry)
    settled = fixed_point(lambda c: with_tangents(body, (*consts, *c, *xs))[1][:num_carry], carry)
    given = (*consts, *settled, *xs)
    program, found = with_tangents(
        body, given, settled + (False,) * (len(body.outputs) - num_carry)
    )
    return program, given, found


def _jvp(
    tangents: Sequence[Value],
    *args: Value,
    body: Program,
    num_consts: int,
    num_carry: int,
    **params: Any,
) -> Any:
    body, given, found = body_with_tangents(body, present(tangents), num_consts, num_carry)
    outs = scan(
        *interleave(args, instantiated(tangents, args, given)),
        body=body,
        num_consts=num_consts + sum(given[:num_consts]),
        num_carry=num_carry + sum(found[:num_carry]),
        **params,
    )
    return deinterleave(outs, found)


@per_program
def _also_giving(program: Program, inputs: tuple[int, ...], outputs: tuple[int, ...]) -> Program:
    extra = [*(program.inputs[i] for i in inputs), *(program.outputs[i] for i in outputs)]
    return Program(program.inputs, program.nodes, (*program.outputs, *extra))


@per_program
def _consts_first(program: Program, start: int, count: int) -> Program:
    before, consts, after = parts(program.inputs, start, count)
    return Program((*consts, *before, *after), program.nodes, program.outputs)


def _vjp(
    needed: Needs,
    *args: Value,
    body: Program,
    length: int,
    num_consts: int,
    num_carry: int,
    reverse: bool,
) -> tuple[list[Value], Pullback]:
    if widened := _long_totals(body, needed[:num_consts], length):
        # The tape narrows each total again, to fit the constant that it belongs to.
        args = tuple(_replaced(args, widened, [_widened(args[i]) for i in widened]))
        body = _narrowing(body, widened)
    split = loop_halves(body, needed, num_consts, num_carry, "work")
    # The constants, xs and ys are at hand. A carry that is saved has to become one more of the ys.
    old = tuple(i for i in split.saved_inputs if num_consts <= i < num_consts + num_carry)
    new = tuple(i for i in split.saved_outputs if i < num_carry)
    results = scan(
        *args,
        body=_also_giving(split.forward, old, new),
        length=length,
        num_consts=num_consts,
        num_carry=num_carry,
        reverse=reverse,
    )
    outs, old_rows, new_rows = parts(results, len(split.forward.outputs), len(old))
    saved = split.saved(_replaced(args, old, old_rows), _replaced(outs, new, new_rows))
    saved_consts, saved_rows = parts(saved, sum(i < num_consts for i in split.saved_inputs))
    state_types, x_types = parts(body.input_types, num_consts + num_carry)
    y_types = [stacked(type, length) for type in body.output_types[num_carry:]]

    def pullback(cotangents: Sequence[Cotangent]) -> list[Cotangent]:
        last, ys = parts(cotangents, num_carry)
        if length == 0:
            return [None] * num_consts + last + [None] * len(x_types)
        layout = split.relevant(layout_of(cotangents))
        y_layout = tuple(map(row_form, layout[num_carry:], (type.ndim for type in y_types)))
        last_layout = layout[:num_carry]
        step = reverse_step(split, num_consts, last_layout, y_layout)
        state = pack([None] * num_consts + last, step.state, state_types)
        rows = pack(ys, tuple(stacked_form(form, length) for form in y_layout), y_types)
        shares = scan(
            *saved_consts,
            *state,
            *rows,
            *saved_rows,
            body=_consts_first(step.program, len(state) + len(rows), len(saved_consts)),
            length=length,
            num_consts=len(saved_consts),
            num_carry=len(state),
            reverse=not reverse,
        )
        return unpack(iter(shares), step.state + step.xs)

    # With no steps, even a carry that the body overwrites keeps its derivative.
    own = outs[: len(body.outputs)]
    return own, ConnectedPullback(pullback, split.connected) if length else pullback


def _long_totals(body: Program, needed: Needs, length: int) -> tuple[int, ...]:
    """The constants whose cotangents are sums of too many steps for their own precision.

    One that is only indexed is left out: converting it would cost each step its whole size.
    """
    consts = {
        var: i
        for i, (var, need) in enumerate(zip(body.inputs, needed, strict=False))
        if need and ops.wider_dtype(var.dtype) != var.dtype
        if length > (_PLAIN_HALF_STEPS if var.dtype == np.float16 else _PLAIN_STEPS)
    }
    if not consts:
        return ()
    uses = [
        n for n in body.nodes if n.primitive.family == "elementwise" or n.primitive is ops.contract
    ]
    return tuple(sorted({consts[atom] for node in uses for atom in node.inputs if atom in consts}))


def _widened(x: Value) -> Value:
    return ops.astype(x, ops.wider_dtype(x.dtype))


@per_program
def _narrowing(body: Program, positions: tuple[int, ...]) -> Program:
    """`body`, taking the inputs at `positions` in more precision."""
    types = body.input_types
    wide = [ArrayType(types[i].shape, ops.wider_dtype(types[i].dtype)) for i in positions]

    def run(values: list[Value]) -> list[Value]:
        narrow = [ops.astype(values[i], types[i].dtype) for i in positions]
        return replay(body, _replaced(values, positions, narrow))

    return program_of(run, _replaced(types, positions, wide))


def _replaced(
    values: Sequence[Value], positions: Sequence[int], new: Sequence[Value]
) -> list[Value]:
    changes = dict(zip(positions, new, strict=True))
    return [changes.get(i, value) for i, value in enumerate(values)]


def narrowed_body(node: Node, carry: Flags, ys: Flags) -> tuple[Program, Flags, Flags]:
    """A loop's body for these carries and ys, the inputs that it keeps, and the carries.

    A carry also stays if one that stays, or one of the ys, depends on it.
    """
    body, start = node.params["body"], node.params["num_consts"]
    carry = fixed_point(lambda c: with_outputs(body, c + ys)[1][start : start + len(c)], carry)
    body, read = with_outputs(body, carry + ys)
    consts, _, xs = parts(read, start, len(carry))
    return body, (*consts, *carry, *xs), carry


def _narrow(node: Node, used: Flags) -> Node:
    count = node.params["num_carry"]
    body, read, carry = narrowed_body(node, used[:count], used[count:])
    sizes = {"num_consts": sum(read[: node.params["num_consts"]]), "num_carry": sum(carry)}
    return narrowed_node(node, read, carry + used[count:], body=with_inputs(body, read), **sizes)


scan: ProgramPrimitive = ProgramPrimitive(
    "scan",
    _scan,
    _infer,
    _batch,
    _jvp,
    _vjp,
    masking=PASSES,
    narrow=_narrow,
)
