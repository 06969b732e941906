"""Seeing what the compiler makes of a function."""

from collections.abc import Callable
from typing import Any

from fxforms.boundary.naming import Function, label
from fxforms.boundary.wrappers import transform, wrapper_of
from fxforms.core import forking
from fxforms.core.pytree import Tree
from fxforms.ir.program import Program
from fxforms.transforms.jit import traced_call


@transform
def make_loopnest(f: Function) -> Callable[..., object]:
    """The function that gives, for arguments to `f`, the fused loop nests that `jit` would run."""

    def describe(program: Program) -> Any:
        from fxforms.compiler.reports import describe_loops

        return describe_loops(program)

    return _inspector(label("make_loopnest", f), f, describe)


@transform
def explain(f: Function) -> Function:
    """The function that gives, for arguments to `f`, a printable account of its compiled form.

    The account has `kernels`, `numpy_calls` (the ops that stay with NumPy) and `bytes_planned`.
    """

    def describe(program: Program) -> Any:
        from fxforms.compiler.reports import explain_program

        return explain_program(program)

    return _inspector(label("explain", f), f, describe)


def _inspector(name: str, f: Function, describe: Callable[[Program], Any]) -> Function:
    @wrapper_of(f, name)
    def inspect(*args: Tree, **kwargs: Tree) -> Tree:
        call = traced_call(name, f, args, kwargs)
        program = call.trace().program
        with forking.compiling:
            return describe(program)

    return inspect
