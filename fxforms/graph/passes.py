"""The passes, on graphs. They also reach the bodies of loops and branches."""

import dataclasses
from collections.abc import Callable
from typing import Any

from fxforms.boundary.naming import label
from fxforms.graph.graph import Graph, check_graph
from fxforms.graph.op_functions import decomposition_table
from fxforms.graph.rewriting import Table, check_table, decomposed, rewritten
from fxforms.graph.slicing import slice_regions
from fxforms.ir import passes
from fxforms.ir.program import Program
from fxforms.ir.simplify import simplify as simplify_program


def _apply(name: str, graph: Graph, run: passes.Pass) -> Graph:
    check_graph(name, graph)
    return dataclasses.replace(graph, _program=run(graph._program))


def _narrow(program: Program) -> Program:
    return passes.remove_dead_code(program, narrow=True)


def remove_dead_code(graph: Graph) -> Graph:
    """Drop what has no effect and leads to no output, unused carries of loops included."""
    return _apply("remove_dead_code", graph, _narrow)


def merge_common_subexpressions(graph: Graph) -> Graph:
    """Compute once what several nodes compute alike."""
    return _apply("merge_common_subexpressions", graph, passes.merge_common_subexpressions)


def fold_constants(graph: Graph) -> Graph:
    """Compute now what depends on constants alone, unless that would make a large array."""
    return _apply("fold_constants", graph, passes.fold_constants)


def simplify(graph: Graph) -> Graph:
    """Apply algebraic identities, such as `x * 1 == x`, that also hold for NaN and infinities."""
    return _apply("simplify", graph, lambda program: _narrow(simplify_program(program)))


def decompose(graph: Graph, table: Table | None = None) -> Graph:
    """Replace each op in `table`, by default `decomposition_table`, with simpler ones.

    An entry is called with the node's operands as tensors and its parameters by keyword.
    """
    chosen = decomposition_table if table is None else table
    check_table("decompose", chosen)
    return _apply("decompose", graph, lambda program: decomposed("decompose", program, chosen))


def rewrite(graph: Graph, rule: Callable[..., Any]) -> Graph:
    """Replace each node by what `rule(node, *operands)` computes, or keep it if that is `None`.

    The operands are tensors, and the rule is ordinary NumPy code. It must give the shapes and
    dtypes that the node does. What is then unused is dropped.
    """
    name = label("rewrite", rule)
    return _apply("rewrite", graph, lambda program: rewritten(name, program, rule))


def slice_differentiable(graph: Graph) -> Graph:
    """Group nodes into maximal connected regions around opaque calls and control flow.

    Each region becomes one node whose `op` is `"differentiable"`, and which holds its nodes in
    `params["program"]`. Nodes are connected if they share a value, and no cycle is ever made.
    """
    return _apply("slice_differentiable", graph, slice_regions)
