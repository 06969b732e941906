"""Splitting a program into a forward half, and backward halves that read what it saved.

Both are traced into one program, by the reverse interpreter, and then cut apart. Which cotangents
are zero or masked is known only after the forward half has run. So that half saves enough for dense
cotangents of all its outputs, and each layout of cotangents gets a backward half of its own.
"""

import functools
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, TypeAlias

from fxforms.core.primitive import Pullback
from fxforms.core.types import ArrayType, Value, is_inexact
from fxforms.interpreters.reverse import Tape, record
from fxforms.interpreters.tracing import ProgramTracer, Tracing
from fxforms.ir.flags import Flags, Needs
from fxforms.ir.passes import remove_dead_code
from fxforms.ir.program import Atom, Node, Program, Var
from fxforms.ir.structure import per_program
from fxforms.ops.cotangents import Cotangent
from fxforms.program_transforms.cotangent_forms import (
    DENSE,
    Layout,
    flat_types,
    layout_of,
    pack,
    unpack,
)
from fxforms.program_transforms.retrace import replay

# What is saved rather than computed again: whatever takes work, the results of effects, or nothing.
Saving: TypeAlias = Literal["work", "effects", "nothing"]
# Uses the tape on a backward half's own inputs. It gives the outputs, and a note about them.
Pull: TypeAlias = Callable[[Tape, list[Value]], tuple[list[Value], Layout]]


@dataclass(frozen=True)
class ConnectedPullback:
    """A pullback that knows the `Need` of each result. Those with none stay plain values."""

    pullback: Pullback
    connected: Needs

    def __call__(self, cotangents: Sequence[Cotangent]) -> Any:
        return self.pullback(cotangents)


class _Joint(NamedTuple):
    forward: Program
    backward: Program  # it also reads the variables of `forward`
    connected: Needs
    note: Layout

    def variables(self) -> list[Var]:
        """Those of the forward half, in an order that is the same each time it is traced."""
        return [*self.forward.inputs, *(var for node in self.forward.nodes for var in node.outputs)]


def _trace_joint(program: Program, needed: Needs, types: Sequence[ArrayType], pull: Pull) -> _Joint:
    inputs, later = tuple(map(Var, program.input_types)), tuple(map(Var, types))
    tracing = Tracing("vjp")

    def both_ways() -> _Joint:
        args = [ProgramTracer(tracing, var) for var in inputs]
        outs, tape = record(functools.partial(replay, program), args, needed)
        outputs = tuple(map(tracing.atom, outs))
        forward = Program(inputs, tuple(tracing.nodes), outputs)
        results, note = pull(tape, [ProgramTracer(tracing, var) for var in later])
        outputs = tuple(map(tracing.atom, results))
        backward = Program(later, tuple(tracing.nodes[len(forward.nodes) :]), outputs)
        return _Joint(forward, remove_dead_code(backward), tuple(tape.connected), note)

    return tracing.run(both_ways)


def _reads(program: Program) -> set[Atom]:
    return {*program.outputs, *(atom for node in program.nodes for atom in node.inputs)}


def _recomputation(joint: _Joint, repeat: Callable[[Node], bool]) -> tuple[list[Node], set[Atom]]:
    """The forward nodes that the backward half runs again, and the atoms that it must be given."""
    wanted, nodes = _reads(joint.backward), []
    for node in reversed(joint.forward.nodes):
        if not wanted.isdisjoint(node.outputs) and repeat(node):
            nodes.append(node)
            wanted.difference_update(node.outputs)
            wanted.update(node.inputs)
    return nodes[::-1], wanted


def _worth_repeating(forward: Program, saving: Saving, num_invariant: int) -> set[Node]:
    invariant = set(forward.inputs[:num_invariant])
    nodes = set()
    for node in forward.nodes:
        if node.has_side_effects and saving != "nothing":
            continue
        if all(atom in invariant for atom in node.inputs if isinstance(atom, Var)):
            invariant.update(node.outputs)
        elif saving == "work" and node.primitive.family != "rearrange" and node.op != "broadcast":
            continue
        nodes.add(node)
    return nodes


