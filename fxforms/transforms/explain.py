"""Seeing what the compiler makes of a function."""

from collections.abc import Callable
from types import ModuleType

from fxforms.boundary.naming import Function, label
from fxforms.boundary.wrappers import transform, wrapper_of
from fxforms.core import forking
from fxforms.core.pytree import Tree
from fxforms.transforms.jit import traced_call


@transform
def make_loopnest(f: Function) -> Callable[..., object]:
    """The function that gives, for arguments to `f`, the fused loop nests that `jit` would run."""
    return _inspector(label("make_loopnest", f), f, lambda reports: reports.describe_loops)


@transform
def explain(f: Function) -> Function:
    """The function that gives, for arguments to `f`, a printable account of its compiled form.

    The account has `kernels`, `numpy_calls` (the ops that stay with NumPy) and `bytes_planned`.
    """
    return _inspector(label("explain", f), f, lambda reports: reports.explain_program)


def _inspector(name: str, f: Function, describer: Callable[[ModuleType], Function]) -> Function:
    @wrapper_of(f, name)
    def inspect(*args: Tree, **kwargs: Tree) -> Tree:
        program = traced_call(name, f, args, kwargs).trace().program
        with forking.compiling:
            from fxforms.compiler import reports  # LLVM is loaded on first use

            return describer(reports)(program)

    return inspect
