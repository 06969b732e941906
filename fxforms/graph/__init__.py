"""The toolkit for graphs. Each pass takes a `Graph`, and returns an equivalent one."""

from fxforms.graph.graph import Graph
from fxforms.graph.op_functions import decomposition_table, ops, subprogram
from fxforms.graph.passes import (
    decompose,
    fold_constants,
    merge_common_subexpressions,
    remove_dead_code,
    rewrite,
    simplify,
    slice_differentiable,
)
from fxforms.ir.program import Const, Node, Var

__all__ = [
    "Const",
    "Graph",
    "Node",
    "Var",
    "decompose",
    "decomposition_table",
    "fold_constants",
    "merge_common_subexpressions",
    "ops",
    "remove_dead_code",
    "rewrite",
    "simplify",
    "slice_differentiable",
    "subprogram",
]
