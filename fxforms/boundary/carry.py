"""What a loop carries from step to step, and running a body on it: traced, or else in Python."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import Any

from fxforms.boundary.advice import leaf_advice
from fxforms.boundary.frozen_draws import warning_of_draws
from fxforms.boundary.operands import Isolated, matched_result, tensors_over
from fxforms.boundary.trees import Exporter, Structure
from fxforms.boundary.unification import as_type, giving, unify_all
from fxforms.core.errors import ConcretizationError, TransformError
from fxforms.core.levels import live_interpreters
from fxforms.core.pytree import Tree, leaf_paths, tree_leaves, tree_map
from fxforms.core.types import ArrayType, Value, type_of
from fxforms.interpreters.tracing import Tracing, trace
from fxforms.ir.passes import remove_dead_code
from fxforms.ir.program import Program
from fxforms.tensor.byte_order import note_swapped
from fxforms.tensor.convert import layout_of_any, own_array
from fxforms.tensor.handle import LayoutUses
from fxforms.tensor.layout import unknown_unless_flat

# From the carry and some further values, to the next carry and some further values.
Step = Callable[[Tree, list[Value]], tuple[Tree, list[Value]]]


def traced_or_stepwise(traced: Callable[[], Any], stepwise: Callable[[], Any]) -> Any:
    """A body that needs actual values is run step by step, unless a trace would unroll that.

    So a function works when called plainly, though it indexes an argument that is then an ndarray.
    """
    try:
        return traced()
    except ConcretizationError:
        if _inside_a_trace():
            raise
    return stepwise()


def _inside_a_trace() -> bool:
    return any(isinstance(interpreter, Tracing) for interpreter in live_interpreters())


class Carry:
    def __init__(self, name: str, init: Tree) -> None:
        self.name = name
        self._values: list[Value] = []
        init = tree_map(own_array, init)
        self._structure = Structure(init, self._values)
        for position, leaf in self._structure.others.items():
            raise TransformError(
                f"{name}: a loop carries only arrays and numbers, in any containers, but "
                f"init{leaf_paths(self._structure.spec)[position]} is a {type(leaf).__name__}. "
                + leaf_advice(self._structure.spec, position, leaf, "Let the body close over it.")
            )
        self._slots = list(zip(map(type_of, self._values), self._structure.kinds, strict=True))
        self._layouts = [*map(layout_of_any, tree_leaves(init))]

    @property
    def types(self) -> list[ArrayType]:
        return [type for type, _ in self._slots]

    @property
    def values(self) -> list[Value]:
        return [*map(as_type, self._values, self.types)]

    def tensors(self, values: Sequence[Value]) -> Tree:
        if self._structure.swapped:
            note_swapped()  # a step may or may not keep that order
        kinds = [kind for _, kind in self._slots]
        return self._structure.build(tensors_over(values, kinds, self._layouts))

    def export(self, exporter: Exporter, values: Sequence[Value], copy: bool = False) -> Tree:
        pairs = zip(values, self._slots, strict=True)
        return self._structure.build(
            [exporter.leaf(value, kind, copy) for value, (_, kind) in pairs]
        )

    def trace_body(self, step: Step, more: Sequence[ArrayType]) -> tuple[Program, list[Value]]:
        """The program and closure of `step`.

        A Python scalar in the carry takes the type that the body gives it, which may take several
        traces to spread to the other leaves. So may a change of layout, if the body could tell.
        """
        count = len(self._slots)

        def flat(values: list[Value]) -> list[Value]:
            carry, results = self._run(step, values[:count], values[count:])
            return carry + results

        warning = (
            f"{self.name}: the body drew from np.random while it was traced, so every step "
            f"will reuse that draw. Use fxforms.random, or scan over numbers drawn beforehand."
        )
        settled = False
        # An enclosing trace gives the warning itself.
        with nullcontext() if _inside_a_trace() else warning_of_draws(warning, stacklevel=5):
            while not settled:
                slots, layouts, layout_uses = self._slots, self._layouts, LayoutUses.count
                program, closure = trace(flat, [*self.types, *more], self.name, captures=True)
                layouts_hold = self._layouts == layouts or LayoutUses.count == layout_uses
                settled = self._slots == slots and layouts_hold
        return giving(remove_dead_code(program), self.types), closure

    def advance(self, step: Step, more: list[Value]) -> list[Value]:
        """Take one step on the actual `values`, and return its further results."""
        self._values, results = Isolated(self.name).run(self._run, step, self.values, more)
        return results

    def _run(
        self, step: Step, values: list[Value], more: list[Value]
    ) -> tuple[list[Value], list[Value]]:
        carry, results = step(self.tensors(values), more)
        outs: list[Value] = []
        found = matched_result(self.name, carry, "the next carry", self._structure, "init", outs)
        given = list(zip(map(type_of, outs), found.kinds, strict=True))
        self._slots = unify_all(self._slots, given, self._structure, self._complaint)
        layouts = map(layout_of_any, self._structure.spec.flatten_up_to(carry))
        self._layouts = [
            old if old == new else unknown_unless_flat(type.shape)
            for old, new, type in zip(self._layouts, layouts, self.types, strict=True)
        ]
        return outs, results

    def _complaint(self, path: str, first: ArrayType, second: ArrayType) -> str:
        return (
            f"{self.name}: the carry must keep its shape and dtype, but carry{path} is {first} "
            f"before a step and {second} after it. Give init the type that the body returns, or "
            f"convert with astype. To collect values, return them as scan's second result."
        )
