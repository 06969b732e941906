"""Passes from program to program: dead code, common subexpressions and constants."""

import dataclasses
import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeAlias

import numpy as np

from fxforms import ops
from fxforms.ir.deferred import Deferred, deferred_results
from fxforms.ir.flags import Flags, chosen, either
from fxforms.ir.program import Atom, Const, Node, Program, ProgramPrimitive
from fxforms.ir.structure import atoms_read, per_program

Pass: TypeAlias = Callable[[Program], Program]

# Folding may not turn a few constants into a large one: computing that is cheaper than loading it.
_FOLDED_GROWTH_LIMIT = 64


def in_subprograms(node: Node, run: Pass) -> Node:
    """`node` with the pass applied to the programs that it holds."""
    changed = {name: run(program) for name, program in node.subprograms()}
    return dataclasses.replace(node, params={**node.params, **changed}) if changed else node


def replace_nodes(program: Program, replace: Callable[[Node], Sequence[Atom] | None]) -> Program:
    """`program` without the nodes for whose results `replace` gives earlier atoms or constants."""
    renamed: dict[Atom, Atom] = {}
    kept = []
    for node in program.nodes:
        inputs = tuple([renamed.get(atom, atom) for atom in node.inputs])
        if inputs != node.inputs:
            node = Node(node.primitive, inputs, node.params, node.outputs)
        replacements = replace(node)
        if replacements is None:
            kept.append(node)
        else:
            renamed.update(zip(node.outputs, replacements, strict=True))
    outputs = tuple(renamed.get(atom, atom) for atom in program.outputs)
    return Program(program.inputs, tuple(kept), outputs)


def _recurse(program: Program, run: Pass) -> Program:
    nodes = tuple(in_subprograms(node, run) for node in program.nodes)
    return Program(program.inputs, nodes, program.outputs)


def remove_dead_code(
    program: Program, *, narrow: bool = False, keep_side_effects: bool = True
) -> Program:
    """Drop the nodes that no output depends on, also inside the programs that nodes hold.

    With `narrow`, loops, branches and calls lose their unused operands and results as well. That
    takes several passes over a loop's body, so tracing does without it.
    """
    recurse = functools.partial(remove_dead_code, keep_side_effects=keep_side_effects)
    used, kept = set(program.outputs), []
    for node in reversed(program.nodes):
        if used.isdisjoint(node.outputs) and not (keep_side_effects and node.has_side_effects):
            continue
        if isinstance(node.primitive, ProgramPrimitive):
            results = tuple(var in used for var in node.outputs)
            node = node.primitive.narrow(node, results) if narrow else in_subprograms(node, recurse)
        kept.append(node)
        used.update(node.inputs)
    return Program(program.inputs, tuple(reversed(kept)), program.outputs)


@per_program
def with_outputs(program: Program, wanted: Flags) -> tuple[Program, Flags]:
    """`program` narrowed to the wanted outputs, and which of its inputs it still reads."""
    outputs = tuple(chosen(program.outputs, wanted))
    program = remove_dead_code(Program(program.inputs, program.nodes, outputs), narrow=True)
    read = atoms_read(program)
    return program, tuple(var in read for var in program.inputs)


def with_inputs(program: Program, kept: Flags) -> Program:
    """`program` with only these inputs. It must not read the others."""
    return Program(tuple(chosen(program.inputs, kept)), program.nodes, program.outputs)


def narrowed_node(node: Node, operands: Flags, results: Flags, **params: object) -> Node:
    """`node` with only these operands and results, and with these parameters replaced."""
    inputs, outputs = tuple(chosen(node.inputs, operands)), tuple(chosen(node.outputs, results))
    return Node(node.primitive, inputs, {**node.params, **params}, outputs)


def narrowed_call(node: Node, used: Flags) -> Node:
    """`narrow` for an op that runs one of its programs once, on its last operands."""
    held = {name: with_outputs(program, used) for name, program in node.subprograms()}
    read = functools.reduce(either, (reads for _, reads in held.values()))
    programs = {name: with_inputs(program, read) for name, (program, _) in held.items()}
    return narrowed_node(node, (True,) * (len(node.inputs) - len(read)) + read, used, **programs)


def merge_common_subexpressions(program: Program) -> Program:
    """Compute once what several nodes compute alike."""
    seen: dict[Hashable, Node] = {}

    def earlier_results(node: Node) -> Sequence[Atom] | None:
        if node.has_side_effects:
            return None
        first = seen.setdefault(node.key, node)
        return None if first is node else first.outputs

    return _recurse(replace_nodes(program, earlier_results), merge_common_subexpressions)


def fold_constants(program: Program) -> Program:
    """Compute now what depends on constants alone."""
    return _recurse(replace_nodes(program, folded), fold_constants)


def folded(node: Node) -> Sequence[Const] | None:
    """The results of `node` as constants, if they can be and are worth storing."""
    constants = [atom for atom in node.inputs if isinstance(atom, Const)]
    if len(constants) < len(node.inputs) or node.has_side_effects or any(node.subprograms()):
        return None
    if node.primitive in (ops.broadcast, ops.unit_rows):
        return None  # rewrite rules recognise these ops, and could not recognise their values
    limit = sum(constant.type.size for constant in constants) + _FOLDED_GROWTH_LIMIT
    if sum(var.type.size for var in node.outputs) > limit:
        return None
    if any(isinstance(constant, Deferred) for constant in constants):
        return deferred_results(node)
    try:
        with np.errstate(all="ignore"):
            result: Any = node.primitive.impl(*[atom.value for atom in constants], **node.params)
    except Exception:  # a `check` raises whatever type it is given
        return None  # it must raise when it runs, which it may never do
    return [Const.copy_of(value) for value in (result if node.primitive.multiple else [result])]
