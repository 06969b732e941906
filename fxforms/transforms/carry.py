"""What a loop carries from step to step, and tracing a body until the types of that settle."""

from collections.abc import Callable, Sequence
from typing import Any

from fxforms.core.errors import TransformError
from fxforms.core.pytree import Tree, leaf_paths
from fxforms.core.types import ArrayType, Value, type_of
from fxforms.interpreters.tracing import trace
from fxforms.ir.passes import remove_dead_code
from fxforms.ir.program import Program
from fxforms.transforms.operands import as_type, giving, matched_result, tensors_over, unify_all
from fxforms.transforms.results import Exporter, Structure


class Carry:
    def __init__(self, name: str, init: Tree) -> None:
        self.name = name
        self._first: list[Value] = []
        self._structure = Structure(init, self._first)
        for position, leaf in self._structure.others.items():
            raise TransformError(
                f"{name}: a loop carries only arrays and numbers, in any containers, but "
                f"init{leaf_paths(self._structure.spec)[position]} is a {type(leaf).__name__}. Let "
                f"the body close over it, or register its class with fxforms.register_dataclass."
            )
        self._slots = list(zip(map(type_of, self._first), self._structure.kinds, strict=True))

    @property
    def types(self) -> list[ArrayType]:
        return [type for type, _ in self._slots]

    @property
    def first(self) -> list[Value]:
        return [*map(as_type, self._first, self.types)]

    def tensors(self, values: Sequence[Value]) -> Tree:
        return self._structure.build(tensors_over(values, [kind for _, kind in self._slots]))

    def export(self, exporter: Exporter, values: Sequence[Value]) -> Tree:
        return self._structure.build(map(exporter.leaf, values, [kind for _, kind in self._slots]))

    def trace_body(
        self,
        step: Callable[[Tree, list[Value]], tuple[Any, list[Value]]],
        rows: Sequence[ArrayType],
    ) -> tuple[Program, list[Value]]:
        """The program and closure of `step(carry, rows)`, which gives the next carry and more.

        A Python scalar in the carry takes the type that the body gives it, which may take several
        traces to spread to the other leaves.
        """
        count, kinds = len(self._slots), []

        def flat(values: list[Value]) -> list[Value]:
            carry, more = step(self.tensors(values[:count]), values[count:])
            outs: list[Value] = []
            found = matched_result(
                self.name, carry, "the next carry", self._structure, "init", outs
            )
            kinds[:] = found.kinds
            return outs + more

        while True:
            program, closure = trace(flat, [*self.types, *rows], self.name, captures=True)
            given = list(zip(program.output_types, kinds, strict=False))
            before = self._slots
            self._slots = unify_all(before, given, self._structure, self._complaint)
            if self._slots == before:
                return giving(remove_dead_code(program), self.types), closure

    def _complaint(self, path: str, first: ArrayType, second: ArrayType) -> str:
        return (
            f"{self.name}: the carry must keep its shape and dtype, but carry{path} is {first} "
            f"before a step and {second} after it. Give init the type that the body returns, or "
            f"convert with astype. To collect values, return them as scan's second result."
        )