def _through(layout: Layout, program: Program) -> Pull:
    def pull(tape: Tape, values: list[Value]) -> tuple[list[Value], Layout]:
        shares = tape(unpack(iter(values), layout))
        return pack(shares, found := layout_of(shares), program.input_types), found

    return pull


@dataclass(eq=False)
class Halves:
    """`forward` gives the program's outputs, and after them whatever else must be saved."""

    program: Program
    needed: Needs
    connected: Needs  # the `Need` of each output
    forward: Program
    saved_inputs: list[int]
    saved_outputs: list[int]
    _saved_variables: list[int]
    _repeated_nodes: set[int]
    _backwards: dict[Hashable, tuple[Program, Layout]]

    def saved(self, args: Sequence[Value], outs: Sequence[Value]) -> list[Value]:
        """The last operands of a backward half, from the operands and results of `forward`."""
        return [args[i] for i in self.saved_inputs] + [outs[i] for i in self.saved_outputs]

    def relevant(self, layout: Layout) -> Layout:
        """`layout` without the cotangents of outputs that have no derivative."""
        pairs = zip(layout, self.connected, strict=True)
        return tuple(form if connected else None for form, connected in pairs)

    def backward(self, layout: Layout) -> tuple[Program, Layout]:
        """The half from packed cotangents of outputs to those of inputs, and their layout."""
        types = flat_types(layout, self.program.output_types)
        return self.cut(layout, types, _through(layout, self.program))

    def cut(self, key: Hashable, types: Sequence[ArrayType], pull: Pull) -> tuple[Program, Layout]:
        """The backward half that `pull` describes, and its note. `key` must identify `pull`."""
        if key not in self._backwards:
            joint = _trace_joint(self.program, self.needed, types, pull)
            repeated = {joint.forward.nodes[i] for i in self._repeated_nodes}
            nodes, _ = _recomputation(joint, repeated.__contains__)
            variables = joint.variables()
            inputs = (*joint.backward.inputs, *(variables[i] for i in self._saved_variables))
            half = Program(inputs, (*nodes, *joint.backward.nodes), joint.backward.outputs)
            self._backwards[key] = half, joint.note
        return self._backwards[key]


@per_program
def halves(
    program: Program,
    needed: Needs,
    saving: Saving = "work",
    num_invariant: int = 0,
    seeded: Flags | None = None,
) -> Halves:
    """The halves that give the cotangents of the `needed` inputs, from those of `seeded` outputs.

    What follows from the first `num_invariant` inputs alone is not saved: a loop would stack it.
    """
    types = program.output_types
    layout = tuple(DENSE if flag else None for flag in seeded or map(is_inexact, types))
    joint = _trace_joint(program, needed, flat_types(layout, types), _through(layout, program))
    forward = joint.forward
    repeatable = _worth_repeating(forward, saving, num_invariant)
    repeated, wanted = _recomputation(joint, repeatable.__contains__)
    variables = joint.variables()
    saved = [i for i, var in enumerate(variables) if var in wanted]
    results = [variables[i] for i in saved if i >= len(forward.inputs)]
    real = set(forward.outputs)
    outputs = (*forward.outputs, *(var for var in results if var not in real))
    position, again = {atom: i for i, atom in enumerate(outputs)}, set(repeated)
    return Halves(
        # Not `program` itself, which caches this: a cycle would keep large constants alive.
        Program(program.inputs, program.nodes, program.outputs),
        needed,
        joint.connected,
        remove_dead_code(Program(forward.inputs, forward.nodes, outputs)),
        [i for i in saved if i < len(forward.inputs)],
        [position[var] for var in results],
        saved,
        {i for i, node in enumerate(forward.nodes) if node in again},
        {},
    )
