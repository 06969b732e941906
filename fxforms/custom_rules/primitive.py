"""`custom_rule(*closure, *args, program, rule, num_closed)`: a program with a given derivative.

The rule speaks for the arguments. The derivative with respect to the closure is the program's own.
A rule is written for one mode, and the other mode is its transpose.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

from fxforms import ops
from fxforms.core.primitive import Batch, Pullback
from fxforms.core.types import Value, is_inexact, type_of
from fxforms.custom_rules.transposition import transpose
from fxforms.interpreters.forward import push_forward
from fxforms.interpreters.reverse import record
from fxforms.ir.flags import Flags, Needs, chosen, parts, present, spread
from fxforms.ir.passes import with_outputs
from fxforms.ir.program import Node, Program, ProgramPrimitive
from fxforms.ir.python_code import stepper
from fxforms.ops.cotangents import Cotangent, dense
from fxforms.ops.families import add_terms
from fxforms.program_transforms.derived import batched
from fxforms.program_transforms.retrace import program_of, replay

Backward: TypeAlias = Callable[[list[Value]], Sequence[Value | None]]

_NO_TRANSPOSE = (
    "{0} mode needs the transpose of the {1} of a custom_{2} function, but that is not linear in "
    "its {3} near zero, as happens when it iterates until a tolerance is met. Move the solver into "
    "a function with a rule of its own, such as the one being defined, and call that from the {1}. "
    "Or give the function a custom_{4} rule instead, or use {5}."
)


@dataclass(eq=False)
class VjpRule:
    """`forward(args)` gives the results, and the function from their cotangents to the args'."""

    forward: Callable[[list[Value]], tuple[list[Value], Backward]]

    def vjp(self, needed: Needs, args: list[Value]) -> tuple[list[Value], Pullback]:
        outs, backward = self.forward(args)
        types = [*map(type_of, outs)]
        return outs, lambda gs: backward([*map(ops.or_zeros, map(dense, gs), types)])

    def jvp(self, tangents: Sequence[Value], args: list[Value]) -> tuple[list[Value], list[Value]]:
        outs, backward = self.forward(args)

        def shares(cotangents: list[Value]) -> list[Value]:
            return [*map(ops.or_zeros, backward(cotangents), args)]

        refusal = _NO_TRANSPOSE.format("forward", "backward", "vjp", "cotangent", "jvp", "jacrev")
        types = [*map(type_of, outs)]
        return outs, transpose(shares, types, [*map(is_inexact, outs)], refusal)[1](tangents)


@dataclass(eq=False)
class JvpRule:
    """`push(args, tangents)` gives the results and their tangents, with no zero left out."""

    push: Callable[[list[Value], list[Value]], Sequence[list[Value]]]

    def jvp(self, tangents: Sequence[Value], args: list[Value]) -> Sequence[list[Value]]:
        return self.push(args, [*map(ops.or_zeros, tangents, args)])

    def vjp(self, needed: Needs, args: list[Value]) -> tuple[list[Value], Pullback]:
        def both(tangents: list[Value]) -> list[Value]:
            outs, out_tangents = self.push(args, tangents)
            return outs + out_tangents

        refusal = _NO_TRANSPOSE.format("reverse", "rule", "jvp", "tangent", "vjp", "jacfwd")
        results, pull = transpose(both, [*map(type_of, args)], needed, refusal)
        count = len(results) // 2
        return results[:count], lambda gs: pull([None] * count + [*map(dense, gs)])


class TracedVjp(NamedTuple):
    """`forward` gives the results, then what `backward` takes between closure and cotangents."""

    forward: Program
    backward: Program
    gives: Flags  # for each argument, whether `backward` has an output for it

    def given(self, closure: list[Value], count: int) -> VjpRule:
        def forward(args: list[Value]) -> tuple[list[Value], Backward]:
            outs, saved = parts(replay(self.forward, closure + args), count)
            return outs, lambda gs: spread(replay(self.backward, closure + saved + gs), self.gives)

        return VjpRule(forward)

    def for_batch(self, batch: Batch, num_closed: int, count: int) -> TracedVjp:
        forced = (True,) * count + (False,) * (len(self.forward.outputs) - count)
        forward, mapped = batched(self.forward, batch, forced)
        inner = batch._replace(mapped=batch.mapped[:num_closed] + mapped[count:] + mapped[:count])
        backward, _ = batched(self.backward, inner, (True,) * sum(self.gives))
        separate = chosen(batch.mapped[num_closed:], self.gives)

        def summed(args: list[Value]) -> list[Value]:
            pairs = zip(replay(backward, args), separate, strict=True)
            return [share if flag else ops.reduce_sum(share, axes=(0,)) for share, flag in pairs]

        return TracedVjp(forward, program_of(summed, backward.input_types), self.gives)


