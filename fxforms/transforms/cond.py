"""A branch on a value that may be traced."""

from collections.abc import Callable

from fxforms.boundary.bodies import Isolated, truth
from fxforms.boundary.errors import call_user
from fxforms.boundary.export import Exporter
from fxforms.boundary.naming import Function, label
from fxforms.boundary.trees import (
    FlatTree,
    Numeric,
    matched_result,
    numeric_result,
    take_operand,
)
from fxforms.boundary.unification import unify_trees, with_output_types
from fxforms.control.cond import cond as cond_program
from fxforms.core.levels import abstract_level, concrete
from fxforms.core.pytree import Tree, tree_map
from fxforms.core.types import ArrayType, Value, type_of
from fxforms.interpreters.tracing import trace
from fxforms.ir.passes import remove_dead_code
from fxforms.program_transforms.retrace import share_closures
from fxforms.tensor.convert import own_array


def cond(pred: Numeric, if_true: Function, if_false: Function, *operands: Tree) -> Tree:
    """`if_true(*operands) if pred else if_false(*operands)`, also where `pred` is traced.

    Under `jit` and `vmap` both functions are traced, and must return the same structure, shapes and
    dtypes, though a Python scalar is promoted to match. Each sample runs only its own branch.
    A branch may write to its operands, which are its own copies.
    """
    names = label("cond", if_true), label("cond", if_false)
    taken = truth("cond", "pred", own_array(pred))
    values: list[Value] = []
    arguments = FlatTree(tree_map(own_array, operands), values, take_operand)
    results: list[FlatTree] = []

    def flat(name: str, f: Function) -> Callable[[list[Value]], list[Value]]:
        def branch(inputs: list[Value]) -> list[Value]:
            result = call_user(name, f, *arguments.tensors(inputs))
            outs: list[Value] = []
            results.append(
                matched_result("cond", result, "if_false's result", results[0], "if_true's", outs)
                if results
                else numeric_result(name, result, outs)
            )
            return outs

        return branch

    branches = [*map(flat, names, (if_true, if_false))]
    if not abstract_level(taken):
        which = 0 if concrete(taken, "cond", "") else 1
        outs = Isolated(names[which]).run(branches[which], values)
        return Exporter().tree(results[0], outs, copy=True)
    types = [*map(type_of, values)]
    traced = [trace(f, types, name, captures=True) for f, name in zip(branches, names, strict=True)]
    programs, closure = share_closures(*traced)
    result = unify_trees(results[0], results[1], _complaint)
    first, second = (with_output_types(remove_dead_code(p), result.types) for p in programs)
    outs = cond_program(taken, *closure, *values, if_true=first, if_false=second)
    return Exporter(values).tree(result, outs)


def _complaint(path: str, first: ArrayType, second: ArrayType) -> str:
    return (
        f"cond: the branches must return the same shapes and dtypes, but result{path} is {first} "
        f"from if_true and {second} from if_false. Convert one with astype or np.broadcast_to."
    )
