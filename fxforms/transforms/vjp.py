"""Vector-Jacobian products."""

from fxforms.boundary.differentiated_call import DifferentiatedCall, vector_values
from fxforms.boundary.export import Exporter
from fxforms.boundary.naming import Function, label
from fxforms.core.pytree import Tree
from fxforms.core.types import type_of


def vjp(f: Function, *primals: Tree, has_aux: bool = False) -> tuple[Tree, ...]:
    """Run `f(*primals)`, and return `(out, vjp_fn)`, or `(out, vjp_fn, aux)` with `has_aux`.

    `vjp_fn(cotangent)` takes a tree shaped like `out` and returns a tuple with one gradient for
    each primal. It can be called many times, and later writes to the primals do not affect it.
    """
    name = label("vjp", f)
    call = DifferentiatedCall(name, f, primals, {}, range(len(primals)), has_aux)
    outs, pull_back = call.record(lasting=True)
    types = list(map(type_of, call.outputs(outs)))

    def vjp_fn(cotangent: Tree) -> tuple[Tree, ...]:
        seeds = vector_values(
            name, "the cotangent", cotangent, "the output", call.result.spec, types
        )
        return call.export_gradients(Exporter(seeds), pull_back(seeds))

    exporter = Exporter()
    out = exporter.tree(call.result, call.outputs(outs), copy=True)
    aux = call.export_aux(exporter, outs, copy=True)
    call.write_back(call.split(outs)[1])
    return (out, vjp_fn, aux) if has_aux else (out, vjp_fn)
