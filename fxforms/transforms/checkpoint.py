"""Trading memory for time: recompute a function's intermediate values in the backward pass."""

import warnings

from fxforms.boundary.bodies import no_writes
from fxforms.boundary.errors import call_user
from fxforms.boundary.export import Exporter
from fxforms.boundary.naming import Function, label
from fxforms.boundary.trees import (
    FlatTree,
    take_operand,
)
from fxforms.boundary.wrappers import signature_keeping_transform, wrapper_of
from fxforms.control.call import checkpoint as checkpoint_program
from fxforms.core.errors import ConcretizationError
from fxforms.core.pytree import Tree
from fxforms.core.types import Value, type_of
from fxforms.interpreters.tracing import trace
from fxforms.ir.passes import remove_dead_code


@signature_keeping_transform
def checkpoint(f: Function) -> Function:
    """`f`, such that reverse mode saves only its arguments and closure, and runs it again.

    Random draws and opaque calls are saved, not repeated. `f` is traced at each call, and may not
    write to its arguments.
    """
    name = label("checkpoint", f)

    @wrapper_of(f, name)
    def recomputed(*args: Tree, **kwargs: Tree) -> Tree:
        values: list[Value] = []
        arguments = FlatTree((args, kwargs), values, take_operand)
        results: list[FlatTree] = []

        def flat(inputs: list[Value]) -> list[Value]:
            args, kwargs = arguments.tensors(inputs, no_writes(name))
            outs: list[Value] = []
            results[:] = [FlatTree(call_user(name, f, *args, **kwargs), outs)]
            return outs

        try:
            program, closure = trace(flat, [*map(type_of, values)], name, captures=True)
        except ConcretizationError:
            program = None
        if program is not None:
            outs = checkpoint_program(*closure, *values, program=remove_dead_code(program))
        else:
            outs = flat(values)
            warnings.warn(
                f"{name} saves no memory here: the function needs actual values, as Python's `if` "
                f"does, so it cannot be traced. Use np.where, cond or while_loop in it.",
                RuntimeWarning,
                stacklevel=2,
            )
        return Exporter(values).tree(results[0], outs, copy=program is None)

    return recomputed
