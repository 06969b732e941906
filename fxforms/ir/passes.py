"""Passes from program to program. Each takes time linear in the number of nodes."""

import dataclasses
from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeAlias

import numpy as np

from fxforms.ir.deferred import Deferred, deferred_results
from fxforms.ir.program import Atom, Const, Node, Program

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


def _with_subprograms(program: Program, run: Pass) -> Program:
    nodes = tuple(in_subprograms(node, run) for node in program.nodes)
    return Program(program.inputs, nodes, program.outputs)


def remove_dead_code(program: Program) -> Program:
    """Drop the nodes that have no effects and that no output depends on."""
    used = set(program.outputs)
    kept = []
    for node in reversed(program.nodes):
        if not used.isdisjoint(node.outputs) or node.has_effects:
            kept.append(in_subprograms(node, remove_dead_code))
            used.update(node.inputs)
    return Program(program.inputs, tuple(reversed(kept)), program.outputs)


def merge_common_subexpressions(program: Program) -> Program:
    """Compute once what several nodes compute alike."""
    seen: dict[Hashable, Node] = {}

    def earlier_results(node: Node) -> Sequence[Atom] | None:
        if node.has_effects:
            return None
        first = seen.setdefault(node.key, node)
        return None if first is node else first.outputs

    return _with_subprograms(replace_nodes(program, earlier_results), merge_common_subexpressions)


def fold_constants(program: Program) -> Program:
    """Compute now what depends on constants alone."""
    return _with_subprograms(replace_nodes(program, folded), fold_constants)


def folded(node: Node) -> Sequence[Const] | None:
    """The results of `node` as constants, if they can be and are worth storing."""
    constants = [atom for atom in node.inputs if isinstance(atom, Const)]
    if len(constants) < len(node.inputs) or node.has_effects or any(node.subprograms()):
        return None
    if node.op in ("broadcast", "unit_rows"):
        return None  # later passes use their structure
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
