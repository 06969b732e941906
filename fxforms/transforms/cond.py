"""A branch on a value that may be traced."""

from functools import partial

from fxforms.boundary.bodies import Isolated, truth, unify_trees, with_output_types
from fxforms.boundary.errors import call_user
from fxforms.boundary.naming import Function, label
from fxforms.boundary.trees import (
    Exporter,
    Flattened,
    FlatTree,
    Numeric,
    matched_result,
    take_apart,
    take_operand,
)
from fxforms.control.cond import cond as cond_program
from fxforms.core.levels import abstract_level, concrete
from fxforms.core.pytree import Tree, tree_map
from fxforms.core.types import ArrayType, Value
from fxforms.program_transforms.retrace import share_closures, trace_with_aux
from fxforms.tensor.convert import own_array


def cond(pred: Numeric, if_true: Function, if_false: Function, *operands: Tree) -> Tree:
    """`if_true(*operands) if pred else if_false(*operands)`, also where `pred` is traced.

    Under `jit` and `vmap` both functions are traced, and must return the same structure, shapes and
    dtypes, though a Python scalar is promoted to match. Each sample runs only its own branch.
    A branch may write to its operands, which are its own copies.
    """
    names = label("cond", if_true), label("cond", if_false)
    taken = truth("cond", "pred", own_array(pred))
    values, arguments = take_apart(tree_map(own_array, operands), take_operand)

    def branch(which: int, inputs: list[Value], like: FlatTree | None = None) -> Flattened:
        result = call_user(names[which], (if_true, if_false)[which], *arguments.tensors(inputs))
        name = "cond" if like else names[which]
        return matched_result(name, result, "if_false's result", like, "if_true's")

    if not abstract_level(taken):
        which = 0 if concrete(taken, "cond", "") else 1
        outs, result = Isolated(names[which]).run(branch, which, values)
        return Exporter().tree(result, outs, copy=True)
    types = arguments.types
    true, true_closure, one = trace_with_aux(partial(branch, 0), types, names[0], captures=True)
    false_branch = partial(branch, 1, like=one)
    false, false_closure, other = trace_with_aux(false_branch, types, names[1], captures=True)
    programs, closure = share_closures((true, true_closure), (false, false_closure))
    result = unify_trees(one, other, _complaint)
    first, second = (with_output_types(program, result.types) for program in programs)
    outs = cond_program(taken, *closure, *values, if_true=first, if_false=second)
    return Exporter(values).tree(result, outs)


def _complaint(path: str, first: ArrayType, second: ArrayType) -> str:
    return (
        f"cond: the branches must return the same shapes and dtypes, but result{path} is {first} "
        f"from if_true and {second} from if_false. Convert one with astype or np.broadcast_to."
    )
