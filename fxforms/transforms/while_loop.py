"""Loops whose number of steps may depend on traced values."""

from collections.abc import Callable
from typing import Any

import numpy as np

from fxforms import ops
from fxforms.control.derived import recorded, share_closures
from fxforms.control.while_loop import while_loop as while_program
from fxforms.core.errors import TransformError
from fxforms.core.pytree import Tree
from fxforms.core.types import Value, type_of
from fxforms.interpreters.tracing import trace
from fxforms.ir.passes import remove_dead_code
from fxforms.tensor.convert import is_abstract, make_tensor, value_of
from fxforms.tensor.handle import Kind
from fxforms.transforms.carry import Carry
from fxforms.transforms.naming import label
from fxforms.transforms.operands import run, truth
from fxforms.transforms.results import Exporter
from fxforms.transforms.scan import scan_as, whole_number


def while_loop(cond: Callable[[Any], Any], body: Callable[[Any], Any], init: Tree) -> Any:
    """Run `carry = body(carry)` for as long as `cond(carry)` holds, and return the last carry.

    Both functions are traced once, and the carry is treated as in `scan`. Under `vmap` each sample
    takes its own number of steps. The loop can be differentiated in both modes, to any order.
    """
    label("while_loop", cond)
    return _while_as(label("while_loop", body), cond, body, init)


def _while_as(name: str, cond: Callable[..., Any], body: Callable[..., Any], init: Tree) -> Any:
    carry = Carry(name, init)

    def holds(values: list[Value]) -> list[Value]:
        return [truth(name, "the result of cond", run(name, cond, carry.tensors(values)))]

    step = carry.trace_body(lambda state, _: (run(name, body, state), []), ())
    (test, program), closure = share_closures(trace(holds, carry.types, name, captures=True), step)
    operands = closure + carry.first
    test = remove_dead_code(test)
    outs = while_program(*map(recorded, operands), test=test, body=program, num_consts=len(closure))
    return carry.export(Exporter(operands), outs)


def fori_loop(lo: Any, hi: Any, body: Callable[[Any, Any], Any], init: Tree) -> Any:
    """Run `carry = body(i, carry)` for `i` in `range(lo, hi)`, and return the last carry.

    It is a `scan` when the bounds are known while tracing, and otherwise a `while_loop`. `i` is
    traced, and promotes as a Python int does.
    """
    name = label("fori_loop", body)
    start, stop = _bound(name, "lo", lo), _bound(name, "hi", hi)

    def step(state: dict[str, Any]) -> dict[str, Any]:
        return {"i": state["i"] + 1, "value": body(state["i"], state["value"])}

    first = {"i": start, "value": init}
    if type(start) is int and type(stop) is int:
        length = max(stop - start, 0)
        return scan_as(name, lambda s, _: (step(s), None), first, None, length, False)[0]["value"]
    return _while_as(name, lambda state: state["i"] < stop, step, first)["value"]


def _bound(name: str, what: str, bound: Any) -> Any:
    if not is_abstract(bound):
        return whole_number(name, what, bound)
    value = value_of(bound)
    if value.shape or value.dtype.kind not in "iu":
        raise TransformError(
            f"{name}: {what} must be one integer, but it is {type_of(value)}. Convert a float with "
            f"astype(int)."
        )
    return make_tensor(ops.astype(value, np.dtype(int)), Kind.WEAK)
