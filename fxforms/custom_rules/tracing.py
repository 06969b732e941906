"""Tracing a function and its derivative rule to programs that take one closure.

A rule must be traced while the tensors that it closes over are live, so that happens at the call.
But rules use functions with rules, without end. A rule's call of its own function therefore refers
back to it, and the rules of other functions inside it wait until a higher derivative needs them,
unless those functions close over tensors.
"""

import functools
import weakref
from collections.abc import Callable, Hashable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, NoReturn

from fxforms.core.errors import EscapedValueError, UnsupportedError
from fxforms.core.interrupts import call_with
from fxforms.core.levels import Interpreter, live_interpreters
from fxforms.core.pytree import exact_key
from fxforms.core.types import ArrayType, Value, type_of
from fxforms.custom_rules.primitive import (
    JvpRule,
    StagedRule,
    TracedJvp,
    TracedVjp,
    VjpRule,
    custom_rule,
)
from fxforms.custom_rules.user_rules import RuleCall
from fxforms.interpreters.tracing import ProgramTracer, Tracing, trace
from fxforms.ir.flags import chosen, parts, present
from fxforms.ir.passes import remove_dead_code
from fxforms.ir.program import Program, Var
from fxforms.ir.structure import renamed, same_program
from fxforms.program_transforms.retrace import share_closures
from fxforms.tensor.convert import value_of
from fxforms.tensor.tensor import Tensor

Traced = tuple[Program, list[Value]]
FlatRule = Callable[[RuleCall], VjpRule | JvpRule]

# How deep in each other's rules those functions are followed. A family of them may never end.
_DEPTH_WITH_CLOSURE = 4


@dataclass
class _Staged:
    program: Program
    closure: list[Value]
    rule: StagedRule
    used_by_its_rule: bool = False

    def __post_init__(self) -> None:
        # Read through these, the closure is captured by the traces that are begun later.
        self.tensors = [*map(Tensor, self.closure)]

    def closure_here(self) -> list[Value]:
        return [*map(value_of, self.tensors)]


# The calls whose rules are being traced, by signature.
_open: ContextVar[tuple[tuple[Any, _Staged], ...]] = ContextVar("fxforms_open_rules", default=())
# For each outermost trace, the calls in it that close over no tracer.
_finished: weakref.WeakKeyDictionary[Interpreter, dict[Hashable, _Staged]]
_finished = weakref.WeakKeyDictionary()


def call_staged(
    call: RuleCall, values: list[Value], identity: Hashable, flat_rule: FlatRule
) -> list[Value]:
    """Apply `custom_rule` to `values`. Calls with one `identity` have the same rule functions."""
    types = [*map(type_of, values)]
    primal = trace(call.primal, types, call.name, captures=True)
    primal = remove_dead_code(primal[0]), primal[1]
    key = _signature(call, identity, types)
    staged = dict(_open.get()).get(key) if key else None
    if staged is not None and {*map(id, primal[1])} <= {*map(id, staged.closure_here())}:
        staged.used_by_its_rule = True
    elif len(_open.get()) >= (_DEPTH_WITH_CLOSURE if primal[1] else 1):
        staged = _Staged(*primal, StagedRule(call.name, _no_rule_yet))
        staged.rule.define(functools.partial(_trace_late, call, types, flat_rule, key, staged))
    else:
        outermost = next((i for i in live_interpreters() if isinstance(i, Tracing)), None)
        known = {} if key is None or outermost is None else _finished.setdefault(outermost, {})
        staged = known.get(key)
        if staged is None or primal[1] or not same_program(staged.program, primal[0]):
            staged = _trace_now(call, types, flat_rule, key, primal)
            if not staged.closure:
                known[key] = staged
    params = {"program": staged.program, "rule": staged.rule, "num_closed": len(staged.closure)}
    outs: list[Value] = custom_rule(*staged.closure_here(), *values, **params)
    return outs


def _signature(call: RuleCall, identity: Hashable, types: Sequence[ArrayType]) -> Hashable | None:
    try:
        key = identity, call.arguments.key(), tuple(types), exact_key(tuple(call.kwargs.items()))
        hash(key)
    except TypeError:
        return None
    return key


