"""Calling Python on real values from inside any transform, compiled code included."""

import functools
import string
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from fxforms.boundary.bodies import as_type, fits
from fxforms.boundary.errors import call_user
from fxforms.boundary.naming import Function, label
from fxforms.boundary.trees import (
    Exporter,
    Flattened,
    FlatTree,
    matched_result,
    numeric_result,
    strong,
    take_apart,
    take_operand,
)
from fxforms.boundary.wrappers import transform, wrapper_of
from fxforms.control import opaque as primitives
from fxforms.core.errors import EscapedValueError, TransformError
from fxforms.core.levels import Tracer, without_dead_levels
from fxforms.core.pytree import Tree
from fxforms.core.types import Value
from fxforms.program_transforms.retrace import trace_with_aux

_own_copy = functools.partial(np.array, order="C")  # which the user's code is free to keep


@transform
def opaque(f: Function, out_like: Function | None = None) -> Function:
    """`f` as one node, which transforms do not look into, and which runs at every call.

    `f` gets plain arrays, so it may use any Python or C code. `out_like(*args)` returns arrays that
    are shaped and typed like the result; by default the result is like the first argument.

    Under `vmap` it loops. To be differentiated, wrap it in `custom_vjp` or `custom_jvp`; without a
    rule, `f` is run again at that point under eager differentiation, and must give the same result.
    """
    name = label("opaque", f)
    if out_like is not None:
        label("opaque", out_like)

    @wrapper_of(f, name)
    def called(*args: Tree, **kwargs: Tree) -> Tree:
        values, arguments = take_apart((args, kwargs), take_operand)

        def example(inputs: list[Value]) -> Flattened:
            args, kwargs = arguments.tensors(inputs)
            if out_like is None and not args:
                raise TransformError(
                    f"{name}: with no positional argument to say what the result is like, it needs "
                    f"out_like: opaque(f, out_like=lambda: np.zeros(3))."
                )
            like = args[0] if out_like is None else call_user(name, out_like, *args, **kwargs)
            return numeric_result(f"out_like of {name}", like)

        *_, like = trace_with_aux(example, arguments.types, name, captures=True)
        result = like.with_slots(replace(slot, kind=strong(slot.kind)) for slot in like.slots)
        function, types = _Function(name, f, arguments, result), tuple(result.types)
        return Exporter().tree(result, primitives.opaque(*values, function=function, types=types))

    return called


@dataclass(frozen=True, eq=False)
class _Function:
    """A user's function as a flat one, whose results are checked."""

    name: str
    f: Function
    arguments: FlatTree
    result: FlatTree

    def __call__(self, values: list[Value]) -> list[Value]:
        if any(isinstance(value, Tracer) for value in values):
            return self._checked(self._differentiated(values))
        args, kwargs = self.arguments.plain(values, _own_copy)
        try:
            outs = [*map(without_dead_levels, self._checked(self.f(*args, **kwargs)))]
        except EscapedValueError as error:  # the trace that made the value has ended by now
            raise self._closure_error() from error
        if any(isinstance(out, Tracer) for out in outs):
            raise self._closure_error()
        return outs

    def _closure_error(self) -> TransformError:
        return TransformError(
            f"{self.name}: the result depends on a traced value that the function closes over, "
            f"which a transform cannot follow into it. Pass that value as an argument."
        )

    def _differentiated(self, values: list[Value]) -> Tree:
        args, kwargs = self.arguments.tensors(values)
        try:
            return call_user(self.name, self.f, *args, **kwargs)
        except Exception as error:
            error.add_note(
                f"{self.name} has no derivative rule, so it was run on tensors to find one. Give "
                f"it a rule with custom_vjp, or its arguments a stop_gradient."
            )
            raise

    def _checked(self, tree: Tree) -> list[Value]:
        outs, found = matched_result(self.name, tree, "the result", self.result, "out_like's")
        for slot, like in zip(found.slots, self.result.slots, strict=True):
            if slot.shape != like.shape or not fits(slot, like.type):
                raise TransformError(
                    f"{self.name}: result{found.path(slot.position)} is {slot.type}, but out_like, "
                    f"which by default gives the first argument, says {like.type}. Pass an "
                    f"out_like that returns arrays like the result."
                )
        return [*map(as_type, outs, self.result.types)]

    def __repr__(self) -> str:
        return self.name


def debug_print(*args: object, **kwargs: object) -> None:
    """Print values when the code runs: at every call under `jit`, for each sample under `vmap`.

    If the first argument is a string with `{}` fields, the rest fill them, as in `str.format`.
    Otherwise the arguments are printed side by side, as by `print`.
    """
    if kwargs and not _is_template(args):
        raise TypeError(
            f"debug_print takes keywords only to fill the fields of a format string, such as "
            f"debug_print('loss {{loss}}', loss=loss), but got {', '.join(kwargs)}."
        )
    values, arguments = take_apart((args, kwargs), take_operand)
    primitives.debug_print(*values, function=_Printing(arguments), types=())


def _is_template(args: Sequence[object]) -> bool:
    if not args or not isinstance(args[0], str):
        return False
    try:
        return any(field is not None for _, field, _, _ in string.Formatter().parse(args[0]))
    except ValueError:
        return False


@dataclass(frozen=True, eq=False)
class _Printing:
    arguments: FlatTree

    def __call__(self, values: list[Value]) -> list[Value]:
        args, kwargs = self.arguments.plain(values, _own_copy)
        if _is_template(args) and (kwargs or len(args) > 1):
            args = [args[0].format(*args[1:], **kwargs)]
        print(*args, flush=True)
        return []

    def __repr__(self) -> str:
        return "print"