class TracedJvp(NamedTuple):
    """`program` takes the closure, the arguments and their tangents."""

    program: Program

    def given(self, closure: list[Value], count: int) -> JvpRule:
        return JvpRule(lambda args, ts: parts(replay(self.program, closure + args + ts), count))

    def for_batch(self, batch: Batch, num_closed: int, count: int) -> TracedJvp:
        inner = batch._replace(mapped=batch.mapped + batch.mapped[num_closed:])
        return TracedJvp(batched(self.program, inner, (True,) * (2 * count))[0])


class StagedRule:
    """A rule as programs. They are made when needed, because a rule may use its own function."""

    def __init__(self, name: str, make: Callable[[], TracedVjp | TracedJvp]) -> None:
        self.name = name
        self._make: Callable[[], TracedVjp | TracedJvp] | TracedVjp | TracedJvp = make

    def traced(self) -> TracedVjp | TracedJvp:
        if callable(self._make):
            self._make = self._make()
        return self._make

    def define(self, source: Callable[[], TracedVjp | TracedJvp] | TracedVjp | TracedJvp) -> None:
        self._make = source

    def __repr__(self) -> str:
        return self.name


def _traced_for_batch(rule: StagedRule, *args: Any) -> TracedVjp | TracedJvp:
    return rule.traced().for_batch(*args)


def _batch(
    batch: Batch, *args: Value, program: Program, rule: StagedRule, num_closed: int
) -> tuple[list[Value], list[bool]]:
    count = len(program.outputs)
    if mapped := any(batch.mapped):
        # Even a result that is the same for all samples has a cotangent for each.
        program, _ = batched(program, batch, (True,) * count)
        make = functools.partial(_traced_for_batch, rule, batch, num_closed, count)
        rule = StagedRule(f"vmap({rule})", make)
    return custom_rule(*args, program=program, rule=rule, num_closed=num_closed), [mapped] * count


def _runnable(rule: Any, closure: list[Value], program: Program | None) -> Any:
    return rule if program is None else rule.traced().given(closure, len(program.outputs))


def _jvp(
    tangents: Sequence[Value], *operands: Value, program: Program, rule: Any, num_closed: int
) -> Any:
    (closure, args), (outer, own) = parts(operands, num_closed), parts(tangents, num_closed)
    terms = []
    if any(present(outer)):
        outs, found = push_forward(lambda values: replay(program, values + args), closure, outer)
        terms.append(found)
    if any(present(own)):
        outs, found = _runnable(rule, closure, program).jvp(own, args)
        terms.append(found)
    return outs, [*map(add_terms, zip(*terms, strict=True))]


def _vjp(
    needed: Needs, *operands: Value, program: Program, rule: Any, num_closed: int
) -> tuple[list[Value], Pullback]:
    closure, args = parts(operands, num_closed)
    outer, own = needed[:num_closed], needed[num_closed:]
    pullbacks: list[Pullback] = [lambda gs: [None] * num_closed, lambda gs: [None] * len(own)]
    if any(outer):
        outs, pullbacks[0] = record(lambda values: replay(program, values + args), closure, outer)
    if any(own):
        outs, pullbacks[1] = _runnable(rule, closure, program).vjp(own, args)

    def pullback(cotangents: Sequence[Cotangent]) -> list[Cotangent]:
        plain = [*map(dense, cotangents)]
        return [share for pull in pullbacks for share in pull(plain)]

    return outs, pullback


def _narrow(node: Node, used: Flags) -> Node:
    """The rule is written for all the operands and results, so the node keeps them all."""
    program, _ = with_outputs(node.params["program"], (True,) * len(used))
    return Node(node.primitive, node.inputs, {**node.params, "program": program}, node.outputs)


# A differentiating interpreter may also be handed a `VjpRule` or a `JvpRule`, with no program.
custom_rule: ProgramPrimitive = ProgramPrimitive(
    "custom_rule",
    lambda *args, program, **_: stepper(program)(*args),
    lambda *types, program, **_: program.output_types,
    _batch,
    _jvp,
    _vjp,
    decompose=lambda *args, program, **_: replay(program, args),
    family="call",
    narrow=_narrow,
)
