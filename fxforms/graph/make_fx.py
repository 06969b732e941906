"""Tracing a function to a graph."""

from collections.abc import Callable
from typing import Any

from fxforms import ops
from fxforms.boundary.naming import label
from fxforms.boundary.signature import depend_on
from fxforms.boundary.wrappers import transform, wrapper_of
from fxforms.graph.graph import Graph
from fxforms.graph.interface import Interface
from fxforms.graph.rewriting import Table, check_table, decomposed
from fxforms.ir.structure import all_nodes
from fxforms.transforms.jit import traced_call


@transform
def make_fx(
    f: Callable[..., Any], decomposition_table: Table | None = None
) -> Callable[..., Graph]:
    """The function that traces `f` on example arguments, and returns the `Graph` of its ops.

    Only the shapes and dtypes of arrays and floats count; other leaves are frozen. Ops named in
    `decomposition_table` are replaced by what its functions compute.
    """
    name = label("make_fx", f)
    if decomposition_table is not None:
        check_table(name, decomposition_table)

    @wrapper_of(f, name)
    def traced(*args: Any, **kwargs: Any) -> Graph:
        call = traced_call(name, f, args, kwargs)
        trace = call.trace()
        for key, guard in trace.guards.items():
            depend_on(key, guard)
        program = trace.program
        # Layout matters only to whether a reshape is a view, so other graphs take any layout.
        reshapes = any(node.primitive is ops.reshape for node in all_nodes(program))
        layouts = trace.traits.get("layout", []) if reshapes else []
        if decomposition_table:
            program = decomposed(name, program, decomposition_table)
        return Graph(program, Interface.of_call(call, layouts), trace.closure)

    return traced
