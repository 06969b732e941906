"""Jacobian-vector products."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fxforms import ops
from fxforms.boundary.differentiated_call import DifferentiatedCall
from fxforms.boundary.export import Exporter
from fxforms.boundary.naming import Function, label
from fxforms.core.errors import TransformError
from fxforms.core.pytree import Tree
from fxforms.core.types import is_inexact, type_of
from fxforms.interpreters.reverse import record
from fxforms.ops.cotangents import dense
from fxforms.transforms.grad import grad


def _call(name: str, f: Function, primals: Any, has_aux: bool) -> DifferentiatedCall:
    if not isinstance(primals, tuple | list):
        raise TransformError(
            f"{name}: primals must be a tuple of arguments, but got {type(primals).__name__}. "
            f"For one argument write (x,)."
        )
    return DifferentiatedCall(name, f, primals, {}, range(len(primals)), has_aux)


def jvp(
    f: Function,
    primals: Sequence[Tree],
    tangents: Sequence[Tree],
    *,
    has_aux: bool = False,
) -> tuple[Tree, ...]:
    """Run `f(*primals)` and its derivative along `tangents`, which are shaped like the primals.

    It returns `(out, tangent)`, or `(out, tangent, aux)` with `has_aux`.
    """
    call = _call(label("jvp", f), f, primals, has_aux)
    seeds = call.tangent_values(tangents)
    outs, found = call.push_forward(seeds)
    exporter = Exporter(call.values + seeds)
    pair = exporter.tree(call.result, call.outputs(outs)), exporter.derivatives(call.result, found)
    aux = call.export_aux(exporter, outs)
    call.write_back(call.split(outs)[1])
    return (*pair, aux) if has_aux else pair


def linearize(f: Function, *primals: Tree) -> tuple[Tree, Function]:
    """Run `f(*primals)` once, and return `(out, jvp_fn)`.

    `jvp_fn(*tangents)` gives what `jvp` would for those tangents, without running `f` again.
    """
    call = _call(label("linearize", f), f, primals, has_aux=False)
    outs, pull_back = call.record(lasting=True)
    types = list(map(type_of, call.outputs(outs)))
    # The pullback is linear, so its own pullback, taken anywhere, is the JVP.
    with np.errstate(all="ignore"):
        origin = list(map(ops.zeros, types))
        _, tape = record(pull_back, origin, list(map(is_inexact, origin)), call.name)

    def jvp_fn(*tangents: Tree) -> Tree:
        seeds = call.tangent_values(tangents)
        found = map(ops.or_zeros, map(dense, tape(list(map(ops.conj, seeds)))), types)
        return Exporter(seeds).derivatives(call.result, list(map(ops.conj, found)))

    out = Exporter().tree(call.result, call.outputs(outs), copy=True)
    call.write_back(call.split(outs)[1])
    return out, jvp_fn


def hvp(f: Function, primals: Sequence[Tree], tangents: Sequence[Tree]) -> Tree:
    """The Hessian of scalar `f` at `primals`, times `tangents`: a tuple of a tree per primal."""
    count = len(primals) if isinstance(primals, tuple | list) else 1
    return jvp(grad(f, tuple(range(count))), primals, tangents)[1]
