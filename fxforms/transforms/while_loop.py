"""Loops whose number of steps may depend on traced values."""

from collections.abc import Callable
from typing import SupportsIndex, cast

import numpy as np

from fxforms import ops
from fxforms.boundary.bodies import Isolated, truth
from fxforms.boundary.carry import Carry, State, traced_or_stepwise
from fxforms.boundary.errors import call_user
from fxforms.boundary.export import Exporter
from fxforms.boundary.naming import label
from fxforms.boundary.trees import Numeric
from fxforms.control.scan import scan as scan_program
from fxforms.control.while_loop import repeat
from fxforms.control.while_loop import while_loop as while_program
from fxforms.core.errors import TransformError
from fxforms.core.levels import abstract_level, concrete
from fxforms.core.pytree import Tree
from fxforms.core.types import Value, type_of
from fxforms.interpreters.tracing import trace
from fxforms.ir.passes import remove_dead_code
from fxforms.program_transforms.retrace import replay, share_closures, traced_if_plain
from fxforms.tensor.convert import is_abstract, value_of
from fxforms.tensor.handle import Kind
from fxforms.tensor.tensor import Tensor
from fxforms.transforms.scan import whole_number


def while_loop(
    cond: Callable[[State], Numeric], body: Callable[[State], State], init: State
) -> State:
    """Run `carry = body(carry)` for as long as `cond(carry)` holds, and return the last carry.

    Both functions are traced once, and the carry is treated as in `scan`. Under `vmap` each sample
    takes its own number of steps. The loop can be differentiated in both modes, to any order.
    """
    label("while_loop", cond)  # which refuses what is not a function
    name = label("while_loop", body)
    carry = Carry(name, init)

    def holds(values: list[Value]) -> list[Value]:
        return [truth(name, "the result of cond", call_user(name, cond, carry.tensors(values)))]

    def step(state: Tree, _: list[Value]) -> tuple[Tree, list[Value]]:
        return call_user(name, body, state), []

    def traced() -> Tree:
        stepped = carry.trace_body(step, ())
        tested = trace(holds, carry.tree.types, name, captures=True)
        (test, program), closure = share_closures(tested, stepped)
        operands, test = closure + carry.values, remove_dead_code(test)
        outs = while_program(
            *map(traced_if_plain, operands), test=test, body=program, num_consts=len(closure)
        )
        return Exporter(operands).tree(carry.tree, outs)

    def stepwise() -> Tree:
        while True:
            (more,) = Isolated(name).run(holds, carry.values)
            if abstract_level(more):
                return traced()  # it raises again, and names what the body needs
            if not concrete(more, name, ""):
                return Exporter().tree(carry.tree, carry.values, copy=True)
            carry.advance(step, [])

    return cast(State, traced_or_stepwise(traced, stepwise))


def fori_loop(
    lo: SupportsIndex, hi: SupportsIndex, body: Callable[[Tensor, State], State], init: State
) -> State:
    """Run `carry = body(i, carry)` for `i` in `range(lo, hi)`, and return the last carry.

    It is a `scan` when the bounds are known while tracing, and otherwise a `while_loop`. `i` is
    traced, and promotes as a Python int does.
    """
    name = label("fori_loop", body)
    start, stop = _bound(name, "lo", lo), _bound(name, "hi", hi)

    carry, known = Carry(name, init), not (abstract_level(start) or abstract_level(stop))

    def step(state: Tree, counter: list[Value]) -> tuple[Tree, list[Value]]:
        return call_user(name, body, Tensor(counter[0], Kind.WEAK), state), [counter[0] + 1]

    def traced() -> Tree:
        program, closure = carry.trace_body(step, [type_of(start)])
        operands, count = [*closure, *carry.values, start], len(program.outputs)
        if known:
            sizes = {"length": max(int(stop) - int(start), 0), "num_carry": count}
            outs = scan_program(
                *map(traced_if_plain, operands),
                body=program,
                num_consts=len(closure),
                **sizes,
                reverse=False,
            )
        else:
            outs = repeat(
                lambda c: c[-1] < stop, lambda c: replay(program, closure + c), operands[-count:]
            )
        return Exporter(operands).tree(carry.tree, outs[:-1])

    def stepwise() -> Tree:
        for i in range(start, stop):
            carry.advance(step, [np.int64(i)])
        return Exporter().tree(carry.tree, carry.values, copy=True)

    return cast(State, traced_or_stepwise(traced, stepwise) if known else traced())


def _bound(name: str, what: str, bound: SupportsIndex) -> Value:
    if not is_abstract(bound):
        return np.int64(whole_number(name, what, bound))
    value = value_of(bound)
    if value.shape or value.dtype.kind not in "iu":
        raise TransformError(
            f"{name}: {what} must be one integer, but it is {type_of(value)}. Convert a float with "
            f"astype(int)."
        )
    return ops.astype(value, np.dtype(np.int64))