def _no_rule_yet() -> NoReturn:
    raise UnsupportedError(
        "a custom rule differentiates its own function with the same arguments, which would never "
        "end. Differentiate the plain function, without the rule, there."
    )


def _raise(error: Exception) -> NoReturn:
    raise error


def _trace_now(
    call: RuleCall, types: list[ArrayType], flat_rule: FlatRule, key: Hashable, primal: Traced
) -> _Staged:
    staged = _Staged(*primal, StagedRule(call.name, _no_rule_yet))
    try:
        traced, primal = _trace_rule(call, types, flat_rule, key, staged)
        if len(primal[1]) > len(staged.closure) and staged.used_by_its_rule:
            # The rule's calls of its own function must pass on the whole closure.
            staged = _Staged(*primal, StagedRule(call.name, _no_rule_yet))
            traced = _trace_late(call, types, flat_rule, key, staged)
    except Exception as error:
        # The function may never be differentiated, and until then its rule does not matter.
        staged.rule.define(functools.partial(_raise, error))
        return staged
    staged.rule.define(traced)
    return _Staged(*primal, staged.rule)


def _trace_late(
    call: RuleCall, types: list[ArrayType], flat_rule: FlatRule, key: Hashable, staged: _Staged
) -> TracedVjp | TracedJvp:
    refusal = UnsupportedError(
        f"{call.name} is used inside another rule, and its own rule closes over a traced value. To "
        f"take this higher derivative, pass that value to it as an argument."
    )
    try:
        traced, (_, closure) = _trace_rule(call, types, flat_rule, key, staged)
    except EscapedValueError as error:
        raise refusal from error
    if len(closure) > len(staged.closure):
        raise refusal
    return traced


def _trace_rule(
    call: RuleCall, types: list[ArrayType], flat_rule: FlatRule, key: Hashable, staged: _Staged
) -> tuple[TracedVjp | TracedJvp, Traced]:
    """The rule's programs, and the function's with the closure that they now share."""
    rule, primal = flat_rule(call), (staged.program, staged.closure)

    def traced() -> tuple[TracedVjp | TracedJvp, Traced]:
        if isinstance(rule, VjpRule):
            return _trace_vjp(call.name, rule, types, primal)

        def both(values: list[Value]) -> list[Value]:
            outs, tangents = rule.push(*parts(values, len(types)))
            return outs + tangents

        pushed = trace(both, types + types, call.name, captures=True)
        (program, pushed_program), closure = share_closures(primal, pushed)
        return TracedJvp(remove_dead_code(pushed_program)), (program, closure)

    return call_with(_open, (*_open.get(), (key, staged)), traced)


def _trace_vjp(
    name: str, rule: VjpRule, types: list[ArrayType], primal: Traced
) -> tuple[TracedVjp, Traced]:
    """Both functions go into one trace, which is then cut, so `ctx` may be any object."""
    inputs, tracing = tuple(map(Var, types)), Tracing(name, captures=True)

    def both_ways() -> tuple[Any, ...]:
        outs, pull = rule.forward([ProgramTracer(tracing, var) for var in inputs])
        outputs, count = tuple(map(tracing.atom, outs)), len(tracing.nodes)
        cotangents = tuple(Var(atom.type) for atom in outputs)
        shares = pull([ProgramTracer(tracing, var) for var in cotangents])
        results = tuple(map(tracing.atom, chosen(shares, present(shares))))
        return outputs, count, cotangents, present(shares), results

    outputs, count, cotangents, has_share, results = tracing.run(both_ways)
    captured = list(tracing.closure.values())
    first, later = tuple(tracing.nodes[:count]), tuple(tracing.nodes[count:])
    later = remove_dead_code(Program((), later, results)).nodes
    read = {*results, *(atom for node in later for atom in node.inputs)}
    saved = tuple(v for v in (*inputs, *(v for node in first for v in node.outputs)) if v in read)
    outer, values = tuple(var for _, var in captured), [value for value, _ in captured]
    forward = remove_dead_code(Program(outer + inputs, first, outputs + saved))
    backward = renamed(Program(outer + saved + cotangents, later, results))
    (program, *halves), closure = share_closures(primal, (forward, values), (backward, values))
    return TracedVjp(halves[0], halves[1], has_share), (program, closure)
