"""Tracing a user's function to a program, and knowing when that trace can be used again."""

import dataclasses
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from contextvars import ContextVar
from typing import Any

import numpy as np

from fxforms.core.errors import TransformError
from fxforms.core.interrupts import call_with
from fxforms.core.pytree import Tree, exact_key, leaf_paths, structure_key
from fxforms.core.types import Value, type_of
from fxforms.interpreters.tracing import trace
from fxforms.ir.program import Program
from fxforms.tensor.convert import check_not_lookalike, is_traced
from fxforms.tensor.handle import LayoutUses, WritableUses
from fxforms.tensor.layout import Layout
from fxforms.transforms.boundary import FlatCall, Key, is_array
from fxforms.transforms.frozen_draws import warning_of_draws
from fxforms.transforms.naming import argument_name
from fxforms.transforms.results import REGISTER_ADVICE, Structure, hidden_tensors, is_numeric

Guard = Callable[[], bool]

_guards: ContextVar[dict[Hashable, Guard] | None] = ContextVar("fxforms_guards", default=None)


def depend_on(key: Hashable, still_holds: Guard) -> None:
    """Let the traces now being made be used only while `still_holds()`. A key has one guard."""
    if (guards := _guards.get()) is not None:
        guards.setdefault(key, still_holds)


@dataclasses.dataclass
class Trace:
    """A program, with what it takes to call it as the function that it was traced from."""

    program: Program
    closure: list[Value]  # its leading inputs; a trace that has any is good for one call
    result: Structure
    written: list[int]
    layouts: list[Layout] | None  # those of the inputs, if they could have made a difference
    guards: dict[Hashable, Guard]
    writable: list[bool] | None  # whether each input was, if the function asked

    def suits(self, call: FlatCall) -> bool:
        """Whether this serves for a call that has the same signature."""
        if self.layouts is not None and self.layouts != [input.layout for input in call.inputs]:
            return False
        if self.writable is not None and self.writable != _writable(call):
            return False
        return all(still_holds() for still_holds in self.guards.values())

    def finish(self, call: FlatCall, outs: Sequence[Value]) -> Tree:
        """The result of `call`, from the outputs. An enclosing trace inherits our needs."""
        for key, guard in self.guards.items():
            depend_on(key, guard)
        LayoutUses.count += self.layouts is not None
        WritableUses.count += self.writable is not None
        call.result, call.written = self.result, self.written
        return call.finish(outs)


def _writable(call: FlatCall) -> list[bool]:
    return [input.refusal is None for input in call.inputs]


def _is_traced_leaf(key: Key, leaf: Any) -> bool:
    if is_array(leaf) or type(leaf) in (float, complex):
        return True
    check_not_lookalike(leaf)
    return isinstance(leaf, np.generic) and is_numeric(leaf)


class StagedCall(FlatCall):
    """A call whose arrays, NumPy scalars and Python floats are inputs. The rest is static."""

    def __init__(
        self,
        name: str,
        f: Callable[..., Any],
        args: Sequence[Tree],
        kwargs: Mapping[str, Tree],
        static: Collection[Key] = (),
    ) -> None:
        super().__init__(name, f, args, kwargs, _is_traced_leaf, untouched=static)

    def take_apart(self, result: Tree, values: list[Value]) -> Structure:
        structure = Structure(result, values)
        for position, leaf in structure.others.items():
            if any(map(is_traced, hidden_tensors(leaf))):
                check_not_lookalike(leaf)
                raise TransformError(
                    f"{self.name}: result{leaf_paths(structure.spec)[position]} is a "
                    f"{type(leaf).__name__} that holds tensors, which cannot be returned from "
                    f"inside it. {REGISTER_ADVICE}"
                )
        return structure

    def signature(self) -> dict[Key, Hashable]:
        """For each argument, everything about it that a trace depends on."""
        inputs = iter(self.inputs)
        input = next(inputs, None)
        signature: dict[Key, Hashable] = {}
        for key, argument in self.arguments():
            if key not in self.trees:
                signature[key] = self._static(key, argument)
                continue
            leaves, spec = self.trees[key]
            parts = [None if spec.is_leaf() else self._hashable(key, structure_key(spec))]
            for position, leaf in enumerate(leaves):
                if input is not None and input.position == position and input.key == key:
                    parts.append((input.value.shape, input.value.dtype, input.kind))
                    input = next(inputs, None)
                else:
                    parts.append(self._static(key, leaf))
            signature[key] = tuple(parts)
        return signature

    def _static(self, key: Key, value: Any) -> Hashable:
        return self._hashable(key, exact_key(value))

    def _hashable(self, key: Key, value: Hashable) -> Hashable:
        try:
            hash(value)
        except TypeError as error:
            raise TransformError(
                f"{self.name}: what is not traced must be hashable, so that a trace can be found "
                f"again, but {argument_name(self.f, key)} is not ({error}). Use tuples and frozen "
                f"dataclasses, or register the class with fxforms.register_dataclass."
            ) from None
        return value

    def trace(self) -> Trace:
        guards: dict[Hashable, Guard] = {}
        layout_uses, writable_uses = LayoutUses.count, WritableUses.count
        warning = (
            f"{self.name}: the function drew from np.random while it was traced, so every call "
            f"will reuse that draw. Use fxforms.random, or pass the numbers as an argument."
        )
        types = list(map(type_of, self.values))
        with warning_of_draws(warning, stacklevel=4):
            program, closure = call_with(
                _guards, guards, trace, self, types, self.name, captures=True
            )
        layouts = [i.layout for i in self.inputs] if LayoutUses.count != layout_uses else None
        writable = _writable(self) if WritableUses.count != writable_uses else None
        return Trace(program, closure, self.result, self.written, layouts, guards, writable)
