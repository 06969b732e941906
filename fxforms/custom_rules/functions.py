"""Functions that bring their own derivative.

Directly under eager differentiation the rule simply runs, on actual values. Under a trace, or
where closed-over tensors are involved, it is traced, and what it closes over becomes operands.
"""

import inspect
import types
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Self, SupportsIndex

from fxforms.boundary.export import Exporter
from fxforms.boundary.naming import label, named_after
from fxforms.boundary.trees import (
    FlatTree,
    take_operand,
)
from fxforms.boundary.wrappers import name_to_pickle
from fxforms.core.errors import TransformError
from fxforms.core.levels import Interpreter, live_interpreters
from fxforms.core.pytree import tree_leaves
from fxforms.core.types import Value
from fxforms.custom_rules.primitive import JvpRule, VjpRule, custom_rule
from fxforms.custom_rules.tracing import call_staged
from fxforms.custom_rules.user_rules import RuleCall
from fxforms.interpreters.batching import Batching
from fxforms.interpreters.tracing import Tracing
from fxforms.program_transforms.retrace import levels_of
from fxforms.tensor.convert import contains_tensor
from fxforms.tensor.tensor import Tensor


class _UsesClosure(Exception):
    """A rule that was run directly met a tensor that it closes over."""


class _Direct(NamedTuple):
    """A rule run by the interpreter `top`. Its results must belong to the levels below that."""

    rule: VjpRule | JvpRule
    top: Interpreter

    def jvp(self, *args: Any) -> Any:
        outs, tangents = self.top.run_below(self.rule.jvp, *args)
        self._check([*outs, *tangents])
        return outs, tangents

    def vjp(self, *args: Any) -> Any:
        outs, pullback = self.top.run_below(self.rule.vjp, *args)
        self._check(outs)
        return outs, pullback

    def _check(self, values: Sequence[Value]) -> None:
        if any(found.level >= self.top.level for value in values for found in levels_of(value)):
            raise _UsesClosure


class _Custom:
    _definer: str

    def __init__(self, f: Callable[..., Any]) -> None:
        self._f = f
        self._name = label(type(self).__name__, f)
        self._rules: tuple[Callable[..., Any], ...] = ()
        named_after(f, self._name)(self)

    def _define(self, *rules: Callable[..., Any]) -> Self:
        for rule in rules:
            label(self._definer, rule)
        self._rules = rules
        return self

    def _flat_rule(self, call: RuleCall) -> VjpRule | JvpRule:
        if not self._rules:
            raise TransformError(
                f"{self._name} is being differentiated, but has no rule yet. Give it one with "
                f"{self._definer}."
            )
        return call.vjp_rule(*self._rules) if len(self._rules) == 2 else call.jvp_rule(*self._rules)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if not contains_tensor(tree_leaves((args, kwargs))):
            return self._f(*args, **kwargs)
        if kwargs:
            args, kwargs = _by_position(self._f, args, kwargs)
        values: list[Value] = []
        arguments = FlatTree(args, values, take_operand)
        levels = [found for value in values for found in levels_of(value)]
        if all(isinstance(found, Batching) for found in levels):
            return self._f(*args, **kwargs)  # no derivative can come through the arguments
        top = max(levels, key=lambda found: found.level)
        if not any(
            isinstance(found, Tracing) or (isinstance(found, Batching) and found.level >= top.level)
            for found in (*levels, *live_interpreters())
        ):
            call = RuleCall(self._name, self._f, arguments, kwargs)
            try:
                rule = _Direct(self._flat_rule(call), top)
                return _export(call, custom_rule(*values, program=None, rule=rule, num_closed=0))
            except _UsesClosure:
                pass
        call = RuleCall(self._name, self._f, arguments, kwargs)
        return _export(call, call_staged(call, values, self._rules, self._flat_rule))

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __reduce_ex__(self, protocol: SupportsIndex) -> str | tuple[object, ...]:
        return name_to_pickle(self) or super().__reduce_ex__(protocol)

    def __repr__(self) -> str:
        return f"<{self._name}>"


def _export(call: RuleCall, outs: Sequence[Value]) -> Any:
    assert call.result is not None
    result = Exporter().tree(call.result, outs, copy=True)
    # Outside a transform the function simply runs, so its result keeps its layout here too.
    for leaf, slot in zip(tree_leaves(result), call.result.slots, strict=True):
        if type(leaf) is Tensor:
            leaf._set_layout(slot.layout)
    return result


def _by_position(f: Any, args: Any, kwargs: Any) -> tuple[tuple[Any, ...], dict[str, Any]]:
    try:
        signature = inspect.signature(f)
    except ValueError:
        return args, kwargs
    bound = signature.bind(*args, **kwargs)
    return bound.args, bound.kwargs


class custom_vjp(_Custom):
    """`f`, with the reverse-mode rule that `defvjp` gives it. Forward mode transposes that rule.

    The rule gives the derivative with respect to the positional arguments. For tensors that `f`
    closes over, or takes by keyword only, `f` itself is differentiated.
    """

    _definer = "defvjp"

    def defvjp(self, forward: Callable[..., Any], backward: Callable[..., Any]) -> Self:
        """Set the rule, and return the function.

        `forward(*args)` returns `(out, ctx)`, where `ctx` is anything. `backward(ctx, cotangent)`
        returns a tuple with one gradient for each argument, where `None` stands for zero.
        """
        return self._define(forward, backward)


class custom_jvp(_Custom):
    """`f`, with the forward-mode rule that `defjvp` gives it. Reverse mode transposes that rule.

    The rule gives the derivative with respect to the positional arguments. For tensors that `f`
    closes over, or takes by keyword only, `f` itself is differentiated.
    """

    _definer = "defjvp"

    def defjvp(self, rule: Callable[..., Any]) -> Self:
        """Set the rule, and return the function.

        `rule(primals, tangents)` takes two tuples, and returns `(out, tangent)`. That tangent must
        be linear in the tangents.
        """
        return self._define(rule)
